"""idem's errors."""

from http import HTTPStatus
from typing import Self

from ._http import Object, Response, encode

_REQUEST, _KEY, _SERVICE = "invalid_request_error", "idempotency_error", "api_error"

# Each code's status, its type for Stripe's SDKs, and its Retry-After.
KINDS = {
    "AMBIGUOUS_PATH": (400, _REQUEST, 0),
    "CLAIM_LOST": (409, _KEY, 0),
    "CREDENTIAL_CHANGED": (409, _KEY, 0),
    "INVALID_IDEMPOTENCY_KEY": (400, _REQUEST, 0),
    "INVALID_PAYLOAD": (422, _REQUEST, 0),
    "INVALID_REQUEST": (400, _REQUEST, 0),
    "KEY_CANCELLED": (410, _KEY, 0),
    "MALFORMED_PAYLOAD": (400, _REQUEST, 0),
    "METHOD_NOT_ALLOWED": (405, _REQUEST, 0),
    "MISSING_IDEMPOTENCY_KEY": (400, _REQUEST, 0),
    "NOT_FOUND": (404, _REQUEST, 0),
    "OUTCOME_UNKNOWN": (503, _SERVICE, 5),
    "OVERLOADED": (503, _SERVICE, 1),
    "PAYLOAD_MISMATCH": (422, _KEY, 0),
    "REQUEST_IN_FLIGHT": (409, _KEY, 1),
    "REQUEST_TIMEOUT": (408, _REQUEST, 0),
    "REQUEST_TOO_LARGE": (413, _REQUEST, 0),
    "RESPONSE_EXPIRED": (410, _KEY, 0),
    "RESPONSE_NOT_KEPT": (410, _KEY, 0),
    "ROLLED_BACK": (500, _SERVICE, 1),
    "STORE_UNAVAILABLE": (503, _SERVICE, 1),
    "TENANT_UNAVAILABLE": (503, _SERVICE, 1),
    "TOO_EARLY": (409, _KEY, 0),
    "UNKNOWN_TENANT": (401, "authentication_error", 0),
    "UNSUPPORTED_PROTOCOL": (415, _REQUEST, 0),
    "UPSTREAM_FAILED": (502, _SERVICE, 0),
    "UPSTREAM_UNREACHABLE": (502, _SERVICE, 1),
}


class IdemError(Exception):
    """One of idem's errors. Branch on `code`, and never answer one with a new key.

    `id` is the record's, if there is one. `original_status` says how a request ended whose
    response is gone.
    """

    def __init__(self, code: str, detail: str, id: str | None = None, original_status: int | None = None) -> None:
        super().__init__(code, detail, id, original_status)
        self.code, self.detail, self.id, self.original_status = code, detail, id, original_status

    @classmethod
    def from_json(cls, problem: Object) -> Self:
        return cls(problem["code"], problem.get("detail", ""), problem.get("idempotency_id"), problem.get("original_status"))

    def __str__(self) -> str:
        return f"{self.code}: {self.detail}"

    def response(self) -> Response:
        """Return the error as idem itself sends it."""
        status, family, retry_after = KINDS.get(self.code, KINDS["OUTCOME_UNKNOWN"])
        headers = {
            "Content-Type": "application/problem+json",
            "Cache-Control": "no-store",
            "X-Content-Type-Options": "nosniff",
            "Stripe-Should-Retry": "true" if retry_after or status == 408 else "false",
        }
        if retry_after:
            headers["Retry-After"] = str(retry_after)
        problem = {
            "type": "about:blank", "title": HTTPStatus(status).phrase, "status": status,
            "code": self.code, "detail": self.detail, "original_status": self.original_status, "idempotency_id": self.id,
            "error": {"type": family, "code": self.code, "message": self.detail},
        }
        return Response(encode({name: value for name, value in problem.items() if value is not None}), status, headers)


def outcome_unknown(id: str | None) -> IdemError:
    return IdemError("OUTCOME_UNKNOWN", "A request with this key may have taken effect, and its outcome is being settled. "
                     "Retry later with the same key, never with a new one.", id)


def rolled_back() -> IdemError:
    return IdemError("ROLLED_BACK", "This attempt failed and changed nothing. Retry with the same key.")


def unprotected() -> IdemError:
    return IdemError("MISSING_IDEMPOTENCY_KEY", "Send the request through idem, with an Idempotency-Key header.")


def unavailable() -> IdemError:
    return IdemError("STORE_UNAVAILABLE", "The idempotency store is unavailable. This request started nothing. Retry with the same key.")
