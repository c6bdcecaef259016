"""Commit a response together with its effects, in PostgreSQL through psycopg 3."""

import json
import logging
import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any, NamedTuple, TypeVar

from psycopg import Connection
from psycopg.pq import TransactionStatus
from psycopg.rows import tuple_row

from ._http import MAX_KEPT, Headers, Message, Response, encode, folded, grouped, ungrouped, without
from ._policy import judge, stating
from ._problem import IdemError, outcome_unknown, rolled_back, unprotected
from ._result import Declined, NoEffect, NotNow, Pending, Question, as_stored

__all__ = ["SCHEMA", "Effects"]

log = logging.getLogger("idem")

T = TypeVar("T")

SCHEMA = """\
CREATE TABLE IF NOT EXISTS idem_effects (
    id          text PRIMARY KEY,
    fingerprint text,
    fence       bigint NOT NULL,
    status      integer,
    headers     text,
    body        bytea,
    written_at  timestamptz NOT NULL
);
CREATE INDEX IF NOT EXISTS idem_effects_to_blank
    ON idem_effects (written_at) WHERE headers IS NOT NULL;"""

# Whichever of an attempt and its reconciler commits this first makes it change nothing for the other.
_WRITE = """\
INSERT INTO idem_effects (id, fingerprint, fence, status, headers, body, written_at)
VALUES (%s, %s, %s, %s, %s, %s, CURRENT_TIMESTAMP)
ON CONFLICT (id) DO UPDATE
SET fingerprint = excluded.fingerprint, fence = excluded.fence, status = excluded.status,
    headers = excluded.headers, body = excluded.body, written_at = excluded.written_at
WHERE idem_effects.status IS NULL AND idem_effects.fence < excluded.fence"""

_READ = "SELECT fingerprint, fence, status, headers, body FROM idem_effects WHERE id = %s"

_READ_WRITE = "SET TRANSACTION READ WRITE;"

_FENCE_SETTINGS = """\
SET TRANSACTION ISOLATION LEVEL READ COMMITTED, READ WRITE;
SELECT set_config('lock_timeout', '1s', true),
    set_config('idle_in_transaction_session_timeout', '10s', true),
    set_config('synchronous_commit', replace(current_setting('synchronous_commit'), 'off', 'on'), true)"""

# A commit without the row would be taken for "no effect". PostgreSQL runs a held cursor's query at
# the commit, so while this one is open, a COMMIT statement of the work's fails and rolls back.
_FORBID_COMMIT = "DECLARE idem_guard CURSOR WITH HOLD FOR SELECT current_setting('idem: the work may not commit')"
_ALLOW_COMMIT = "CLOSE idem_guard"

_MAX_STEP_RESULT = 64 << 10


class _Row(NamedTuple):
    fingerprint: str | None
    fence: int
    # With no status the row is only a fence. With no headers, its response is not kept.
    status: int | None
    headers: str | None
    body: bytes | None

    def answer(self) -> Message | None:
        if self.status is None or self.headers is None:
            return None
        return Message(self.status, ungrouped(json.loads(self.headers)), self.body or b"")


class _RolledBack(Exception):
    """The attempt surely changed nothing. `answer` is what its caller may be told."""

    def __init__(self, answer: Response) -> None:
        self.answer = answer


class _InDoubt(Exception):
    """The commit failed, perhaps after taking effect, or the attempt was fenced out."""


class _RowTaken(Exception):
    pass


