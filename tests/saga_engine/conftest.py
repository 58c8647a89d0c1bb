import pytest

from sagas import Saga, registry
from sagas.testing import Driver
from tests.saga_engine.services import Services


@pytest.fixture
def declare():
    """Declares sagas that last for one test."""
    before = registry.declared()
    yield lambda *steps, name="job", **options: Saga(name, steps=steps, **options)
    for saga in registry.declared():
        if saga not in before:
            registry.unregister(saga)


@pytest.fixture
def driver(db):
    with Driver() as driver:
        yield driver


@pytest.fixture
def services():
    return Services()
