"""Give each open speedup its verdict."""

from collections.abc import Sequence

from django.db.models import prefetch_related_objects

from txcoord.api import events
from txcoord.engine import bulk
from txcoord.engine.context import Pass
from txcoord.engine.funding import balances, speedups
from txcoord.engine.notifications import Notes
from txcoord.engine.transactions import parents
from txcoord.engine.transactions.observed import observe
from txcoord.models import Speedup, Transaction, Withdrawal
from txcoord.policy.states import SpeedupState
from txcoord.policy.verdicts import judge_speedup
from txcoord.rawtx import txid_of


def review_speedups(run: Pass) -> None:
    if not run.agenda.speedups:
        return
    rows = list(balances.open_speedup_rows())
    # One input tells that a speedup is still mined, and a batch has many.
    mined = observe({row.txid: row.spends[:1] for row in rows if row.height}, set())
    observed = {txid: facts for txid, facts in mined.items() if facts.mined}
    inputs = {row.txid: row.spends for row in rows if row.txid not in observed}
    observed |= observe(inputs, run.mempool.among(inputs))
    doubtful = (row for row in rows if not observed[row.txid].is_public)
    lost = parents.fates_of(run, {txid_of(each) for row in doubtful for each in row.spends}).lost
    failed = {txid for txid, winner in lost.items() if winner.height <= run.final_height}

    changed, newly_sent = [], []
    for row in rows:
        facts, old = observed[row.txid], SpeedupState(row.state)
        source_failed = not failed.isdisjoint(map(txid_of, row.spends))
        state = judge_speedup(
            old,
            facts,
            run.height,
            run.settings.finality_depth,
            attempted=row.attempted,
            source_failed=source_failed,
        )
        if state == SpeedupState.FAILED:
            failed.add(row.txid)
        height = facts.mined.height if facts.mined else None
        if (state, height) != (old, row.height):
            speedups.move(row, state, run.height, height=height)
            changed.append(row)
            if state in speedups.PUBLIC and old not in speedups.PUBLIC:
                newly_sent.append(row)
    if not changed:
        return
    with run.write() as notes:
        bulk.save_all(changed, speedups.PROGRESS)
        note_entered(notes, newly_sent)
        for row in changed:
            if row.withdrawal_id and row.state == SpeedupState.FINALIZED:
                withdrawal = Withdrawal.objects.get(id=row.withdrawal_id)
                withdrawal.txid = row.txid
                withdrawal.save(update_fields=["txid"])
                notes.add(events.WithdrawalFinal(withdrawal=withdrawal.key, fee=row.fee), row.txid)


def note_entered(notes: Notes, rows: Sequence[Speedup]) -> None:
    """Tell of these speedups, and count as served the bumps that they were built for."""
    prefetch_related_objects(rows, "shares")
    speedups.announce(notes, rows)
    for share in (share for row in rows for share in row.shares.all() if share.bumps):
        asked = Transaction.objects.filter(txid=share.txid, bumps_served__lt=share.bumps)
        asked.update(bumps_served=share.bumps)