class Effects:
    """The table idem_effects in one database.

    `connect` lends a connection to the primary for a `with` block, outside any transaction: give it
    `pool.connection`, or `lambda: psycopg.connect(url)`. `name` is the database's in idem's --sqltx.
    """

    def __init__(self, connect: Callable[[], AbstractContextManager[Connection[Any]]], name: str = "sqltx") -> None:
        self._connect, self._name = connect, name

    def create_table(self) -> None:
        with self._connection() as connection, connection.transaction():
            # IF NOT EXISTS races with itself.
            connection.execute(_READ_WRITE + "SELECT pg_advisory_xact_lock(hashtext('idem_effects'));" + SCHEMA, prepare=False)

    def serve(self, headers: Headers, work: Callable[[Connection[Any]], Response]) -> Response:
        """Run `work` in a transaction for a request that came through idem, and return the whole answer.

        `work` makes all its changes through the connection that it gets. An answer that idem stores
        commits with them, even a 402. Any other answer, such as 404 or 503, or an exception rolls back.
        """
        request = folded(headers.items())
        id, fence, fenced_by = (request.get(f"idempotency-{name}", "") for name in ("id", "fence", "fenced-by"))
        if not re.fullmatch(r"[0-9a-f]{64}", id) or not re.fullmatch(r"[1-9][0-9]{0,18}", fence):
            return unprotected().response()
        named = fenced_by == self._name
        try:
            if fenced_by and not named:
                raise _InDoubt(f"the route names {fenced_by!r}, which would not see a commit in {self._name!r}")
            answer = self._run(id, int(fence), request.get("idempotency-fingerprint"), work)
        except (_RolledBack, _InDoubt) as error:
            if error.__cause__ or isinstance(error, _InDoubt):
                log.warning("the transaction of %s did not complete", id, exc_info=error)
            # Only a route that names this database has declared that its handler has no other effect.
            if named and isinstance(error, _RolledBack):
                return stating("none", error.answer)
            return stating("unknown", outcome_unknown(id).response())
        # On another route this may be a rerun, whose refusal is the route's to judge.
        if named or answer.status < 300 or "idempotency-effect" in folded(answer.fields):
            return stating("final", answer.response())
        return answer.response()

    def answer(self, question: Question) -> Response | NoEffect | Pending:
        """Answer a Handler's question about an endpoint whose effects all go through `serve`."""
        row = self._fence(question.id, question.fence)
        if row.status is None:
            return NoEffect(fenced=True, reason="its transaction can no longer commit")
        # A question has no fingerprint, so only the fence shows that the row is this request's.
        if row.fence == question.fence and (answer := row.answer()):
            return stating("final", answer.response())
        return Pending("its row is another attempt's, or has been blanked")

    def run_step(self, id: str, fence: int, work: Callable[[Connection[Any]], T]) -> T:
        """Do the work of `Run.tx_step`."""
        def respond(connection: Connection[Any]) -> Response:
            response = Response.json(as_stored(work(connection)))
            if len(response.body) > _MAX_STEP_RESULT:
                raise ValueError(f"a step's result has at most {_MAX_STEP_RESULT} bytes, and this one has {len(response.body)}")
            return response

        try:
            result: T = json.loads(self._run(id, fence, None, respond).body)
            return result
        except _RolledBack as error:
            if isinstance(error.__cause__, Declined):
                raise error.__cause__ from None
            if error.__cause__ is None:
                raise _InDoubt("its transaction committed, and its row has been blanked") from None
            raise NotNow("its transaction was rolled back") from error.__cause__

    def find_step(self, id: str, fence: int) -> Response | NoEffect | Pending:
        """Do the look-up of `Run.tx_step`."""
        row = self._fence(id, fence)
        if row.status is None:
            return NoEffect(fenced=True)
        answer = row.answer()
        return answer.response() if answer else Pending()

    def _run(self, id: str, fence: int, fingerprint: str | None, work: Callable[[Connection[Any]], Response]) -> Message:
        """Return the answer that the row has committed. Raise _RolledBack or _InDoubt if it is not this attempt's."""
        committing = False
        try:
            with self._connection() as connection:
                # Only the write decides. Looking first spares the work from meeting its own earlier changes.
                row = _read(connection, id)
                if row is None or row.status is None and row.fence < fence:
                    try:
                        with connection.transaction():
                            answer = _work_and_write(connection, id, fence, fingerprint, work)
                            committing = True
                        if not committing:
                            raise RuntimeError("the work raised psycopg.Rollback")
                        return answer
                    except _RowTaken:
                        row = _read(connection, id)
        except (_RolledBack, _InDoubt):
            raise
        except Exception as error:
            if committing:
                raise _InDoubt("its commit failed, perhaps after taking effect") from error
            raise _RolledBack(rolled_back().response()) from error
        return _beaten(id, fence, fingerprint, row)

    def _fence(self, id: str, fence: int) -> _Row:
        """Keep attempts up to a fence from committing, and return the row as that leaves it."""
        with self._connection() as connection:
            with connection.transaction():
                connection.execute(_FENCE_SETTINGS, prepare=False)
                connection.execute(_WRITE, (id, None, fence, None, None, None), prepare=False)
            # A new statement sees any commit that the write waited for.
            if (row := _read(connection, id)) is None:
                raise RuntimeError("a row of idem_effects has been deleted")
            return row

    @contextmanager
    def _connection(self) -> Iterator[Connection[Any]]:
        with self._connect() as connection:
            if connection.info.transaction_status != TransactionStatus.IDLE:
                # Ours would be only a savepoint, and its commit no commit.
                raise RuntimeError("sqltx needs a connection that is outside any transaction")
            # After a ROLLBACK of the work's, its next statement begins another transaction. That one
            # must not write, so only those of this module that say READ WRITE can.
            lent = connection.autocommit, connection.read_only
            connection.autocommit, connection.read_only = False, True
            try:
                yield connection
            finally:
                if connection.info.transaction_status == TransactionStatus.IDLE:
                    connection.autocommit, connection.read_only = lent


