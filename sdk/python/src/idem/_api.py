"""Calls of the key API, each of which is safe to repeat."""

import contextlib
import http.client
import os
import random
import socket
import ssl
import time
import weakref
from collections import deque
from dataclasses import dataclass, replace
from typing import cast
from urllib.parse import quote, urlsplit

from ._backlog import Backlog
from ._http import Object, encode, object_in
from ._problem import IdemError

# How long one try may take, beside the time that a claim asks to wait.
_TIMEOUT = 10.0
_MAX_IDLE = 16


@dataclass(frozen=True)
class Reply:
    """An answer of the key API. If none came, its status is 0 and its body is a problem."""

    status: int
    body: Object
    # When the call was sent, by time.monotonic.
    sent: float
    # Some try may have taken effect without our hearing of it.
    unheard: bool = False

    @property
    def ok(self) -> bool:
        return 200 <= self.status < 300

    @property
    def transient(self) -> bool:
        """Tell whether the call was not served, and so should be repeated."""
        return self.status == 0 or self.body.get("code") in ("STORE_UNAVAILABLE", "OVERLOADED")

    def checked(self) -> Object:
        if not self.ok:
            raise IdemError.from_json(self.body)
        return self.body


def segment(name: str) -> str:
    """Escape a name for a path. A bare dot would be resolved on the way."""
    return quote(name, safe="").replace(".", "%2E")


class _Process:
    """What a forked child must not share with its parent."""

    def __init__(self) -> None:
        self.pid = os.getpid()
        self.backlog = Backlog()
        self.idle: deque[http.client.HTTPConnection] = deque()
        weakref.finalize(self, _close_all, self.idle)


def _close_all(connections: deque[http.client.HTTPConnection]) -> None:
    with contextlib.suppress(IndexError):  # Another thread may take the last one.
        while True:
            connections.pop().close()


class API:
    def __init__(self, url: str, token: str, patience: float, tls: ssl.SSLContext | None) -> None:
        self._url, token = urlsplit(url.strip()), token.strip()
        if self._url.scheme not in ("http", "https") or not self._url.hostname or self._url.username:
            raise ValueError("the key API's URL starts with http:// or https://, and has a host and no user")
        if not token or not token.isascii() or not token.isprintable():
            raise ValueError("the key API needs a bearer token, from the file of --api-tokens")
        self._tls = tls or ssl.create_default_context() if self._url.scheme == "https" else None
        self._headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
        self._patience = patience
        self._process = _Process()

    @property
    def backlog(self) -> Backlog:
        return self._own().backlog

    def call(self, path: str, body: Object | None = None, *, wait: float = 0) -> Reply:
        """POST a body, or GET with none. Repeat the call for a while if it is not served."""
        data = None if body is None else encode(body)
        give_up, pause = time.monotonic() + self._patience, 0.05
        reply = self._try(path, data, _TIMEOUT + wait)
        unheard = reply.unheard
        # The first repeat is made at once and in any case, since an idle connection may have been closed.
        while reply.transient:
            reply = self._try(path, data, _TIMEOUT + wait)
            unheard |= reply.unheard
            if not reply.transient or time.monotonic() + pause > give_up:
                break
            time.sleep(pause * random.uniform(0.5, 1))
            pause = min(2 * pause, 1)
        return replace(reply, unheard=unheard)

    def call_once(self, path: str, body: Object | None = None, *, timeout: float = _TIMEOUT) -> Reply:
        return self._try(path, None if body is None else encode(body), timeout)

    def _try(self, path: str, data: bytes | None, timeout: float) -> Reply:
        idle, sent = self._own().idle, time.monotonic()
        try:
            connection = idle.pop()
        except IndexError:
            connection = self._connection(timeout)
        connected = False
        try:
            if connection.sock is None:
                connection.connect()
            connected = True
            cast(socket.socket, connection.sock).settimeout(timeout)
            connection.request("GET" if data is None else "POST", self._url.path.rstrip("/") + path, data, self._headers)
            response = connection.getresponse()
            status, text = response.status, response.read()
        except (OSError, http.client.HTTPException) as error:
            connection.close()
            _close_all(idle)  # The others have probably broken too.
            return _unserved(f"The key API did not answer ({error!r}).", sent, connected)
        if len(idle) < _MAX_IDLE and connection.sock is not None:
            idle.append(connection)
        else:
            connection.close()

        body = {} if status == 204 else object_in(text)
        if body is None or status >= 300 and not isinstance(body.get("code"), str):
            return _unserved(f"The key API's URL answered {status}, and not as idem does.", sent, True)
        return Reply(status, body, sent, unheard=body.get("code") == "STORE_UNAVAILABLE")

    def _connection(self, timeout: float) -> http.client.HTTPConnection:
        timeout = min(timeout, _TIMEOUT)
        if self._tls:
            return http.client.HTTPSConnection(self._url.netloc, timeout=timeout, context=self._tls)
        return http.client.HTTPConnection(self._url.netloc, timeout=timeout)

    def _own(self) -> _Process:
        if self._process.pid != os.getpid():
            self._process = _Process()
        return self._process


def _unserved(detail: str, sent: float, unheard: bool) -> Reply:
    return Reply(0, {"code": "STORE_UNAVAILABLE", "detail": detail + " Try again with the same key."}, sent, unheard)
