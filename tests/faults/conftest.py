import contextlib
import logging
from random import Random

import coincurve.keys
import pytest

from tests.faults import backup
from tests.faults.world import World
from txcoord.engine import cycle, wakeup
from txcoord.testing.reuse import ReusedChain


@pytest.fixture(scope="session")
def _seeded_chain():
    with contextlib.closing(ReusedChain()) as reused:
        yield reused


@pytest.fixture
def new_world(transactional_db, _seeded_chain, caplog):
    """`with new_world(seed, **settings) as world:` starts afresh, and a failure tells the story.

    Keys come from the seed, so txids do too, and with them every tie that a txid breaks.
    """
    caplog.set_level(logging.ERROR, "txcoord")

    @contextlib.contextmanager
    def start(seed=0, **settings):
        with pytest.MonkeyPatch.context() as patch:
            keys = Random("the purse")
            patch.setattr(coincurve.keys, "get_valid_secret", lambda: keys.randbytes(32))
            chain = _seeded_chain.get()
            keys.seed(f"keys {seed}")
            # No worker listens, and no pass may depend on the minute that it runs in.
            patch.setattr(wakeup, "_publish", lambda: None)
            patch.setattr(cycle, "REVIEW_SECONDS", 10**10)
            backup.wipe()
            basics = {
                "NETWORK": "regtest",
                "RPC_URL": chain.url,
                "KEY": keys.randbytes(32).hex(),
                "BLOCK_WEIGHT": chain.block_weight,
                "FINALITY_DEPTH": 3,
                "LEASE_SECONDS": 600,
                "RETRY_SECONDS": 3600,
                "RPC_TIMEOUT_SECONDS": 600,
            }
            world = World(chain, patch, basics | settings)
            try:
                yield world
            except Exception as error:
                error.add_note("\n".join([f"Seed {seed}, with {settings}:", *world.story]))
                raise

    return start


@pytest.fixture
def world(new_world):
    with new_world() as world:
        yield world