def _work_and_write(
    connection: Connection[Any], id: str, fence: int, fingerprint: str | None, work: Callable[[Connection[Any]], Response],
) -> Message:
    connection.execute(_READ_WRITE + _FORBID_COMMIT, prepare=False)
    response = work(connection)
    if not isinstance(response, Response) or not isinstance(response.body, bytes) or not 200 <= response.status <= 599:
        raise TypeError("the work returns an idem.Response, with a body of bytes and a status from 200 to 599")
    answer, headers = Message.of(response), folded(response.headers.items())
    if judge(answer.status, headers) != "executed":
        raise _RolledBack(response)
    if answer.status in (204, 304):
        answer = Message(answer.status, answer.fields, b"")
    elif "content-type" not in headers:
        # A framework would add one of its own, which the row would lack.
        answer = answer.plus(("Content-Type", "application/octet-stream"))
    kept: tuple[str, bytes] | tuple[None, None] = None, None
    if len(answer.body) <= MAX_KEPT:
        kept = encode(grouped(without(answer.fields, "set-cookie", "idempotency-effect"))).decode(), answer.body
    # This fails if the work has ended the transaction. The row comes last, so that stalled work holds no lock on it.
    connection.execute(_ALLOW_COMMIT, prepare=False)
    if connection.execute(_WRITE, (id, fingerprint, fence, answer.status, *kept), prepare=False).rowcount != 1:
        raise _RowTaken
    return answer


def _read(connection: Connection[Any], id: str) -> _Row | None:
    with connection.transaction(), connection.cursor(row_factory=tuple_row) as cursor:
        row = cursor.execute(_READ, (id,), prepare=False).fetchone()
        return None if row is None else _Row(*row)


def _beaten(id: str, fence: int, fingerprint: str | None, row: _Row | None) -> Message:
    """Return the answer of an attempt that another writer of the row came before."""
    if row is None or row.status is None:
        raise _InDoubt("it was fenced out")
    if fingerprint and row.fingerprint and fingerprint.lower() != row.fingerprint.lower():
        detail = "This key was first used with a different request, which has finished."
        raise _RolledBack(IdemError("PAYLOAD_MISMATCH", detail, id).response())
    if row.fence > fence:
        raise _InDoubt("a later attempt has committed")
    if (answer := row.answer()) is None:
        detail = "This request already ran, and its response was not kept. A new key would run it again."
        raise _RolledBack(IdemError("RESPONSE_NOT_KEPT", detail, id, row.status).response())
    return answer
