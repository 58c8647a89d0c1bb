"""Tell watches what enters and leaves the mempool. Each transaction is read from the node once."""

from collections.abc import Collection, Sequence
from itertools import islice

from txcoord.api import events
from txcoord.engine import bulk
from txcoord.engine.chain import digests, watch_matching, watches
from txcoord.engine.context import Pass
from txcoord.engine.notifications import Notes
from txcoord.models import (
    MempoolDigest,
    MempoolSighting,
    PendingInput,
    Sighting,
    Watch,
    WatchedScript,
)
from txcoord.policy.states import WatchKind
from txcoord.rawtx import BlockTx

TRANSACTIONS_PER_PASS = 2000
"""A mempool that is read for the first time takes many passes, so that none is long."""
CHUNK = 500


def follow(run: Pass) -> None:
    if run.state.tidied_hash != run.tip:
        watches.prune(run)
    if not Watch.objects.filter(holds=None).exists():
        return
    digested, mempool = digests.mempool_txids(), run.mempool.everything()
    present = MempoolSighting.objects.filter(dropped_height=None)
    departed = set(present.values_list("txid", flat=True)) - mempool
    inputs = PendingInput.objects.filter(txid__in=departed).values_list("outpoint", flat=True)
    rivals = set(run.node.spenders(inputs, run.tip).values()) if departed else set()

    unread = mempool - digested
    run.more |= len(unread) > TRANSACTIONS_PER_PASS
    new = Watch.objects.filter(holds=None, probed=True, mempool_probed=False)
    new_watches = list(new.only("kind", "target"))
    scripts = WatchedScript.objects.filter(mempool_probed=False, watch__probed=True)
    new_scripts = dict(scripts.values_list("id", "script"))
    earlier = _earlier_matches(run, new_watches, list(new_scripts.values()))
    _read(run, {*rivals, *earlier, *islice(unread, TRANSACTIONS_PER_PASS)})

    if departed or new_watches or new_scripts or not digested <= mempool:
        with run.write() as notes:
            # One that is its own rival has come back since the mempool was listed.
            _drop(run, notes, departed - rivals)
            MempoolDigest.objects.filter(txid__in=digested - mempool).delete()
            watches.unlocked([each.id for each in new_watches]).update(mempool_probed=True)
            WatchedScript.objects.filter(id__in=new_scripts).update(mempool_probed=True)


def _earlier_matches(run: Pass, new: Sequence[Watch], scripts: Sequence[str]) -> set[str]:
    """Return what may match new watches or scripts, though it entered the mempool before them."""
    targets = {kind: [each.target for each in new if each.kind == kind] for kind in WatchKind}
    payments = Sighting.objects.filter(watch__in=new, spent=False).exclude(outpoint="")
    outpoints = {*targets[WatchKind.OUTPOINT], *payments.values_list("outpoint", flat=True)}
    return {
        *run.mempool.among(targets[WatchKind.TXID]),
        *run.node.spenders(outpoints, run.tip).values(),
        *digests.mempool_hits([*targets[WatchKind.SCRIPT], *scripts]),
    }


def _read(run: Pass, txids: Collection[str]) -> None:
    queue = list(txids)
    while chunk := queue[:CHUNK]:
        txs = [
            BlockTx(
                txid,
                [str(each.outpoint) for each in tx.inputs],
                list(tx.outputs),
                tx.raw,
                tx.weight,
            )
            for txid, tx in run.node.mempool_transactions(chunk, run.tip).items()
        ]
        with run.write() as notes:
            digests.record_mempool(txs)
            watches.report_replaced(notes, {each: tx.txid for tx in txs for each in tx.spends})
            payments = _record(run, notes, txs)
        # A child may have been read before it was known that its parent pays a watch.
        queue = [*queue[CHUNK:], *set(run.node.spenders(payments, run.tip).values())]


def _record(run: Pass, notes: Notes, txs: Sequence[BlockTx]) -> list[str]:
    """Return the outpoints of the payments that are new."""
    heights = {tx.txid: run.height + 1 for tx in txs}
    if not (matches := watch_matching.find(txs, heights, mempool=True)):
        return []
    rows = MempoolSighting.objects.filter(txid__in={each.tx.txid for each in matches})
    rows.exclude(dropped_height=None).delete()
    known = set(rows.values_list("watch", "txid", "outpoint", "spent"))
    new = [m for m in matches if (m.watch.id, m.tx.txid, m.outpoint, m.spent) not in known]
    sightings = [MempoolSighting(**watches.columns(match)) for match in new]
    watch_matching.keep_transactions(new)
    bulk.insert_new(sightings)
    inputs = {match.tx.txid: match.tx.spends for match in new}
    bulk.insert_new(
        [PendingInput(txid=txid, outpoint=each) for txid in inputs for each in inputs[txid]]
    )
    copies = watch_matching.Copies()
    for match, sighting in zip(new, sightings, strict=True):
        watches.tell(notes, events.WatchInMempool, sighting, raw_tx=copies.hex_for(match))
    return [match.outpoint for match in new if match.outpoint and not match.spent]


def _drop(run: Pass, notes: Notes, txids: Collection[str]) -> None:
    """The rows stay, so that a conflict which comes later is still reported."""
    rows = MempoolSighting.objects.filter(txid__in=txids, dropped_height=None)
    for sighting in rows.select_related("watch", "script").order_by("id"):
        watches.tell(notes, events.WatchDropped, sighting)
    rows.update(dropped_height=run.height)
