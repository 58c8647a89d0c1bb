"""Many rows in one statement. The ORM's own bulk calls cost far more for each row."""

import json
from collections.abc import Iterable, Sequence
from datetime import datetime

from django.db import connection
from django.db.models import Model


def insert_new(rows: Sequence[Model]) -> int:
    """Insert, in order, those that break no unique constraint; return how many."""
    if not rows:
        return 0
    meta = rows[0]._meta
    names = [field.attname for field in meta.concrete_fields if field is not meta.auto_field]
    columns = ", ".join(f'"{name}"' for name in names)
    with connection.cursor() as cursor:
        cursor.execute(
            f"INSERT INTO {meta.db_table} ({columns}) SELECT {columns} "
            f"FROM jsonb_populate_recordset(NULL::{meta.db_table}, %s) ON CONFLICT DO NOTHING",
            [_as_json(rows, names)],
        )
        return int(cursor.rowcount)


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
    """Which of many values occur in an indexed column."""
    with connection.cursor() as cursor:
        # One string is passed many times faster than an array of as many items.
        cursor.execute(
            f'SELECT "{column}" FROM {model._meta.db_table} '
            f"WHERE \"{column}\" = ANY(string_to_array(%s, ','))",
            [",".join(values)],
        )
        return {value for (value,) in cursor.fetchall()}


def _as_json(rows: Sequence[Model], names: Sequence[str]) -> str:
    return json.dumps([{name: getattr(row, name) for name in names} for row in rows], default=_text)


def _text(value: datetime | bytes) -> str:
    return value.isoformat() if isinstance(value, datetime) else "\\x" + value.hex()
