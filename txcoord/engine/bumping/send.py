"""Send the speedups that an earlier pass saved, or that have left the mempool."""

from collections.abc import Mapping, Sequence

from txcoord.api import events
from txcoord.engine import bulk
from txcoord.engine.bumping.review import note_entered
from txcoord.engine.context import Pass
from txcoord.engine.funding import balances, speedups
from txcoord.engine.transactions import versions
from txcoord.engine.transactions.broadcast import broadcast_transactions, enter_mempool
from txcoord.engine.transactions.revisions import lock_unrevised
from txcoord.engine.transactions.transitions import PROGRESS, wake_children
from txcoord.models import Alarm, Coin, Input, Speedup, Transaction, Version, Withdrawal
from txcoord.policy.bumping.pricing import package_rate, real_rise
from txcoord.policy.mempool import Graph
from txcoord.policy.states import (
    CHILDREN,
    LIFTING,
    STOPS_SPENDING,
    UNCONFIRMED,
    VERSIONS,
    Obstacle,
    Purpose,
    SpeedupState,
    State,
    Wait,
    way_of,
)
from txcoord.policy.units import FeeRate
from txcoord.rawtx import txid_of

NEEDS_MORE_FEE = (Wait.UNDER_FLOOR, Wait.MEMPOOL_CONFLICT)


def broadcast_speedups(run: Pass) -> None:
    if not run.agenda.speedups:
        return
    saved = Speedup.objects.filter(state=SpeedupState.TO_DISPATCH).prefetch_related("shares")
    parents_entered = [_broadcast(run, row) for row in saved.order_by("id")]
    if any(parents_entered):
        broadcast_transactions(run)


def _broadcast(run: Pass, row: Speedup) -> bool:
    """Return whether it has put a version of a transaction into the mempool."""
    served = list(Transaction.objects.filter(txid__in=row.amounts).order_by("id"))
    own_versions = list(Version.objects.filter(txid=row.txid)) if row.purpose in VERSIONS else []
    sources = run.mempool.among(map(txid_of, row.spends))
    replaced = run.mempool.among([*row.replaces, *(each.current_txid for each in served)])
    # The node is asked right before the send, so that a block which has mined a parent stops it.
    why = _outdated(run, row, served, sources)
    with run.write():
        withdrawal = Withdrawal.objects.filter(id=row.withdrawal_id or 0)
        free = withdrawal.select_for_update(no_key=True, skip_locked=True)
        if len(lock_unrevised(run, served)) < len(served) or (row.withdrawal_id and not free):
            run.retry_soon = True
            return False
        if why := _why_not(run, row, served, own_versions, sources) or why:
            _set_aside(run, row, why)
            return False
        if not row.attempted:
            # Its time to work starts now.
            row.attempted, row.built_height = True, run.height
            row.save(update_fields=["attempted", "built_height"])
            if own_versions:
                Version.objects.filter(id__in=[v.id for v in own_versions]).update(attempted=True)

    unsent = [each for each in served if each.is_unsent]
    bases = versions.bases(served if own_versions else unsent)
    along = [bases[each.id] for each in unsent] if row.purpose in CHILDREN else []
    package = [raw for each in (*along, *own_versions[:1]) for raw in versions.open_raws(each)[:1]]
    package += [] if own_versions else [bytes(row.raw)]
    run.check_before_sending(unsent)
    reason = run.node.send_package(package) if along else run.node.send(package)[0]

    present = run.node.mempool_relatives([row.txid, *replaced, *sources], run.tip)
    if row.txid not in present:
        # A parent that was replaced a moment ago is no fault of this speedup's shape.
        _refused(run, row, served, reason or "", at_fault=all(txid in present for txid in sources))
        return False
    entered = {each.intent_id: each for each in (*along, *own_versions)}
    _entered(run, row, served, entered, bases, evicted=replaced - present.keys())
    run.broadcast_further(row.txid, package, relayable=True)
    return bool(entered)


def _outdated(
    run: Pass, row: Speedup, served: Sequence[Transaction], sources: set[str]
) -> str | None:
    """Return what the mempool has against it."""
    expected = {row.txid, *row.replaces}
    if row.purpose in VERSIONS:
        expected.update(each.base_txid for each in served)  # They are resent after an eviction.
        current = {each.current_txid for each in served}
        relatives = Graph(run.node.mempool_relatives(current, run.tip))
        if relatives.descendants(current) - expected:
            return "It would replace another version, or a transaction that builds on one."
    if set(run.node.spenders(row.spends, run.tip).values()) - expected:
        return "Another transaction in the mempool spends one of its inputs."
    if row.purpose in LIFTING and all(_is_lifted(run, each, row.rate) for each in served):
        return "Something else has lifted what it pays for."

    # A block since it was priced may have taken an ancestor whose shortfall is in its fee.
    is_package = not sources.issuperset(row.parent_txids)
    if row.built_height == run.height or is_package or row.purpose not in LIFTING:
        return None
    graph, planned = Graph(run.node.mempool_relatives(sources, run.tip)), FeeRate(row.rate)
    fee = row.fee + (sum(each.fee or 0 for each in served) if row.purpose in VERSIONS else 0)
    rate = package_rate(graph, sources, fee, row.vsize, planned, graph.descendants(expected))
    is_over = rate > min(real_rise(planned), run.settings.max_rate * 1000)
    return "Part of what it pays for has been mined." if is_over else None


