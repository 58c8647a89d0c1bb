"""Send what callers dispatch while a pass runs, before that pass prices all that waits."""

import time

from txcoord.engine.chain import lookback
from txcoord.engine.context import Pass
from txcoord.engine.transactions.broadcast import broadcast_transactions
from txcoord.engine.transactions.review import review_due
from txcoord.policy.bumping.schedule import LANE_HORIZON_BLOCKS

MOST_SECONDS = 3
"""However steadily they come, the pass goes on to plan after this long."""


def keep_up(run: Pass) -> None:
    stop_at = time.monotonic() + MOST_SECONDS
    while run.agenda.new_transactions and _can_planning_wait(run) and time.monotonic() < stop_at:
        run.refresh_agenda()
        if run.agenda.revisions or not run.agenda.new_transactions:
            return
        lookback.index_new(run)
        run.mempool.forget_absences()
        lookback.look_back(run)
        review_due(run)
        broadcast_transactions(run)


def _can_planning_wait(run: Pass) -> bool:
    return not run.more and all(due > run.height + LANE_HORIZON_BLOCKS for due in run.new_deadlines)
