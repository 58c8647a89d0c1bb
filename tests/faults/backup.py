"""Copy the coordinator's tables, and later put the copies back."""

from dataclasses import replace

from django.apps import apps
from django.db import connection, transaction


def tables():
    models = apps.get_app_config("txcoord").get_models()
    return sorted({model._meta.db_table for model in models})


def dump():
    with connection.cursor() as cursor:
        rows = ", ".join(
            f"(SELECT json_agg(t ORDER BY t::text)::text FROM {t} t)" for t in tables()
        )
        cursor.execute(f"SELECT {rows}")
        return dict(zip(tables(), cursor.fetchone(), strict=True))


@transaction.atomic
def load(rows):
    with connection.cursor() as cursor:
        cursor.execute("".join(f"DELETE FROM {table};" for table in tables()))
        for table, saved in rows.items():
            cursor.execute(
                f"INSERT INTO {table} SELECT * FROM json_populate_recordset(NULL::{table}, %s)",
                [saved or "[]"],
            )


def wipe():
    """Ids start again too, since they decide whose turn it is to be announced."""
    load({})
    with connection.cursor() as cursor:
        for table in ("txcoord_transaction", "txcoord_speedup"):
            cursor.execute("SELECT setval(pg_get_serial_sequence(%s, 'id'), 1, false)", [table])


def back_up(world):
    """Returns what restores it. The consumer shares the database, so it goes back in time too."""
    world.oracle.check_always()
    rows, oracle = dump(), world.oracle
    requests = {t: replace(each, heard=each.heard.copy()) for t, each in oracle.requests.items()}
    unacknowledged = oracle.unacknowledged

    def restore():
        load(rows)
        oracle.requests.clear()
        oracle.requests.update(requests)
        oracle.unacknowledged = unacknowledged
        world.say("the database is restored")

    return restore
