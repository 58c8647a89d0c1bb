"""Ask the node and the database whatever decides if transactions may be sent."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from txcoord.engine.context import ChainView
from txcoord.engine.transactions import gates, parents, versions
from txcoord.models import Transaction, Version
from txcoord.policy import relay
from txcoord.policy.mempool import Entry, Graph
from txcoord.policy.relay import TRUC, Hold, Prevout
from txcoord.policy.states import CHILDREN, HEIGHT_IN_DOUBT, Wait
from txcoord.rawtx import Tx, also_paid, txid_of

SPEEDUP_VSIZE = 500
"""Room for a speedup with a few coins."""
UNREADABLE = Hold(
    Wait.UNRELAYABLE,
    detail="Its bytes were encrypted under another SECRET_KEY: add that to SECRET_KEY_FALLBACKS.",
)


@dataclass(slots=True)
class Candidate:
    """The caller's latest version of a request, on its way to the node."""

    row: Transaction
    version: Version
    witnesses: list[Tx]
    prevouts: list[Prevout] = field(default_factory=list)
    """Filled in once all its inputs are known to exist."""
    hold: Hold | None = None
    parents: list[Tx] = field(default_factory=list)
    """Its parents in the mempool."""
    rival: str = ""
    also_paid: list[int] = field(default_factory=list)
    has_other_version: bool = False
    """Another of the request's versions is in the mempool."""
    is_newly_priced: bool = False

    @property
    def tx(self) -> Tx:
        return self.witnesses[0]

    @property
    def fee(self) -> int | None:
        return relay.fee_of(self.tx, self.prevouts) if self.prevouts else None

    @property
    def unconfirmed_parents(self) -> frozenset[str]:
        inputs = zip(self.tx.inputs, self.prevouts, strict=True)
        return frozenset(txin.outpoint.txid for txin, prevout in inputs if prevout.height is None)


def candidates_of(rows: Sequence[Transaction]) -> list[Candidate]:
    bases = versions.bases(rows)
    return [Candidate(row, bases[row.id], versions.open_txs(bases[row.id])) for row in rows]


def examine(
    view: ChainView, candidates: Sequence[Candidate], sent_along: Sequence[Tx] = ()
) -> None:
    """Set `hold` on each that must not be sent now. Checks that need no node come first.

    The parents that are `sent_along` count as being in the mempool.
    """
    gated = gates.holds(view, [each.row for each in candidates])
    for each in candidates:
        each.hold = _own_hold(view, each) or gated.get(each.row.txid)
    find_prevouts(view, [each for each in candidates if not each.hold], sent_along)
    _check_relative_locks(view, [each for each in candidates if not each.hold])
    for each in candidates:
        if not each.hold and each.tx.weight > view.settings.max_weight:
            limit = view.settings.max_weight
            detail = f"It weighs {each.tx.weight:,} units, and MAX_WEIGHT is {limit:,}."
            each.hold = Hold(Wait.UNRELAYABLE, detail=detail)
    _leave_room(view, [each for each in candidates if not each.hold])


def _own_hold(view: ChainView, candidate: Candidate) -> Hold | None:
    row = candidate.row
    if row.abandoned:
        return Hold(Wait.ABANDONED)
    if row.conflict_height is not None:
        return Hold(Wait.MINED_CONFLICT, detail=f"{row.conflict_txid} spends the same output.")
    if row.is_too_late(view.height):
        return Hold(Wait.TOO_LATE)
    if row.not_after is not None and not row.seen and not view.alarms.isdisjoint(HEIGHT_IN_DOUBT):
        return Hold(Wait.NODE_IN_DOUBT)
    if view.height < (row.options.not_before or 0):
        return Hold(Wait.NOT_BEFORE, row.options.not_before)
    if not candidate.witnesses:
        return UNREADABLE
    locktime = relay.effective_locktime(candidate.tx)
    return relay.locktime_hold(locktime, view.height, view.status.median_time)


def find_outputs(
    view: ChainView, outpoints: Collection[str], sent_along: Sequence[Tx] = ()
) -> tuple[dict[str, Prevout], dict[str, Tx]]:
    """Return those that exist in a block or the mempool, and the mempool's transactions read."""
    found = {
        outpoint: Prevout(utxo.amount, utxo.script, view.height_of(utxo), utxo.coinbase)
        for outpoint, utxo in view.utxos(outpoints).items()
    }
    txids = {txid_of(outpoint) for outpoint in outpoints if outpoint not in found}
    unconfirmed = view.node.mempool_transactions(view.mempool.among(txids), view.tip)
    for parent in (*unconfirmed.values(), *sent_along):
        for vout, out in enumerate(parent.outputs):
            found[f"{parent.txid}:{vout}"] = Prevout(
                out.amount, out.script, parent_version=parent.version
            )
    return found, unconfirmed


