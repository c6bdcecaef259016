import os
import tempfile
from concurrent.futures import ThreadPoolExecutor
from email.utils import formatdate
from pathlib import Path
from time import time
from typing import Any

from idem import Response
from idem.client import Answer, Client, KeyFile, Outcome
from support import Case, serving, unique

PAID = Response.json("paid", 201)


class Caller(Case):
    def send(self, *answers: Response | None, **settings: Any) -> Answer:
        """Pay an API that gives these answers, and then its last one for ever."""
        def api(method: str, path: str, headers: Any, body: bytes) -> Response | None:
            self.tries.append((method, path, headers["Idempotency-Key"], headers["Authorization"], headers["Content-Type"], body))
            return answers[min(len(self.tries), len(answers)) - 1]

        self.tries: list[tuple[Any, ...]] = []
        with serving(api) as url:
            return Client(url + "/v1/", {"Authorization": "alice"}, min_delay=0.001, **settings).send("post", "/pay", "k", json={"a": 1})

    def test_every_try_has_the_same_key_and_bytes(self) -> None:
        cut_off = Response(b"half", 201, {"Content-Length": "100"})
        answer = self.send(None, cut_off, Response(b"", 503, {}), Response(b"", 409, {"Retry-After": "0"}), PAID)
        self.assertEqual((Outcome.SUCCEEDED, "paid"), (answer.outcome, answer.json()))
        self.assertEqual([("POST", "/v1/pay", "k", "alice", "application/json", b'{"a":1}')] * 5, self.tries)

    def test_when_time_runs_out(self) -> None:
        with self.refused("OUTCOME_UNKNOWN"):
            self.send(None, max_elapsed=0)
        for wait in "600", formatdate(time() + 600, usegmt=True), "9" * 400:
            self.assertEqual(Outcome.UNKNOWN, self.send(Response(b"", 429, {"Retry-After": wait}), PAID).outcome)

    def test_only_a_respelling_on_the_same_host_is_followed(self) -> None:
        self.assertEqual(Outcome.SUCCEEDED, self.send(Response(b"", 308, {"Location": "pay/"}), PAID).outcome)
        self.assertEqual(("POST", "/v1/pay/", "k", "alice", "application/json", b'{"a":1}'), self.tries[1])
        with serving(lambda *_: PAID) as elsewhere:
            for status, location in (303, "/receipt"), (301, "pay/"), (307, "/login"), (307, elsewhere + "/v1/pay"), (307, "http://["):
                answer = self.send(Response(b"", status, {"Location": location}), PAID)
                self.assertEqual((status, Outcome.UNKNOWN), (answer.status, answer.outcome))

    def test_what_cannot_be_sent_is_refused_at_once(self) -> None:
        with self.refused("INVALID_IDEMPOTENCY_KEY"):
            Client(self.url).send("POST", "/pay", "")
        self.assertRaises(ValueError, Client(self.url).send, "POST", "/a b", "k")
        self.assertRaises(ValueError, Client, "shop.test")
        self.assertEqual([], self.link.calls)

    def test_status_and_cancel_at_the_gateway(self) -> None:
        self.enterContext(serving(lambda *_: PAID, int(os.environ["PORT"])))
        caller, other = Client(os.environ["GATEWAY_URL"]), unique()
        self.assertEqual(Outcome.UNKNOWN, caller.status("POST", "/checkouts", self.key).outcome)
        caller.send("POST", "/checkouts?a=1", self.key)
        self.assertEqual(Outcome.SUCCEEDED, caller.cancel("POST", "/checkouts?a=1", self.key).outcome)
        self.assertEqual("CANCELLED", caller.cancel("POST", "/checkouts", other).state)
        self.assertEqual(Outcome.FAILED, caller.send("POST", "/checkouts", other).outcome)
        with self.refused("NOT_FOUND"):
            caller.status("POST", "/ledger", self.key)
        with serving(lambda *_: Response.json({"state": "CANCELLED"})) as stranger, self.refused("OUTCOME_UNKNOWN"):
            Client(stranger).cancel("POST", "/checkouts", self.key)

    def test_a_key_file(self) -> None:
        path = Path(self.enterContext(tempfile.TemporaryDirectory()), "key")
        with ThreadPoolExecutor(8) as pool:
            files = list(pool.map(KeyFile, [path] * 8))
        self.assertEqual((1, 1), (len({file.key for file in files}), sum(not file.resumed for file in files)))
        self.assertEqual([path], list(path.parent.iterdir()))
        files[0].remove()
        self.assertNotEqual(files[0].key, KeyFile(path).key)
        path.write_bytes(b"\xef\xbb\xbf\r\norder-1\r\n\r\n")
        self.assertEqual("order-1", KeyFile(path).key)
        for damage in b"", b"\0" * 33, b"a\nb\n":
            path.write_bytes(damage)
            self.assertRaises(ValueError, KeyFile, path)
