"""One attempt's hold on a key: its token, its heartbeats and its verdicts."""

import logging
import os
import secrets
import threading
from collections import deque
from typing import Self

from ._api import API, Reply
from ._http import MAX_KEPT, Message, Object
from ._policy import Effect
from ._problem import outcome_unknown

log = logging.getLogger("idem")


def new_token() -> str:
    """Two attempts with one token would both be told to run. This source differs even after a fork."""
    return secrets.token_hex(16)


class Claim:
    """A granted claim, which is kept alive until it is closed. Use it in a `with` block."""

    def __init__(self, api: API, token: str, grant: Object, ttl: float) -> None:
        self.id: str = grant["id"]
        self.fence: int = grant["fence"]
        self.grant = grant
        self._api, self._token, self._pid = api, token, os.getpid()
        # The verdicts that idem has not taken yet, in order.
        self._owed: deque[tuple[str, Object]] = deque()
        self._finishing = False
        self._closed = threading.Event()
        threading.Thread(target=self._beat, args=(ttl / 3,), name="idem heartbeat", daemon=True).start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def call(self, path: str, body: Object) -> Reply:
        if os.getpid() != self._pid:
            # With the parent's token, the child would be told to run the parent's next step too.
            raise RuntimeError("a forked process can't go on with its parent's attempt")
        return self._api.call(*self._addressed(path, body))

    def report(self, path: str, verdict: Object) -> Reply | None:
        """Send a verdict. If idem can't take it now, return None, and leave it for `close`."""
        # It is owed from the start, so that an interrupt during the call does not lose it.
        self.owe(path, verdict)
        if len(self._owed) > 1 or (reply := self.call(path, verdict)).transient:
            return None
        self._owed.pop()
        return reply

    def owe(self, path: str, verdict: Object) -> None:
        self._owed.append((path, verdict))

    def finish(self, effect: Effect, answer: Message | None = None, reason: str = "") -> Object:
        """Give the attempt's verdict. Return the key's state and status, or nothing if that was not stored."""
        self._finishing = True
        verdict: Object = {"outcome": effect, "reason": reason}
        if answer is None or effect == "no_effect" or not 200 <= answer.status <= 599:
            reply = self.report("finish", verdict)
        else:
            bare = verdict | {"status": answer.status, "discard": True}
            reply = self.report("finish", bare if len(answer.body) > MAX_KEPT else verdict | answer.to_json())
            if reply and reply.status in (400, 413, 422):
                log.warning("idem keeps only the status of %s: %s", self.id, reply.body.get("detail"))
                reply = self.report("finish", bare)
        return reply.body if reply and reply.ok else {}

    def store(self, answer: Message) -> None:
        """Finish with an answer. Raise OUTCOME_UNKNOWN unless retries will get its status too."""
        stored = self.finish("executed", answer)
        if stored.get("state") not in ("COMPLETED", "FAILED") or stored.get("status") != answer.status:
            raise outcome_unknown(self.id)

    def free(self, reason: str = "") -> None:
        """Finish with no effect. Raise OUTCOME_UNKNOWN unless the key is then free."""
        if self.finish("no_effect", reason=reason).get("state") != "FREE":
            raise outcome_unknown(self.id)

    def close(self, effect: Effect = "pending") -> None:
        """Stop the heartbeats, and send what is owed in the background. `effect` is for a claim with no finish."""
        if os.getpid() != self._pid or self._closed.is_set():
            return
        self._closed.set()
        if not self._finishing:
            self.owe("finish", {"outcome": effect, "reason": "it was interrupted"})
        if self._owed:
            self._api.backlog.add(self._pay)

    def _pay(self) -> bool:
        while self._owed:
            if self._api.call_once(*self._addressed(*self._owed[0])).transient:
                return False
            self._owed.popleft()
        return True

    def _beat(self, interval: float) -> None:
        pause = interval
        while not self._closed.wait(pause):
            reply = self._api.call_once(*self._addressed("heartbeat", {}), timeout=interval)
            if reply.body.get("code") == "CLAIM_LOST":
                return
            pause = interval if reply.ok else interval / 10

    def _addressed(self, path: str, body: Object) -> tuple[str, Object]:
        return f"/v1/claims/{self.id}/{path}", body | {"token": self._token}
