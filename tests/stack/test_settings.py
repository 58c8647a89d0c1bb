import logging
import runpy

import pytest

from tests.stack.support import ROOT


def load():
    return runpy.run_path(ROOT / "coordinator_project/settings.py")


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("DATABASE_URL", "postgresql://txcoord:hunter/2@db/txcoord"),
        ("LOG_LEVEL", "loud"),
        ("TXCOORD_LIGHTNING_NODES", "{'password': 'hunter'}"),
        ("TXCOORD_LIGHTNING_SWAPS", '["hunter"]'),
        ("TXCOORD_POLL_SECONDS", "0,5"),
    ],
)
def test_an_unreadable_variable_is_named_and_not_quoted(monkeypatch, name, value):
    monkeypatch.setenv(name, value)

    with pytest.raises(ValueError, match=f"{name} cannot be read; set it to") as error:
        load()

    assert "hunter" not in str(error.value)


@pytest.mark.parametrize(("typed", "level"), [("", logging.INFO), (" debug\r", logging.DEBUG)])
def test_the_log_level_is_read_as_people_type_it(monkeypatch, typed, level):
    monkeypatch.setenv("LOG_LEVEL", typed)

    assert load()["LOGGING"]["loggers"]["txcoord"]["level"] == level
