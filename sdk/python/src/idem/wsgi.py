"""Middleware for WSGI apps, such as Flask's and Django's."""

import io
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from http.client import responses
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from ._guard import ATTEMPT_HEADERS, MAX_BODY, Attempt, Guard, Request, checked_tenant, cut_off, escaped_query, framed, refusal
from ._http import Fields, Message
from ._idem import Idem
from ._keys import Labels
from ._problem import IdemError

__all__ = ["Middleware"]

_UNPREFIXED = ("CONTENT_TYPE", "CONTENT_LENGTH")


class Middleware:
    """Runs each POST and PATCH once for its key, and each PUT and DELETE that has a key.

    `tenant` must authenticate the caller, since a replay never reaches the app. It returns the
    account's id, or None for a 401. `skip` chooses requests that pass unprotected. `key` and `labels`
    get a request and its body; `key` takes the place of the Idempotency-Key header. The values of
    `scope_headers` join the key's scope. `self_service` serves /_idem/status and /_idem/cancel.
    """

    def __init__(
        self, app: WSGIApplication, idem: Idem, *, tenant: Callable[[Request], str | None],
        skip: Callable[[Request], bool] | None = None, key: Callable[[Request, bytes], str | None] | None = None,
        labels: Callable[[Request, bytes], Labels] | None = None, scope_headers: Iterable[str] = (),
        self_service: bool = False, max_body: int = MAX_BODY,
    ) -> None:
        self._app, self._tenant = app, tenant
        self._guard = Guard(idem, skip, key, labels, scope_headers, self_service, max_body)

    def __call__(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        for name in ATTEMPT_HEADERS:
            environ.pop(_variable(name), None)
        try:
            admitted = self._admit(environ)
        except IdemError as error:
            admitted = refusal(error)
        if admitted is None:
            return self._app(environ, start_response)
        if isinstance(admitted, Message):
            return [_start(admitted, start_response)]

        recorder = _Recorder()
        try:
            with admitted.claim:
                try:
                    answer = recorder.record(self._app, environ)
                except Exception as error:
                    answer = admitted.fail(error)
                else:
                    answer = admitted.settle(answer)
            recorder.sent = _start(answer, start_response)
        except BaseException:
            recorder.close()
            raise
        return recorder

    def _admit(self, environ: WSGIEnvironment) -> Attempt | Message | None:
        guard, request = self._guard, _request(environ)
        if guard.asks(request):
            described = guard.described(request)
            return guard.stand(request, described, checked_tenant(self._tenant(described)))
        if not guard.protects(request):
            return None
        body = self._read(environ)
        # The tenant function may read the body, as a framework's request object does.
        environ.pop("HTTP_TRANSFER_ENCODING", None)
        environ.update({"wsgi.input": io.BytesIO(body), "CONTENT_LENGTH": str(len(body))})
        admitted = guard.admit(request, checked_tenant(self._tenant(replace(request, native=dict(environ)))), body)
        environ["wsgi.input"] = io.BytesIO(body)
        if isinstance(admitted, Attempt):
            environ.update({_variable(name): value for name, value in admitted.fields(body)})
        return admitted

    def _read(self, environ: WSGIEnvironment) -> bytes:
        declared = environ.get("CONTENT_LENGTH") or ""
        if declared.isascii() and declared.isdigit():
            self._guard.check_size(wanted := int(declared))
        elif not declared and environ.get("wsgi.input_terminated"):
            wanted = self._guard.max_body + 1
        elif declared or "HTTP_TRANSFER_ENCODING" in environ:
            raise IdemError("MALFORMED_PAYLOAD", "This server needs the body's Content-Length. Send it again, with the same key.")
        else:
            return b""
        body = bytearray()
        try:
            while len(body) < wanted and (chunk := environ["wsgi.input"].read(min(wanted - len(body), 1 << 16))):
                body += chunk
        except OSError:
            raise cut_off() from None
        self._guard.check_size(len(body))
        if declared and len(body) < wanted:
            raise cut_off()
        return bytes(body)


class _Recorder:
    """Takes an app's whole answer. As the server's iterable, it closes the app's once the caller has been answered."""

    def __init__(self) -> None:
        self.sent = b""
        self._head: tuple[str, Fields] | None = None
        self._chunks: list[bytes] = []
        self._iterable: Iterable[bytes] = ()

    def record(self, app: WSGIApplication, environ: WSGIEnvironment) -> Message:
        self._iterable = app(environ, self._start_response)
        for chunk in self._iterable:
            self._chunks.append(chunk)
        if self._head is None:
            raise RuntimeError("the app did not call start_response")
        return Message(int(self._head[0][:3]), self._head[1], b"".join(self._chunks))

    def _start_response(self, status: str, headers: Fields, exc_info: object = None, /) -> Callable[[bytes], object]:
        if self._head is not None:
            # The app had begun another answer, so this one does not tell what it has done.
            raise RuntimeError("the app broke off its answer") from (exc_info[1] if isinstance(exc_info, tuple) else None)
        self._head = status, list(headers)
        return self._chunks.append

    def __iter__(self) -> Iterator[bytes]:
        yield self.sent

    def close(self) -> None:
        if close := getattr(self._iterable, "close", None):
            close()


def _request(environ: WSGIEnvironment) -> Request:
    fields = [
        (name.removeprefix("HTTP_").replace("_", "-").lower(), value) for name, value in environ.items()
        if name in _UNPREFIXED or name.startswith("HTTP_") and name.removeprefix("HTTP_") not in _UNPREFIXED
    ]
    path = (environ.get("SCRIPT_NAME", "") + environ.get("PATH_INFO", "")).encode("latin-1")
    query = escaped_query(environ.get("QUERY_STRING", "").encode("latin-1"))
    return Request(environ["REQUEST_METHOD"].upper(), environ["wsgi.url_scheme"], path, query, fields, environ)


def _variable(header: str) -> str:
    name = header.upper().replace("-", "_")
    return name if name in _UNPREFIXED else "HTTP_" + name


def _start(answer: Message, start_response: StartResponse) -> bytes:
    answer = framed(answer)
    fields = [(name, value.encode("latin-1", "replace").decode("latin-1")) for name, value in answer.fields]
    start_response(f"{answer.status} {responses.get(answer.status, 'Unknown')}", fields)
    return answer.body
