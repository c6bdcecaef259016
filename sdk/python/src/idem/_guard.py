"""The middleware's decisions, which WSGI and ASGI share. Those that ask idem block."""

import base64
import logging
import re
import string
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any
from urllib.parse import parse_qs, quote, unquote_to_bytes

from ._claim import Claim
from ._http import Fields, Message, Response, folded
from ._idem import Idem
from ._keys import Labels, Replay, for_caller
from ._policy import judge
from ._problem import IdemError, outcome_unknown
from ._result import as_stored, cause_of, not_async
from ._scope import checked_key, endpoint_of, header_key, respells

log = logging.getLogger("idem")

# As base64, this much fits in the key API's default --max-body.
MAX_BODY = 7 << 20

# Only idem may tell these to a handler, and only idem may tell those to a caller.
ATTEMPT_HEADERS = ("idempotency-id", "idempotency-fence", "idempotency-fingerprint", "idempotency-fenced-by")
_VERDICT_HEADERS = ("idempotency-effect", "idempotency-state", "idempotent-replayed", "x-idempotent-replay")

_CREDENTIALS = {"authorization", "proxy-authorization", "cookie", "x-api-key", "api-key"}
_SELF_SERVICE = {"/_idem/status": "GET", "/_idem/cancel": "POST"}
_MAX_ENDPOINT = 2048


@dataclass(frozen=True)
class Request:
    """A request, as the middleware's functions see it. `native` is the WSGI environ or the ASGI scope."""

    method: str
    scheme: str
    raw_path: bytes
    query: str
    fields: Fields = field(repr=False)
    native: Mapping[str, Any] = field(repr=False)

    @property
    def path(self) -> str:
        """The whole path, unescaped."""
        return self.raw_path.decode(errors="replace")

    @cached_property
    def headers(self) -> Mapping[str, str]:
        """The headers, by their names in lower case."""
        return folded(self.fields)


@dataclass(frozen=True)
class Attempt:
    """A request that has its claim."""

    claim: Claim
    request: Request
    host_in_scope: bool

    def fields(self, body: bytes) -> Fields:
        """Return the headers that the handler gets in place of the caller's."""
        return [
            ("idempotency-id", self.claim.id), ("idempotency-fence", str(self.claim.fence)),
            ("idempotency-fingerprint", self.claim.grant["fingerprint"]), ("content-length", str(len(body))),
            ("accept-encoding", "identity"),  # Any retry can then be given the stored body.
        ]

    def settle(self, answer: Message) -> Message:
        """Tell idem of the handler's whole answer, and return what the caller gets."""
        request, headers = self.request, folded(answer.fields)
        url = f"{request.scheme}://{request.headers.get('host', '')}{quote(request.raw_path)}?{request.query}"
        effect = judge(answer.status, headers, "location" in headers and respells(url, headers["location"], self.host_in_scope))
        answer = answer.minus(*_VERDICT_HEADERS)
        with self.claim as claim:
            try:
                if effect == "executed":
                    claim.store(answer)
                    return answer
                if effect == "no_effect":
                    claim.free(f"answered {answer.status}")
                else:
                    claim.finish("pending", answer, f"answered {answer.status}")
            except IdemError as error:
                return refusal(error)
        if answer.status >= 500:
            return answer
        return answer.plus(("Idempotency-State", "FREE" if effect == "no_effect" else "IN_DOUBT"))

    def fail(self, error: Exception) -> Message:
        """Tell idem that the handler gave no whole answer, and return what the caller gets."""
        log.error("the handler failed for %s", self.claim.id, exc_info=error)
        with self.claim as claim:
            claim.finish("pending", reason=cause_of(error))
        return refusal(outcome_unknown(claim.id))


