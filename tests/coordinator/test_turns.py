"""Deadlines take turns where each needs a confirmed coin, and coins are few."""

import pytest

from tests.coordinator.story import FREE
from txcoord.models import Speedup
from txcoord.testing.wallet import random_address


def test_more_free_parents_than_coins_take_turns_in_time(story, chain):
    story.fund(*[500_000] * 4)
    story.market(2, blocks=12)
    story.market(20)
    parents = [story.submit(shape=FREE, deadline=chain.height + 6) for _ in range(12)]
    story.settle()
    story.market(20, blocks=6)
    assert all(map(chain.confirmations, parents))


@pytest.mark.parametrize(
    ("shape", "urgent_terms"),
    [(FREE, {"shape": FREE}), ({}, {"shape": FREE}), (FREE, {"budget": 50_000})],
    ids=["free for free", "ordinary for free", "free for ordinary"],
)
def test_a_patient_parent_frees_the_only_coin_for_a_deadline(story, chain, shape, urgent_terms):
    story.fund(150_000)
    story.market(2, blocks=12)
    story.market(20)
    patient = story.submit(shape=shape, deadline=chain.height + 10)
    story.settle()
    assert story.child_of(patient)
    urgent = story.submit(deadline=chain.height + 3, **urgent_terms)
    story.settle()
    story.market(20, blocks=3)
    assert story.state(urgent) == "confirmed"


def test_the_earliest_deadline_has_the_first_turn(story, coordinator, chain):
    story.fund(150_000)
    story.market(20)
    txs = sorted((story.anchored(**FREE) for _ in range(3)), key=lambda tx: tx.txid)
    for tx, blocks in zip(txs, (1, 2, 2), strict=True):
        coordinator.dispatch(tx.hex, anchor=1, deadline=chain.height + blocks)
    story.settle()
    story.market(20)
    assert story.state(txs[0]) == "confirmed"


def test_a_lane_that_cannot_be_hurried_is_not_counted_on(story, coordinator, chain):
    story.fund(150_000, 150_000)
    story.market(2, blocks=12)
    story.market(5)
    stuck, patient = (story.submit(shape=FREE, deadline=chain.height + n) for n in (1, 2))
    story.settle()
    assert story.child_of(stuck) and story.child_of(patient)
    coordinator.abandon(stuck.txid)
    coordinator.amend(patient.txid, deadline=chain.height + 30)
    story.market(20)
    urgent = story.submit(shape=FREE, deadline=chain.height + 6, budget=50_000)
    story.settle()
    story.market(20, blocks=6)
    assert story.state(urgent) == "confirmed"


def test_a_reorg_hurries_no_parent_that_pays_the_market(story, chain):
    story.fund(150_000)
    story.market(20, blocks=6)
    chain.mine_only()
    for _ in range(6):
        story.submit(rate=25, shape={"version": 3}, deadline=chain.height + 7)
    story.settle()
    assert not Speedup.objects.exists()
    chain.reorg(1)
    story.settle()
    assert not Speedup.objects.exists()


@pytest.mark.txcoord(MARKET_MULTIPLE=1)
def test_one_that_is_hurried_for_its_coin_keeps_the_market_cap(story, coordinator, chain):
    story.fund(150_000)
    story.market(2, blocks=12)
    story.market(20, blocks=4)
    patient = story.submit(shape=FREE, budget=50_000)
    story.settle()
    story.submit(shape=FREE, deadline=chain.height + 2)
    story.settle()
    assert coordinator.status(patient.txid).rate <= 20_000


@pytest.mark.txcoord(LANES=2, UPKEEP_MAX_RATE=0)
def test_lanes_that_run_out_of_budget_are_replaced(story, chain):
    story.fund(3_000_000, 3_000_000)
    for rate in (20, 40, 80):
        story.market(rate, blocks=4)
        urgent = story.submit(shape=FREE, deadline=chain.height + 1)
        story.settle()
        story.market(rate)
        assert story.state(urgent) == "confirmed"
        # It pays the market, which then leaves it behind for good.
        capped = story.submit(shape=FREE, deadline=chain.height + 1, budget=300 * rate)
        story.settle()
        assert story.child_of(capped)


