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


def insert_requests(requests: Iterable[tuple[Transaction, Sequence[Version]]]) -> set[int]:
    """Insert, in order, those of which no txid is known. Return their ids."""
    names = ["id", *_columns(Intent), *_columns(Transaction)]
    given = [
        {**_values(row, names), "versions": [_values(each, _columns(Version)) for each in versions]}
        for row, versions in requests
    ]
    with connection.cursor() as cursor:
        cursor.execute("SELECT txcoord_insert_requests(%s)", [json.dumps(given, default=_text)])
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
    return json.dumps([_values(row, names) for row in rows], default=_text)


def _values(row: Model, names: Sequence[str]) -> dict[str, Any]:
    return {name: getattr(row, name) for name in names}


def _text(value: datetime | bytes) -> str:
    return value.isoformat() if isinstance(value, datetime) else "\\x" + value.hex()
