import contextlib
import json
import os
import threading
import time
from collections.abc import Callable
from datetime import datetime
from typing import Any
from unittest import mock

from idem import Declined, Flow, Idem, IdemError, NoEffect, NotNow, Pending, Question, Run, RunStopped
from support import ANY_TOKEN, Case, eventually, raising, record, unique


class FlowCase(Case):
    def setUp(self) -> None:
        super().setUp()
        self.name = unique()

    def flow(self, function: Callable[[Run, Any], Any], idem: Idem | None = None) -> Flow[Any, Any]:
        """Register this test's flow in a client of its own, as a deploy would."""
        return (idem or self.client()).flow(self.name, status=201)(function)

    def one_step(self, work: Callable[[str], Any], **options: Any) -> Any:
        return self.flow(lambda run, _: run.step("charge", work, **options)).run(self.key, None)

    def stops(self, work: Callable[[str], Any], **options: Any) -> None:
        with self.refused("OUTCOME_UNKNOWN"):
            self.one_step(work, **options)

    def stored(self) -> Any:
        return record(self.idem.status(f"flow {self.name}", self.key).id)


class Flows(FlowCase):
    def test_each_step_runs_once_through_lost_answers(self) -> None:
        names = ["reserve", "a/b c%2F?", "..", "finish"]
        flow = self.flow(lambda run, input: [input, *(run.step(name, self.effect(name)) for name in names)])
        self.link.mute_each_call_once()
        self.assertEqual([[[1], *names]] * 2, [flow.run(self.key, (1,)) for _ in range(2)])
        self.assertEqual(names, self.effects)

    def test_a_decline_is_a_steps_result_in_every_run(self) -> None:
        failures = [NotNow()]

        def checkout(run: Run, _: None) -> None:
            try:
                run.step("charge", lambda key: raising(Declined(self.effect("declined")(key), "card"))())
            except Declined:
                run.step("release", raising(failures.pop()) if failures else self.effect("release"))
                raise

        with self.refused("OUTCOME_UNKNOWN"):
            self.flow(checkout).run(self.key, None)
        for _ in range(2):
            with self.assertRaises(Declined) as caught:
                self.flow(checkout).run(self.key, None)
            self.assertEqual("card", caught.exception.code)
        self.assertEqual(["declined", "release"], self.effects)

    def test_an_error_before_any_step_frees_the_key(self) -> None:
        self.assertRaises(KeyError, self.flow(raising(KeyError())).run, self.key, None)
        self.assertEqual("paid", self.one_step(self.effect("paid")))

    def test_a_doubt_with_no_lookup_is_a_dead_letter(self) -> None:
        self.stops(raising(TimeoutError("card 4242")))
        self.stops(self.effect("paid"))
        stored = self.stored()
        self.assertEqual(("IN_DOUBT", "it raised TimeoutError", []), (stored["state"], stored["steps"][0]["reason"], self.effects))

    def test_a_lookup_that_finds_the_result_settles_it_at_once(self) -> None:
        keys: list[str] = []
        found = self.one_step(lambda key: raising(TimeoutError(keys.append(key)))(), lookup=lambda key: key)
        self.assertEqual(keys, [found])

    def test_a_lookup_that_finds_nothing_counts_only_after_the_wait(self) -> None:
        self.stops(raising(TimeoutError()), lookup=lambda _: Pending(), within=600)
        self.stops(self.effect("too soon"), lookup=lambda _: NoEffect(), within=600)
        self.assertEqual("fenced", self.one_step(self.effect("fenced"), lookup=lambda _: NoEffect(fenced=True)))

        def retry() -> Any:
            with contextlib.suppress(IdemError):
                return self.one_step(self.effect("paid"), lookup=lambda _: NoEffect(), within=2)
        self.key = unique()
        self.stops(raising(TimeoutError()), lookup=lambda _: NoEffect(), within=2)
        eventually(retry)
        self.assertEqual(["fenced", "paid"], self.effects)

    def test_an_unclear_lookup_settles_nothing(self) -> None:
        for lookup in raising(OSError()), raising(NotNow()), lambda _: None, lambda _: [], lambda _: False, lambda _: object():
            self.stops(raising(TimeoutError()), lookup=lookup)
            self.assertEqual("begun", self.stored()["steps"][0]["state"])

    def test_a_run_never_works_twice(self) -> None:
        self.stops(lambda key: raising(TimeoutError(self.effect("try")(key)))(), lookup=lambda _: NoEffect(fenced=True), rerun=3600)
        self.assertEqual(["try"], self.effects)

    def test_a_rerun_has_the_same_key(self) -> None:
        keys: list[str] = []
        self.stops(lambda key: raising(TimeoutError(keys.append(key)))(), rerun=3600)
        self.assertEqual(keys, [self.one_step(lambda key: key, rerun=3600)])

    def test_an_ignored_failure_skips_nothing(self) -> None:
        for error in TimeoutError(), NotNow(), KeyboardInterrupt():
            def careless(run: Run, _: None) -> str:
                for name, work in ("charge", raising(error)), ("ship", self.effect("ship")):
                    with contextlib.suppress(RunStopped, KeyboardInterrupt):
                        run.step(name, work)
                return "done"
            with self.refused("OUTCOME_UNKNOWN"):
                self.flow(careless).run(unique(), None)
        self.assertEqual([], self.effects)

    def test_a_name_runs_once_even_from_two_threads(self) -> None:
        def racing(run: Run, _: None) -> None:
            def rival() -> None:
                with contextlib.suppress(RunStopped):
                    run.step("charge", self.effect("rival"))

            def work(key: str) -> str:
                (thread := threading.Thread(target=rival)).start()
                thread.join()
                return self.effect("paid")(key)
            run.step("charge", work)

        for function in racing, lambda run, _: [run.step("charge", self.effect("paid")) for _ in range(2)]:
            with self.refused("OUTCOME_UNKNOWN"):
                self.flow(function).run(unique(), None)
        self.assertEqual(["paid"] * 2, self.effects)

    def test_a_run_that_has_ended_takes_no_step(self) -> None:
        runs: list[Run] = []
        self.flow(lambda run, _: runs.append(run)).run(self.key, None)
        self.assertRaises(RunStopped, runs[0].step, "late", self.effect("late"))

    def test_a_forked_child_takes_no_step(self) -> None:
        def forking(run: Run, _: None) -> list[int | str]:
            if (child := os.fork()) == 0:
                try:
                    run.step("charge", lambda _: os._exit(1))
                finally:
                    os._exit(7)
            return [os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), run.step("charge", self.effect("paid"))]
        self.assertEqual([7, "paid"], self.flow(forking).run(self.key, None))

    def test_a_step_whose_time_is_over_does_not_start(self) -> None:
        clock = time.monotonic
        # The process seems to pause for as long as the step's beginning is under way.
        with mock.patch("time.monotonic", lambda: clock() + 60 * sum(path.endswith("/charge") for path in self.link.calls)):
            self.stops(self.effect("late"), within=30)
        self.assertEqual("paid", self.one_step(self.effect("paid")))
        self.assertEqual(["paid"], self.effects)

    def test_an_outage_at_any_call_costs_only_a_retry(self) -> None:
        def checkout(run: Run, _: None) -> list[str]:
            return [run.step(name, self.effect(name)) for name in ("charge", "ship")]

        for fault in "blocked", "muted":
            for first in range(5):  # The claim, and two calls for each step.
                self.key, self.effects, self.link.calls = unique(), [], []
                setattr(self.link, fault, lambda _: len(self.link.calls) > first)
                self.assertRaises(IdemError, self.flow(checkout, self.client(patience=0)).run, self.key, None)
                self.link.heal()
                self.assertEqual(["charge", "ship"], self.flow(checkout).run(self.key, None), (fault, first))
                self.assertEqual(["charge", "ship"], self.effects, (fault, first))

    def test_results_that_are_too_large_stop_the_flow(self) -> None:
        self.stops(lambda _: "x" * (65 << 10))
        self.assertEqual("IN_DOUBT", self.stored()["state"])
        with self.refused("OUTCOME_UNKNOWN"):
            self.flow(lambda run, _: run.step("charge", self.effect("paid")) * (1 << 20)).run(unique(), None)

    def test_the_worker_finishes_every_tenants_flows(self) -> None:
        def checkout(ship: Callable[[str], str]) -> Callable[[Run, str], str]:
            return lambda run, order: run.step("charge", self.effect(order)) + run.step("ship", ship) + run.key

        idem, tenants = self.client(ANY_TOKEN), ["a", "b", "c"]
        for tenant in tenants:
            with self.refused("OUTCOME_UNKNOWN"):
                self.flow(checkout(raising(NotNow())), self.client(ANY_TOKEN)).run(self.key, tenant, tenant=tenant)
        self.link.mute_each_call_once()
        with idem.start_worker(threads=2, interval=0.05):
            flow = self.flow(checkout(self.effect("ship")), idem)
            eventually(lambda: all(idem.status(f"flow {self.name}", self.key, tenant=tenant).state == "COMPLETED" for tenant in tenants))
        self.assertEqual("bship" + self.key, flow.run(self.key, "b", tenant="b"))
        self.assertEqual([*tenants, "ship", "ship", "ship"], self.effects)


