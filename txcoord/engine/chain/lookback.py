"""Catch up on what happened to transactions, coins and watches before they were registered."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from django.db.models import F, IntegerField, Value
from django.db.models.functions import Least

from txcoord.engine import bulk
from txcoord.engine.chain import digests, spends, sync, watches
from txcoord.engine.context import Pass
from txcoord.engine.funding import ledger
from txcoord.engine.transactions import parents, versions
from txcoord.models import (
    DUE_HEIGHT,
    Coin,
    Input,
    Sighting,
    Spend,
    Transaction,
    Version,
    Watch,
    WatchedScript,
    Withdrawal,
)
from txcoord.node import BlockUnavailable, ScannedBlock
from txcoord.policy.bumping.portions import portion_size
from txcoord.policy.states import UNCONFIRMED, AlarmCode, Origin, Wait, WatchKind
from txcoord.rawtx import Tx, txid_of

CHUNK = 1000
NEVER = 10**9
PROBED_OUTPUTS = 100
SHARED_SCAN_BLOCKS = 288


def index_new(run: Pass) -> None:
    """Start to follow new transactions' inputs, before the view moves past their spends."""
    if not run.agenda.new_transactions:
        return
    # From the view as it was when they came, however long no pass has run since.
    seen = run.height if run.state.height is None else run.state.height
    default_since = max(0, seen - run.settings.lookback_blocks)
    new = Transaction.objects.filter(probed=False, indexed=False).only(
        "txid", "registered", "since"
    )
    while rows := list(new[:CHUNK]):
        signed = Version.objects.filter(intent__in=[row.id for row in rows])
        found = signed.exclude(origin=Origin.FEE_INPUT).values_list("intent__txid", "spends")
        inputs = dict.fromkeys((txid, outpoint) for txid, spends in found for outpoint in spends)
        for row in rows:
            since = row.registered[-1].get("since", row.since)
            row.indexed, row.since = True, default_since if since is None else since
        with run.write():
            bulk.insert_new([Input.of(txid, outpoint, managed=True) for txid, outpoint in inputs])
            bulk.save_all(rows, ["indexed", "since"])
        if len(rows) < CHUNK:  # A steady caller would otherwise keep the pass here for good.
            return


def look_back(run: Pass, most: int | None = None) -> None:
    """Of the new transactions it takes in one portion, or else the `most` urgent ones."""
    agenda = run.agenda
    if agenda.new_transactions:
        rows, left_due = _take_a_portion(run, most)
        if left_due is not None and most is None:
            run.more, run.unseen_due = True, left_due
        run.newcomers |= {row.txid: row.due for row in rows if row.due is not None}
        for start in range(0, len(rows), CHUNK):
            _probe_transactions(run, rows[start : start + CHUNK])
    if agenda.new_coins:
        _probe_coins(run)
    if agenda.new_watches:
        _probe_watches(run)
        _probe_scripts(run)
    if agenda.new_withdrawals:
        with run.write():
            free = Withdrawal.objects.filter(probed=False).select_for_update(skip_locked=True)
            Withdrawal.objects.filter(id__in=free.values("id")).update(probed=True)
    was_stuck = AlarmCode.BLOCKS_MISSING in run.alarms
    if agenda.scans or agenda.new_transactions or agenda.new_watches or was_stuck:
        _rescan(run)


def _take_a_portion(run: Pass, size: int | None) -> tuple[list[Any], int | None]:
    """Return the most urgent new transactions, oldest first, and the earliest deadline left."""
    new = Transaction.objects.filter(probed=False, indexed=True).order_by("id")
    columns = ("id", "txid", "base_txid", "spends", "attempted", "due")
    rows: list[Any] = list(new.annotate(due=DUE_HEIGHT).values_list(*columns, named=True))
    if len(rows) <= (size or portion_size(0)):
        return rows, None
    size = size or portion_size(run.count_unconfirmed())
    due = {row.id: NEVER if row.due is None else row.due for row in rows}
    # A graph comes in whole, since a child without its parent would be searched for in blocks.
    txids = {row.base_txid for row in rows}
    new_parents = {row.id: txids.intersection(map(txid_of, row.spends)) for row in rows}
    have_children = set().union(*new_parents.values())
    left = {
        row.id
        for row in sorted(rows, key=lambda row: due[row.id])[size:]
        if not (row.attempted or new_parents[row.id] or row.base_txid in have_children)
    }
    left_due = min((due[id_] for id_ in left), default=None)
    return [row for row in rows if row.id not in left], left_due


