import pytest

from sagas.outbox import subscribers
from tests.saga_engine.conftest import driver  # noqa: F401
from tests.shop.databases import outboxes  # noqa: F401


@pytest.fixture(autouse=True)
def no_subscribers(monkeypatch):
    monkeypatch.setattr(subscribers, "declared", {})