class ServedFlows(FlowCase):
    def serve(self, flow: Flow[Any, Any], input: object = None) -> tuple[int, str, Any]:
        body, status, headers = flow.serve({"IDEMPOTENCY-ID": self.key}, input)
        value = json.loads(body)
        return status, headers["Idempotency-Effect"], value.get("code", value)

    def answer(self, flow: Flow[Any, Any]) -> Any:
        return flow.answer(Question(self.key, "k", "t", "POST /checkouts", 1, datetime.now(), "", None, {}))

    def test_the_route_and_the_handler_follow_the_flow(self) -> None:
        failing = self.flow(raising(KeyError()))
        self.assertEqual((500, "none", "ROLLED_BACK"), self.serve(failing))
        self.assertEqual((422, "none", "INVALID_PAYLOAD"), self.serve(failing, float("nan")))
        self.assertEqual((413, "none", "REQUEST_TOO_LARGE"), self.serve(failing, "x" * (513 << 10)))
        self.assertEqual((503, "none", "STORE_UNAVAILABLE"), self.serve(self.flow(raising(KeyError()), self.client("wrong"))))
        self.assertEqual((NoEffect, False), (type(self.answer(failing)), self.answer(failing).fenced))

        self.assertEqual((503, "unknown", "OUTCOME_UNKNOWN"), self.serve(self.flow(lambda run, _: run.step("a", raising(NotNow())))))
        self.assertEqual((503, "unknown", "OUTCOME_UNKNOWN"), self.serve(failing), "a step has been begun")
        self.assertEqual((503, "unknown", "OUTCOME_UNKNOWN"), self.serve(failing, "another input"))
        self.assertIsInstance(self.answer(failing), Pending)

        self.assertEqual((201, "final", {"a": "paid"}), self.serve(self.flow(lambda run, _: {"a": run.step("a", self.effect("paid"))})))
        self.assertEqual((201, "final", {"a": "paid"}), self.serve(failing))
        self.assertEqual((b'{"a":"paid"}', 201, {"Content-Type": "application/json", "Idempotency-Effect": "final"}), self.answer(failing))

    def test_a_decline_is_final(self) -> None:
        flow = self.flow(raising(Declined("no")))
        self.assertEqual((402, "final", {"error": {"message": "no"}}), self.serve(flow))
        self.assertEqual(402, self.answer(flow).status)

    def test_a_callers_own_key_does_not_pass_for_an_id(self) -> None:
        flow = self.flow(lambda run, _: {})
        flow.run(self.key, None)
        self.assertIsInstance(self.answer(flow), NoEffect)
        self.assertEqual(400, flow.serve({}, None).status)
