"""Calls that a caller could not wait for."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable

log = logging.getLogger("idem")

_LIFETIME = 3600.0
_PAUSE = 0.5


class Backlog:
    """Tries each job in turn, on one thread, until it returns true or an hour has passed."""

    def __init__(self) -> None:
        self._jobs: deque[tuple[Callable[[], bool], float]] = deque()
        self._lock = threading.Lock()
        self._working = False

    def __len__(self) -> int:
        return len(self._jobs)

    def add(self, job: Callable[[], bool]) -> None:
        with self._lock:
            self._jobs.append((job, time.monotonic() + _LIFETIME))
            if not self._working:
                threading.Thread(target=self._work, name="idem backlog", daemon=True).start()
                self._working = True

    def _work(self) -> None:
        while True:
            with self._lock:
                if not self._jobs:
                    self._working = False
                    return
                job, expiry = self._jobs.popleft()
            try:
                if job():
                    continue
            except Exception:
                log.exception("could not report to idem")
            if time.monotonic() < expiry:
                self._jobs.append((job, expiry))
            else:
                log.error("gave up reporting to idem, so a key may be left as a dead letter")
            time.sleep(_PAUSE)
