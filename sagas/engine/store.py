"""The hand-written SQL: one statement to start a run, one to claim a step, one to record it.

Each stands alone, with no session state, so all work behind a pooler in transaction mode.
"""

import json
from collections.abc import Sequence
from datetime import datetime
from functools import cache
from typing import Any, NamedTuple

from django.db import InterfaceError, OperationalError, connection

from sagas.engine.progress import Progress, Ticket
from sagas.status import FINAL, State

_JSON = frozenset({"facts", "results", "result"})
_NOW = "statement_timestamp()"
_TICKET = "id, saga, version, step, compensating"


class Claim(NamedTuple):
    """A run as its lease holder knows it."""

    run_id: str
    parent_id: int | None
    epoch: int
    pokes: int
    cancel: str | None
    alarmed: bool
    claimed_at: datetime
    waited: float
    input: str
    memo: str


class Entry(NamedTuple):
    """A line of history."""

    step: str
    compensating: bool
    outcome: str
    detail: str
    started_at: datetime


def insert(row: dict[str, Any]) -> int | None:
    """The new run's key, or None if its id is taken."""
    with connection.cursor() as cursor:
        cursor.execute(
            f"INSERT INTO sagas_run ({', '.join(row)}) VALUES ({', '.join(['%s'] * len(row))}) "
            "ON CONFLICT (saga, run_id, branch) DO NOTHING RETURNING id",
            list(row.values()),
        )
        found = cursor.fetchone()
    return found[0] if found else None


# IS NOT DISTINCT FROM keeps the planner on the primary key. With stale statistics it would
# take the index of queued runs for empty, and scan a whole backlog for each claim.
_CLAIM = f"""
UPDATE sagas_run SET state = 'running', epoch = epoch + 1, updated_at = {_NOW},
    due_at = {_NOW} + make_interval(secs => %s),
    claimed_at = CASE WHEN lost THEN claimed_at ELSE {_NOW} END
WHERE id = %s AND (state, shape, step, compensating) IS NOT DISTINCT FROM ('queued', %s, %s, %s)
RETURNING run_id, parent_id, epoch, pokes, CASE WHEN cancel_requested THEN cancel_reason END,
    alarmed, claimed_at, date_part('epoch', {_NOW} - since), input::text, memo::text,
    json_build_array({", ".join(Progress._fields[1:])})::text
"""


def claim(ticket: Ticket, shape: str, lease: float) -> tuple[Claim, Progress] | None:
    """Take the lease, if the run still waits for exactly this step."""
    rows = _execute(_CLAIM, [lease, ticket.pk, shape, ticket.step, ticket.compensating])
    if not rows:
        return None
    *claimed, progress = rows[0]
    return Claim(*claimed), Progress(State.RUNNING, *json.loads(progress))


def record(
    pk: int, claimed: Claim, old: Progress, new: Progress, due: float | None, entry: Entry
) -> datetime | None:
    """Write the new progress and the history, and return the time. If `new` is running, this
    also claims its step. None means that the lease has gone or the run was poked meanwhile."""
    changed = {
        name: json.dumps(value) if name in _JSON else value
        for name, before, value in zip(Progress._fields, old, new, strict=True)
        if before is not value and (name in _JSON or before != value)
    }
    moved = (old.step, old.compensating) != (new.step, new.compensating)
    sql = _record_sql(tuple(changed), moved, new.state in FINAL, entry.outcome == "waiting")
    rows = _execute(sql, [*changed.values(), due, pk, claimed.epoch, claimed.pokes, *entry])
    return rows[0][0] if rows else None


