"""Decide, then build and save the speedups that are planned. Nothing is sent here."""

from collections.abc import Mapping, Sequence, Set
from dataclasses import replace

from txcoord.api import events
from txcoord.engine import bulk
from txcoord.engine.bumping import obstacles
from txcoord.engine.bumping.reader import Reader
from txcoord.engine.bumping.signers import FUNDING, Signers
from txcoord.engine.bumping.ways import WAYS
from txcoord.engine.bumping.ways.base import Built, CannotBuild, Subject, Workbench
from txcoord.engine.context import Pass
from txcoord.engine.funding import speedups
from txcoord.engine.transactions import versions
from txcoord.engine.transactions.revisions import lock_unrevised
from txcoord.errors import SignerError
from txcoord.models import Input, Share, Speedup, Transaction, Version, Withdrawal
from txcoord.policy.bumping.decide import decide
from txcoord.policy.bumping.decision import Decision, Plan
from txcoord.policy.bumping.demand import Selection, select_bump_candidates
from txcoord.policy.bumping.portions import MOST_AHEAD, Portion, portions
from txcoord.policy.bumping.snapshot import Snapshot
from txcoord.policy.market import market_rate
from txcoord.policy.states import (
    CALLER_PAID,
    VERSIONS,
    Obstacle,
    Origin,
    Purpose,
    SpeedupState,
    way_of,
)
from txcoord.rawtx import TxOut, script_of
from txcoord.signing import sign_spend


def build_speedups(run: Pass, ahead: Set[str] | None = None) -> Sequence[Plan]:
    """Return the plans that are saved. With `ahead`, only those requests are served."""
    reader, signers = Reader(run, run.state), Signers(run)
    overview = reader.overview()
    run.state.market_rate = market_rate(overview.market)
    selection = select_bump_candidates(overview, run.policy)
    for portion in portions(overview, selection, run.unseen_due, ahead):
        if (saved := _serve(run, reader, signers, overview, selection, portion)) is not None:
            return saved
    return ()


def _serve(
    run: Pass,
    reader: Reader,
    signers: Signers,
    overview: Snapshot,
    selection: Selection,
    portion: Portion,
) -> Sequence[Plan] | None:
    """Return the plans that are saved, or None if this portion is not enough for the pass."""
    subjects = reader.subjects(portion.ids)
    if subjects:
        with run.write():  # One that a caller is changing must not hold up its batch.
            steady = lock_unrevised(run, (each.row for each in subjects))
        subjects = [each for each in subjects if each.row.id in steady]
    rows = [each.row for each in subjects]
    before = {row.txid: obstacles.recorded(row) for row in rows}
    learns_a_rate = any(row.own_rate is None and not row.is_unsent for row in rows)
    overview = replace(overview, unread=portion.unread, is_partial=portion.leaves_some)
    snapshot = reader.with_details(overview, subjects, signers)
    if snapshot is None:
        run.more = True
        return ()
    run.lease.keep()
    decision = decide(snapshot, run.policy, None if subjects else selection)
    if not (portion.can_decide(decision) and (learns_a_rate or portion.gets_on(decision))):
        return None

    by_id = {each.row.txid: each for each in subjects}
    bench = Workbench(signers, by_id, reader.scripts, reader.change_script)
    saved: list[Plan] = []
    for plan in decision.plans:
        if saved and portion.gives_way and 0 < run.urgent_arrivals() <= MOST_AHEAD:
            _leave_undecided(decision, plan)
        elif _carry_out(run, bench, plan, decision):
            saved.append(plan)
    signers.report(is_partial=portion.leaves_some)
    obstacles.record(run, snapshot, decision, rows, before)
    run.more |= portion.leaves_some and learns_a_rate
    return saved if saved or learns_a_rate or not portion.leaves_some else None


def _carry_out(run: Pass, bench: Workbench, plan: Plan, decision: Decision) -> bool:
    """Return whether it is saved."""
    try:
        built = _build(run, bench, plan)
    except CannotBuild as refusal:
        _leave_undecided(decision, plan)
        _set_aside(run, bench.subjects, plan, refusal)
        return False
    except SignerError:
        decision.obstacles.update(dict.fromkeys(plan.payers, Obstacle.SIGNER))
        if plan.withdrawal:
            decision.withdrawal_obstacles[plan.withdrawal] = Obstacle.SIGNER
        row = bench.subjects[plan.payers[0]].row if plan.payers else None
        needed = _signer_for(row, plan.purpose) if row else FUNDING
        has_other_way = row and any(_signer_for(row, way) != needed for way in row.ways_to_pay)
        if needed is not None and (has_other_way or decision.is_cut_short):
            bench.signers.rest_for_a_pass(needed)
        return False
    with run.write():
        # A caller may have lowered a budget or abandoned one since it was planned.
        rows = [bench.subjects[each].row for each in {*plan.served, *plan.anchors}]
        if is_steady := len(lock_unrevised(run, rows)) == len(rows):
            save(run, bench.subjects, plan, built)
        else:
            _leave_undecided(decision, plan)
    return is_steady


