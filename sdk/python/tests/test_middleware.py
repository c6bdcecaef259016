"""What WSGI and ASGI must do alike, and what is each one's own. frameworks.py has the real apps."""

import asyncio
import gzip
import io
import json
import threading
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any
from urllib.parse import quote
from wsgiref.validate import validator

from idem import Request, Response, asgi, wsgi
from support import ANY_TOKEN, PATIENCE, Case, eventually, record, unique


def tenant_of(request: Request) -> str | None:
    return request.headers.get("authorization")


class Behaviour(Case if TYPE_CHECKING else object):
    """`call` sends a request through the middleware to `handle`."""

    def setUp(self) -> None:
        super().setUp()
        self.idem, self.settings = self.client(ANY_TOKEN), {"tenant": tenant_of}
        self.answer: Response | Exception = Response(b"\xffpaid", 201, {"Location": "/1", "Set-Cookie": "s=1", "X-Name": "caf\xe9"})
        self.seen: list[tuple[dict[str, str], bytes]] = []

    def call(self, method: str, path: str, query: str, headers: dict[str, str], body: bytes) -> Response:
        raise NotImplementedError

    def handle(self, headers: dict[str, str], body: bytes) -> Response:
        self.seen.append((headers, body))
        if isinstance(self.answer, Exception):
            raise self.answer
        return self.answer

    def send(self, target: str = "/pay", body: bytes = b'{"a":1,"b":2}', method: str = "POST", **changes: str | None) -> Response:
        headers = {"host": "shop.test", "authorization": "alice", "idempotency_key": self.key, "content_type": "application/json"} | changes
        path, _, query = target.partition("?")
        return self.call(method, path, query, {name.replace("_", "-"): value for name, value in headers.items() if value is not None}, body)

    def code(self, response: Response) -> str:
        return json.loads(response.body)["code"]

    def test_a_retry_gets_the_replay(self) -> None:
        first = self.send(accept_encoding="br", idempotency_id="forged", idempotency_fenced_by="sqltx")
        self.assertEqual("s=1", first.headers.pop("set-cookie"))
        replayed = first._replace(headers=first.headers | {"idempotent-replayed": "true", "x-idempotent-replay": "true"})
        self.assertEqual(replayed, self.send("//x/../pay/", b'{"b": 2.0, "a": 1}', idempotency_key=None, x_idempotency_key=f'"{self.key}"'))
        self.assertEqual(replayed, self.send(body=gzip.compress(b'{"a":1,"b":2}'), content_encoding="gzip"))
        [(headers, body)] = self.seen
        stored = record(headers["idempotency-id"])
        self.assertEqual((b'{"a":1,"b":2}', "identity", None), (body, headers["accept-encoding"], headers.get("idempotency-fenced-by")))
        self.assertEqual([str(stored["fence"]), stored["fingerprint"]], [headers["idempotency-fence"], headers["idempotency-fingerprint"]])

    def test_scopes_are_apart(self) -> None:
        self.settings["scope_headers"] = ["Stripe-Account"]
        for _ in range(2):
            self.send(), self.send(authorization="bob"), self.send("/pay/é"), self.send(method="PATCH"), self.send(stripe_account="a")
        self.assertEqual(5, len(self.seen))

    def test_refusals_reach_no_handler(self) -> None:
        self.settings["max_body"] = 100
        self.send()
        for code, response in {
            "PAYLOAD_MISMATCH": self.send("/pay?a=\xff"),
            "MISSING_IDEMPOTENCY_KEY": self.send(idempotency_key=None),
            "INVALID_IDEMPOTENCY_KEY": self.send(x_idempotency_key="another"),
            "UNKNOWN_TENANT": self.send(authorization=""),
            "REQUEST_TOO_LARGE": self.send(body=b" " * 101),
            "UNSUPPORTED_PROTOCOL": self.send(content_type="application/grpc-web"),
            "MALFORMED_PAYLOAD": self.send(content_length="99"),
        }.items():
            self.assertEqual(code, self.code(response))
        self.assertEqual("REQUEST_TOO_LARGE", self.code(self.send("/" + "x" * 2048)))
        self.assertEqual(1, len(self.seen))

    def test_the_largest_body_fits_the_key_api(self) -> None:
        self.assertEqual(201, self.send(body=b"\xff" * (7 << 20), content_type="image/png").status)

    def test_without_idem_nothing_runs(self) -> None:
        self.idem = self.client()  # Its token is for one tenant, which callers must not come to share.
        self.assertEqual("STORE_UNAVAILABLE", self.code(self.send()))
        self.idem, self.link.blocked = self.client(ANY_TOKEN, patience=0), lambda _: True
        self.assertEqual("STORE_UNAVAILABLE", self.code(self.send()))
        self.assertEqual([], self.seen)

    def test_an_answer_that_is_not_stored_is_not_sent(self) -> None:
        self.idem, self.link.blocked = self.client(ANY_TOKEN, patience=0), lambda path: path.endswith("/finish")
        self.assertEqual("OUTCOME_UNKNOWN", self.code(self.send()))
        self.link.heal()
        self.assertEqual((201, 1), (self.send().status, len(self.seen)))

    def test_what_an_answer_does_to_its_key(self) -> None:
        for status, headers, state, retry in [
            (402, {"Idempotency-State": "FREE"}, None, 402), (303, {"Location": "/pay/"}, None, 303), (204, {}, None, 204),
            (403, {}, "FREE", 200), (409, {"Retry-After": "1"}, "FREE", 200), (308, {"Location": "http://shop.test/pay/"}, "FREE", 200),
            (500, {}, None, 503), (408, {}, "IN_DOUBT", 503), (200, {"Idempotency-Effect": "unknown"}, "IN_DOUBT", 503),
            (500, {"Idempotency-Effect": "none"}, None, 200), (403, {"Idempotency-Effect": "final"}, None, 403),
        ]:
            self.key, self.answer = unique(), Response(b"", status, headers)
            first = self.send()
            self.assertEqual((status, state), (first.status, first.headers.get("idempotency-state")))
            self.assertNotIn("idempotency-effect", first.headers)
            self.answer = Response(b"", 200, {})
            self.assertEqual(retry, self.send().status, (status, headers))

    def test_an_exception_is_a_dead_letter(self) -> None:
        self.answer = KeyError()
        self.assertEqual((["OUTCOME_UNKNOWN"] * 2, 1), ([self.code(self.send()) for _ in range(2)], len(self.seen)))

    def test_an_answer_that_cannot_be_kept_leaves_its_status(self) -> None:
        self.answer = Response(b"x" * (2 << 20), 201, {})
        self.assertEqual(self.answer.body, self.send().body)
        self.assertEqual(201, json.loads(self.send().body)["original_status"])

    def test_other_requests_pass_without_forged_headers(self) -> None:
        self.settings["skip"] = lambda request: request.path == "/idem"
        self.send(method="GET", idempotency_id="forged"), self.send("/idem"), self.send(method="PUT", idempotency_key=None)
        self.assertEqual(([None] * 3, []), ([headers.get("idempotency-id") for headers, _ in self.seen], self.link.calls))
        self.send(method="DELETE"), self.send(method="DELETE")
        self.assertEqual(4, len(self.seen))

    def test_a_key_and_labels_from_the_body(self) -> None:
        self.settings |= {"key": lambda _, body: json.loads(body).get("id"), "labels": lambda _, body: {"order": json.loads(body)["order"]}}
        body = json.dumps({"id": self.key, "order": 7}).encode()
        self.send(body=body, idempotency_key="a"), self.send(body=body, idempotency_key="b")
        self.assertEqual([{"order": "7"}], [record(headers["idempotency-id"])["labels"] for headers, _ in self.seen])
        self.assertEqual(201, self.send(body=json.dumps({"id": unique()}).encode()).status, "no label refuses a payment")
        for body, code in (b"{}", "MISSING_IDEMPOTENCY_KEY"), (b"{", "MALFORMED_PAYLOAD"), (b'{"id":{}}', "INVALID_IDEMPOTENCY_KEY"):
            self.assertEqual(code, self.code(self.send(body=body)))
        self.send(body=b"{}", method="PUT")
        self.assertEqual(b"{}", self.seen[-1][1])

    def test_self_service(self) -> None:
        def ask(call: str, endpoint: str = "POST /pay/", **changes: str) -> Any:
            method = "GET" if call == "status" else "POST"
            return json.loads(self.send(f"/_idem/{call}?endpoint={quote(endpoint)}", b"", method, **changes).body)

        self.settings |= {"self_service": True, "skip": lambda request: request.path == "/open"}
        self.assertEqual("FREE", ask("status")["state"])
        self.send()
        self.assertEqual({"state": "COMPLETED", "id": self.seen[0][0]["idempotency-id"], "status": 201}, ask("cancel"))
        self.assertEqual("CANCELLED", ask("cancel", authorization="bob")["state"])
        self.assertEqual("KEY_CANCELLED", self.code(self.send(authorization="bob")))
        self.assertEqual("UNKNOWN_TENANT", ask("status", authorization="")["code"])
        self.assertEqual(["NOT_FOUND", "NOT_FOUND", "INVALID_REQUEST"], [ask("cancel", e)["code"] for e in ("POST /open", "GET /pay", "")])
        self.assertEqual("METHOD_NOT_ALLOWED", self.code(self.send("/_idem/cancel?endpoint=POST+/pay", method="GET")))


