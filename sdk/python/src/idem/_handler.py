"""The handler for what idem sends to --reconcile and --events."""

import base64
import hmac
import json
import logging
import re
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any
from urllib.parse import unquote_to_bytes

from ._flow import Flow
from ._http import MAX_KEPT, Headers, Message, Object, Response, folded
from ._policy import judge, stating
from ._problem import IdemError
from ._result import Declined, NoEffect, Pending, Question, cause_of, not_async
from ._scope import endpoint_of

log = logging.getLogger("idem")

Lookup = Callable[[Question], Response | NoEffect | Pending]

# How far a signature's time may be from this host's, in seconds.
_TOLERANCE = 300


@dataclass(frozen=True)
class Event:
    """Something that happened to a key. It may come more than once, with the same `event_id`, and in any order."""

    event_id: str
    type: str
    id: str
    key: str
    tenant: str
    endpoint: str
    labels: dict[str, str]
    state: str
    status: int | None


class Handler:
    """Answers idem's signed questions and events. Call it with a request's headers and raw body.

    `endpoints` has a flow or a look-up for each endpoint, such as "POST /carts/{id}/pay". A look-up
    returns the Response that retries should get, NoEffect() or Pending(), or raises Declined. For any
    other endpoint the answer is pending. If `on_event` raises, idem sends the event again.
    """

    def __init__(
        self, secret: str, endpoints: Mapping[str, Flow[Any, Any] | Lookup] | None = None, *,
        on_event: Callable[[Event], object] | None = None,
    ) -> None:
        try:
            self._secret = base64.b64decode(secret.strip().removeprefix("whsec_"), validate=True)
        except ValueError:
            self._secret = b""
        if not self._secret:
            raise ValueError("the secret is that of idem's --reconcile-secret, in base64")
        # The most specific pattern comes first.
        patterns = sorted((endpoints or {}).items(), key=lambda item: item[0].count("{"))
        self._lookups = [(_compile(pattern), look.answer if isinstance(look, Flow) else look) for pattern, look in patterns]
        self._on_event = on_event

    def __call__(self, headers: Headers, body: bytes) -> Response:
        if not self._signed(folded(headers.items()), body):
            return IdemError("UNKNOWN_TENANT", "The signature is wrong, or its time is more than 5 minutes off.").response()
        message = json.loads(body)
        if "type" in message:
            return self._hear(_event(message))
        return Response.json(self._answer(_question(message)), headers={"Cache-Control": "no-store"})

    def _signed(self, headers: Mapping[str, str], body: bytes) -> bool:
        id, timestamp = headers.get("webhook-id", ""), headers.get("webhook-timestamp", "")
        if not id.isascii() or not re.fullmatch(r"[0-9]{1,12}", timestamp) or abs(time.time() - int(timestamp)) > _TOLERANCE:
            return False
        right = "v1," + base64.b64encode(hmac.digest(self._secret, f"{id}.{timestamp}.".encode() + body, "sha256")).decode()
        return any(given.isascii() and hmac.compare_digest(given, right) for given in headers.get("webhook-signature", "").split())

    def _hear(self, event: Event) -> Response:
        if self._on_event is None:
            return IdemError("NOT_FOUND", "This handler has no on_event.").response()
        try:
            not_async(self._on_event(event))
        except Exception:
            log.exception("on_event failed for %s", event.id)
            return Response(b"", 500, {})
        return Response(b"", 204, {})

    def _answer(self, question: Question) -> Object:
        look = next((look for pattern, look in self._lookups if pattern.fullmatch(question.endpoint)), None)
        if look is None:
            return _verdict(Pending("the handler has no look-up for this endpoint"))
        try:
            return _verdict(look(question))
        except Declined as declined:
            return _verdict(stating("final", declined.response()))
        except Exception as error:
            log.exception("the look-up failed for %s", question.id)
            return _verdict(Pending("the look-up failed: " + cause_of(error)))


def _compile(pattern: str) -> re.Pattern[str]:
    """Match an endpoint's name, or its method and path in any spelling and with any scope headers."""
    if not (route := re.fullmatch(r"([A-Za-z]+) +(/\S*)", pattern)):
        return re.compile(re.escape(pattern))
    literal = re.escape(endpoint_of(route[1], unquote_to_bytes(route[2]), {}))
    return re.compile(re.sub(r"(?<=/)%7B\w+%7D(?=/|$)", "[^/ ]+", literal) + r"( [^ =]+=\S*)*")


def _verdict(found: object) -> Object:
    if isinstance(found, Response):
        # A provider's 500 or 404 that was passed on unread would become the payment's answer for good.
        if judge(found.status, folded(found.headers.items())) != "executed":
            raise ValueError(f"a {found.status} is final only with Idempotency-Effect: final")
        # Of a longer body idem keeps nothing, however much of it is sent.
        answer = Message.of(found._replace(body=found.body[:MAX_KEPT + 1]))
        return {"outcome": "executed"} | answer.minus("idempotency-effect").to_json()
    if isinstance(found, NoEffect):
        return {"outcome": "no_effect", "fenced": found.fenced, "reason": found.reason}
    if isinstance(found, Pending):
        return {"outcome": "pending", "reason": found.reason}
    raise TypeError(f"a look-up returns a Response, NoEffect or Pending, and not {type(found).__name__}")


def _question(message: Object) -> Question:
    return Question(
        message["id"], message["key"], message["tenant"], message["endpoint"], message["fence"],
        datetime.fromisoformat(message["started_at"]), message.get("cause", ""), message.get("status"), message.get("labels") or {},
    )


def _event(message: Object) -> Event:
    return Event(
        message["event_id"], message["type"], message["id"], message["key"], message["tenant"], message["endpoint"],
        message.get("labels") or {}, message["state"], message.get("status") or None,
    )
