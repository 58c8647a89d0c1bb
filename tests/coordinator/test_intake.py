"""What callers dispatch in the middle of a pass. Here a portion is ten requests."""

import pytest

from tests.coordinator.story import FREE
from txcoord.engine import bulk, cycle, intake
from txcoord.engine.bumping import build
from txcoord.models import Speedup, Transaction
from txcoord.policy.bumping import portions


@pytest.fixture(autouse=True)
def funded(monkeypatch, story, chain):
    monkeypatch.setattr(portions, "LEAST_PORTION", 10)
    monkeypatch.setattr(portions, "REQUESTS_PER_PLAN", 2)
    chain.mint(100)
    story.fund(*[1_000_000] * 20)
    story.market(20, blocks=3)


@pytest.fixture
def after(monkeypatch):
    """Has a caller act after a step of the pass, once or each time. Returns what it made."""

    def arrange(module, name, act, *, each_time=False):
        step, made = getattr(module, name), []

        def step_and_act(*args):
            result = step(*args)
            if each_time or not made:
                made.append(act())
            return result

        monkeypatch.setattr(module, name, step_and_act)
        return made

    return arrange


def test_a_late_arrival_is_sent_by_the_same_pass_on_a_parent_that_its_caller_has_just_sent(
    story, coordinator, chain, after
):
    def send_parent_and_dispatch_child():
        chain.send(parent := chain.build(rate=30))
        coordinator.dispatch((child := chain.build(inputs=[parent.change], rate=30)).hex)
        return child

    story.submit(rate=30)
    made = after(cycle, "broadcast_speedups", send_parent_and_dispatch_child)
    coordinator.tick()
    assert story.kinds(made[0]) == ["in_mempool"]


def test_a_near_deadline_is_priced_before_later_arrivals_are_sent(story, coordinator, chain, after):
    story.submit(deadline=chain.height + 2)
    made = after(cycle, "broadcast_speedups", lambda: story.submit(rate=30))
    coordinator.tick()
    assert story.state(made[0]) == "to_dispatch" and Speedup.objects.count() == 1


def test_a_caller_that_never_pauses_does_not_keep_a_pass_from_ending(
    story, coordinator, after, monkeypatch
):
    monkeypatch.setattr(intake, "MOST_SECONDS", 0)
    first = story.submit(rate=30)
    made = after(bulk, "save_all", lambda: story.submit(rate=30), each_time=True)
    assert coordinator.tick()
    assert story.state(first) == "in_mempool" and len(made) < 20


@pytest.mark.parametrize("shape", [{}, FREE], ids=["ordinary", "free"])
def test_an_urgent_arrival_gets_its_child_from_the_pass_that_takes_in_a_burst(
    story, coordinator, chain, after, shape
):
    burst = [story.submit(deadline=chain.height + 2) for _ in range(30)]
    made = after(
        cycle, "broadcast_speedups", lambda: story.submit(shape=shape, deadline=chain.height + 1)
    )
    coordinator.tick()
    assert story.package_rate(story.child_of(made[0])["txid"]) >= 20
    assert Transaction.objects.filter(state="to_dispatch").count() == 20

    story.settle()
    story.market(20, blocks=2)
    assert {story.state(tx) for tx in (*made, *burst)} == {"confirmed"}
    story.assert_books_balance()


def test_a_bursts_plans_give_way_to_an_urgent_arrival_and_are_made_again(
    story, coordinator, chain, after
):
    burst = [story.submit(shape=FREE, deadline=chain.height + 2) for _ in range(15)]
    made = after(build, "_carry_out", lambda: story.submit(deadline=chain.height + 1))
    while not made:
        coordinator.tick()
    assert Speedup.objects.count() == 1

    coordinator.tick()
    assert story.child_of(made[0])
    story.settle()
    assert all(map(story.child_of, burst))


def test_urgent_arrivals_of_every_kind_are_served_together(story, coordinator, chain, after):
    def dispatch_three():
        coins, deadline = chain.coins.take(10_000), chain.height + 1
        first, dearer = (chain.build(inputs=coins, rate=rate) for rate in (1, 60))
        coordinator.dispatch(first.hex, replacements=[dearer.hex], deadline=deadline)
        return dearer, story.submit(deadline=deadline), story.submit(shape=FREE, deadline=deadline)

    for _ in range(30):
        story.submit(deadline=chain.height + 2)
    made = after(cycle, "broadcast_speedups", dispatch_three)
    coordinator.tick()
    [(dearer, ordinary, free)] = made
    assert dearer.txid in chain.mempool() and story.child_of(ordinary) and story.child_of(free)
