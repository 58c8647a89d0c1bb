"""A fee spike, replayed on a real node."""

import math
import random

import pytest

from txcoord.models import LedgerEntry, Notification, Speedup

BLOCKS, TRANSACTIONS = 200, 100


def spike(rng):
    """From 4 sat/vB up to about 120 and back, with a fifth of noise on each block."""
    for block in range(BLOCKS):
        width = 12 if block < 70 else 35
        level = 4 + 116 * math.exp(-(((block - 70) / width) ** 2))
        yield max(1, round(level * rng.uniform(0.8, 1.2)))


@pytest.mark.chain(block_weight=40_000)
def test_every_deadline_that_its_budget_allows_is_met_and_the_books_are_exact(
    story, coordinator, chain
):
    rng = random.Random(4)
    story.fund(*[1_500_000] * 4)
    rates = list(spike(rng))
    arrivals = sorted(rng.randrange(BLOCKS - 40) for _ in range(TRANSACTIONS))
    start, asked = chain.height, []
    for block, rate in enumerate(rates):
        for _ in range(arrivals.count(block)):
            blocks, budget = (
                rng.choice([2, 6, 12, 36]),
                rng.choice([5000, 40_000, 100_000, 100_000]),
            )
            tx = story.submit(deadline=chain.height + blocks, budget=budget)
            asked.append((tx, chain.height + blocks, budget))
        if block in arrivals:
            story.settle()
        story.market(rate)

    paid, late = 0, 0
    for tx, deadline, budget in asked:
        status = coordinator.status(tx.txid)
        assert status.paid <= budget
        paid += status.paid
        if status.height is None or status.height > deadline:
            late += 1
            # On its own, with a child of 170 vB, the last block would have cost more.
            assert rates[deadline - start - 1] * (tx.vsize + 170) - tx.fee > budget, "\n".join(
                f"{note.height - deadline} {note.kind} {note.data}"
                for note in Notification.objects.filter(txid=tx.txid).order_by("id")
            )
            assert {"budget_exhausted", "deadline_missed"} <= set(story.kinds(tx))

    ours = set(Speedup.objects.values_list("txid", flat=True))
    blocks = (
        chain.rpc("getblock", chain.rpc("getblockhash", start + n + 1), 2) for n in range(BLOCKS)
    )
    on_chain = sum(int(t["fee"] * 10**8) for b in blocks for t in b["tx"] if t["txid"] in ours)
    assert (
        on_chain
        == paid
        == -sum(LedgerEntry.objects.filter(kind="fee").values_list("amount", flat=True))
    )
    story.assert_books_balance()
    print(f"{TRANSACTIONS - late} on time, {late} past their budget, {paid:,} sat paid")
