"""Deadlines that money can meet are met, and no fee is paid that buys nothing."""

from hashlib import sha256

import pytest

from tests.coordinator.story import FREE, spend_pay_to_anchor
from txcoord import InvalidInput
from txcoord.models import Speedup
from txcoord.rawtx import PAY_TO_ANCHOR, Outpoint, TxIn, TxOut, build
from txcoord.testing import P2A

LARGE_BLOCKS = pytest.mark.chain(block_weight=400_000)


def on_time(story, tx):
    status = story.coordinator.status(tx.txid)
    return status.height is not None and status.height <= status.deadline


@LARGE_BLOCKS
def test_a_coin_is_taken_back_from_a_batch_that_ran_out_of_budget(story, chain):
    story.fund(100_000_000)
    story.market(30, blocks=3)
    for _ in range(24):
        story.submit(budget=3000, deadline=chain.height + 1)
    story.settle()
    urgent = story.submit(budget=1_000_000, deadline=chain.height + 3)
    story.settle()
    story.market(30, blocks=3)
    assert on_time(story, urgent)
    story.assert_books_balance()


@pytest.mark.parametrize("shape", [{}, FREE, {"version": 3}], ids=["ordinary", "free", "TRUC"])
def test_a_coin_is_taken_back_from_an_abandoned_parents_child(story, coordinator, chain, shape):
    story.fund(300_000)
    story.market(20, blocks=3)
    abandoned = story.submit(shape=FREE, deadline=chain.height + 2)
    story.settle()
    coordinator.abandon(abandoned.txid)
    story.market(60, blocks=3)
    urgent = story.submit(shape=shape, deadline=chain.height + 2)
    story.settle()
    story.market(60, blocks=2)
    assert on_time(story, urgent) and not chain.confirmations(abandoned)


def test_nothing_is_paid_towards_an_abandoned_parent(story, coordinator, chain):
    story.fund(190_000)
    story.market(20, blocks=3)
    outputs = [(b"\x00\x20" + bytes(32), 330)] * 10
    abandoned = story.submit(shape={"outputs": outputs}, deadline=chain.height + 2)
    story.settle()
    coordinator.abandon(abandoned.txid)
    story.market(60, blocks=3)
    urgent = story.submit(deadline=chain.height + 2)
    story.settle()
    story.market(60)
    assert on_time(story, urgent) and not chain.confirmations(abandoned)
    assert coordinator.status(urgent.txid).paid < 34_000


@LARGE_BLOCKS
def test_a_parent_with_24_descendants_gets_a_child_by_the_carve_out_or_in_its_cluster(story, chain):
    story.fund(150_000)
    story.market(20, blocks=3)
    parent = last = story.anchored()
    chain.send(parent)
    for _ in range(24):
        chain.send(last := chain.build(inputs=[last.change]))
    story.coordinator.dispatch(parent.hex, anchor=1, deadline=chain.height + 2)
    story.settle()
    story.market(30, blocks=2)
    assert on_time(story, parent)


def test_sizes_are_the_nodes(story, coordinator, chain):
    story.fund(150_000)
    story.market(10, blocks=3)
    # Twelve CHECKMULTISIGs count as 240 signature operations, although they never run.
    script = b"\x00\x63" + b"\xae" * 12 + b"\x68\x51"
    coin = Outpoint.parse(chain.pay(b"\x00\x20" + sha256(script).digest(), 10_000))
    outputs = [TxOut(7270, b"\x00\x14" + bytes(20)), TxOut(330, PAY_TO_ANCHOR)]
    tx = build([TxIn(coin, witness=(script,))], outputs)
    story.market(10)
    coordinator.dispatch(tx.raw, anchor=1, deadline=chain.height + 2)
    story.settle()
    size = chain.rpc("getmempoolentry", tx.txid)["vsize"]
    assert coordinator.status(tx.txid).vsize == size > 4 * tx.vsize
    assert story.package_rate(chain.spender(f"{tx.txid}:1")) >= 10


@LARGE_BLOCKS
@pytest.mark.parametrize(("shape", "count"), [({}, 250), (FREE, 40)], ids=["ordinary", "free"])
def test_lanes_grow_for_a_burst_on_one_deposit(story, chain, shape, count):
    chain.mint(count)
    story.fund(100_000_000)
    story.market(20, blocks=3)
    deadline = chain.height + 3
    parents = [story.submit(shape=shape, deadline=deadline) for _ in range(count)]
    story.settle()
    story.market(20, blocks=3)
    assert all(on_time(story, tx) for tx in parents)
    assert Speedup.objects.filter(purpose="split").count() == 1
    story.assert_books_balance()


def test_a_last_replacement_reaches_nodes_with_the_older_increment(story, chain):
    story.fund(150_000)
    story.market("0.3", blocks=3)
    tx = story.submit(rate="0.1", deadline=chain.height + 2)
    story.settle()
    old = story.child_of(tx)
    story.market("0.4")
    new = story.child_of(tx)
    assert new["fee"] >= old["fee"] + new["vsize"]