class Guard:
    def __init__(
        self, idem: Idem, skip: Callable[[Request], bool] | None, key: Callable[[Request, bytes], str | None] | None,
        labels: Callable[[Request, bytes], Labels] | None, scope_headers: Iterable[str], self_service: bool, max_body: int,
    ) -> None:
        self._keys, self._skip, self._key, self._labels, self._self_service = idem._keys, skip, key, labels, self_service
        self._scope = {name.lower() for name in ([scope_headers] if isinstance(scope_headers, str) else scope_headers)}
        if self._scope & _CREDENTIALS:
            raise ValueError("scope headers are stored, so none may hold a credential")
        self.max_body = max_body

    def protects(self, request: Request) -> bool:
        if request.method in ("PUT", "DELETE"):
            wanted = self._key is not None or bool(_key_lines(request))
        else:
            wanted = request.method in ("POST", "PATCH")
        return wanted and not (self._skip and not_async(self._skip(request)))

    def asks(self, request: Request) -> bool:
        """Tell whether a caller is asking about its key, or cancelling it."""
        return self._self_service and request.path in _SELF_SERVICE

    def check_size(self, size: int) -> None:
        if size > self.max_body:
            raise IdemError("REQUEST_TOO_LARGE", f"The body may have {self.max_body} bytes. Send a smaller one, with the same key.")

    def admit(self, request: Request, tenant: str, body: bytes) -> Attempt | Message | None:
        """Claim a request's key, or return its replay. None lets a PUT or DELETE with no key pass."""
        if re.match(r"application/(grpc|connect\+)", request.headers.get("content-type", "").lower()):
            raise IdemError("UNSUPPORTED_PROTOCOL", "This route cannot protect a call whose outcome is not in the HTTP status.")
        key = self._key_of(request, body)
        if key is None and request.method in ("PUT", "DELETE"):
            return None
        if key is None:
            what = "the key that this endpoint asks for" if self._key else "an Idempotency-Key header"
            advice = f"Send {what}: one unique value for each operation, and the same value on every retry."
            raise IdemError("MISSING_IDEMPOTENCY_KEY", advice)
        scope = self._keys.scope(self._endpoint(request), key, tenant)
        content = {
            "query": request.query, "content_type": request.headers.get("content-type", ""),
            "content_encoding": request.headers.get("content-encoding", ""), "body_base64": base64.b64encode(body).decode(),
        }
        try:
            claim = self._keys.claim(scope, {"http": content}, self._labels_of(request, body))
        except IdemError as error:
            raise for_caller(error) from None
        if isinstance(claim, Replay):
            return claim.answer.plus(("Idempotent-Replayed", "true"), ("X-Idempotent-Replay", "true"))
        return Attempt(claim, request, "host" in self._scope)

    def described(self, question: Request) -> Request:
        """Return the request that a self-service call is about."""
        if question.method != _SELF_SERVICE[question.path]:
            raise IdemError("METHOD_NOT_ALLOWED", f"Use {_SELF_SERVICE[question.path]}.")
        if not (target := re.fullmatch(r"\s*([A-Za-z]+) +(/[^?]*)(?:\?(.*))?", parse_qs(question.query).get("endpoint", [""])[0].strip())):
            raise IdemError("INVALID_REQUEST", "Give the method and path of the request, as in ?endpoint=POST+/v1/charges.")
        request = replace(question, method=target[1].upper(), raw_path=unquote_to_bytes(target[2]), query=target[3] or "")
        if not self.protects(request):
            raise IdemError("NOT_FOUND", "That endpoint has no self-service, so this says nothing about the key. Ask the service about it.")
        return request

    def stand(self, question: Request, request: Request, tenant: str) -> Message:
        """Answer a self-service call about the request that it describes."""
        if (key := header_key(_key_lines(question))) is None:
            raise IdemError("MISSING_IDEMPOTENCY_KEY", "Send the key that you are asking about in the Idempotency-Key header.")
        scope = self._keys.scope(self._endpoint(request), key, tenant)
        try:
            standing = self._keys.cancel(scope) if question.method == "POST" else self._keys.status(scope)
        except IdemError as error:
            log.error("the key API did not tell where a key stands: %s", error)
            raise IdemError("STORE_UNAVAILABLE", "Where this key stands can't be told right now, and it may not have been cancelled. "
                            "Repeat this call.") from None
        members = {name: value for name, value in vars(standing).items() if value is not None}
        return Message.of(Response.json(members, headers={"Cache-Control": "no-store"}))

    def _key_of(self, request: Request, body: bytes) -> str | None:
        if self._key is None:
            return header_key(_key_lines(request))
        try:
            key = not_async(self._key(request, body))
        except (ValueError, LookupError) as error:  # So that `json.loads(body)["id"]` is a whole key function.
            raise IdemError("MALFORMED_PAYLOAD", "The key cannot be read from this request. Correct it and send it again.") from error
        if key is not None and type(key) not in (str, int):
            raise IdemError("INVALID_IDEMPOTENCY_KEY", "The key must be a string or a whole number.")
        return None if key is None else checked_key(str(key))

    def _labels_of(self, request: Request, body: bytes) -> Labels:
        if self._labels is None:
            return {}
        try:
            return as_stored(dict(self._labels(request, body)))
        except Exception as error:  # No label is worth refusing a payment.
            log.warning("a request has no labels: %s", cause_of(error))
            return {}

    def _endpoint(self, request: Request) -> str:
        endpoint = endpoint_of(request.method, request.raw_path, {name: request.headers.get(name, "") for name in self._scope})
        if len(endpoint) > _MAX_ENDPOINT:
            raise IdemError("REQUEST_TOO_LARGE", f"The method, path and scope headers may have {_MAX_ENDPOINT} bytes. Send shorter ones.")
        return endpoint


def _key_lines(request: Request) -> list[str]:
    return [value for name, value in request.fields if name.lower() in ("idempotency-key", "x-idempotency-key")]


def checked_tenant(name: object) -> str:
    """Check what a tenant function returned."""
    if not_async(name) in (None, ""):
        raise IdemError("UNKNOWN_TENANT", "The request does not say who sent it. Send it again with valid credentials and the same key.")
    if not isinstance(name, str):
        raise TypeError(f"a tenant function returns a str or None, and not {type(name).__name__}")
    return name


def escaped_query(query: bytes) -> str:
    """Escape the bytes of a query that JSON could not carry. That makes no difference to its fingerprint."""
    return quote(query, safe=string.punctuation)


def cut_off() -> IdemError:
    return IdemError("MALFORMED_PAYLOAD", "The body was cut off. Send the whole request again, with the same key.")


def refusal(error: IdemError) -> Message:
    return Message.of(error.response())


def framed(answer: Message) -> Message:
    """Return an answer with the length of its own body."""
    answer = answer.minus("content-length", "transfer-encoding")
    if answer.status in (204, 304):
        return replace(answer, body=b"")
    return answer.plus(("Content-Length", str(len(answer.body))))
