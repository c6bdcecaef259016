import os
import threading
from concurrent.futures import ThreadPoolExecutor

from idem import Declined, Idem, NotNow
from support import ANY_TOKEN, PATIENCE, TOKEN, Case, eventually, raising, record, unique


class Once(Case):
    def state(self) -> str:
        return self.idem.status("charge", self.key).state

    def pay(self, idem: Idem | None = None, **options: str) -> str:
        return (idem or self.idem).once("charge", self.key, {"amount": 5}, self.effect("paid"), **options)

    def test_every_call_gets_the_result_as_json(self) -> None:
        results = [self.idem.once("charge", self.key, None, lambda id: {1: (id, 2**70)}, labels={"order": 7}) for _ in range(2)]
        id = self.idem.status("charge", self.key).id
        self.assertEqual([{"1": [id, 2**70]}] * 2, results)
        self.assertEqual({"order": "7"}, record(id)["labels"])
        with self.refused("PAYLOAD_MISMATCH"):
            self.pay()

    def test_threads_share_one_effect(self) -> None:
        with ThreadPoolExecutor(8) as pool:
            self.assertEqual(["paid"] * 8, list(pool.map(lambda _: self.pay(), range(8))))
        self.assertEqual(["paid"], self.effects)

    def test_tenants_are_apart(self) -> None:
        idem = self.client(ANY_TOKEN)
        for tenant in "a", "b", "a":
            self.pay(idem, tenant=tenant)
        self.assertEqual(["paid"] * 2, self.effects)
        self.assertRaises(ValueError, self.pay, tenant="")

    def test_a_decline_is_stored(self) -> None:
        for work in raising(Declined("no funds", "card_declined", 409)), self.effect("paid"):
            with self.assertRaises(Declined) as caught:
                self.idem.once("charge", self.key, None, work)
            self.assertEqual({"message": "no funds", "code": "card_declined", "status": 409}, vars(caught.exception))

    def test_not_now_frees_the_key(self) -> None:
        with self.refused("ROLLED_BACK") as caught:
            self.idem.once("charge", self.key, {"amount": 5}, raising(NotNow()))
        self.assertIsInstance(caught.exception.__cause__, NotNow)
        self.assertEqual("paid", self.pay())

    def test_an_inner_not_now_does_not_free_work_that_has_charged(self) -> None:
        flow = self.idem.flow(unique())(raising(NotNow()))
        for mail in lambda id: self.idem.once("mail", id, None, raising(NotNow())), lambda id: flow.run(id, None):
            self.key, self.effects = unique(), []
            for _ in range(2):
                with self.refused("OUTCOME_UNKNOWN"):
                    self.idem.once("charge", self.key, None, lambda id: [self.effect("paid")(id), mail(id)])
            self.assertEqual(["paid"], self.effects)

    def test_a_missing_tenant_is_not_the_clients_own(self) -> None:
        flow = self.idem.flow(unique())(lambda run, _: run.step("charge", self.effect("paid")))
        self.assertRaises(ValueError, self.pay, tenant=None)
        self.assertRaises(ValueError, flow.run, self.key, None, tenant=None)
        for call in self.idem.status, self.idem.cancel:
            self.assertRaises(ValueError, call, "charge", self.key, tenant=None)
        self.assertEqual([], self.link.calls)

    def test_any_other_end_is_a_dead_letter(self) -> None:
        for work in raising(TimeoutError()), lambda _: object(), lambda _: float("nan"), lambda _: "\ud800":
            self.key = unique()
            with self.refused("OUTCOME_UNKNOWN") as caught:
                self.idem.once("charge", self.key, {"amount": 5}, work)
            self.assertIsNotNone(caught.exception.__cause__)
            with self.refused("OUTCOME_UNKNOWN"):
                self.pay()
        self.assertEqual([], self.effects)

    def test_an_interrupt_is_a_dead_letter(self) -> None:
        self.assertRaises(KeyboardInterrupt, self.idem.once, "charge", self.key, None, raising(KeyboardInterrupt()))
        eventually(lambda: self.state() == "IN_DOUBT")

    def test_what_cannot_run_claims_nothing(self) -> None:
        async def work(_: str) -> None: ...
        self.assertRaises(TypeError, self.idem.once, "charge", self.key, None, work)
        self.assertRaises(TypeError, self.idem.once, "charge", self.key, {1, 2}, self.effect("paid"))
        self.assertEqual([], self.link.calls)

    def test_lost_answers_are_asked_for_again(self) -> None:
        self.link.mute_each_call_once()
        self.assertEqual("paid", self.pay())
        self.assertEqual((["paid"], 4), (self.effects, len(self.link.calls)))

    def test_a_grant_that_never_arrives_is_given_back(self) -> None:
        self.link.muted = lambda path: path == "/v1/claims"
        with self.refused("STORE_UNAVAILABLE"):
            self.pay(self.client(patience=0))
        self.link.heal()
        self.assertEqual("paid", self.pay())
        self.assertEqual(["paid"], self.effects)

    def test_a_result_outlasts_an_outage(self) -> None:
        self.link.blocked = lambda path: path.endswith("/finish")
        with self.refused("OUTCOME_UNKNOWN"):
            self.pay(self.client(patience=0))
        self.link.heal()
        self.assertEqual("paid", self.pay())
        self.assertEqual(["paid"], self.effects)

    def test_heartbeats_go_on_after_a_failure_and_end_with_the_work(self) -> None:
        def beats() -> int:
            return sum(path.endswith("/heartbeat") for path in self.link.calls)
        before = set(threading.enumerate())
        self.link.blocked = lambda path: path.endswith("/heartbeat") and beats() == 1
        self.client(ttl=6).once("charge", self.key, None, lambda _: eventually(lambda: beats() >= 2))
        eventually(lambda: not any(thread.name == "idem heartbeat" for thread in set(threading.enumerate()) - before))

    def test_work_whose_heartbeats_stop_is_not_run_again(self) -> None:
        def work(_: str) -> str:
            eventually(lambda: self.state() == "IN_DOUBT")
            with self.refused("OUTCOME_UNKNOWN"):
                self.pay()
            return "late"
        self.link.blocked = lambda path: path.endswith("/heartbeat")
        self.assertEqual("late", self.client(ttl=4).once("charge", self.key, {"amount": 5}, work))
        self.assertEqual(("late", []), (self.pay(), self.effects))

    def test_a_large_result_goes_only_to_the_first_call(self) -> None:
        self.assertEqual(11 << 20, len(self.idem.once("charge", self.key, {"amount": 5}, lambda _: "x" * (11 << 20))))
        with self.refused("RESPONSE_NOT_KEPT") as caught:
            self.pay()
        self.assertEqual(200, caught.exception.original_status)

    def test_forked_processes_share_no_token_or_connection(self) -> None:
        idem, (effects, sink) = Idem(os.environ["IDEM_URL"], TOKEN, wait=PATIENCE), os.pipe()
        idem.status("charge", self.key)  # It leaves a connection open.
        children = []
        for _ in range(3):
            if (child := os.fork()) == 0:
                try:
                    os._exit(idem.once("charge", self.key, None, lambda _: os.write(sink, b"x")) + 6)
                finally:
                    os._exit(1)
            children.append(child)
        os.close(sink)
        self.assertEqual([7] * 3, [os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) for child in children])
        with open(effects, "rb") as made:
            self.assertEqual(b"x", made.read())

    def test_a_cancelled_key_never_runs(self) -> None:
        self.assertEqual("CANCELLED", self.idem.cancel("charge", self.key).state)
        with self.refused("KEY_CANCELLED"):
            self.pay()

    def test_bad_settings_are_named(self) -> None:
        for url, token in ("127.0.0.1:8082", TOKEN), ("http://u:p@127.0.0.1", TOKEN), (self.url, " "), (self.url, "a\nb"):
            self.assertRaises(ValueError, Idem, url, token)
        self.assertEqual("paid", self.pay(Idem(self.url + "/", TOKEN + "\n")))
        with self.refused("UNKNOWN_TENANT"):
            self.pay(self.client("wrong"))