def _probe_transactions(run: Pass, rows: Sequence[Any]) -> None:
    """Find the new transactions that need a scan of old blocks.

    Most need none: while all its inputs are unspent, neither it nor a rival is mined.
    """
    unspent = run.utxos(outpoint for row in rows for outpoint in row.spends)
    needs = {row.base_txid: {txid_of(o) for o in row.spends if o not in unspent} for row in rows}
    sources = set().union(*needs.values()) - needs.keys()
    unmined = _known_unmined(run, sources) | run.mempool.among(needs)
    # Nor has anything spent the outputs of a transaction that is itself not mined.
    while newly := {t for t, each in needs.items() if t not in unmined and each <= unmined}:
        unmined |= newly

    doubtful = [row for row in rows if row.base_txid not in unmined]
    bases = versions.bases(doubtful).values()
    mined = _mined_by_outputs(run, [tx for each in bases for tx in versions.open_txs(each)[:1]])
    in_mempool = run.node.mempool_transactions(run.mempool.among(sources), run.tip)
    with run.write():
        spends.record_spends(mined)
        bulk.insert_new(parents.inputs_to_follow(in_mempool.values()))
        Transaction.objects.filter(id__in=[row.id for row in rows]).update(probed=True)
        found = {spend.txid for spend in mined}
        if to_scan := [row.id for row in doubtful if row.base_txid not in found]:
            Transaction.objects.filter(id__in=to_scan).update(scan_from=F("since"))


def _known_unmined(run: Pass, txids: set[str]) -> set[str]:
    if not txids:
        return set()
    cleared = {
        txid
        for txid, row in versions.owners(txids).items()
        if row.state in UNCONFIRMED
        and row.probed
        and row.scan_from is None
        and row.waiting != Wait.UNKNOWN_INPUT
    }
    tracked = cleared - bulk.among(Spend, "txid", txids)
    return tracked | run.mempool.among(txids)


def _mined_by_outputs(run: Pass, txs: Sequence[Tx]) -> list[Spend]:
    """An unspent output gives a transaction's height, however old it is and even if pruned."""
    outputs = {
        f"{tx.txid}:{vout}": tx
        for tx in txs
        for vout in range(min(len(tx.outputs), PROBED_OUTPUTS))
    }
    heights = {outputs[each]: run.height_of(utxo) for each, utxo in run.utxos(outputs).items()}
    hashes = run.node.hashes(heights.values(), run.tip)
    return [
        Spend(str(txin.outpoint), tx.txid, height, block_hash)
        for (tx, height), block_hash in zip(heights.items(), hashes, strict=True)
        for txin in tx.inputs
    ]


def _probe_coins(run: Pass) -> None:
    with run.write():
        ledger.take_in_deposits()
    coins = list(Coin.objects.filter(probed=False))
    unspent = run.utxos(coin.outpoint for coin in coins)
    with run.write() as notes:
        for coin in coins:
            utxo = unspent.get(coin.outpoint)
            if utxo and coin.height is None:
                ledger.book_deposit(notes, coin, run.height_of(utxo), coinbase=utxo.coinbase)
            elif not utxo and coin.height is not None and coin.spent_height is None:
                ledger.book_outside_spend(notes, coin, run.height, "a pruned transaction")
        Coin.objects.filter(id__in=[coin.id for coin in coins]).update(probed=True)


def _probe_watches(run: Pass) -> None:
    """Decide where each new watch starts to read. Most need no block at all."""
    new = list(Watch.objects.filter(probed=False).defer("context"))
    with_txid = (WatchKind.TXID, WatchKind.OUTPOINT)
    subjects = {w.id: txid_of(w.target) for w in new if w.kind in with_txid}
    unmined = _known_unmined(run, set(subjects.values()))
    unspent = run.utxos(watch.target for watch in new if watch.kind == WatchKind.OUTPOINT)
    mined_at = dict(Spend.objects.filter(txid__in=subjects.values()).values_list("txid", "height"))
    for watch in new:
        subject = subjects.get(watch.id, "")
        if watch.since is None:
            watch.since = mined_at.get(subject, max(0, run.height - run.settings.lookback_blocks))
        is_ahead = subject in unmined or watch.target in unspent
        watch.scan_from = None if is_ahead else max(watch.since, mined_at.get(subject, 0))
        watch.probed = True
    opened = _find_gates(run, new)
    _skip_digested_blocks(run, [watch for watch in new if watch.scan_from is not None])
    with run.write():
        free = set(watches.unlocked([watch.id for watch in new]).values_list("id", flat=True))
        if bulk.insert_new(opened):
            held = [each.watch.holds_id for each in opened]
            Transaction.objects.filter(id__in=held).update(review_height=0)
        bulk.save_all(
            [watch for watch in new if watch.id in free], ["since", "scan_from", "probed"]
        )
        WatchedScript.objects.filter(watch__in=free).update(probed=True)


def _find_gates(run: Pass, new: Sequence[Watch]) -> list[Sighting]:
    """A gate needs only a txid's height, which the node can often tell however old it is."""
    gates = [w for w in new if w.holds_id and w.kind == WatchKind.TXID and w.scan_from is not None]
    heights = run.node.mined_heights({gate.target for gate in gates}, run.height, run.tip)
    hashes = dict(zip(heights, run.node.hashes(heights.values(), run.tip), strict=True))
    found = []
    for gate in gates:
        if (height := heights.get(gate.target)) is not None:
            gate.scan_from = None
            sighting = Sighting(watch=gate, spent=False, txid=gate.target, height=height)
            sighting.block_hash = hashes[gate.target]
            sighting.depth_height = height + gate.confirmations - 1 if gate.confirmations else None
            found.append(sighting)
    return found


