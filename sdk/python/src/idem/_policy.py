"""What a handler's answer does to its key."""

from collections.abc import Mapping
from typing import Literal

from ._http import Response, without

Effect = Literal["executed", "no_effect", "pending"]

_STATED: dict[str, Effect] = {"final": "executed", "none": "no_effect", "unknown": "pending"}
# These come from a layer in front of the payment, and the same request may pass it later.
_TURNED_AWAY = {401, 403, 404, 405, 407, 421, 423, 425, 429}


def judge(status: int, headers: Mapping[str, str], respells: bool = False) -> Effect:
    """Judge an answer by its status and folded headers. `respells` tells that it redirects to the same request."""
    if (stated := headers.get("idempotency-effect")) is not None:
        words = {word.strip() for word in stated.lower().split(",")} - {""}
        return _STATED.get(words.pop(), "pending") if len(words) == 1 else "pending"
    if status == 408 or not 200 <= status < 500:
        return "pending"
    if status in _TURNED_AWAY or status >= 400 and asks_for_retry(headers) or respells and status in (301, 307, 308):
        return "no_effect"
    return "executed"


def asks_for_retry(headers: Mapping[str, str]) -> bool:
    flags = (headers.get(name, "").strip().lower() for name in ("stripe-should-retry", "transient-error"))
    return bool(headers.get("retry-after")) or "true" in flags


def stating(effect: Literal["final", "none", "unknown"], response: Response) -> Response:
    """Return a response that tells idem what it does to its key."""
    return response._replace(headers=dict(without(response.headers.items(), "idempotency-effect")) | {"Idempotency-Effect": effect})
