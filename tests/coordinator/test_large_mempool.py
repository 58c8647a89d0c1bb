"""Beside a large mempool, a pass asks about its own few transactions and lists no others."""

import pytest

from txcoord.engine import mempool
from txcoord.engine.chain import market
from txcoord.models import ChainState


@pytest.fixture(autouse=True)
def crowded(story, chain, monkeypatch):
    monkeypatch.setattr(mempool, "LISTED_PER_QUESTION", 1)
    monkeypatch.setattr(market, "SMALL_MEMPOOL", 5)
    story.fund(500_000, 500_000)
    story.market(20, blocks=3)
    chain.mint(30)
    for _ in range(20):
        chain.send(chain.build(rate=2))


def test_one_is_sent_sped_up_and_found_evicted_with_no_listing(story, chain, calls):
    tx = story.submit(deadline=chain.height + 1)
    story.settle()
    child = story.child_of(tx)["txid"]
    chain.evict(tx)
    story.settle()
    assert {tx.txid, child} <= chain.mempool()
    assert story.kinds(tx) == ["in_mempool", "sped_up", "dropped", "in_mempool"]
    assert calls["getrawmempool"] == 0


def test_what_is_asked_ahead_of_a_block_is_asked_once_and_used(story, chain, calls, monkeypatch):
    monkeypatch.setattr(mempool, "LISTED_PER_QUESTION", 1000)
    mined, evicted = story.submit(rate=50), story.submit(rate=50)
    story.settle()
    chain.fill_mempool(rate=30, blocks=2)
    chain.evict(evicted)
    chain.mine_only(mined)
    calls.clear()
    story.coordinator.tick()
    assert (calls["getrawmempool"], calls["getblocktemplate"]) == (1, 1)
    assert (story.state(mined), story.kinds(evicted)[1]) == ("confirmed", "dropped")
    assert 30_000 <= ChainState.current().mempool_reading["p50"] < 31_000
