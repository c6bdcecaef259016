import contextlib
import json
import os
from collections.abc import Callable, Iterator
from datetime import datetime
from typing import Any

import psycopg
from psycopg.rows import dict_row

from idem import Declined, NoEffect, Pending, Question, Response, Run
from idem.client import Client, Outcome
from idem.sqltx import Effects
from support import eventually, raising, serving, unique
from test_flows import FlowCase

DATABASE = os.environ["DATABASE_URL"]
PAID = Response.json("paid", 201, {"Set-Cookie": "s=1"})


def sql(statement: str, *values: object) -> list[Any]:
    with psycopg.connect(DATABASE) as connection:
        cursor = connection.execute(statement, values)
        return cursor.fetchall() if cursor.description else []


class Ledger(FlowCase):
    @classmethod
    def setUpClass(cls) -> None:
        for _ in range(2):
            Effects(lambda: psycopg.connect(DATABASE)).create_table()
        sql("CREATE TABLE IF NOT EXISTS charges (key text)")

    def setUp(self) -> None:
        super().setUp()
        self.id = unique() * 2
        # As from a pool, with settings that the write must not depend on.
        self.connection = self.enterContext(contextlib.closing(psycopg.connect(DATABASE, autocommit=True, row_factory=dict_row)))
        self.ledger, self.other = Effects(lambda: contextlib.nullcontext(self.connection)), Effects(lambda: psycopg.connect(DATABASE))

    def book(self, then: Callable[[Any], Any] = lambda _: PAID) -> Callable[[Any], Any]:
        return lambda connection: connection.execute("INSERT INTO charges VALUES (%s)", (self.key,)) and then(connection)

    def charges(self) -> int:
        return len(sql("SELECT key FROM charges WHERE key = %s", self.key))

    def serve(self, work: Any, fence: int = 5, fingerprint: str = "aa", by: str = "sqltx", ledger: Effects | None = None) -> Any:
        headers = {"Id": self.id, "Fence": str(fence), "Fingerprint": fingerprint, "Fenced-By": by}
        self.response = (ledger or self.ledger).serve({f"Idempotency-{name}": value for name, value in headers.items()}, work)
        return self.response.status, self.response.headers.get("Idempotency-Effect")

    def ask(self, fence: int = 5) -> Any:
        return self.other.answer(Question(self.id, "k", "t", "POST /pay", fence, datetime.now(), "", None, {}))

    def test_a_row_answers_for_its_key(self) -> None:
        self.assertEqual((201, "final"), self.serve(self.book()))
        self.assertEqual(("s=1", True), (self.response.headers["Set-Cookie"], self.connection.autocommit))
        self.assertEqual(Response.json("paid", 201, {"Idempotency-Effect": "final"}), self.ask())
        self.assertIsInstance(self.ask(6), Pending)
        self.assertEqual((201, "final"), self.serve(self.book(), 6))
        self.assertEqual((503, "unknown"), self.serve(self.book(), 4))
        self.assertEqual((422, "none"), self.serve(self.book(), 6, "bb"))
        sql("UPDATE idem_effects SET headers = NULL, body = NULL WHERE id = %s", self.id)
        self.assertEqual((410, "none"), self.serve(self.book(), 6))
        self.assertEqual(1, self.charges())

    def test_only_an_answer_that_idem_stores_commits(self) -> None:
        for status in 404, 429, 503:
            self.assertEqual((status, "none"), self.serve(self.book(lambda _: Response(b"", status, {}))))
        self.assertEqual((200, "none"), self.serve(self.book(lambda _: Response(b"", 200, {"idempotency-effect": "none"}))))
        self.assertEqual(0, self.charges())
        self.assertEqual((402, "final"), self.serve(self.book(lambda _: Response.json("declined", 402))))
        self.assertEqual(1, self.charges())

    def test_nothing_commits_without_the_row(self) -> None:
        def careless(statement: str) -> Callable[[Any], Response]:
            def work(connection: Any) -> Response:
                with contextlib.suppress(psycopg.Error):
                    connection.execute(statement)
                return self.book()(connection)
            return work

        for then in [
            raising(KeyError()), raising(psycopg.Rollback()), lambda _: None, lambda connection: connection.commit(),
            careless("COMMIT"), careless("ROLLBACK"), careless("SELECT 1/0"),
            lambda connection: careless("ROLLBACK")(connection) and connection.execute("COMMIT") and PAID,
        ]:
            self.assertEqual(((500, "none"), 0), (self.serve(self.book(then)), self.charges()))
        with self.connection.transaction():
            self.assertEqual((500, "none"), self.serve(self.book()))
        self.assertEqual(0, self.charges())

    def test_savepoints_work(self) -> None:
        def undone(connection: Any) -> Response:
            with connection.transaction():
                self.book(raising(psycopg.Rollback()))(connection)
            return PAID
        self.assertEqual(((201, "final"), 1), (self.serve(self.book(undone)), self.charges()))

    def test_only_a_route_that_names_the_database_is_freed(self) -> None:
        self.assertEqual((503, "unknown"), self.serve(self.book(raising(KeyError())), by=""))
        self.assertEqual((503, "unknown"), self.serve(self.book(), by="orders"))
        self.assertEqual((400, 0), (self.ledger.serve({}, self.book()).status, self.charges()))
        self.assertEqual((402, None), self.serve(self.book(lambda _: Response.json("declined", 402)), by=""))

    def test_stalled_work_is_fenced_out_at_every_isolation(self) -> None:
        def stalled(_: Any) -> Response:
            self.assertEqual(NoEffect(True, "its transaction can no longer commit"), self.ask())
            return PAID

        for level in psycopg.IsolationLevel:
            self.id, self.key, self.connection.isolation_level = unique() * 2, unique(), level
            self.assertNotEqual(201, self.serve(self.book(stalled))[0])
            self.assertEqual(((503, "unknown"), 0), (self.serve(self.book()), self.charges()))
            self.assertEqual(((201, "final"), 1), (self.serve(self.book(), 6), self.charges()))

    def test_of_two_attempts_one_commits(self) -> None:
        overtaken = self.book(lambda _: self.serve(self.book(), 6, ledger=self.other) and PAID)
        self.assertEqual(((503, "unknown"), 1), (self.serve(overtaken), self.charges()))

    def losing_commits(self) -> Effects:
        """Return a ledger whose first connection breaks once it has committed."""
        losses = [psycopg.OperationalError()]

        @contextlib.contextmanager
        def connect() -> Iterator[Any]:
            yield self.connection
            if losses:
                raise losses.pop()
        return Effects(connect)

    def test_a_failed_commit_is_unknown(self) -> None:
        self.assertEqual(((503, "unknown"), 1), (self.serve(self.book(), ledger=self.losing_commits()), self.charges()))

    def test_idems_reconciler_reads_the_row_and_fences(self) -> None:
        tries: list[str] = []

        def app(method: str, path: str, headers: Any, body: bytes) -> Response | None:
            if path != "/ledger":
                return Response(b"", 204, {})
            tries.append(headers["Idempotency-Fence"])
            if len(tries) > 1:
                self.other.serve(headers, self.book())
            return None  # It dies: first before its commit, and then after it.

        self.enterContext(serving(app, int(os.environ["PORT"])))
        caller = Client(os.environ["GATEWAY_URL"], max_elapsed=0)
        eventually(lambda: caller.send("POST", "/ledger", self.key, json={}).status == 201)
        answer = caller.send("POST", "/ledger", self.key, json={})
        self.assertEqual((Outcome.SUCCEEDED, "paid", None), (answer.outcome, answer.json(), answer.headers.get("set-cookie")))
        self.assertEqual((2, 1), (len(tries), self.charges()))

    def tx_flow(self, ledger: Effects, work: Callable[[Any], Any]) -> Any:
        return self.flow(lambda run, _: [run.tx_step("book", ledger, work)]).run(self.key, None)

    def test_a_step_that_rolls_back_runs_again(self) -> None:
        for then in raising(KeyError()), lambda _: "x" * (65 << 10):
            with self.refused("OUTCOME_UNKNOWN"):
                self.tx_flow(self.ledger, self.book(then))
        self.assertEqual((["paid"], 1), (self.tx_flow(self.ledger, self.book(lambda _: "paid")), self.charges()))

    def test_a_step_that_declines_rolls_back(self) -> None:
        for work in self.book(raising(Declined("no stock"))), self.book(lambda _: "paid"):
            self.assertRaises(Declined, self.tx_flow, self.ledger, work)
        self.assertEqual(0, self.charges())

    def test_a_steps_lost_commit_is_found(self) -> None:
        self.assertEqual(([None], 1), (self.tx_flow(self.losing_commits(), self.book(lambda _: None)), self.charges()))

    def test_a_stalled_step_is_fenced_out_by_the_next_run(self) -> None:
        def stalled(_: Any) -> str:
            runs[0]._claim.finish("pending")  # As if its heartbeats had stopped.
            self.assertEqual(["second"], self.tx_flow(self.other, self.book(lambda _: "second")))
            return "first"

        runs: list[Run] = []
        with self.refused("OUTCOME_UNKNOWN"):
            self.flow(lambda run, _: runs.append(run) or run.tx_step("book", self.ledger, self.book(stalled))).run(self.key, None)
        self.assertEqual((["second"], 1), (json.loads(self.stored()["body"]), self.charges()))
