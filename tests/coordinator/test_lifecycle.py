"""A transaction's way through the five states, across reorgs, evictions and restarts."""

import pytest
from django.db import transaction

from txcoord import Coordinator, InvalidInput, NotFound, WrongState
from txcoord.errors import NodeUnavailable
from txcoord.models import Alarm, Input, LedgerEntry, Spend, Transaction
from txcoord.node import BitcoinCore


def test_a_signed_transaction_goes_all_the_way_to_finalized(story, coordinator, chain):
    assert not chain.rpc("getindexinfo") and "getwalletinfo" not in chain.rpc("help")
    tx = chain.build(rate=5)
    assert coordinator.dispatch(tx.hex, confirmations=3, context={"order": 981}) == tx.txid
    assert story.state(tx) == "to_dispatch" and not coordinator.is_ready()

    coordinator.tick()
    assert chain.mempool() == {tx.txid} and story.state(tx) == "in_mempool"
    assert coordinator.is_ready()
    story.mine(2)
    assert story.kinds(tx) == ["in_mempool", "confirmed"]
    story.mine(3)
    assert coordinator.status(tx.txid).confirmations == 5 and story.state(tx) == "confirmed"
    story.mine()

    notes = coordinator.pending("billing")
    assert [n.kind for n in notes] == ["in_mempool", "confirmed", "depth_reached", "finalized"]
    assert all(note.context == {"order": 981} for note in notes)
    assert coordinator.raw(tx.txid).hex() == tx.hex


def test_nothing_moves_between_passes(story, coordinator, chain):
    tx = story.submit()
    chain.mine()
    assert chain.mempool() == set() and story.state(tx) == "to_dispatch"


def test_a_depth_beyond_finality_is_still_told(story, chain):
    tx = story.submit(confirmations=8)
    story.settle()
    story.mine(7)
    assert story.kinds(tx)[-1] == "finalized"
    story.mine()
    assert story.kinds(tx)[-1] == "depth_reached"


@pytest.mark.txcoord(SYNC_BLOCKS=120)
def test_a_day_offline_takes_two_passes_and_the_first_decides_nothing(story, coordinator, chain):
    story.settle()
    chain.mine(144)
    tx = story.submit()
    assert coordinator.tick()
    assert not coordinator.is_ready() and chain.mempool() == set()
    coordinator.tick()
    assert coordinator.is_ready() and chain.mempool() == {tx.txid}


def test_no_notification_is_skipped_when_many_blocks_come_at_once(story, chain):
    tx = story.submit(confirmations=2)
    story.settle()
    story.mine(10)
    assert story.kinds(tx) == ["in_mempool", "confirmed", "depth_reached", "finalized"]


def test_a_reorg_returns_it_to_the_mempool_and_it_is_confirmed_again(story, coordinator, chain):
    tx = story.submit(confirmations=2)
    story.settle()
    story.mine(2)
    chain.reorg(2)
    story.settle()
    assert story.state(tx) == "in_mempool" and coordinator.status(tx.txid).height is None
    assert Transaction.objects.get().broadcast_height == chain.height
    story.mine(2)
    again = ["confirmed", "depth_reached"]
    assert story.kinds(tx) == ["in_mempool", *again, "reorged", *again]


def test_a_reorg_that_mines_it_at_the_same_height_is_still_told(story, coordinator, chain):
    tx = story.submit()
    story.settle()
    story.mine()
    before = coordinator.status(tx.txid)
    chain.reorg(1, with_=[tx])
    story.settle()
    after = coordinator.status(tx.txid)
    assert after.height == before.height and after.block_hash != before.block_hash
    assert story.kinds(tx) == ["in_mempool", "confirmed", "reorged", "confirmed"]


def test_a_chain_that_only_gets_shorter_is_followed(story, chain):
    tx = story.submit()
    story.settle()
    story.mine()
    chain.rpc("invalidateblock", chain.rpc("getbestblockhash"))
    story.settle()
    assert story.state(tx) == "in_mempool" and story.coordinator.is_ready()


@pytest.mark.parametrize("loss", ["eviction", "restart"])
def test_after_the_mempool_loses_them_parents_are_resent_and_then_the_speedup(story, chain, loss):
    story.fund(100_000)
    story.market(20)
    parent = chain.build()
    child = story.submit(shape={"inputs": [parent.change]}, deadline=chain.height + 1)
    story.coordinator.dispatch(parent.hex)
    story.settle()
    before = chain.mempool()
    assert len(before) == 3

    chain.evict(parent) if loss == "eviction" else chain.restart()
    assert chain.mempool() == set()
    story.settle()
    assert chain.mempool() == before
    assert story.kinds(child) == ["in_mempool", "sped_up", "dropped", "in_mempool"]


def test_an_outage_spends_no_retries_and_a_new_coordinator_carries_on(story, coordinator, chain):
    story.settle()
    tx = chain.build()
    chain.node.stop()
    coordinator.dispatch(tx.hex)
    for _ in range(15):
        coordinator.tick()
    assert not coordinator.is_ready() and Alarm.objects.get().code == "node_unreachable"
    assert story.kinds() == ["alarm"]

    chain.node.start()
    Coordinator.from_settings().settle()
    assert chain.mempool() == {tx.txid} and not Alarm.objects.exists()


def test_the_same_txid_mined_with_another_witness_is_confirmed(story, chain):
    tx = story.submit()
    story.settle()
    other = tx.resigned()
    assert other.txid == tx.txid and other.hex != tx.hex
    chain.mine_only(other)
    story.settle()
    assert story.state(tx) == "confirmed"


