"""One run of a flow's function, and its steps."""

import json
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

from ._api import Reply, segment
from ._claim import Claim
from ._http import Object, Response
from ._problem import IdemError
from ._result import Declined, NoEffect, NotNow, Pending, as_stored, cause_of

T = TypeVar("T")
Connection = TypeVar("Connection", covariant=True)


class RunStopped(Exception):
    """A step has no result, so this run can go no further. Let it pass: a later run goes on from there."""


class Database(Protocol[Connection]):
    """An `idem.sqltx.Effects`."""

    def run_step(self, id: str, fence: int, work: Callable[[Connection], T]) -> T: ...

    def find_step(self, id: str, fence: int) -> Response | NoEffect | Pending: ...


@dataclass
class _Step:
    name: str
    work: Callable[[str], object]
    # It gets the step's key, and the fence of the run that left it in doubt.
    look: Callable[[str, int], object] | None
    options: Object
    ran: bool = False
    # The latest error of the work or the look-up.
    error: Exception | None = None

    @property
    def path(self) -> str:
        return f"steps/{segment(self.name)}"


class Run:
    """Takes steps one after another. Once one has no result, all later ones are refused.

    `id` is that of the flow's record, and `key` is what it was started with. Inside a step,
    `deadline` is the Unix time by which its effect has to be over.
    """

    def __init__(self, claim: Claim, key: str) -> None:
        self.id, self.key, self.deadline = claim.id, key, 0.0
        self._claim = claim
        self._lock = threading.Lock()
        self._names: set[str] = set()
        self._running: str | None = None
        self._stop: RunStopped | None = None

    def step(
        self, name: str, work: Callable[[str], T], *,
        lookup: Callable[[str], T | NoEffect | Pending] | None = None, within: float | None = None, rerun: float | None = None,
    ) -> T:
        """Run `work` once in the life of the flow, and return its JSON result in every run.

        `work` gets the step's key, to give to its provider. It returns a result, or raises Declined
        or NotNow. After any other exception, or a crash, the step is in doubt.

        `lookup` settles that doubt: it gets the key, and returns the result or NoEffect(), or raises
        Declined. NoEffect counts only after `within` seconds, by default the flow's max execution.
        With `rerun`, a step in doubt simply runs again, for that many seconds after it first began.
        That is only for a provider that deduplicates by the key for longer.
        """
        options = {"max_execution_seconds": within, "rerun_window_seconds": rerun}
        given = {option: value for option, value in options.items() if value is not None}
        result: T = self._take(_Step(name, work, None if lookup is None else _by_key(lookup), given))
        return result

    def tx_step(self, name: str, database: Database[Connection], work: Callable[[Connection], T]) -> T:
        """Take a step whose effects are all in one transaction. Its result commits with them.

        Any exception rolls back. Declined is then the step's result, and after another a later run
        begins it again.
        """
        result: T = self._take(_Step(name, lambda key: database.run_step(key, self._claim.fence, work), database.find_step, {}))
        return result

    def _end(self) -> RunStopped | None:
        """Refuse all further steps. Return why the run can't finish its flow, if it can't."""
        with self._lock:
            if self._running is not None:
                self._stop = self._stop or RunStopped(f"step {self._running!r} has not returned")
            stop, self._stop = self._stop, self._stop or RunStopped("the flow's function has returned")
            return stop

    def _take(self, step: _Step) -> Any:
        with self._lock:
            if self._running is not None:
                self._stop = self._stop or RunStopped(f"step {step.name!r} was called while step {self._running!r} had not returned")
            elif step.name in self._names:
                self._stop = self._stop or RunStopped(f"the step name {step.name!r} is used twice: give each use its own")
            if self._stop:
                raise self._stop
            self._running = step.name
            self._names.add(step.name)
        # After an exception that is not caught here, the step stays running, which also stops the run.
        try:
            ended = self._settle(step)
        except RunStopped as stop:
            with self._lock:
                self._stop = self._stop or stop
            raise
        self._running = None
        if ended.get("declined"):
            raise Declined.from_json(ended.get("result"))
        return ended.get("result")

    def _settle(self, step: _Step) -> Object:
        """Ask idem what to do until the step has a result. Work at most once, and look at most once before and after."""
        may_look = True
        while True:
            begun = self._claim.call(step.path, step.options | {"no_lookup": step.look is None})
            if begun.status == 200:
                return begun.body
            if begun.status == 201 and not step.ran:
                verdict, may_look = self._work(step, begun), True
                self._record(step, verdict)
                if verdict["outcome"] == "executed":
                    return verdict
                if verdict["outcome"] == "no_effect":
                    raise RunStopped(f"step {step.name!r} did not run") from step.error
            elif "step_id" not in begun.body:
                if begun.unheard and not step.ran:
                    self._claim.owe(step.path + "/finish", {"outcome": "no_effect", "reason": "its beginning was never heard of"})
                raise RunStopped(f"step {step.name!r} could not begin") from IdemError.from_json(begun.body)
            elif may_look and not begun.ok and (found := self._look(step, begun.body)):
                may_look = False
                self._record(step, found)
            else:
                raise RunStopped(f"step {step.name!r} is in doubt") from step.error

    def _work(self, step: _Step, begun: Reply) -> Object:
        step.ran = True
        left = begun.sent + begun.body["max_execution_seconds"] - time.monotonic()
        if left <= 0:
            # This process was paused, and a later run may already have found no effect.
            return {"outcome": "no_effect", "reason": "its time was over before it could start"}
        self.deadline = time.time() + left
        try:
            return _ended(lambda: step.work(begun.body["step_id"]))
        except Exception as error:
            step.error = error
            return {"outcome": "no_effect" if isinstance(error, NotNow) else "pending", "reason": cause_of(error)}

    def _look(self, step: _Step, doubt: Object) -> Object | None:
        """Return the look-up's verdict, if it is one that counts."""
        if step.look is None:
            return None
        try:
            found = step.look(doubt["step_id"], doubt["fence"])
            if not found:
                # As a result, None or an empty list would skip the step. As no effect, a missing `return` would run it twice.
                raise TypeError(f"a look-up returns the step's result or NoEffect(), and not {found!r}")
            if isinstance(found, Response):  # A transaction's row has the result, which may be null.
                return {"outcome": "executed", "result": json.loads(found.body)}
            if not isinstance(found, NoEffect | Pending):
                return {"outcome": "executed", "result": as_stored(found)}
        except Declined as declined:
            return _declined(declined)
        except Exception as error:
            step.error = error
            return None
        # The ticket came before the look-up, which has therefore seen all that the work could do.
        if isinstance(found, NoEffect) and not step.ran and (found.fenced or "ticket" in doubt):
            return {"outcome": "no_effect", "fenced": found.fenced, "ticket": doubt.get("ticket", "")}
        return None

    def _record(self, step: _Step, verdict: Object) -> None:
        reply = self._claim.report(step.path + "/finish", verdict)
        if reply is None or not reply.ok:
            raise RunStopped(f"step {step.name!r} could not be recorded") from (IdemError.from_json(reply.body) if reply else None)


def _by_key(lookup: Callable[[str], object]) -> Callable[[str, int], object]:
    return lambda key, _: lookup(key)


def _ended(work: Callable[[], object]) -> Object:
    try:
        return {"outcome": "executed", "result": as_stored(work())}
    except Declined as declined:
        return _declined(declined)


def _declined(declined: Declined) -> Object:
    return {"outcome": "executed", "declined": True, "result": as_stored(declined.to_json())}
