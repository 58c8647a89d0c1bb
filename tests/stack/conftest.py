import os

import psycopg
import pytest

from tests.stack.support import ROOT, SCRIPTS
from txcoord.testing import Postgres

INHERITED = ("DJANGO_", "CELERY_", "DATABASE_", "REDIS_", "PYTEST_", "PYTHONPATH", "DEV_DATA_DIR")


@pytest.fixture
def new_shell(monkeypatch, tmp_path):
    """Children see none of the test run's own configuration, and start in an empty folder."""
    for name in list(os.environ):
        if name.startswith(INHERITED):
            monkeypatch.delenv(name)
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.setenv("PATH", f"{SCRIPTS}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def empty_postgres():
    """A server with an empty database called txcoord."""
    with Postgres.temporary(durable=False) as server:
        with psycopg.connect(server.url, autocommit=True) as connection:
            connection.execute("CREATE DATABASE txcoord")
        server.app_url = server.url.removesuffix("postgres") + "txcoord"
        yield server