@cache
def _record_sql(columns: tuple[str, ...], moved: bool, final: bool, waiting: bool) -> str:
    times = ["updated_at", "claimed_at", *["since"] * moved, *["finished_at"] * final]
    update = f"""
        UPDATE sagas_run SET {"".join(f"{column} = %s, " for column in columns)}
            {"".join(f"{column} = {_NOW}, " for column in times)}
            epoch = epoch + 1, due_at = {_NOW} + make_interval(secs => %s)
        WHERE id = %s AND epoch = %s AND pokes = %s RETURNING id"""
    append = f"INSERT INTO sagas_attempt (run_id, {', '.join(Entry._fields)})"
    if not waiting:
        return f"""WITH run AS ({update})
            {append} SELECT id, %s, %s, %s, %s, %s FROM run RETURNING finished_at"""
    return f"""WITH run AS ({update}),
        entry (run_id, {", ".join(Entry._fields)}) AS (SELECT id, %s, %s, %s, %s, %s FROM run),
        repeated AS (
            UPDATE sagas_attempt last SET repeats = repeats + 1, finished_at = {_NOW} FROM entry
            WHERE last.id = (SELECT max(id + 0) FROM sagas_attempt WHERE run_id = entry.run_id)
                AND (last.step, last.compensating, last.outcome, last.detail)
                    = (entry.step, entry.compensating, entry.outcome, entry.detail)
            RETURNING 1),
        added AS ({append} SELECT * FROM entry WHERE NOT EXISTS (SELECT FROM repeated))
        SELECT {_NOW} FROM run"""


def poke(pks: Sequence[int]) -> list[tuple[Ticket, str]]:
    """Queue those that wait, and make a running attempt look again before it waits."""
    return _tickets(
        f"""WITH poked AS (
            UPDATE sagas_run SET pokes = pokes + 1,
                state = CASE state WHEN 'waiting' THEN 'queued' ELSE state END,
                due_at = CASE state WHEN 'waiting' THEN {_NOW} ELSE due_at END,
                updated_at = CASE state WHEN 'waiting' THEN {_NOW} ELSE updated_at END
            WHERE id = ANY(%s) RETURNING {_TICKET}, queue, state, updated_at)
        SELECT {_TICKET}, queue FROM poked WHERE state = 'queued' AND updated_at = {_NOW}""",
        [list(pks)],
    )


def queue_due(limit: int) -> list[tuple[Ticket, str]]:
    """Queue the runs whose timer or lease has run out. The epoch fences the lease's holder."""
    return _tickets(
        f"""UPDATE sagas_run SET lost = lost OR state = 'running', state = 'queued',
            epoch = epoch + 1, due_at = {_NOW}, updated_at = {_NOW}
        WHERE id = ANY(ARRAY(
            SELECT id FROM sagas_run
            WHERE state IN ('running', 'waiting', 'retrying') AND due_at <= {_NOW}
            ORDER BY due_at LIMIT %s FOR NO KEY UPDATE SKIP LOCKED))
        RETURNING {_TICKET}, queue""",
        [limit],
    )


def requeue_unsent(queue: str, sent_before: str, limit: int) -> list[tuple[Ticket, str]]:
    return _tickets(
        f"""UPDATE sagas_run SET due_at = {_NOW}
        WHERE id = ANY(ARRAY(
            SELECT id FROM sagas_run WHERE state = 'queued' AND queue = %s AND due_at < %s
            ORDER BY due_at LIMIT %s FOR NO KEY UPDATE SKIP LOCKED))
        RETURNING {_TICKET}, queue""",
        [queue, sent_before, limit],
    )


def _tickets(sql: str, params: list[Any]) -> list[tuple[Ticket, str]]:
    return [(Ticket(*row[:-1]), row[-1]) for row in _execute(sql, params)]


def _execute(sql: str, params: list[Any], again: bool = True) -> list[Any]:
    """Each statement is safe to repeat, so a cut connection costs no lease."""
    try:
        with connection.cursor() as cursor:
            cursor.execute(sql, params)
            return list(cursor.fetchall())
    except (OperationalError, InterfaceError):
        if not again or connection.in_atomic_block:
            raise
    connection.close()
    return _execute(sql, params, again=False)