def find_prevouts(
    view: ChainView, candidates: Sequence[Candidate], sent_along: Sequence[Tx] = ()
) -> None:
    outpoints = {outpoint for each in candidates for outpoint in each.version.spends}
    found, unconfirmed = find_outputs(view, outpoints, sent_along)
    fates = parents.fates_of(view, set(map(txid_of, outpoints - found.keys())))
    for each in candidates:
        spends = each.version.spends
        each.parents = [unconfirmed[txid] for txid in unconfirmed.keys() & map(txid_of, spends)]
        if missing := [outpoint for outpoint in spends if outpoint not in found]:
            reason = Wait.UNKNOWN_INPUT if each.row.scan_from is None else Wait.LOOKING_BACK
            unknown = Hold(reason, detail=f"The node does not have {missing[0]}.")
            each.hold = fates.hold([txid_of(outpoint) for outpoint in missing]) or unknown
        else:
            each.prevouts = [found[outpoint] for outpoint in spends]


def price_replacements(view: ChainView, candidates: Sequence[Candidate]) -> None:
    """Note what each version with inputs of its own pays beyond the first.

    This must be stored before it is sent, since the node forgets the inputs once it is mined.
    """
    for each in candidates:
        row, version, fee = each.row, each.version, each.fee
        if version.extra is not None or fee is None or fee < 0:
            continue
        if row.fee is None:
            stored = row.versions.get(txid=row.txid)
            first = Candidate(row, stored, versions.open_txs(stored))
            find_prevouts(view, [first] if first.witnesses else [])
            row.fee = fee if first.fee is None else max(0, first.fee)
        row.extra = version.extra = fee - row.fee
        each.is_newly_priced = True


def _check_relative_locks(view: ChainView, candidates: Sequence[Candidate]) -> None:
    heights = {
        prevout.height - 1
        for each in candidates
        for txin, prevout in zip(each.tx.inputs, each.prevouts, strict=True)
        if prevout.height and relay.has_time_lock(each.tx, txin.sequence)
    }
    times = {header.height: header.median_time for header in view.node.headers(heights, view.tip)}
    times[view.height] = view.status.median_time
    for each in candidates:
        each.hold = relay.relative_lock(each.tx, each.prevouts, view.height, times)


def _leave_room(view: ChainView, candidates: Sequence[Candidate]) -> None:
    """Hold each that would take the last place in which a speedup could lift an ancestor."""
    chained = [each for each in candidates if each.unconfirmed_parents and each.tx.version != TRUC]
    if not chained:
        return
    sources = {txid for each in chained for txid in each.unconfirmed_parents}
    graph = Graph(view.node.mempool_relatives(sources, view.tip))
    managed = versions.owners(graph.entries).items()
    anchored = {txid for txid, row in managed if row.ways and not row.abandoned}
    clusters = view.status.relay.has_clusters
    for each in chained if anchored else ():
        sources, vsize = set(each.unconfirmed_parents), each.tx.vsize
        if not graph.admits(sources, vsize, clusters=clusters):
            continue  # It may yet replace another, which is for the node to say.
        is_last = not graph.admits(sources, vsize + SPEEDUP_VSIZE, count=2, clusters=clusters)
        if is_last and not anchored.isdisjoint(graph.ancestors(sources)):
            each.hold = Hold(Wait.CHAIN_LIMIT, detail="The last place is kept for a speedup.")
        else:
            graph.add(each.tx.txid, Entry(each.fee or 0, vsize, each.unconfirmed_parents))


def classify_refusals(view: ChainView, refused: Sequence[Candidate]) -> None:
    """Set `hold` on each by the node's state. One that is in the mempool after all gets none."""
    if not refused:
        return
    spenders = view.node.spenders({o for each in refused for o in each.version.spends}, view.tip)
    sources = {txid for each in refused for txid in each.unconfirmed_parents}
    graph = Graph(view.node.mempool_relatives(sources, view.tip))
    rules = view.node.status().relay  # The floor may have risen during the pass.
    found = Version.objects.filter(txid__in=set(spenders.values()))
    known = set(found.values_list("intent", "txid")) if spenders else set()
    for each in refused:
        rivals = {spenders[outpoint] for outpoint in each.version.spends if outpoint in spenders}
        if each.tx.txid in rivals:
            continue
        replaceable = any(way not in CHILDREN for way in each.row.ways_to_pay)
        each.hold = relay.why_refused(
            each.tx, each.prevouts, rivals, graph, rules, replaceable=replaceable
        )
        strangers = {txid for txid in rivals if (each.row.id, txid) not in known}
        each.rival, each.has_other_version = min(strangers, default=""), strangers != rivals
        if each.rival and each.rival != each.row.conflict_txid:
            for rival in view.node.mempool_transactions([each.rival], view.tip).values():
                each.also_paid = also_paid(each.tx, rival)
