"""A pass costs what changed: its queries and its calls to the node do not grow with the load."""

from typing import NamedTuple
from unittest import mock

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from txcoord import State
from txcoord.engine import cycle, mempool
from txcoord.engine.chain import market
from txcoord.models import Transaction
from txcoord.node import Rpc
from txcoord.policy.bumping.portions import portion_size

FEW, MANY = 4, portion_size(0)

# Or whether the coins are looked at would turn on the market, which the load raises.
pytestmark = pytest.mark.txcoord(UPKEEP_MAX_RATE=100)


class Cost(NamedTuple):
    queries: int
    round_trips: int
    calls: int


@pytest.fixture(autouse=True)
def no_pass_for_time_alone(monkeypatch):
    monkeypatch.setattr(cycle, "REVIEW_SECONDS", 10**12)
    monkeypatch.setattr(market, "KEEP_SECONDS", 10**12)


@pytest.fixture(autouse=True)
def mempool_is_listed(monkeypatch):
    """A few would be asked about one by one, which is cheaper still."""
    monkeypatch.setattr(mempool, "LISTED_PER_QUESTION", 10**6)


def cost_of_settling(story):
    with (
        CaptureQueriesContext(connection) as queries,
        mock.patch.object(Rpc, "_post", autospec=True, side_effect=Rpc._post) as post,
    ):
        story.settle()
    return Cost(len(queries), post.call_count, sum(len(c.args[1]) for c in post.call_args_list))


def dispatch(story, batch):
    return [story.submit(rate=20, deadline=story.chain.height + 500) for _ in range(batch)]


def count(state):
    return Transaction.objects.filter(state=state).count()


@pytest.fixture
def backlog(story):
    """A dear block, and a cheap backlog, from the start: so the market is read the same way."""
    story.fund(100_000)
    story.market(50)
    story.chain.fill_mempool(rate=2, blocks=2)
    story.settle()


@pytest.mark.usefixtures("backlog")
def test_transactions_that_only_wait_add_no_query_and_no_call_to_a_pass(story):
    def costs(tracked):
        first, *_ = dispatch(story, tracked - count(State.IN_MEMPOOL))
        story.settle()
        story.settle()
        assert count(State.IN_MEMPOOL) == tracked
        idle = cost_of_settling(story)
        story.chain.send(story.chain.build(rate=2))
        after_a_stranger = cost_of_settling(story)
        story.chain.mine_only(first)
        after_a_block = cost_of_settling(story)
        assert story.state(first) == State.CONFIRMED
        return idle, after_a_stranger, after_a_block

    idle, after_a_stranger, after_a_block = costs(FEW)

    assert costs(MANY) == (idle, after_a_stranger, after_a_block)
    assert idle.round_trips == 1
    assert idle.queries < after_a_stranger.queries < after_a_block.queries


@pytest.mark.usefixtures("backlog")
def test_many_are_sent_and_confirmed_with_as_many_queries_and_round_trips_as_a_few(story):
    def costs(batch):
        txs = dispatch(story, batch)
        sending = cost_of_settling(story)
        assert count(State.IN_MEMPOOL) == batch
        story.chain.mine_only(*txs)
        confirming = cost_of_settling(story)
        assert count(State.IN_MEMPOOL) == 0
        return [(cost.queries, cost.round_trips) for cost in (sending, confirming)]

    assert costs(FEW) == costs(MANY)


@pytest.mark.txcoord(UPKEEP_MAX_RATE=100, RETENTION_BLOCKS=6)
def test_many_are_evicted_with_hardly_more_queries_than_a_few(story):
    def queries(batch):
        txs = dispatch(story, batch)
        story.settle()
        story.chain.mine_only(*txs)
        story.mine(6)
        story.chain.mine(6)
        evicting = cost_of_settling(story)
        assert not Transaction.objects.exists()
        return evicting.queries

    assert queries(MANY) < queries(FEW) + 10  # Django deletes a hundred rows at a time.


def test_peers_are_reminded_once_for_a_block_however_many_passes_it_takes(story, chain, calls):
    story.fund(500_000)
    for _ in range(6):
        story.submit(rate=1, deadline=chain.height + 500)
    story.market(20, blocks=8)
    urgent = story.submit(deadline=chain.height + 2)
    chain.mine_at(20)
    calls.clear()
    story.settle()
    assert story.child_of(urgent)
    assert calls["sendrawtransaction"] == 3, "the urgent one, its child, and one of the six"
