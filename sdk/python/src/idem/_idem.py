"""The client of the key API."""

import inspect
import ssl
from collections.abc import Callable
from typing import Any, TypeVar

from ._api import API
from ._claim import Claim
from ._flow import Flow
from ._http import Message, Response
from ._keys import Keys, Labels, Own, Replay
from ._outcome import Standing
from ._problem import outcome_unknown, rolled_back
from ._result import Declined, NotNow, as_stored, cause_of, result_of
from ._run import Run
from ._worker import Worker

T = TypeVar("T")
In = TypeVar("In")


class Idem:
    """A client of idem's key API. Threads and forked processes can share one. Its calls block.

    `tenant` is for a `*` token, where a call names none. The other numbers are in seconds:
    `ttl` is how long a claim outlives its process, `wait` how long a duplicate waits for a running
    attempt, `max_execution` the longest that work can run, and `patience` how long a call is
    repeated while idem does not serve it.
    """

    def __init__(
        self, url: str, token: str, *, tenant: str | None = None, ttl: float = 30, wait: float = 10,
        max_execution: float = 60, patience: float = 10, tls: ssl.SSLContext | None = None,
    ) -> None:
        if not (1 <= ttl <= 86400 and 1 <= max_execution <= 86400 and 0 <= wait <= 300):
            raise ValueError("ttl and max_execution are from 1 to 86,400 seconds, and wait is from 0 to 300")
        if tenant == "":
            raise ValueError("a tenant's name can't be empty")
        self._keys = Keys(API(url, token, patience, tls), tenant, ttl, wait, max_execution)
        self._flows: dict[str, Flow[Any, Any]] = {}

    def once(
        self, endpoint: str, key: str, payload: object, work: Callable[[str], T], *,
        tenant: str | Own = Own.TENANT, labels: Labels | None = None, max_execution: float | None = None,
    ) -> T:
        """Run `work` once for a key, and return its JSON result to this call and every later one.

        `endpoint` names the operation, and `payload` is the JSON that the work depends on. `work`
        gets the record's id, to give to its provider. It returns a result, or raises Declined, which
        is stored too, or NotNow, which frees the key and is the cause of an IdemError with ROLLED_BACK.
        Any other exception leaves a dead letter, and is the cause of one with OUTCOME_UNKNOWN.
        """
        if inspect.iscoroutinefunction(work):
            raise TypeError("idem runs plain functions, and this one is async")
        claim = self._keys.claim(self._keys.scope(endpoint, key, tenant), {"payload": as_stored(payload)}, labels, max_execution)
        result: T = result_of(claim.id, claim.answer if isinstance(claim, Replay) else _attempt(claim, work))
        return result

    def flow(self, name: str, *, status: int = 200, max_execution: float | None = None) -> Callable[[Callable[[Run, In], T]], Flow[In, T]]:
        """Register a function as a flow. `status` is that of its result as an HTTP response.

        The function runs again after a crash. So it has no effect outside its steps, and chooses them
        only by its input and their results. Its name must mean the same function in every process.
        """
        def register(function: Callable[[Run, In], T]) -> Flow[In, T]:
            if name in self._flows:
                raise ValueError(f"there is already a flow named {name!r}")
            flow = self._flows[name] = Flow(self._keys, name, function, status, max_execution)
            return flow
        return register

    def start_worker(self, *, threads: int = 4, interval: float = 1) -> Worker:
        """Resume this client's flows in the background, asking for due ones every `interval` seconds."""
        return Worker(self._keys, self._flows, threads, interval)

    def status(self, endpoint: str, key: str, *, tenant: str | Own = Own.TENANT) -> Standing:
        """Tell where a key stands. A flow's endpoint is "flow NAME"."""
        return self._keys.status(self._keys.scope(endpoint, key, tenant))

    def cancel(self, endpoint: str, key: str, *, tenant: str | Own = Own.TENANT) -> Standing:
        """Make a free key CANCELLED for good, and tell where it stands. Any other state stays."""
        return self._keys.cancel(self._keys.scope(endpoint, key, tenant))


def _attempt(claim: Claim, work: Callable[[str], object]) -> Message:
    with claim:
        try:
            try:
                response = Response.json(as_stored(work(claim.id)))
            except Declined as declined:
                response = declined.response()
        except NotNow as error:
            claim.free(cause_of(error))
            # NotNow itself is not raised on: outer work that has had effects would seem to say it too.
            raise rolled_back() from error
        except Exception as error:
            claim.finish("pending", reason=cause_of(error))
            raise outcome_unknown(claim.id) from error
        claim.store(answer := Message.of(response))
        return answer
