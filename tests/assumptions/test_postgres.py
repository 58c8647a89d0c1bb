"""The connection settings, with and without PgBouncer in between."""

import importlib
import runpy
import sys

import psycopg
import pytest


@pytest.fixture
def databases(monkeypatch):
    def load(**environment):
        for name, value in environment.items():
            monkeypatch.setenv(name, value)
        spec = importlib.util.find_spec("coordinator_project.settings")
        base = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(base)
        monkeypatch.setitem(sys.modules, spec.name, base)
        monkeypatch.setattr("coordinator_project.settings", base)
        shop = importlib.util.find_spec("coordinator_project.shop.settings")
        return runpy.run_path(shop.origin)["DATABASES"]

    return load


@pytest.mark.parametrize("pooled", [False, True])
def test_nothing_that_belongs_to_a_session_is_used_behind_a_pooler(databases, pooled):
    for alias, database in databases(DATABASE_POOLED=str(int(pooled))).items():
        assert database["DISABLE_SERVER_SIDE_CURSORS"] == pooled
        assert ("options" in database["OPTIONS"]) != pooled
        assert ("prepare_threshold" in database["OPTIONS"]) == (alias != "default" and not pooled)


def test_a_silent_server_is_probed_unless_the_url_says_otherwise(databases, postgres_server):
    url = f"{postgres_server.url}?keepalives_count=9"
    options = databases(DATABASE_URL=url)["default"]["OPTIONS"]
    with psycopg.connect(postgres_server.url, **options) as connection:
        used = connection.info.get_parameters()
    assert (used["keepalives_idle"], used["keepalives_count"]) == ("20", "9")
