import pytest

from sagas.contrib.lightning.testing import FakeNetwork, LightningStack
from tests.lightning.pairs import gateways, pair, real_lnd  # noqa: F401


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """One test process starts the daemons, and runs every test that needs them."""
    for item in items:
        if "lightning" in item.fixturenames:
            item.add_marker(pytest.mark.xdist_group("lightning"))


@pytest.fixture(scope="session")
def lightning_stack():
    with LightningStack.temporary() as stack:
        yield stack


@pytest.fixture
def lightning(lightning_stack, settings):
    """The real nodes "alice" and "bob". Their chain, wallets and channel outlive a test."""
    lightning_stack.revive()
    settings.LIGHTNING_NODES = lightning_stack.settings
    return lightning_stack


@pytest.fixture
def chain(request):
    """In a test with real nodes, `chain` and so `coordinator` are on their chain."""
    if "lightning" in request.fixturenames:
        return request.getfixturevalue("lightning").chain
    return request.getfixturevalue("chain")


@pytest.fixture
def fake_lightning(chain, settings):
    """The fake nodes "alice" and "bob", with coins on `chain`."""
    network = FakeNetwork(chain)
    network.alice, network.bob = network.add("alice"), network.add("bob")
    settings.LIGHTNING_NODES = network.nodes
    return network
