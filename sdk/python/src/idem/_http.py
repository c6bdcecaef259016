"""HTTP responses and JSON, as the rest of the package passes them around."""

import base64
import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, Self

Fields = list[tuple[str, str]]
Object = dict[str, Any]

# idem keeps no larger body.
MAX_KEPT = 1 << 20


class Headers(Protocol):
    """A dict, or the headers of any framework or HTTP client. Letter case does not count."""

    def items(self) -> Iterable[tuple[str, str]]: ...


def folded(fields: Iterable[tuple[str, str]]) -> dict[str, str]:
    """Return headers by their names in lower case, with repeated ones joined."""
    headers: dict[str, str] = {}
    for name, value in fields:
        name = name.lower()
        headers[name] = f"{headers[name]}, {value}" if name in headers else value
    return headers


def without(fields: Iterable[tuple[str, str]], *names: str) -> Fields:
    return [(name, value) for name, value in fields if name.lower() not in names]


def grouped(fields: Fields) -> dict[str, list[str]]:
    groups: dict[str, list[str]] = {}
    for name, value in fields:
        groups.setdefault(name, []).append(value)
    return groups


def ungrouped(groups: Mapping[str, str | list[str]]) -> Fields:
    return [(name, line) for name, lines in groups.items() for line in ([lines] if isinstance(lines, str) else lines)]


def encode(value: object) -> bytes:
    """Return a value as JSON. Raise TypeError or ValueError for what idem would refuse, such as NaN."""
    return json.dumps(value, ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode()


def object_in(body: bytes) -> Object | None:
    """Return the JSON object that a body holds, if it is one."""
    try:
        value = json.loads(body)
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None


class Response(NamedTuple):
    """A whole HTTP response. A Flask view can return it, and FastAPI's is `fastapi.Response(*response)`."""

    body: bytes
    status: int
    headers: dict[str, str]

    @classmethod
    def json(cls, value: object, status: int = 200, headers: Mapping[str, str] | None = None) -> "Response":
        return cls(encode(value), status, {"Content-Type": "application/json", **(headers or {})})


@dataclass(frozen=True)
class Message:
    """A response whose headers may repeat."""

    status: int
    fields: Fields
    body: bytes

    @classmethod
    def of(cls, response: Response) -> Self:
        return cls(response.status, list(response.headers.items()), response.body)

    @classmethod
    def from_json(cls, stored: Object) -> Self:
        body = base64.b64decode(stored["body_base64"]) if "body_base64" in stored else stored["body"].encode()
        return cls(stored["status"], ungrouped(stored.get("headers", {})), body)

    def to_json(self) -> Object:
        body = b"" if self.status in (204, 304) else self.body
        headers = grouped(without(self.fields, "set-cookie"))
        return {"status": self.status, "headers": headers, "body_base64": base64.b64encode(body).decode()}

    def plus(self, *fields: tuple[str, str]) -> "Message":
        return Message(self.status, [*self.fields, *fields], self.body)

    def minus(self, *names: str) -> "Message":
        return Message(self.status, without(self.fields, *names), self.body)

    def response(self) -> Response:
        return Response(self.body, self.status, {name: ", ".join(lines) for name, lines in grouped(self.fields).items()})