class WSGI(Behaviour, Case):
    def app(self, environ: dict[str, Any], start_response: Any) -> Iterator[bytes]:
        headers = {name[5:].lower().replace("_", "-"): value for name, value in environ.items() if name.startswith("HTTP_")}
        answer = self.handle(headers, environ["wsgi.input"].read(int(environ.get("CONTENT_LENGTH") or 0)))
        start_response(f"{answer.status} X", [*([] if answer.status == 204 else [("Content-Type", "a/b")]), *answer.headers.items()])
        yield answer.body[:1]
        yield answer.body[1:]

    def call(self, method: str, path: str, query: str, headers: dict[str, str], body: bytes, **more: Any) -> Response:
        environ = {
            "REQUEST_METHOD": method, "SCRIPT_NAME": "", "PATH_INFO": path.encode().decode("latin-1"), "QUERY_STRING": query,
            "SERVER_NAME": "shop.test", "SERVER_PORT": "80", "CONTENT_LENGTH": str(len(body)), "wsgi.input": io.BytesIO(body),
            "wsgi.version": (1, 0), "wsgi.url_scheme": "http", "wsgi.errors": io.StringIO(),
            "wsgi.multithread": True, "wsgi.multiprocess": False, "wsgi.run_once": False,
        } | {wsgi._variable(name): value for name, value in headers.items()} | more
        head: list[Any] = []
        chunks = validator(wsgi.Middleware(self.app, self.idem, **self.settings))(environ, lambda *started: head.extend(started))
        try:
            return Response(b"".join(chunks), int(head[0][:3]), {name.lower(): value for name, value in head[1]})
        finally:
            chunks.close()

    def test_a_chunked_body(self) -> None:
        headers = {"authorization": "alice", "idempotency-key": self.key, "transfer-encoding": "chunked", "content-length": ""}
        self.assertEqual("MALFORMED_PAYLOAD", self.code(self.call("POST", "/pay", "", headers, b"abc")))
        self.call("POST", "/pay", "", headers, b"abc", **{"wsgi.input_terminated": True})
        self.assertEqual(b"abc", self.seen[0][1])

    def test_a_tenant_function_may_read_the_body(self) -> None:
        self.settings["tenant"] = lambda request: request.native["wsgi.input"].read(3).decode()
        self.send(body=b"bob pays")
        self.assertEqual(b"bob pays", self.seen[0][1])

    def test_an_answer_that_breaks_off_is_a_dead_letter_and_is_closed(self) -> None:
        class Broken:
            def __iter__(_) -> Iterator[bytes]:
                yield b"half"
                raise OSError

            def close(_) -> None:
                self.effects.append("closed")

        self.app = lambda _, start_response: start_response("200 OK", []) and Broken()
        self.assertEqual((["OUTCOME_UNKNOWN"] * 2, ["closed"]), ([self.code(self.send()) for _ in range(2)], self.effects))


