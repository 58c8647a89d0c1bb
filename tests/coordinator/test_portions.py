"""A burst is served in portions. Here a portion is 60 requests, and a pass makes five plans."""

import pytest

from tests.coordinator.story import FREE
from txcoord import SignerError
from txcoord.models import Alarm, Speedup, Transaction
from txcoord.policy.bumping import portions
from txcoord.policy.states import CHILDREN

pytestmark = pytest.mark.chain(block_weight=400_000)


@pytest.fixture(autouse=True)
def small_portions(monkeypatch, story, chain):
    monkeypatch.setattr(portions, "LEAST_PORTION", 60)
    chain.mint(200)
    story.fund(*[1_000_000] * 12)
    story.market(20, blocks=3)


def burst(story, count, due_in, **shape):
    deadline = story.chain.height + due_in
    return [story.submit(shape=shape, deadline=deadline) for _ in range(count)]


def children():
    return Speedup.objects.filter(purpose__in=CHILDREN)


def test_an_urgent_one_gets_its_child_before_the_rest_of_a_burst_is_sent(story, coordinator):
    others, [urgent] = burst(story, 190, due_in=2), burst(story, 1, due_in=1)
    assert coordinator.tick() and coordinator.tick()
    assert story.package_rate(story.child_of(urgent)["txid"]) >= 20
    assert story.state(others[-1]) == "to_dispatch" and children().count() == 1

    story.settle()
    assert children().count() == 1 + 8, "190 parents fill eight children of 24"
    story.market(20)
    assert {story.state(tx) for tx in (urgent, *others)} == {"confirmed"}
    story.assert_books_balance()


def test_an_urgent_one_among_many_children_is_planned_without_reading_them_all(story, calls):
    others = burst(story, 190, due_in=4)
    for tx in others:
        story.coordinator.bump(tx.txid)
    story.settle()
    before = {tx.txid: story.child_of(tx)["txid"] for tx in others}
    [urgent] = burst(story, 1, due_in=1)
    calls.clear()
    story.coordinator.tick()
    assert calls["getmempoolentry"] < 100
    story.settle()
    assert story.child_of(urgent)
    assert before == {tx.txid: story.child_of(tx)["txid"] for tx in others}


def test_a_portion_that_cannot_be_helped_keeps_nobody_behind_it_waiting(story, coordinator, chain):
    helpless = [chain.build(rate=1) for _ in range(70)]
    for tx in helpless:
        coordinator.dispatch(tx.hex, deadline=chain.height + 1)
    [last] = burst(story, 1, due_in=2)
    story.settle()
    assert story.child_of(last)
    assert {coordinator.status(tx.txid).obstacle for tx in helpless} == {"no_anchor"}


def test_a_graph_comes_in_whole_though_only_its_child_is_urgent(story, coordinator, chain):
    burst(story, 100, due_in=3)
    parent = chain.build(rate=30)
    child = chain.build(inputs=[parent.change], rate=30)
    coordinator.dispatch(parent.hex)
    coordinator.dispatch(child.hex, deadline=chain.height + 1)
    coordinator.tick()
    assert {parent.txid, child.txid} <= chain.mempool()
    assert Transaction.objects.filter(probed=False).count() == 41


class Locked:
    def sign(self, psbt):
        raise SignerError("It is locked.")


def test_a_signer_that_fails_does_not_use_up_the_plans_of_each_pass(story, chain, configure):
    story.coordinator = coordinator = configure(
        KEY=None,
        SIGNER=f"{__name__}.Locked",
        FUNDING_ADDRESS=story.coordinator.funding_address(),
        ANCHOR_ADDRESS=story.coordinator.anchor_address(),
    )
    stalled = burst(story, 8, due_in=1, **FREE)
    coins = chain.coins.take(10_000)
    first, dearer = (chain.build(inputs=coins, rate=rate) for rate in (1, 40))
    coordinator.dispatch(first.hex, replacements=[dearer.hex], deadline=chain.height + 2)
    story.settle()
    assert dearer.txid in chain.mempool()
    assert {coordinator.status(tx.txid).obstacle for tx in stalled} == {"signer"}
    assert Alarm.objects.get().code == "signer_unavailable"


def test_a_signers_alarm_stands_while_one_that_needs_no_signer_goes_ahead(story, chain, configure):
    story.coordinator = coordinator = configure(SIGNERS={"hot": f"{__name__}.Locked"})
    burst(story, 70, due_in=500)
    for _ in range(2):
        coordinator.dispatch(chain.build().hex, change=0, signer="hot", deadline=chain.height + 2)
    story.settle()
    assert len(story.notes("alarm")) == 1
    [urgent] = burst(story, 1, due_in=1)
    coordinator.tick()
    assert story.child_of(urgent)
    assert len(story.notes("alarm")) == 1 and Alarm.objects.get().code == "signer_unavailable"
