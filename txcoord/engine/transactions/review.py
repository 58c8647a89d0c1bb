"""Give each transaction that something has happened to its verdict."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from txcoord.api import events
from txcoord.engine import bulk
from txcoord.engine.context import Pass
from txcoord.engine.funding import ledger
from txcoord.engine.notifications import Notes
from txcoord.engine.transactions import gates, parents, versions
from txcoord.engine.transactions.observed import observe, outputs_of
from txcoord.engine.transactions.revisions import lock_unrevised
from txcoord.engine.transactions.transitions import PROGRESS, move, wake_children
from txcoord.models import Transaction, Version
from txcoord.policy.states import LOST, MINED, SETTLED, UNCONFIRMED, Failure, Origin, State
from txcoord.policy.verdicts import Facts, Mined, judge, of_any_version, route
from txcoord.rawtx import also_paid, txid_of

CHUNK = 1000


def review_transactions(run: Pass) -> None:
    _compare_with_mempool(run)
    review_due(run)


def review_due(run: Pass) -> None:
    due = Transaction.objects.filter(review_height__lte=run.height, probed=True).order_by("id")
    postponed: set[int] = set()
    while ids := list(due.exclude(id__in=postponed).values_list("id", flat=True)[:CHUNK]):
        _ask_before_locking(run, ids)
        with run.write() as notes:
            rows = list(due.filter(id__in=ids).select_for_update(of=["self"], no_key=True))
            # One that has never left may be being cancelled.
            unsent = [row for row in rows if not row.attempted and row.state == State.TO_DISPATCH]
            if busy := {row.id for row in unsent} - lock_unrevised(run, unsent):
                next_poll = dict.fromkeys(("review_height", "retry_height"), max(run.height, 1))
                Transaction.objects.filter(id__in=busy).update(**next_poll)
                postponed |= busy
            _review(run, notes, [row for row in rows if row.id not in busy])


def _compare_with_mempool(run: Pass) -> None:
    unconfirmed = Transaction.objects.filter(state__in=UNCONFIRMED).exclude(review_height=0)
    rows = list(unconfirmed.values_list("id", "current_txid", "state"))
    present = run.mempool.among(txid for _, txid, _ in rows)
    moved = [id_ for id_, txid, state in rows if (txid in present) != (state == State.IN_MEMPOOL)]
    if moved:
        with run.write():
            Transaction.objects.filter(id__in=moved).update(review_height=0)


def _ask_before_locking(run: Pass, ids: Sequence[int]) -> None:
    """A slow node must not keep rows locked, so the mempool is asked about these beforehand."""
    found = Version.objects.filter(intent__in=ids).values_list("txid", "spends")
    run.mempool.among(each for txid, spends in found for each in (txid, *map(txid_of, spends)))


def _review(run: Pass, notes: Notes, rows: Sequence[Transaction]) -> None:
    found = list(Version.objects.filter(intent__in=[row.id for row in rows]).defer("witnesses"))
    inputs = {each.txid: each.spends for each in found}
    observed = observe(inputs, run.mempool.among(inputs))
    versions_of: dict[int, dict[str, Version]] = defaultdict(dict)
    for each in found:
        versions_of[each.intent_id][each.txid] = each
    unmined = (
        each for row in rows if row.state not in MINED for each in versions_of[row.id].values()
    )
    fates = parents.fates_of(run, {txid_of(o) for each in unmined for o in each.spends})
    closed = gates.review(rows)

    changed, seen = [], []
    for row in rows:
        own = versions_of[row.id]
        # A version that the caller replaced before it ever left is in nobody else's way.
        live = [
            each
            for each in own.values()
            if each.attempted or each.generation == row.generation or observed[each.txid].is_public
        ]
        each_version = [
            replace(observed[each.txid], parent_conflict=lost)
            if (lost := fates.lost_parent(each.spends))
            else observed[each.txid]
            for each in live
        ]
        facts = replace(
            of_any_version(each_version),
            parent_cancelled=not row.attempted and fates.has_cancelled_parent(row),
            gate_closed=None if row.attempted else closed.get(row.id),
            unsent_after=None if row.attempted else row.not_after,
        )
        public = next((each for each in live if observed[each.txid].is_public), None)
        public = own[facts.mined.txid] if facts.mined else public
        before, base = (row.state, row.height, row.current_txid), own[row.base_txid]
        versions.adopt(row, public or base, base, is_mined=bool(facts.mined))
        _apply(run, notes, row, facts, base)
        seen += [public] if public else []
        if before != (row.state, row.height, row.current_txid):
            changed.append(row)
    bulk.save_all(rows, PROGRESS)
    versions.mark_seen(seen)
    if changed:
        wake_children(changed, review_height=0)


def _apply(run: Pass, notes: Notes, row: Transaction, facts: Facts, base: Version) -> None:
    verdict = judge(facts, run.height, run.settings.finality_depth)
    if row.state in MINED:
        undone = facts.mined is None or facts.mined.block_hash != row.block_hash
    else:
        undone = row.failure in LOST and row.conflict_height is None

    for state in route(State(row.state), verdict.state, undone=undone):
        if state == State.FAILED and verdict.failure in LOST:
            is_own = verdict.failure == Failure.CONFLICT
            _note_winner(row, facts.conflict if is_own else facts.parent_conflict, base)
        if state == State.FINALIZED:
            _tell_depth(run, notes, row)
        move(row, state, notes, mined=facts.mined, failure=verdict.failure)
        if state == State.CONFIRMED:
            _tell_if_late(notes, row)
            _book_own_coins(row)

    if row.state == State.TO_DISPATCH and facts.conflict:
        row.scan_from = None
        if _note_winner(row, facts.conflict, base):
            conflict = events.Conflict(
                conflict_txid=row.conflict_txid, height=row.conflict_height, also_paid=row.also_paid
            )
            notes.about(row, conflict)
    if row.is_unsent:
        row.retry_height = 0
    elif row.state == State.IN_MEMPOOL:
        row.retry_height, row.retry_at, row.waiting = None, None, ""
    if row.state in SETTLED and row.settled_height is None:
        row.settled_height = run.height
    heights = [_tell_depth(run, notes, row), None if row.state in SETTLED else verdict.look_again]
    row.review_height = min(filter(None, heights), default=None)


def _book_own_coins(row: Transaction) -> None:
    """Book what its own coins pay in the mined version beyond the first."""
    # The funding's entry has the version's txid, and each reference is booked once.
    reference = row.base_txid if row.origin == Origin.FEE_INPUT else row.current_txid
    if row.height and (extra := versions.own_extra(row)) > 0:
        ledger.book_contribution(reference, row.txid, extra, row.height)


def _note_winner(row: Transaction, winner: Mined | None, base: Version) -> bool:
    """Return whether it is news."""
    if winner is None or (winner.txid, winner.height) == (row.conflict_txid, row.conflict_height):
        return False
    row.conflict_txid, row.conflict_height = winner.txid, winner.height
    txs, outputs = versions.open_txs(base), outputs_of(winner.txid)
    row.also_paid = also_paid(txs[0], txs[0].altered(outputs=outputs)) if txs and outputs else []
    return True


def _tell_depth(run: Pass, notes: Notes, row: Transaction) -> int | None:
    """Return the height at which it will have the depth that was asked for, if not yet."""
    if row.height is None or row.depth_notified or not (wanted := row.options.confirmations):
        return None
    if run.height < (reached_at := row.height + wanted - 1):
        return reached_at
    row.depth_notified = True
    depth = run.height - row.height + 1
    notes.about(
        row, events.DepthReached(confirmations=depth, height=row.height, block_hash=row.block_hash)
    )
    return None


def _tell_if_late(notes: Notes, row: Transaction) -> None:
    deadline = row.due_height
    if row.height and deadline is not None and row.height > deadline and not row.miss_notified:
        row.miss_notified = True
        late = events.DeadlineMissed(
            deadline=deadline, blocks_left=deadline - row.height, reason=None
        )
        notes.about(row, late)
