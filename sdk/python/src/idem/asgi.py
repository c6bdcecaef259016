"""Middleware for ASGI apps on asyncio, such as FastAPI's and Django's. It never blocks the event loop."""

import asyncio
import contextvars
import functools
import inspect
import threading
from collections.abc import Awaitable, Callable, Iterable, MutableMapping
from concurrent.futures import Future
from typing import Any, TypeVar

from ._guard import ATTEMPT_HEADERS, MAX_BODY, Attempt, Guard, Request, checked_tenant, cut_off, escaped_query, framed, refusal
from ._http import Fields, Message
from ._idem import Idem
from ._keys import Labels
from ._problem import IdemError

__all__ = ["Middleware"]

T = TypeVar("T")
Scope = MutableMapping[str, Any]
Event = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Event]]
Send = Callable[[Event], Awaitable[None]]
App = Callable[[Scope, Receive, Send], Awaitable[None]]


class Middleware:
    """`idem.wsgi.Middleware` for ASGI. `tenant` may also be async.

    `skip` runs on the event loop, and the other plain functions on a thread.
    """

    def __init__(
        self, app: App, idem: Idem, *, tenant: Callable[[Request], str | None | Awaitable[str | None]],
        skip: Callable[[Request], bool] | None = None, key: Callable[[Request, bytes], str | None] | None = None,
        labels: Callable[[Request, bytes], Labels] | None = None, scope_headers: Iterable[str] = (),
        self_service: bool = False, max_body: int = MAX_BODY,
    ) -> None:
        self._app, self._tenant = app, tenant
        self._guard = Guard(idem, skip, key, labels, scope_headers, self_service, max_body)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] not in ("http", "websocket"):
            return await self._app(scope, receive, send)
        scope["headers"] = _without(scope, ATTEMPT_HEADERS)
        guard = self._guard
        if scope["type"] != "http" or not (guard.asks(request := _request(scope)) or guard.protects(request)):
            return await self._app(scope, receive, send)
        try:
            admitted, body = await self._admit(request, receive)
        except IdemError as error:
            return await _send(refusal(error), send)
        if admitted is None:
            await self._app(scope, _replaying(body, receive), send)
        elif isinstance(admitted, Message):
            await _send(admitted, send)
        else:
            await _Exchange(admitted, send).run(self._app, scope, body)

    async def _admit(self, request: Request, receive: Receive) -> tuple[Attempt | Message | None, bytes]:
        guard = self._guard
        if guard.asks(request):
            described = guard.described(request)
            tenant = await self._tenant_of(described)
            return await asyncio.wrap_future(_start(lambda: guard.stand(request, described, tenant))), b""
        tenant = await self._tenant_of(request)
        body = await self._read(request, receive)
        admitting = _start(lambda: guard.admit(request, tenant, body))
        try:
            return await asyncio.wrap_future(admitting), body
        except asyncio.CancelledError:
            admitting.add_done_callback(_release)
            raise

    async def _tenant_of(self, request: Request) -> str:
        # An async function does nothing on that thread, and then runs here.
        name = await asyncio.wrap_future(_start(lambda: self._tenant(request)))
        return checked_tenant(await name if inspect.isawaitable(name) else name)

    async def _read(self, request: Request, receive: Receive) -> bytes:
        if (declared := request.headers.get("content-length", "")).isascii() and declared.isdigit():
            self._guard.check_size(int(declared))
        body = bytearray()
        while (event := await receive())["type"] == "http.request":
            body += event.get("body", b"")
            self._guard.check_size(len(body))
            if not event.get("more_body"):
                return bytes(body)
        raise cut_off()


