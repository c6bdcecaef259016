"""The key API's calls about a key, with one client's settings."""

import enum
import logging
from collections.abc import Mapping
from dataclasses import dataclass
from urllib.parse import urlencode

from ._api import API, segment
from ._claim import Claim, new_token
from ._http import Message, Object
from ._outcome import Standing
from ._problem import IdemError, unavailable

log = logging.getLogger("idem")

Labels = Mapping[str, str | int]

# In an outage every request could add to the backlog, and the verdicts there matter more.
_MAX_DISOWNED = 1000

# The key API's other errors are about this service's own settings.
_ABOUT_THE_CALLER = {
    "CREDENTIAL_CHANGED", "INVALID_IDEMPOTENCY_KEY", "KEY_CANCELLED", "OUTCOME_UNKNOWN", "OVERLOADED", "PAYLOAD_MISMATCH",
    "REQUEST_IN_FLIGHT", "REQUEST_TOO_LARGE", "RESPONSE_EXPIRED", "RESPONSE_NOT_KEPT",
}


class Own(enum.Enum):
    """Stands for the client's own tenant. None does not, since a look-up of an account that has failed gives that."""

    TENANT = enum.auto()


@dataclass(frozen=True)
class Replay:
    id: str
    answer: Message


@dataclass(frozen=True)
class Keys:
    api: API
    tenant: str | None
    ttl: float
    wait: float
    max_execution: float

    def scope(self, endpoint: str, key: str, tenant: str | Own) -> dict[str, str]:
        if not tenant:
            # idem would take it for the bearer's own, which all such callers would then share.
            raise ValueError("a tenant's name can't be empty or None")
        name = self.tenant if isinstance(tenant, Own) else tenant
        return {"endpoint": endpoint, "key": key} | ({} if name is None else {"tenant": name})

    def claim(self, scope: dict[str, str], content: Object, labels: Labels | None, max_execution: float | None = None) -> Claim | Replay:
        """Claim a key, or get its answer. After an IdemError, do no work."""
        token = new_token()
        reply = self.api.call("/v1/claims", {
            **scope, **content, "token": token, "labels": {name: str(value) for name, value in (labels or {}).items()},
            "ttl_seconds": self.ttl, "wait_seconds": self.wait, "max_execution_seconds": max_execution or self.max_execution,
        }, wait=self.wait)
        if reply.status == 201:
            return Claim(self.api, token, reply.body, self.ttl)
        if not reply.ok and reply.unheard and len(self.api.backlog) < _MAX_DISOWNED:
            self.api.backlog.add(lambda: self._disown(scope, token))
        return Replay(reply.checked()["id"], Message.from_json(reply.body))

    def resume(self, flow: str) -> Claim | None:
        """Take over a flow of that name, if one is due."""
        token = new_token()
        reply = self.api.call(f"/v1/flows/{segment(flow)}/resume", {"token": token, "ttl_seconds": self.ttl})
        return None if reply.status == 204 else Claim(self.api, token, reply.checked(), self.ttl)

    def status(self, scope: dict[str, str]) -> Standing:
        return Standing.from_json(self.api.call(_status_path(scope)).checked())

    def cancel(self, scope: dict[str, str]) -> Standing:
        return Standing.from_json(self.api.call("/v1/cancel", scope).checked())

    def read(self, id: str) -> Message | None:
        """Return a finished key's response, if idem still has it."""
        reply = self.api.call(f"/v1/keys/{id}")
        if reply.status == 404 or not reply.checked().keys() & {"body", "body_base64"}:
            return None
        return Message.from_json(reply.body)

    def _disown(self, scope: dict[str, str], token: str) -> bool:
        """Free a claim that may have been granted unheard, and would become a dead letter for nothing."""
        reply = self.api.call_once(_status_path(scope))
        if reply.body.get("state") in ("PROCESSING", "IN_DOUBT"):
            verdict = {"token": token, "outcome": "no_effect", "reason": "its grant never arrived"}
            reply = self.api.call_once(f"/v1/claims/{reply.body['id']}/finish", verdict)
        return not reply.transient


def for_caller(error: IdemError) -> IdemError:
    """Return a claim's error in a form that is fit for this service's own caller."""
    if error.code in _ABOUT_THE_CALLER:
        return error
    log.error("the key API refused a claim: %s", error)
    return unavailable()


def _status_path(scope: dict[str, str]) -> str:
    return "/v1/status?" + urlencode(scope)
