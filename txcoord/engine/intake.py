"""Serve what callers dispatch while a pass runs, so that a long pass keeps nobody waiting."""

import time

from txcoord.engine.bumping.build import build_speedups
from txcoord.engine.bumping.send import broadcast_speedups
from txcoord.engine.chain import lookback
from txcoord.engine.context import Pass
from txcoord.engine.transactions.broadcast import broadcast_transactions
from txcoord.engine.transactions.review import review_due
from txcoord.policy.bumping.portions import MOST_AHEAD, portion_size
from txcoord.policy.bumping.schedule import LANE_HORIZON_BLOCKS

MOST_SECONDS = 3
"""However steadily new transactions come, the pass goes on to plan after this long."""


def keep_up(run: Pass) -> None:
    """Send each new transaction before all that wait are priced, while none is in a hurry."""
    stop_at = time.monotonic() + MOST_SECONDS
    while run.agenda.new_transactions and _can_planning_wait(run) and time.monotonic() < stop_at:
        run.refresh_agenda()
        if run.agenda.revisions or not run.agenda.new_transactions:
            return
        _take_in(run)


def serve_urgent(run: Pass) -> None:
    """Among many that wait, speed up at once a few newcomers whose last block is the next."""
    next_height = run.height + 1
    run.refresh_agenda()
    coming = run.urgent_arrivals() if run.agenda.new_transactions else 0
    if not 0 < coming + len(_due_by(run, next_height)) <= MOST_AHEAD:
        return
    if run.count_unconfirmed() <= portion_size(0):
        return
    run.more = True
    if coming:
        _take_in(run, coming)
    urgent = _due_by(run, next_height)
    run.newcomers.clear()
    for _round in range(2):  # The first may only make a lane.
        plans = build_speedups(run, ahead=urgent)
        run.refresh_agenda()
        broadcast_speedups(run)
        if not plans or any(plan.payers for plan in plans):
            return


def _take_in(run: Pass, most: int | None = None) -> None:
    lookback.index_new(run)
    run.mempool.forget_absences()
    lookback.look_back(run, most)
    review_due(run)
    broadcast_transactions(run)


def _can_planning_wait(run: Pass) -> bool:
    return not (run.more or _due_by(run, run.height + LANE_HORIZON_BLOCKS))


def _due_by(run: Pass, height: int) -> set[str]:
    return {txid for txid, due in run.newcomers.items() if due <= height}
