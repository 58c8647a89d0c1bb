import pytest

from sagas.testing import Driver
from tests.lightning.swaps.desk import FINALITY, TERMS, Counterparty, Desk


@pytest.fixture
def driver(transactional_db):
    with Driver() as driver:
        yield driver


@pytest.fixture
def network(fake_lightning):
    return fake_lightning


@pytest.fixture
def terms(settings):
    settings.LIGHTNING_SWAPS = dict(TERMS)
    return settings.LIGHTNING_SWAPS


@pytest.fixture
def desk(chain, configure, driver, network, terms):
    coordinator = configure(FINALITY_DEPTH=FINALITY, LANES=1, FALLBACK_RATE=2)
    desk = Desk(chain, coordinator, driver, network.nodes["alice"], network.nodes["bob"])
    desk.fund_coordinator()
    return desk


@pytest.fixture
def user(desk):
    return Counterparty(desk)
