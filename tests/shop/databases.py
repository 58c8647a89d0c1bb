"""The shop's databases, for tests of anything that spans several."""

from contextlib import contextmanager

import pytest
from django.db import connections

all_databases = pytest.mark.django_db(databases="__all__")
all_databases_committing = pytest.mark.django_db(databases="__all__", transaction=True)


@pytest.fixture(autouse=True)
def outboxes(settings):
    settings.SAGAS = {"OUTBOXES": list(connections)}


@contextmanager
def down(alias):
    """PostgreSQL drops the database's connections and refuses new ones."""
    name = connections[alias].settings_dict["NAME"]
    connections[alias].close()
    with connections["default"].cursor() as cursor:
        cursor.execute(f'ALTER DATABASE "{name}" ALLOW_CONNECTIONS false')
        cursor.execute(
            "SELECT pg_terminate_backend(pid, 60000) FROM pg_stat_activity WHERE datname = %s",
            [name],
        )
        try:
            yield
        finally:
            cursor.execute(f'ALTER DATABASE "{name}" ALLOW_CONNECTIONS true')