def _is_lifted(run: Pass, request: Transaction, rate: int) -> bool:
    if request.is_unsent:
        return False
    graph = Graph(run.node.mempool_relatives([request.current_txid], run.tip))
    return request.current_txid in graph and graph.mining_rate(request.current_txid) >= rate


def _why_not(
    run: Pass,
    row: Speedup,
    served: Sequence[Transaction],
    own_versions: Sequence[Version],
    sources: set[str],
) -> str | None:
    """Return what the database has against it."""
    if Alarm.objects.filter(code__in=STOPS_SPENDING).exists():
        return "Spending was paused."
    if row.withdrawal_id and not Withdrawal.objects.open().filter(id=row.withdrawal_id).exists():
        return "The withdrawal was cancelled or paid."
    if not row.attempted and row.built_height != run.height:
        return "A block has come since it was priced."
    if row.rate < run.status.relay.floor:
        return "It pays less than the mempool's floor."

    coins = [outpoint for outpoint, _ in row.funding]
    held = set(Coin.objects.held().filter(outpoint__in=coins).values_list("outpoint", flat=True))
    if any(each not in held and txid_of(each) not in sources for each in coins):
        return "One of its coins is gone."
    if balances.claimed(set(row.spends) - set(row.inputs) if own_versions else row.spends):
        return "A managed transaction spends one of its inputs."
    if len(served) < len(row.amounts) or any(each.abandoned for each in served):
        return "A transaction that it serves no longer needs it."
    for each in served:
        may_go_along = row.one_parent_one_child or row.purpose not in CHILDREN
        goes_along = may_go_along and each.waiting in NEEDS_MORE_FEE
        if each.state not in UNCONFIRMED or (each.is_unsent and not goes_along):
            return f"{each.txid} is not in the mempool."
        if each.is_too_late(run.height):
            return f"{each.txid} is past its not_after."
    going_along = {each.base_txid for each in served if each.is_unsent}
    if not sources.issuperset(set(row.parent_txids) - going_along):
        return "The version that it builds on is not in the mempool."
    return _why_not_a_version(served, own_versions) if own_versions else None


def _why_not_a_version(served: Sequence[Transaction], own: Sequence[Version]) -> str | None:
    if {(each.id, each.generation) for each in served} != {
        (v.intent_id, v.generation) for v in own
    }:
        return "The caller has replaced its transaction."
    if not versions.open_raws(own[0]):
        return "Its bytes were encrypted under another SECRET_KEY."
    current = [each.working_txid for each in served]
    children = Input.objects.filter(parent_txid__in=current, managed=True)
    if balances.claimed(children.values_list("outpoint", flat=True)):
        return "A managed transaction builds on the version that it would replace."
    return None


def _set_aside(run: Pass, row: Speedup, why: str) -> None:
    """Stop sending a speedup. It fails only if no node was ever handed its bytes."""
    state = SpeedupState.SET_ASIDE if row.attempted else SpeedupState.FAILED
    speedups.move(row, state, run.height, detail=why)
    row.save(update_fields=speedups.PROGRESS)


def _refused(
    run: Pass, row: Speedup, served: Sequence[Transaction], reason: str, *, at_fault: bool
) -> None:
    with run.write() as notes:
        _set_aside(run, row, reason)
        # An old one may just be outdated, and the next decision builds on what is there now.
        if not at_fault or row.built_height != run.height:
            run.more = True
            return
        way = way_of(Purpose(row.purpose))
        has_other_shape = len(served) > 1 or (
            row.replaces and way in (Purpose.CPFP, Purpose.PRESIGNED)
        )
        for each in served:
            # First each is tried apart, and in another shape. Then that way waits for a block.
            if each.was_refused or not has_other_shape:
                each.refuse(way, Obstacle.REFUSED, reason, run.height)
                once = notes.this_block(each.txid)
                notes.about(each, events.SpeedupRefused(speedup=row.txid, detail=reason), once)
            each.was_refused = True
        bulk.save_all(served, ["was_refused", "refusals", "refused_height", "obstacle", "detail"])


def _entered(
    run: Pass,
    row: Speedup,
    served: Sequence[Transaction],
    entered: Mapping[int, Version],
    bases: Mapping[int, Version],
    evicted: set[str],
) -> None:
    run.note_entered([row.txid, *row.parent_txids], evicted)
    with run.write() as notes:
        replaced = list(Speedup.objects.filter(txid__in=evicted, state=SpeedupState.IN_MEMPOOL))
        for each in replaced:
            speedups.move(
                each, SpeedupState.SET_ASIDE, run.height, detail=f"Replaced by {row.txid}."
            )
        speedups.move(row, SpeedupState.IN_MEMPOOL, run.height)
        if row.purpose in LIFTING:  # No block has passed it over while it was out of the mempool.
            row.built_height = run.height
        bulk.save_all([row, *replaced], [*speedups.PROGRESS, "built_height"])

        moved = [each for each in served if each.id in entered]
        for parent in moved:
            obstacle = parent.obstacle
            enter_mempool(notes, parent, entered[parent.id], bases[parent.id])
            parent.obstacle = obstacle
        bulk.save_all(moved, PROGRESS)
        versions.mark_seen(list(entered.values()))
        wake_children(moved, retry_height=0)
        if evicted:
            lost = Transaction.objects.filter(state=State.IN_MEMPOOL, current_txid__in=evicted)
            lost.update(review_height=0)
        note_entered(notes, [row])
