import pytest

from sagas.outbox import subscribers, tasks
from tests.saga_engine.conftest import driver  # noqa: F401
from tests.shop.databases import outboxes  # noqa: F401


@pytest.fixture(autouse=True)
def new_worker(monkeypatch):
    monkeypatch.setattr(subscribers, "declared", {})
    monkeypatch.setattr(tasks, "_rest_until", {})