class ASGI(Behaviour, Case):
    async def app(self, scope: Any, receive: Any, send: Any) -> None:
        headers = {name.decode().replace("_", "-"): value.decode() for name, value in scope["headers"]}
        body = (event := await receive())["body"]
        if event["more_body"]:
            body += (await receive())["body"]
        answer = self.handle(headers, body)
        fields = [(name.encode(), value.encode("latin-1")) for name, value in answer.headers.items()]
        await send({"type": "http.response.start", "status": answer.status, "headers": fields})
        await send({"type": "http.response.body", "body": answer.body[:1], "more_body": True})
        await send({"type": "http.response.body", "body": answer.body[1:]})

    def call(self, method: str, path: str, query: str, headers: dict[str, str], body: bytes) -> Response:
        return asyncio.run(self.exchange(method, path, query, headers, body))

    async def exchange(self, method: str, path: str, query: str, headers: dict[str, str], body: bytes) -> Response:
        """The caller goes away as soon as it has sent its request."""
        whole = int(headers.get("content-length", 0)) <= len(body)
        events = [{"body": body[:1], "more_body": True}, {"body": body[1:], "more_body": not whole}]
        sent: list[Any] = []

        async def receive() -> Any:
            return {"type": "http.request", **events.pop(0)} if events else {"type": "http.disconnect"}

        async def send(event: Any) -> None:
            sent.append(event)

        fields = [(name.encode(), value.encode()) for name, value in headers.items()] + [(b"idempotency_id", b"forged")]
        scope = {"type": "http", "method": method, "path": path, "query_string": query.encode("latin-1"), "headers": fields}
        await asgi.Middleware(self.app, self.idem, **self.settings)(scope, receive, send)
        answered = {name.decode().lower(): value.decode("latin-1") for name, value in sent[0]["headers"]}
        return Response(b"".join(event["body"] for event in sent[1:]), sent[0]["status"], answered)

    def pay(self) -> "asyncio.Task[Response]":
        return asyncio.create_task(self.exchange("POST", "/pay", "", {"authorization": "alice", "idempotency-key": self.key}, b"{}"))

    def state(self) -> str:
        return self.idem.status("POST /pay", self.key, tenant="alice").state

    def test_an_async_tenant_function(self) -> None:
        async def tenant(request: Request) -> str | None:
            return tenant_of(request)
        self.settings["tenant"] = tenant
        self.assertEqual([201, 401], [self.send().status, self.send(authorization=None).status])

    def test_waiting_duplicates_block_neither_the_loop_nor_the_finish(self) -> None:
        inner = self.app

        async def app(*arguments: Any) -> None:
            while self.link.calls.count("/v1/claims") < 40:
                await asyncio.sleep(0.01)
            await inner(*arguments)

        async def clicks() -> list[Response]:
            return await asyncio.gather(*(self.pay() for _ in range(40)))
        self.app = app
        self.assertEqual(({201}, 1), ({response.status for response in asyncio.run(clicks())}, len(self.seen)))

    def test_the_app_hears_of_no_disconnect_before_its_answer(self) -> None:
        inner = self.app

        async def app(scope: Any, receive: Any, send: Any) -> None:
            async def checking(event: Any) -> None:
                if event["type"] == "http.response.start":
                    self.listener = asyncio.create_task(receive())
                await asyncio.sleep(0)
                self.assertFalse(self.listener.done())
                await send(event)
            await inner(scope, receive, checking)
            self.assertEqual({"type": "http.disconnect"}, await self.listener)
        self.app = app
        self.assertEqual(201, self.send().status)

    def test_an_error_after_the_answer_changes_nothing(self) -> None:
        inner = self.app

        async def app(*arguments: Any) -> None:
            await inner(*arguments)
            raise KeyError
        self.app = app
        self.assertRaises(KeyError, self.send)
        self.assertEqual(201, self.send().status)

    def test_half_an_answer_is_a_dead_letter(self) -> None:
        self.app = lambda scope, receive, send: send({"type": "http.response.start", "status": 200})
        self.assertEqual(("OUTCOME_UNKNOWN", "IN_DOUBT"), (self.code(self.send()), self.state()))

    def cancel_at(self, call: str) -> None:
        reached, cancelled = threading.Event(), threading.Event()
        self.link.blocked = lambda path: path.endswith(call) and (reached.set() or not cancelled.wait(PATIENCE))

        async def cancel() -> None:
            task = self.pay()
            await asyncio.to_thread(reached.wait, PATIENCE)
            task.cancel()
            await asyncio.wait([task])
            cancelled.set()
        asyncio.run(cancel())

    def test_cancelled_during_the_claim(self) -> None:
        self.cancel_at("/claims")
        eventually(lambda: any(path.endswith("/finish") for path in self.link.calls) and self.state() == "FREE")
        self.assertEqual([], self.seen)

    def test_cancelled_during_the_finish(self) -> None:
        self.cancel_at("/finish")
        eventually(lambda: self.state() == "COMPLETED")
        self.assertEqual(1, sum(path.endswith("/finish") for path in self.link.calls))

    def test_cancelled_during_the_handler(self) -> None:
        async def app(*_: Any) -> None:
            raise asyncio.CancelledError
        self.app = app
        self.assertRaises(asyncio.CancelledError, self.send)
        eventually(lambda: self.state() == "IN_DOUBT")