def test_a_withdrawal_hurries_when_a_deadline_needs_its_coin(story, coordinator, chain):
    story.fund(150_000)
    story.market(2, blocks=12)
    story.market(20, blocks=4)
    coordinator.withdraw(random_address(), 10_000)
    story.settle()
    urgent = story.submit(shape=FREE, deadline=chain.height + 3)
    story.settle()
    story.market(20, blocks=3)
    assert story.state(urgent) == "confirmed"


@pytest.mark.parametrize("others_due_in", [None, 2, 3])
def test_a_last_block_takes_the_only_coin_from_a_split_that_can_be_made_later(
    story, chain, others_due_in
):
    story.fund(1_000_000)
    others = []
    if others_due_in:
        story.market(2)
        terms = {"shape": FREE, "deadline": chain.height + others_due_in}
        others = [story.submit(**terms) for _ in range(6)]
        story.settle()
    else:
        story.market(2, blocks=5)
    assert [each.purpose for each in Speedup.objects.filter(state="in_mempool")] == ["split"]

    urgent = story.submit(shape=FREE, deadline=chain.height + 1)
    story.settle()
    story.market(2)
    assert (story.state(urgent) == "confirmed") == (others_due_in != 2)
    story.market(2, blocks=(others_due_in or 1) - 1)
    assert all(map(chain.confirmations, others))
    story.assert_books_balance()


def test_a_split_grows_for_one_more_that_has_no_time_to_take_turns(story, chain):
    story.fund(1_000_000)
    story.market(20)
    parents = []
    for count in (8, 1, 1, 1):
        parents += [story.submit(shape=FREE, deadline=chain.height + 2) for _ in range(count)]
        story.settle()
    assert Speedup.objects.filter(purpose="split").count() == 2
    story.market(20, blocks=2)
    assert all(map(chain.confirmations, parents))


@pytest.mark.parametrize("rate", [2, 20], ids=["beside a split", "on one coin"])
@pytest.mark.parametrize("order", [(2, 1), (2, 3, 1), (3, 2, 1)], ids=str)
def test_one_deposit_serves_a_deadline_in_each_block_in_whatever_order_they_come(
    story, chain, order, rate
):
    story.market(rate, blocks=3)
    story.fund(2_000_000)
    story.market(rate, blocks=5)
    txs = []
    for blocks in order:
        txs.append(story.submit(shape=FREE, deadline=chain.height + blocks, budget=50_000))
        story.settle()
    story.market(rate, blocks=3)
    assert all(s.height <= s.deadline for s in (story.coordinator.status(tx.txid) for tx in txs))


def test_one_that_is_late_gets_the_only_coin_before_a_split(story, chain):
    story.fund(2_000_000)
    story.market(20, blocks=3)
    late, _ = (story.submit(shape=FREE, deadline=chain.height + n) for n in (1, 6))
    chain.mine_at(20)
    story.settle()
    assert story.child_of(late) and not Speedup.objects.filter(purpose="split").exists()


def test_one_that_can_follow_a_split_leaves_the_last_coin_to_one_that_cannot(story, chain):
    story.fund(500_000, 500_000)
    story.market(20, blocks=3)
    later = [story.submit(shape=FREE, deadline=chain.height + 2) for _ in range(4)]
    ordinary = story.submit(deadline=chain.height + 1, budget=50_000)
    free = story.submit(shape=FREE, deadline=chain.height + 1, budget=10_000)
    story.settle()
    story.market(20)
    assert story.state(ordinary) == story.state(free) == "confirmed"
    story.market(20)
    assert all(map(chain.confirmations, later))


def test_a_coin_that_the_next_block_gives_back_needs_no_split_to_replace_it(story, chain):
    story.fund(*[500_000] * 3)
    story.market(20, blocks=3)
    txs = [story.submit(shape=FREE, deadline=chain.height + n) for n in (1, 1, 6, 6)]
    story.settle()
    assert not Speedup.objects.filter(purpose="split").exists()
    story.market(20, blocks=6)
    assert all(map(chain.confirmations, txs))