def _signer_for(row: Transaction, purpose: Purpose) -> str | None:
    if purpose == Purpose.PRESIGNED:
        return None
    return row.options.signer if purpose in CALLER_PAID else FUNDING


def _build(run: Pass, bench: Workbench, plan: Plan) -> Built:
    for way in WAYS:
        if plan.purpose in way.purposes:
            return way.build(bench, plan)
    outputs = bench.change(plan)
    if plan.withdrawal:
        address = Withdrawal.objects.get(key=plan.withdrawal).address
        outputs.append(TxOut(plan.payout, script_of(address, run.settings.network)))
    with bench.signers.asking(FUNDING):
        return Built(sign_spend(bench.signers.funding(), bench.spends(plan.coins), outputs, 2))


def _leave_undecided(decision: Decision, plan: Plan) -> None:
    for request in plan.payers:
        decision.obstacles.pop(request, None)


def _set_aside(
    run: Pass, subjects: Mapping[str, Subject], plan: Plan, refusal: CannotBuild
) -> None:
    way = way_of(plan.purpose)
    rows = [subjects[each].row for each in refusal.requests]
    with run.write() as notes:
        for row in rows:
            row.refuse(way, refusal.obstacle, str(refusal), run.height)
            row.was_refused = True
            event = events.SpeedupRefused(speedup=None, detail=str(refusal))
            notes.about(row, event, notes.this_block(row.txid))
        bulk.save_all(rows, ["was_refused", "refusals", "refused_height", "obstacle", "detail"])
    run.more = True


def save(run: Pass, subjects: Mapping[str, Subject], plan: Plan, built: Built) -> None:
    """Store a built speedup. A repeated plan gives the same txid, and revives its old row."""
    tx, is_version = built.tx, plan.purpose in VERSIONS
    anchors = [[str(each.outpoint), each.amount] for each in built.anchors]
    ours = {
        *(coin.outpoint for coin in plan.coins),
        *(str(each.outpoint) for each in built.anchors),
    }
    outpoints = [str(txin.outpoint) for txin in tx.inputs]
    row = Speedup.objects.filter(txid=tx.txid).first() or Speedup(txid=tx.txid)
    speedups.move(row, SpeedupState.TO_DISPATCH, run.height)
    row.raw = b"" if is_version else tx.raw  # A version's bytes may be a secret until it is sent.
    row.purpose, row.root, row.detail = plan.purpose, plan.root, ""
    row.vsize, row.fee, row.rate = tx.vsize, plan.fee, plan.rate
    row.market_rate, row.built_height = run.state.market_rate or 0, run.height
    row.funding, row.anchors = [[coin.outpoint, coin.amount] for coin in plan.coins], anchors
    row.inputs = [outpoint for outpoint in outpoints if outpoint not in ours]
    row.change = [
        [f"{tx.txid}:{n}", each] for n, each in enumerate(plan.change, built.first_change)
    ]
    row.one_parent_one_child, row.replaces = plan.one_parent_one_child, sorted(plan.evicts)
    row.withdrawal = Withdrawal.objects.get(key=plan.withdrawal) if plan.withdrawal else None
    if row.id:
        row.shares.all().delete()
    row.save()

    shares = dict.fromkeys((*plan.payers, *plan.anchors), 0) | dict(plan.shares)
    bulk.insert_new(
        [
            Share(speedup=row, txid=txid, amount=amount, bumps=_bumps(subjects[txid], plan))
            for txid, amount in shares.items()
        ]
    )
    bulk.insert_new([Input.of(tx.txid, outpoint, managed=False) for outpoint in outpoints])
    for subject in (subjects[each] for each in plan.payers if is_version):
        _save_version(subject, plan, built)
    run.more = True


def _bumps(subject: Subject, plan: Plan) -> int:
    """Return the number of the caller's bump that the plan serves, or 0."""
    row = subject.row
    serves = row.bump_requested and row.txid in plan.payers and plan.purpose != Purpose.FEE_COIN
    return row.bumps if serves else 0


def _save_version(subject: Subject, plan: Plan, built: Built) -> None:
    row, extra = subject.row, plan.shares.get(subject.row.txid, 0) - plan.rebate
    if plan.purpose == Purpose.FEE_INPUT:
        extra += subject.base_fee - (row.fee or 0)
    version = versions.new_version(
        built.tx, Origin(plan.purpose), extra, sealed=subject.base.sealed
    )
    version.intent_id, version.generation = row.id, row.generation
    if not bulk.insert_new([version]):
        # A replacement that differs only in its change leads to the same versions again.
        known = Version.objects.filter(intent=row.id, txid=version.txid)
        known.update(extra=extra, generation=row.generation)
