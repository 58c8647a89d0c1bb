"""A node that deletes old blocks."""

import pytest

pytestmark = pytest.mark.chain(args=["-prune=1", "-fastprune"])
KEPT_BLOCKS = 288  # the node never prunes nearer to its tip


def outlast_pruning(chain, height):
    for _ in range(5):
        chain.mine(KEPT_BLOCKS)
        chain.rpc("pruneblockchain", chain.height)
        if chain.rpc("getblockchaininfo")["pruneheight"] > height:
            return
    raise AssertionError(f"block {height} was never pruned")


def test_work_goes_on_when_the_blocks_of_an_outage_are_gone(story, coordinator, chain):
    story.fund(150_000)
    mined_meanwhile = story.submit(rate=50)
    story.settle()
    chain.mine()
    height = chain.height
    outlast_pruning(chain, height)
    story.settle()

    status = coordinator.status(mined_meanwhile.txid)
    assert (status.state, status.height) == ("finalized", height)
    assert [note.data["code"] for note in story.notes("alarm")] == ["blocks_pruned"]

    story.market(20)
    cheap = story.submit(deadline=chain.height + 1)
    story.settle()
    story.market(20)
    assert story.state(cheap) == "confirmed"
    story.assert_books_balance()
