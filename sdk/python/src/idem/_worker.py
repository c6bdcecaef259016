"""The worker that resumes flows."""

import logging
import threading
from collections.abc import Mapping
from typing import Any, Self

from ._claim import Claim
from ._flow import Flow
from ._keys import Keys
from ._problem import IdemError

log = logging.getLogger("idem")


class Worker:
    """Resumes flows that have lost their run, on daemon threads. A `with` block stops it."""

    def __init__(self, keys: Keys, flows: Mapping[str, Flow[Any, Any]], threads: int, interval: float) -> None:
        if threads < 1 or interval <= 0:
            raise ValueError("a worker needs at least one thread, and an interval above 0")
        self._keys, self._flows, self._threads, self._interval = keys, flows, threads, interval
        self._runs: list[threading.Thread] = []
        self._stopping = threading.Event()
        self._poller = threading.Thread(target=self._poll, name="idem worker", daemon=True)
        self._poller.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def stop(self) -> None:
        """Take no more flows, and wait for the runs that are under way."""
        self._stopping.set()
        self.join()

    def join(self) -> None:
        """Wait until the worker is stopped, as a process that does nothing else should."""
        self._poller.join()
        for run in self._runs:
            run.join()

    def _poll(self) -> None:
        while not self._stopping.is_set():
            if not any([self._take(flow) for flow in list(self._flows.values())]):
                self._stopping.wait(self._interval)

    def _take(self, flow: Flow[Any, Any]) -> bool:
        """Start a run of one flow that is due, if there is one."""
        if not self._await_room():
            return False
        claim: Claim | None = None
        try:
            if claim := self._keys.resume(flow.name):
                run = threading.Thread(target=flow._resume, args=(claim,), name=f"idem flow {flow.name}", daemon=True)
                run.start()
                self._runs.append(run)
                return True
        except Exception as error:  # The worker has to outlive anything, or flows would stay unfinished.
            log.warning("cannot resume flow %r: %s", flow.name, error, exc_info=not isinstance(error, IdemError))
            if claim:
                claim.close()
        return False

    def _await_room(self) -> bool:
        while not self._stopping.is_set():
            self._runs = [run for run in self._runs if run.is_alive()]
            if len(self._runs) < self._threads:
                return True
            self._runs[0].join(0.05)
        return False
