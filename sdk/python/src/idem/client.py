"""The caller's side: keys that survive a crash, retries with the same key, and what is final."""

import email.utils
import http.client
import json as jsonlib
import random
import ssl
import time
import urllib.request
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote_to_bytes, urlencode, urljoin, urlsplit

from ._http import encode, folded, object_in
from ._keyfile import KeyFile, derive_key, new_key
from ._outcome import Outcome, Standing, outcome_of, should_retry
from ._problem import IdemError
from ._scope import checked_key, same_query, segments

__all__ = ["Answer", "Client", "KeyFile", "Outcome", "Standing", "derive_key", "new_key", "outcome_of", "should_retry"]

_MAX_REDIRECTS = 5


@dataclass(frozen=True)
class Answer:
    """The API's last answer. Its headers' names are in lower case."""

    status: int
    headers: Mapping[str, str]
    body: bytes

    @property
    def outcome(self) -> Outcome:
        return outcome_of(self.status, self.headers, self.body)

    def json(self) -> Any:
        return jsonlib.loads(self.body)


class Client:
    """Calls an API that honours idempotency keys. Threads can share one.

    `headers` go with every request, such as a credential. No try starts after `max_elapsed` seconds,
    and one that hangs is abandoned after `timeout`: keep that above the server's max execution. The
    pause between tries grows from `min_delay` to `max_delay`, and is never shorter than Retry-After.
    """

    def __init__(
        self, url: str, headers: Mapping[str, str] | None = None, *, key_header: str = "Idempotency-Key",
        max_elapsed: float = 180, timeout: float = 75, min_delay: float = 0.25, max_delay: float = 10, tls: ssl.SSLContext | None = None,
    ) -> None:
        if urlsplit(url).scheme not in ("http", "https") or not urlsplit(url).hostname:
            raise ValueError("the API's URL starts with http:// or https://, and has a host")
        self._url, self._headers, self._key_header = url.rstrip("/"), folded((headers or {}).items()), key_header.lower()
        self._max_elapsed, self._timeout, self._min_delay, self._max_delay = max_elapsed, timeout, min_delay, max_delay
        # With only these handlers, urllib follows no redirect and raises for no status.
        self._opener = urllib.request.OpenerDirector()
        for handler in urllib.request.ProxyHandler(), urllib.request.HTTPHandler(), urllib.request.HTTPSHandler(context=tls):
            self._opener.add_handler(handler)

    def send(
        self, method: str, path: str, key: str, *, json: object = None, body: bytes = b"", headers: Mapping[str, str] | None = None,
    ) -> Answer:
        """Send a request until its answer asks for no retry, always with the same key and bytes.

        It never makes a key, since your own retry would then be a second payment. When time runs out
        it returns the last answer, or raises IdemError with OUTCOME_UNKNOWN if the last try had none.
        """
        if json is not None and body:
            raise ValueError("give json or body, not both")
        fields = self._headers | folded((headers or {}).items()) | {self._key_header: checked_key(key)}
        if json is not None:
            body, fields = encode(json), {"content-type": "application/json"} | fields
        return self._persist(method.upper(), self._target(path), fields, body)

    def status(self, method: str, path: str, key: str, *, headers: Mapping[str, str] | None = None) -> Standing:
        """Ask where the key of such a request stands, on a route with self-service."""
        return self._ask("GET", "/_idem/status", method, path, key, headers)

    def cancel(self, method: str, path: str, key: str, *, headers: Mapping[str, str] | None = None) -> Standing:
        """Make a free key CANCELLED for good. Only that state means that nothing ran. After an error, call it again."""
        return self._ask("POST", "/_idem/cancel", method, path, key, headers)

    def _target(self, path: str) -> str:
        url = f"{self._url}/{path.lstrip('/')}"
        if not (url.isascii() and url.isprintable()) or " " in url:
            raise ValueError("escape the path and the query, as urllib.parse.quote does")
        return url

    def _ask(self, verb: str, call: str, method: str, path: str, key: str, headers: Mapping[str, str] | None) -> Standing:
        endpoint = f"{method.upper()} {urlsplit(self._target(path)).path}"
        fields = self._headers | folded((headers or {}).items()) | {"idempotency-key": checked_key(key)}
        answer = self._persist(verb, urljoin(self._url, f"{call}?{urlencode({'endpoint': endpoint})}"), fields, b"")
        match told := object_in(answer.body) or {}:
            case {"state": str(), "id": str()} if answer.status == 200:
                return Standing.from_json(told)
            case {"code": str()}:
                raise IdemError.from_json(told)
        raise IdemError("OUTCOME_UNKNOWN", f"The answer to {call}, with status {answer.status}, is not idem's.")

    def _persist(self, method: str, url: str, headers: dict[str, str], body: bytes) -> Answer:
        give_up, backoff = time.monotonic() + self._max_elapsed, self._min_delay
        while True:
            delay, backoff = backoff * random.uniform(0.5, 1.5), min(backoff * 1.5, self._max_delay)
            try:
                answer = self._follow(method, url, headers, body)
            except (OSError, http.client.HTTPException) as error:
                untrusted = isinstance(getattr(error, "reason", None), ssl.SSLCertVerificationError)
                if untrusted or time.monotonic() + delay > give_up:
                    detail = "No answer came, and the request may have run. Send it again later, with the same key."
                    raise IdemError("OUTCOME_UNKNOWN", detail) from error
            else:
                # The extra keeps callers who were refused together from returning together.
                delay = max(delay, _retry_after(answer.headers.get("retry-after", "")) * random.uniform(1, 1.25))
                if not should_retry(answer.status, answer.headers) or time.monotonic() + delay > give_up:
                    return answer
            time.sleep(delay)

    def _follow(self, method: str, url: str, headers: dict[str, str], body: bytes) -> Answer:
        for _ in range(_MAX_REDIRECTS + 1):
            with self._opener.open(urllib.request.Request(url, body or None, headers, method=method), timeout=self._timeout) as response:
                answer = Answer(response.status, folded(response.headers.items()), response.read())
            try:
                to = urljoin(url, answer.headers.get("location", ""))
                if to == url or not _repeats(answer.status, url, to) or not _may_have_credentials(url, to):
                    break
            except ValueError:
                break
            url = to
        return answer


def _repeats(status: int, url: str, to: str) -> bool:
    """Tell whether a redirect asks for the same payment, and not for a login page or a receipt."""
    a, b = urlsplit(url), urlsplit(to)
    same_path = segments(unquote_to_bytes(a.path).lower()) == segments(unquote_to_bytes(b.path).lower())
    return status in (307, 308) and same_path and same_query(a.query, b.query)


def _may_have_credentials(url: str, to: str) -> bool:
    a, b = urlsplit(url), urlsplit(to)
    return a.hostname == b.hostname and ((a.scheme, a.port) == (b.scheme, b.port) or (a.scheme, b.scheme) == ("http", "https"))


def _retry_after(value: str) -> float:
    if value.isascii() and value.isdigit():
        return float(value)
    date = email.utils.parsedate_tz(value)
    try:
        return email.utils.mktime_tz(date) - time.time() if date else 0
    except (ValueError, OverflowError):
        return 0
