"""What an answer tells a caller about its payment."""

import enum
import json
from dataclasses import dataclass
from typing import Self

from ._http import Headers, Object, folded, object_in
from ._policy import asks_for_retry, judge
from ._problem import KINDS

# A proxy in front of idem also sends the other statuses that idem stores, such as 413, so
# those are believed only in a replay.
_DECLINES = {400, 402, 409, 410, 422}


class Outcome(enum.Enum):
    UNKNOWN = "unknown"
    """The payment may have been made: keep the key."""
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    """The payment was declined or cancelled, and another try needs a new key."""


@dataclass(frozen=True)
class Standing:
    """Where a key stands: FREE, PROCESSING, IN_DOUBT, COMPLETED, FAILED or CANCELLED."""

    state: str
    id: str
    status: int | None = None

    @classmethod
    def from_json(cls, answer: Object) -> Self:
        return cls(answer["state"], answer["id"], answer.get("status"))

    @property
    def outcome(self) -> Outcome:
        """A free key's is unknown, since its request may still be on its way. Cancel it to make sure."""
        if self.state == "CANCELLED":
            return Outcome.FAILED
        return _stored(self.status) if self.state in ("COMPLETED", "FAILED") else Outcome.UNKNOWN


def outcome_of(status: int, headers: Headers, body: bytes) -> Outcome:
    """Tell whether an answer is final. Don't give it one that was reached by following a redirect."""
    fields = folded(headers.items())
    if fields.get("idempotent-replayed") == "true":
        return _stored(status)
    fields.pop("idempotency-effect", None)  # It is addressed to idem, and not to callers.
    if judge(status, fields) != "executed" or fields.get("idempotency-state"):
        return Outcome.UNKNOWN
    if status < 400:
        return _stored(status)
    return _refusal(fields.get("content-type", ""), body) if status in _DECLINES else Outcome.UNKNOWN


def should_retry(status: int, headers: Headers) -> bool:
    """Tell whether the same request may get another answer later."""
    fields = folded(headers.items())
    if status < 400 or fields.get("idempotent-replayed") == "true" or fields.get("stripe-should-retry", "").lower() == "false":
        return False
    return status >= 500 or status in (408, 425, 429) or asks_for_retry(fields) or fields.get("idempotency-state") == "IN_DOUBT"


def _stored(status: object) -> Outcome:
    if not isinstance(status, int):
        return Outcome.UNKNOWN
    return Outcome.FAILED if status >= 400 else Outcome.SUCCEEDED if status // 100 == 2 else Outcome.UNKNOWN


def _refusal(media_type: str, body: bytes) -> Outcome:
    """Tell the API's own decline from one of idem's errors."""
    if media_type.lower().startswith("application/problem+json"):
        try:
            json.loads(body)
        except ValueError:
            return Outcome.UNKNOWN
    match object_in(body):
        case {"code": "RESPONSE_EXPIRED" | "RESPONSE_NOT_KEPT", **rest}:
            return _stored(rest.get("original_status"))
        case {"code": "KEY_CANCELLED"}:
            return Outcome.FAILED
        case {"code": str(code)} if code in KINDS:
            return Outcome.UNKNOWN
        case {"error": {"type": "idempotency_error"}}:  # The server is newer than this package.
            return Outcome.UNKNOWN
    return Outcome.FAILED