def test_one_that_someone_else_has_broadcast_is_in_the_mempool(story, coordinator, chain):
    tx = chain.build()
    chain.send(tx)
    coordinator.dispatch(tx.hex, not_before=chain.height + 50)
    coordinator.tick()
    assert story.state(tx) == "in_mempool" and not coordinator.cancel(tx.txid)


@pytest.mark.parametrize("outputs", ["unspent", "spent"])
def test_one_that_was_mined_before_it_was_registered_is_found(story, coordinator, chain, outputs):
    story.settle()
    tx = chain.build()
    chain.mine_only(tx, *([chain.build(inputs=[tx.change])] if outputs == "spent" else []))
    height = chain.height
    story.mine(2)
    coordinator.dispatch(tx.hex)
    coordinator.tick()
    assert coordinator.status(tx.txid).height == height and story.kinds(tx) == ["confirmed"]


@pytest.mark.txcoord(LOOKBACK_BLOCKS=3)
def test_one_mined_before_the_look_back_is_unknown_until_since_reaches_it(
    story, coordinator, chain
):
    tx = chain.build()
    chain.mine_only(tx, chain.build(inputs=[tx.change]))
    height = chain.height
    story.mine(10)
    coordinator.dispatch(tx.hex)
    story.mine(10)
    assert story.state(tx) == "to_dispatch" and story.kinds(tx) == ["input_unknown"]
    with pytest.raises(InvalidInput, match="since cannot be cleared"):
        coordinator.amend(tx.txid, since=None)
    coordinator.amend(tx.txid, since=height)
    story.settle()
    assert story.state(tx) == "finalized"


def test_cancel_works_until_the_first_send(story, coordinator, chain):
    sent = story.submit()
    story.settle()
    unsent = story.submit()
    assert coordinator.cancel(unsent.txid) and coordinator.cancel(unsent.txid)
    assert not coordinator.cancel(sent.txid) and not coordinator.cancel(sent.txid)
    story.settle()

    status = coordinator.status(unsent.txid)
    assert (status.state, status.reason) == ("failed", "cancelled")
    assert chain.mempool() == {sent.txid}
    assert story.kinds(unsent) == ["failed"]
    assert story.kinds(sent) == ["in_mempool", "cancel_refused"]


def test_cancel_is_refused_after_a_send_whose_reply_was_lost(
    story, coordinator, chain, monkeypatch
):
    def send_and_lose_the_reply(node, raws, send=BitcoinCore.send):
        send(node, raws)
        raise NodeUnavailable("no answer")

    tx = story.submit()
    with monkeypatch.context() as patch:
        patch.setattr(BitcoinCore, "send", send_and_lose_the_reply)
        coordinator.tick()
    assert story.state(tx) == "to_dispatch" and chain.mempool() == {tx.txid}
    assert not coordinator.cancel(tx.txid)
    story.settle()
    assert story.state(tx) == "in_mempool"


def test_a_speedup_cannot_be_cancelled(story, coordinator, chain):
    story.fund(100_000)
    story.market(20)
    tx = story.submit(deadline=chain.height + 1)
    story.settle()
    assert not coordinator.cancel(story.child_of(tx)["txid"])
    assert story.notes("cancel_refused")[0].data == {"reason": "own_transaction"}


def test_a_cancelled_one_that_someone_else_mines_is_reported_and_never_sent(story, chain):
    tx = story.submit()
    story.coordinator.cancel(tx.txid)
    story.settle()
    chain.mine_only(tx)
    story.settle()
    assert story.kinds(tx) == ["failed", "confirmed"]
    chain.reorg(1)
    chain.evict(tx)
    story.settle()
    assert chain.mempool() == set()


def test_an_abandoned_one_is_neither_resent_nor_sped_up_but_still_watched(
    story, coordinator, chain
):
    story.fund(100_000)
    tx = story.submit(rate=1, deadline=chain.height + 2)
    story.settle()
    coordinator.abandon(tx.txid)
    story.market(50, blocks=3)
    assert chain.mempool() == {tx.txid}
    chain.evict(tx)
    story.settle()
    assert chain.mempool() == set() and coordinator.status(tx.txid).waiting == "abandoned"
    chain.mine_only(tx)
    story.settle()
    assert story.state(tx) == "confirmed"


@pytest.mark.txcoord(FINALITY_DEPTH=2, RETENTION_BLOCKS=3)
def test_eviction_leaves_the_books_and_unacknowledged_notifications(story, coordinator, chain):
    coordinator.pending("billing")
    story.fund(100_000)
    story.market(20)
    tx = story.submit(deadline=chain.height + 1, context="order 7")
    story.settle()
    story.mine(2)
    paid = coordinator.status(tx.txid).paid
    story.mine(2)
    assert story.state(tx) == "finalized"
    story.mine()

    with pytest.raises(NotFound, match="evicted"):
        coordinator.status(tx.txid)
    assert not Input.objects.exists() and not Spend.objects.exists()
    story.mine(5)
    notes = [note for note in coordinator.pending("billing") if note.txid == tx.txid]
    assert [n.kind for n in notes] == ["in_mempool", "sped_up", "confirmed", "finalized", "evicted"]
    assert notes[-1].context == "order 7"
    assert LedgerEntry.objects.get(kind="fee", txid=tx.txid).amount == -paid < 0


def test_dispatch_joins_the_callers_transaction_but_a_pass_refuses_to(story, coordinator):
    with pytest.raises(WrongState, match="outside atomic"), transaction.atomic():
        story.submit()
        coordinator.tick()
    assert not Transaction.objects.exists()


def test_dispatch_works_while_redis_is_down(story, redis_server, monkeypatch, caplog):
    monkeypatch.setattr("txcoord.engine.wakeup._quiet_until", 0)
    redis_server.stop()
    tx = story.submit()
    assert story.state(tx) == "to_dispatch" and "No worker was woken" in caplog.text