def test_a_bump_that_is_asked_for_during_a_pause_is_made_after_it(story, coordinator, chain):
    story.fund(150_000)
    story.market(2, blocks=12)
    story.market(20, blocks=2)
    coordinator.pause()
    tx = story.submit(deadline=chain.height + 500)
    coordinator.bump(tx.txid)
    story.settle()
    coordinator.resume()
    story.settle()
    story.market(20)
    assert story.state(tx) == "confirmed"


def test_an_anchor_that_holds_enough_pays_for_its_own_child(story, coordinator, chain):
    story.market(3, blocks=3)
    tx = chain.build(anchor=P2A, anchor_value=5000)
    coordinator.dispatch(tx.hex, anchor=1, deadline=chain.height + 2)
    story.settle()
    story.market(5, blocks=2)
    assert on_time(story, tx)
    assert coordinator.funding().held == 5000 - coordinator.status(tx.txid).paid
    story.assert_books_balance()


def test_a_risk_that_has_passed_does_not_use_up_the_warning(story, coordinator, chain):
    story.market(20, blocks=3)
    tx = story.submit(deadline=chain.height + 500)
    coordinator.bump(tx.txid)
    story.settle()
    story.fund(150_000)
    assert story.kinds(tx).count("deadline_at_risk") == 1
    coordinator.pause()
    story.market(80)
    coordinator.bump(tx.txid)
    story.settle()
    assert story.kinds(tx).count("deadline_at_risk") == 2


def test_an_ancestor_that_a_stranger_lifts_is_not_paid_for(story, coordinator, chain):
    story.fund(150_000)
    story.market(10, blocks=3)
    ancestor = chain.build(
        anchor=P2A, anchor_value=20_000, outputs=[(b"\x00\x20" + bytes(32), 330)] * 20
    )
    chain.send(ancestor)
    chain.send(spend_pay_to_anchor(ancestor, fee=19_000, value=20_000))
    tx = story.submit(shape={"inputs": [ancestor.change]}, deadline=chain.height + 2)
    story.settle()
    assert story.child_of(tx)["fee"] <= 10 * (tx.vsize + 170)


def test_a_count_of_blocks_is_not_taken_for_a_deadline_that_has_passed(story, coordinator, chain):
    known = story.submit(deadline=chain.height + 1)
    deadline = chain.height + 1
    for _ in range(146):
        chain.mine_only()
    story.settle()
    with pytest.raises(InvalidInput, match=f"from now, give {chain.height + 6}"):
        story.submit(deadline=6)
    with pytest.raises(InvalidInput, match="a block's height"):
        coordinator.amend(known.txid, deadline=6)
    assert coordinator.dispatch(known.hex, anchor=1, deadline=deadline) == known.txid
    assert coordinator.status(story.submit(deadline=chain.height - 3).txid).blocks_left == -3


@LARGE_BLOCKS
@pytest.mark.parametrize(("coins", "shape"), [(1, {}), (4, FREE)], ids=["ordinary", "free"])
def test_a_burst_that_can_wait_leaves_a_lane_for_an_urgent_one(story, chain, coins, shape):
    chain.mint(130)
    story.fund(*[25_000_000] * coins)
    story.market(5, blocks=6)
    burst = [story.submit(deadline=chain.height + 3) for _ in range(120)]
    story.settle()
    urgent = story.submit(shape=shape, deadline=chain.height + 1)
    story.settle()
    story.market(5, blocks=3)
    assert all(on_time(story, tx) for tx in (urgent, *burst))


@pytest.mark.parametrize(("account", "is_hurried"), [("default", True), ("other", False)])
def test_a_gate_is_hurried_by_a_deadline_of_its_own_account(story, chain, account, is_hurried):
    story.fund(1_000_000)
    story.market(5, blocks=6)
    gate, held = story.submit(deadline=chain.height + 50), story.anchored()
    terms = {"anchor": 1, "deadline": chain.height + 4, "after": {gate.txid: 2}}
    story.coordinator.for_account(account).dispatch(held.hex, **terms)
    story.settle()
    story.market(6, blocks=4)
    assert on_time(story, held) == is_hurried


def test_gates_in_a_ring_stop_no_other_transaction(story, coordinator, chain):
    story.fund(1_000_000)
    one, other = story.anchored(), story.anchored()
    for tx, gate in ((one, other), (other, one)):
        coordinator.dispatch(tx.hex, anchor=1, deadline=chain.height + 3, after={gate.txid: 1})
    urgent = story.submit(deadline=chain.height + 2)
    story.market(5, blocks=2)
    assert on_time(story, urgent) and story.state(one) == "to_dispatch"


def test_a_held_deadline_keeps_its_part_of_the_daily_limit(story, chain, configure):
    story.coordinator = configure(DAILY_LIMIT=5000)
    story.fund(*[250_000] * 4)
    story.market(10, blocks=6)
    held = story.submit(not_before=chain.height + 2, deadline=chain.height + 3)
    later = story.submit(deadline=chain.height + 30)
    story.settle()
    story.coordinator.bump(later.txid)
    story.settle()
    assert story.coordinator.status(later.txid).obstacle == "daily_limit"
    story.market(10, blocks=3)
    assert on_time(story, held)