def _skip_digested_blocks(run: Pass, new: Sequence[Watch]) -> None:
    if not new:
        return
    starts = {watch.id: max(watch.scan_from or 0, run.status.prune_height) for watch in new}
    targets: dict[WatchKind, list[tuple[int, str]]] = defaultdict(list)
    for watch in new:
        targets[WatchKind(watch.kind)].append((watch.id, watch.target))
    descriptors = [id_ for id_, _ in targets.pop(WatchKind.DESCRIPTOR, ())]
    targets[WatchKind.SCRIPT] += WatchedScript.objects.filter(watch__in=descriptors).values_list(
        "watch", "script"
    )
    since = min(starts.values())
    missing = digests.missing_heights(since, run.height)
    to_read: dict[int, set[int]] = defaultdict(set)
    for kind, pairs in targets.items():
        hits = digests.block_hits(kind, [target for _, target in pairs], since)
        for id_, target in pairs:
            to_read[id_].update(hits[target])
    # The digests say nothing of the spends of what a watch has found before.
    begun = set(Sighting.objects.filter(watch__in=starts).values_list("watch", flat=True))
    for watch in new:
        start = starts[watch.id]
        if watch.id not in begun and start > run.height - digests.KEPT_BLOCKS:
            heights = (each for each in (*missing, *to_read[watch.id]) if each >= start)
            watch.scan_from = min(heights, default=None)


def _probe_scripts(run: Pass) -> None:
    """A descriptor's gap has moved, and recent blocks may have paid the scripts that are new."""
    rows = WatchedScript.objects.filter(probed=False, watch__probed=True)
    if not (new := list(rows.values_list("id", "watch", "script"))):
        return
    since = run.height - run.settings.lookback_blocks
    hits = digests.block_hits(WatchKind.SCRIPT, [script for *_, script in new], since)
    starts: dict[int, int] = {}
    for _, watch, script in new:
        if heights := hits[script]:
            starts[watch] = min(*heights, starts.get(watch, run.height))
    with run.write():
        locked = set(Watch.objects.filter(id__in=starts).values_list("id", flat=True))
        for watch, height in starts.items():
            start = Least("scan_from", Value(height), output_field=IntegerField())
            if watches.unlocked([watch]).update(scan_from=start):
                locked.discard(watch)
        done = [id_ for id_, watch, _ in new if watch not in locked]
        WatchedScript.objects.filter(id__in=done).update(probed=True)


def _rescan(run: Pass) -> None:
    """Read one chunk of old blocks, so that a long look-back holds up nothing else."""
    cursors: dict[type[Transaction | Watch], dict[int, Any]] = {
        model: dict(model.objects.filter(scan_from__isnull=False).values_list("id", "scan_from"))
        for model in (Transaction, Watch)
    }
    starts = {start for each in cursors.values() for start in each.values()}
    start, chunk, waiting = _next_chunk(run, starts)
    if waiting:
        run.set_alarm(
            AlarmCode.BLOCKS_MISSING,
            f"The node lacks block {max(waiting):,}, so a look-back waits for it. All else goes "
            "on. Let the node finish its background download, or use one that has the block.",
        )
    elif start is None or start == min(starts):
        run.set_alarm(AlarmCode.BLOCKS_MISSING, None)
    if start is None:
        return
    starts -= waiting
    last = chunk[-1].header.height if chunk else max(start, run.height)
    with run.write() as notes:
        spends.record(notes, chunk)
        served = {
            model: [id_ for id_, cursor in by_id.items() if start <= cursor <= last]
            for model, by_id in cursors.items()
        }
        # One that was given an earlier `since` meanwhile is no longer probed, and starts over.
        scan_from = last + 1 if last < run.height else None
        Transaction.objects.filter(id__in=served[Transaction], probed=True).update(
            scan_from=scan_from, review_height=0
        )
        # The mempool may hold spends of what a finished look-back has found.
        watches.unlocked(served[Watch]).filter(probed=True).update(
            scan_from=scan_from, mempool_probed=scan_from is not None
        )
    if last < run.height or any(not start <= each <= last for each in starts):
        run.more = True


def _next_chunk(run: Pass, starts: set[int]) -> tuple[int | None, list[ScannedBlock], set[int]]:
    """Return the start that is served, its blocks, and the starts that wait for a missing block."""
    waiting: set[int] = set()
    while left := starts - waiting:
        # Those that are nearly done go first.
        start = min(each for each in left if each + SHARED_SCAN_BLOCKS > max(left))
        first = max(start, run.status.prune_height)
        limit = min(run.height, first + min(run.settings.sync_blocks, SHARED_SCAN_BLOCKS) - 1)
        try:
            return start, next(sync.read_blocks(run, first, limit), []), waiting
        except BlockUnavailable as error:
            if error.position:
                limit = first + error.position - 1
                return start, next(sync.read_blocks(run, first, limit)), waiting
            waiting.add(start)
            run.lease.keep()
    return None, [], waiting
