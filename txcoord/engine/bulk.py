"""Read and write many rows in one statement. The ORM's bulk calls cost far more a row."""

import json
from collections.abc import Iterable, Sequence
from datetime import datetime
from functools import cache
from typing import Any

from django.db import connection
from django.db.models import Model

from txcoord.models import Intent, Transaction, Version

_NEXT_ID = "nextval(pg_get_serial_sequence('txcoord_intent', 'id'))"
_INSERT_REQUESTS = f"""
WITH intent AS (
    INSERT INTO txcoord_intent (id, {{0}})
    SELECT coalesce(id, {_NEXT_ID}), {{0}}
    FROM jsonb_populate_recordset(NULL::txcoord_intent, %(rows)s)
    WHERE NOT EXISTS (SELECT FROM txcoord_version WHERE txid = ANY(%(txids)s))
    ON CONFLICT DO NOTHING RETURNING id AS new_id
), progress AS (
    INSERT INTO txcoord_transaction (id, {{1}})
    SELECT new_id, {{1}} FROM intent, jsonb_populate_recordset(NULL::txcoord_transaction, %(rows)s)
    WHERE %(is_one)s OR id = new_id
), versions AS (
    INSERT INTO txcoord_version (intent_id, {{2}})
    SELECT new_id, {{2}} FROM intent, jsonb_populate_recordset(NULL::txcoord_version, %(versions)s)
    WHERE %(is_one)s OR intent_id = new_id
)
SELECT new_id FROM intent
"""


def insert_new(rows: Sequence[Model]) -> int:
    """Insert, in order, those that break no unique constraint; return how many."""
    if not rows:
        return 0
    meta, names = rows[0]._meta, _columns(type(rows[0]))
    columns = _quoted(names)
    with connection.cursor() as cursor:
        cursor.execute(
            f"INSERT INTO {meta.db_table} ({columns}) SELECT {columns} "
            f"FROM jsonb_populate_recordset(NULL::{meta.db_table}, %s) ON CONFLICT DO NOTHING",
            [_as_json(rows, names)],
        )
        return int(cursor.rowcount)


def insert_requests(rows: Sequence[Transaction], versions: Sequence[Version]) -> set[int]:
    """Insert all their rows in order, in one statement, and return the ids of the new ones.

    None is inserted if a version's txid is known. Several rows must bring their ids along.
    """
    intent, progress, version = map(_columns, (Intent, Transaction, Version))
    own = [name for name in version if name != "intent_id"]
    values: dict[str, Any] = {
        "rows": _as_json(rows, ["id", *intent, *progress]),
        "versions": _as_json(versions, version),
        "txids": [each.txid for each in versions],
        "is_one": len(rows) == 1,
    }
    with connection.cursor() as cursor:
        cursor.execute(_INSERT_REQUESTS.format(*map(_quoted, (intent, progress, own))), values)
        return {id_ for (id_,) in cursor.fetchall()}


def draw_request_ids(count: int) -> list[int]:
    with connection.cursor() as cursor:
        cursor.execute(f"SELECT {_NEXT_ID} FROM generate_series(1, %s)", [count])
        return sorted(id_ for (id_,) in cursor.fetchall())


def save_all(rows: Sequence[Model], fields: Iterable[str]) -> None:
    if not rows:
        return
    table, names = rows[0]._meta.db_table, list(fields)
    assignments = ", ".join(f'"{name}" = given."{name}"' for name in names)
    with connection.cursor() as cursor:
        cursor.execute(
            f"UPDATE {table} SET {assignments} "
            f"FROM jsonb_populate_recordset(NULL::{table}, %s) AS given "
            f"WHERE {table}.id = given.id AND {table}.id = ANY(%s)",
            [_as_json(rows, ["id", *names]), [row.pk for row in rows]],
        )


def among(model: type[Model], column: str, values: Iterable[str]) -> set[str]:
    """Return those of many values that occur in an indexed column."""
    with connection.cursor() as cursor:
        # One string is passed many times faster than an array of as many items.
        cursor.execute(
            f'SELECT "{column}" FROM {model._meta.db_table} '
            f"WHERE \"{column}\" = ANY(string_to_array(%s, ','))",
            [",".join(values)],
        )
        return {value for (value,) in cursor.fetchall()}


@cache
def _columns(model: type[Model]) -> list[str]:
    """Return the columns of the model's own table, without an id that the database assigns."""
    meta = model._meta
    ids = (meta.auto_field, *meta.parents.values())
    return [field.attname for field in meta.local_fields if field not in ids]


def _quoted(names: Iterable[str]) -> str:
    return ", ".join(f'"{name}"' for name in names)


def _as_json(rows: Sequence[Model], names: Sequence[str]) -> str:
    return json.dumps([{name: getattr(row, name) for name in names} for row in rows], default=_text)


def _text(value: datetime | bytes) -> str:
    return value.isoformat() if isinstance(value, datetime) else "\\x" + value.hex()