class _Exchange:
    """Runs the app for one attempt, and holds its answer back until idem has it."""

    def __init__(self, attempt: Attempt, send: Send) -> None:
        self._attempt, self._send = attempt, send
        self._head: tuple[int, Fields] | None = None
        self._chunks: list[bytes] = []
        # Once this is set, a thread has the claim, and finishes it even if this task is cancelled.
        self._settling = False
        self._answered = asyncio.Event()

    async def run(self, app: App, scope: Scope, body: bytes) -> None:
        try:
            fields = self._attempt.fields(body)
            scope["headers"] = _without(scope, ["transfer-encoding", *dict(fields)]) + _encoded(fields)
            # These would let the app answer in ways that can't be stored.
            offered = scope.get("extensions") or {}
            scope["extensions"] = {name: how for name, how in offered.items() if not name.startswith("http.response.")}
            await app(scope, _replaying(body, self._disconnect), self._record)
            if not self._settling:
                raise RuntimeError("the app returned without a whole answer")
        except Exception as error:
            if self._settling:
                raise
            await self._settle(functools.partial(self._attempt.fail, error))
        finally:
            self._answered.set()
            if not self._settling:
                self._settling = True
                self._attempt.claim.close()

    async def _disconnect(self) -> Event:
        # The app is not told that its caller has gone, since it might then stop halfway.
        await self._answered.wait()
        return {"type": "http.disconnect"}

    async def _record(self, event: Event) -> None:
        if event["type"] == "http.response.start" and self._head is None and not self._settling:
            self._head = event["status"], _decoded(event.get("headers", ()))
        elif event["type"] == "http.response.body" and self._head is not None and not self._settling:
            self._chunks.append(event.get("body", b""))
            if not event.get("more_body"):
                answer = Message(*self._head, b"".join(self._chunks))
                await self._settle(lambda: self._attempt.settle(answer))
        else:
            raise RuntimeError(f"the app sent {event['type']} out of turn")

    async def _settle(self, conclude: Callable[[], Message]) -> None:
        concluding = _start(conclude)
        self._settling = True
        await _send(await asyncio.wrap_future(concluding), self._send)
        self._answered.set()


def _start(call: Callable[[], T]) -> Future[T]:
    """Run a call on a thread of its own. In a pool, waiting duplicates could starve the finish that they wait for."""
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result(call())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=contextvars.copy_context().run, args=(run,), name="idem request").start()
    return future


def _release(admitting: Future[Attempt | Message | None]) -> None:
    """Free a claim whose request was cancelled before its handler could start."""
    if admitting.exception() is None and isinstance(attempt := admitting.result(), Attempt):
        attempt.claim.close("no_effect")


def _replaying(body: bytes, then: Receive) -> Receive:
    unread = [body]

    async def receive() -> Event:
        return {"type": "http.request", "body": unread.pop(), "more_body": False} if unread else await then()
    return receive


def _request(scope: Scope) -> Request:
    # Servers differ in whether the path includes its root.
    root, path = scope.get("root_path", ""), scope["path"]
    whole = path if (path + "/").startswith(root.rstrip("/") + "/") else root + path
    fields = _decoded(scope["headers"])
    query = escaped_query(scope.get("query_string", b""))
    return Request(scope["method"].upper(), scope.get("scheme", "http"), whole.encode(errors="replace"), query, fields, scope)


def _without(scope: Scope, names: Iterable[str]) -> list[tuple[bytes, bytes]]:
    # Django reads an underscore in a name as a hyphen.
    unwanted = {name.encode() for name in names}
    return [(name, value) for name, value in scope["headers"] if name.lower().replace(b"_", b"-") not in unwanted]


def _decoded(headers: Iterable[tuple[bytes, bytes]]) -> Fields:
    return [(name.decode("latin-1"), value.decode("latin-1")) for name, value in headers]


def _encoded(fields: Fields) -> list[tuple[bytes, bytes]]:
    return [(name.lower().encode("latin-1"), value.encode("latin-1", "replace")) for name, value in fields]


async def _send(answer: Message, send: Send) -> None:
    answer = framed(answer)
    await send({"type": "http.response.start", "status": answer.status, "headers": _encoded(answer.fields)})
    await send({"type": "http.response.body", "body": answer.body})
