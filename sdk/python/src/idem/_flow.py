"""Flows: series of effects that each happen once, and finish after a crash."""

import logging
from collections.abc import Callable
from typing import Generic, TypeVar

from ._claim import Claim
from ._http import MAX_KEPT, Headers, Message, Response, folded
from ._keys import Keys, Labels, Own, Replay, for_caller
from ._policy import stating
from ._problem import IdemError, outcome_unknown, rolled_back, unprotected
from ._result import Declined, NoEffect, NotNow, Pending, Question, as_stored, cause_of, result_of
from ._run import Run, RunStopped

log = logging.getLogger("idem")

In = TypeVar("In")
Out = TypeVar("Out")

# After one of these, no request with this key is known to have begun anything.
_NOTHING_BEGUN = {"STORE_UNAVAILABLE", "OVERLOADED", "REQUEST_TOO_LARGE"}


class _Unbegun(Exception):
    """The function failed before any step, and the key is free."""

    def __init__(self, error: Exception) -> None:
        self.error = error


class Flow(Generic[In, Out]):
    """A function that `Idem.flow` has registered."""

    def __init__(self, keys: Keys, name: str, function: Callable[[Run, In], Out], status: int, max_execution: float | None) -> None:
        if status not in range(200, 300) or status in (204, 205):
            raise ValueError("a flow's status is a 2xx that can have a body")
        self.name = name
        self._keys, self._function, self._status, self._max_execution = keys, function, status, max_execution

    def run(self, key: str, input: In, *, tenant: str | Own = Own.TENANT, labels: Labels | None = None) -> Out:
        """Run the flow once for a key, resume it if it is unfinished, or return the result that it had.

        Declined is as final as a result. After IdemError with OUTCOME_UNKNOWN, the flow goes on by
        itself: ask again with the same key. The function's own exception comes through only if it
        began no step, and the key is then free. NotNow comes as ROLLED_BACK, as from `Idem.once`.
        """
        claim = self._claim(self._keys.scope(f"flow {self.name}", key, tenant), input, labels)
        try:
            answer = claim.answer if isinstance(claim, Replay) else self._work(claim, key, input)
        except _Unbegun as unbegun:
            error = unbegun.error
        else:
            result: Out = result_of(claim.id, answer)
            return result
        if isinstance(error, NotNow):
            raise rolled_back() from error
        raise error

    def serve(self, headers: Headers, input: In, *, labels: Labels | None = None) -> Response:
        """Run the flow for a request that came through the gateway or the middleware, and return the whole answer."""
        id = folded(headers.items()).get("idempotency-id")
        if not id:
            return unprotected().response()
        try:
            claim = self._claim(self._served(id), input, labels)
        except IdemError as error:
            refusal = for_caller(error)
            if refusal.code in _NOTHING_BEGUN:
                return stating("none", refusal.response())
            return stating("unknown", outcome_unknown(id).response())
        except (TypeError, ValueError):
            log.exception("the input of flow %r is not JSON", self.name)
            return stating("none", IdemError("INVALID_PAYLOAD", "The request has a value that JSON can't hold, such as NaN.").response())
        try:
            answer = claim.answer if isinstance(claim, Replay) else self._work(claim, id, input)
        except _Unbegun as unbegun:
            log.error("flow %r failed before its first step", self.name, exc_info=unbegun.error)
            return stating("none", rolled_back().response())
        except IdemError as error:
            log.warning("flow %r is unfinished for %s", self.name, id, exc_info=error.__cause__)
            return stating("unknown", outcome_unknown(id).response())
        return stating("final", answer.response())

    def answer(self, question: Question) -> Response | NoEffect | Pending:
        """Answer a question about a request that `serve` got. It starts nothing."""
        standing = self._keys.status(self._served(question.id))
        if standing.state == "FREE":
            return NoEffect(reason=f"flow {self.name} has begun no step for it")
        if standing.state not in ("COMPLETED", "FAILED"):
            return Pending(f"its flow {standing.id} is {standing.state}")
        stored = self._keys.read(standing.id)
        if stored is None:
            return Pending(f"its flow {standing.id} has finished, and the result is not kept")
        return stating("final", stored.response())

    def _served(self, id: str) -> dict[str, str]:
        # The endpoint differs from that of `run`, so that no key that a caller chose can pass for an id.
        return self._keys.scope(f"served flow {self.name}", id, Own.TENANT)

    def _claim(self, scope: dict[str, str], input: In, labels: Labels | None) -> Claim | Replay:
        return self._keys.claim(scope, {"flow": self.name, "payload": as_stored(input)}, labels, self._max_execution)

    def _resume(self, claim: Claim) -> None:
        try:
            self._work(claim, claim.grant["key"], claim.grant["payload"])
        except (IdemError, _Unbegun) as error:
            log.warning("flow %r is still unfinished for %s", self.name, claim.id, exc_info=error.__cause__)

    def _work(self, claim: Claim, key: str, input: In) -> Message:
        """Make one run, and return the answer that it stored. Raise OUTCOME_UNKNOWN or _Unbegun if there is none."""
        with claim:
            run = Run(claim, key)
            try:
                answer = self._call(run, input)
            except Exception as error:
                reason = str(error) if isinstance(error, RunStopped) else cause_of(error)
                # idem frees the key only if no step was ever begun, and otherwise suspends the flow.
                if claim.finish("no_effect", reason=reason).get("state") == "FREE":
                    raise _Unbegun(error) from error
                raise outcome_unknown(claim.id) from error
            claim.store(answer)
            return answer

    def _call(self, run: Run, input: In) -> Message:
        try:
            response = Response.json(as_stored(self._function(run, as_stored(input))), self._status)
        except Declined as declined:
            response = declined.response()
        finally:
            stop = run._end()
        if stop:
            raise stop  # The function caught it, and went on as if the step had a result.
        if len(response.body) > MAX_KEPT:
            raise RunStopped(f"the flow's result has more than {MAX_KEPT} bytes")
        return Message.of(response)
