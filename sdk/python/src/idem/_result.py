"""How work and look-ups say what happened, and how that is stored."""

import inspect
import json
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Self, TypeVar

from ._http import Message, Object, Response, encode, object_in
from ._problem import IdemError

T = TypeVar("T")


class Declined(Exception):
    """A refusal that is final, such as a declined card. It is stored, and may be shown to the caller."""

    def __init__(self, message: str, code: str = "", status: int = 402) -> None:
        super().__init__(message, code, status)
        self.message, self.code = str(message), str(code)
        self.status = status if status in range(400, 500) else 402

    def __str__(self) -> str:
        return self.message

    @classmethod
    def from_json(cls, stored: object, status: int = 402) -> Self:
        """Read what `to_json` wrote, or what an operator gave in its place."""
        match stored:
            case {"error": dict(error)} if isinstance(error.get("message"), str):
                return cls(error["message"], error.get("code", ""), error.get("status", status))
        return cls(stored if isinstance(stored, str) else json.dumps(stored), status=status)

    def to_json(self) -> Object:
        error: Object = {"code": self.code} if self.code else {}
        return {"error": error | {"message": self.message} | ({} if self.status == 402 else {"status": self.status})}

    def response(self) -> Response:
        return Response.json(self.to_json(), self.status)


class NotNow(Exception):
    """Raise it from work that surely had no effect, as after a refused connection. It runs again later."""


@dataclass(frozen=True)
class NoEffect:
    """A look-up's answer that the work left no trace. It counts once the work's time has passed.

    `fenced` promises that the work can no longer take effect, and is believed at once.
    """

    fenced: bool = False
    reason: str = ""


@dataclass(frozen=True)
class Pending:
    """A look-up's answer that it can't tell yet. Operators see the reason."""

    reason: str = ""


@dataclass(frozen=True)
class Question:
    """What idem asks about a dead letter. `id` is what the work got as its key, or as Idempotency-Id."""

    id: str
    key: str
    tenant: str
    endpoint: str
    fence: int
    started_at: datetime
    cause: str
    status: int | None
    labels: dict[str, str]


def not_async(result: T) -> T:
    """Refuse what an async function returns, since nothing here would run it."""
    if inspect.iscoroutine(result):
        result.close()
        raise TypeError("idem runs plain functions, and this one is async")
    return result


def as_stored(value: T) -> T:
    """Return a value as it comes back from JSON, so that a first run sees what later ones do."""
    stored: T = json.loads(encode(not_async(value)))
    return stored


def result_of(id: str, stored: Message) -> Any:
    """Return the result in a stored response, or raise its decline."""
    if stored.status >= 400:
        raise Declined.from_json(object_in(stored.body) or stored.body.decode(errors="replace"), stored.status)
    try:
        return json.loads(stored.body or b"null")
    except ValueError:
        raise IdemError("RESPONSE_NOT_KEPT", "This key has run, and its stored result is not JSON.", id, stored.status) from None


def cause_of(error: BaseException) -> str:
    """Describe an error for operators. Its text is left out, since that may hold anything."""
    return f"it raised {type(error).__name__}"
