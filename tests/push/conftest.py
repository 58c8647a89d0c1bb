import pytest

from tests.push.receiver import Receiver


@pytest.fixture
def receiver():
    started = []

    def start(*answers, **options):
        started.append(Receiver(*answers, **options))
        return started[-1]

    yield start
    for server in started:
        server.close()


@pytest.fixture
def notify(coordinator, chain):
    """Makes notifications by cancelling new transactions, and returns their txids."""

    def make(count=1, **options):
        txids = [coordinator.dispatch(chain.build().hex, **options) for _ in range(count)]
        for txid in txids:
            coordinator.cancel(txid)
        return txids

    return make
