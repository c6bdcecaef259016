"""What the tests share. test/sdk runs them against the installed package, with idem and PostgreSQL in the environment."""

import base64
import hmac
import json
import logging
import os
import threading
import time
import unittest
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import urlsplit

from idem import Idem, IdemError, Response

URL, TOKEN, ANY_TOKEN, SECRET = (os.environ[f"IDEM_{name}"] for name in ("URL", "TOKEN", "ANY_TOKEN", "RECONCILE_SECRET"))
# It only decides how soon a broken test fails.
PATIENCE = 60

logging.getLogger("idem").addHandler(logging.NullHandler())

# It gets a request's method, target, headers and body. None drops the connection.
Serve = Callable[[str, str, Any, bytes], Response | None]


def unique() -> str:
    return uuid.uuid4().hex


def eventually(ready: Callable[[], Any]) -> Any:
    give_up = time.monotonic() + PATIENCE
    while not (value := ready()):
        assert time.monotonic() < give_up, "it never happened"
        time.sleep(0.05)
    return value


def signed(body: bytes, at: float | None = None, secret: str = SECRET) -> dict[str, str]:
    timestamp = str(int(at or time.time()))
    digest = hmac.digest(base64.b64decode(secret.removeprefix("whsec_")), f"msg_1.{timestamp}.".encode() + body, "sha256")
    return {"Webhook-Id": "msg_1", "Webhook-Timestamp": timestamp, "Webhook-Signature": "v1," + base64.b64encode(digest).decode()}


def fetch(url: str, method: str, target: str, headers: Any, body: bytes) -> Response:
    connection = HTTPConnection(urlsplit(url).netloc, timeout=PATIENCE)
    try:
        connection.request(method, target, body, dict(headers))
        answer = connection.getresponse()
        return Response(answer.read(), answer.status, dict(answer.headers))
    finally:
        connection.close()


def record(id: str) -> Any:
    return json.loads(fetch(URL, "GET", f"/v1/keys/{id}", {"Authorization": f"Bearer {ANY_TOKEN}"}, b"").body)


class Server(ThreadingHTTPServer):
    request_queue_size = 128  # With the default, a burst of connections would wait for seconds.


@contextmanager
def serving(serve: Serve, port: int = 0) -> Iterator[str]:
    class Handler(BaseHTTPRequestHandler):
        def handle_any(self) -> None:
            answer = serve(self.command, self.path, self.headers, self.rfile.read(int(self.headers.get("Content-Length", 0))))
            if answer is not None:
                self.send_response(answer.status)
                for name, value in ({"Content-Length": str(len(answer.body))} | answer.headers).items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(answer.body)

        do_GET = do_POST = do_OPTIONS = handle_any

        def log_message(self, *_: Any) -> None:
            pass

    with Server(("127.0.0.1", port), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


class Link:
    """The way to the key API. `blocked` calls never arrive, and `muted` ones lose their answers."""

    def __init__(self) -> None:
        self.heal()
        self.calls: list[str] = []

    def heal(self) -> None:
        self.blocked: Callable[[str], bool] = lambda path: False
        self.muted: Callable[[str], bool] = lambda path: False

    def mute_each_call_once(self) -> None:
        self.muted = lambda path: self.calls.count(path) == 1

    def __call__(self, method: str, path: str, headers: Any, body: bytes) -> Response | None:
        self.calls.append(path)
        if self.blocked(path):
            return None
        muted, answer = self.muted(path), fetch(URL, method, path, headers, body)
        return None if muted else answer._replace(headers={})


class Case(unittest.TestCase):
    """A test with a key of its own, and a client that goes over a link."""

    def setUp(self) -> None:
        self.key, self.link = unique(), Link()
        self.url = self.enterContext(serving(self.link))
        self.idem = self.client()
        self.effects: list[str] = []

    def client(self, token: str = TOKEN, **settings: Any) -> Idem:
        return Idem(self.url, token, **{"ttl": 600, "patience": PATIENCE, "wait": PATIENCE} | settings)

    def effect(self, name: str) -> Callable[[str], str]:
        def work(_: str) -> str:
            self.effects.append(name)
            return name
        return work

    @contextmanager
    def refused(self, code: str) -> Iterator[Any]:
        with self.assertRaises(IdemError) as caught:
            yield caught
        self.assertEqual(code, caught.exception.code, caught.exception)


def raising(error: BaseException) -> Callable[..., Any]:
    def work(*_: object) -> None:
        raise error
    return work
