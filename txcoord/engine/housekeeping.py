"""Collect unused anchors, watch the funding level, and remove what has outlived retention."""

from contextlib import suppress
from datetime import timedelta

from django.db import OperationalError, connection, transaction
from django.db.models import Exists, Min, OuterRef, Q
from django.db.models.functions import Now

from txcoord.api import events
from txcoord.conf import VIEW_BLOCKS
from txcoord.engine import bulk, notifications
from txcoord.engine.agenda import PendingCleanup
from txcoord.engine.context import Pass
from txcoord.engine.funding import balances, ledger
from txcoord.engine.notifications import Notes
from txcoord.models import (
    Block,
    Coin,
    Consumer,
    Heartbeat,
    Input,
    LedgerEntry,
    Notification,
    Speedup,
    Spend,
    Transaction,
)
from txcoord.policy.states import SETTLED, AlarmCode, Booking, State
from txcoord.rawtx import txid_of

CHUNK = 2000
LOW_DAYS = 2
NEVER_MINED_AFTER = timedelta(days=30)


def tidy(run: Pass, ends: PendingCleanup) -> None:
    if ends.anchors:
        _collect_anchors(run)
    _watch_funding_level(run)
    is_new_tip = run.state.tidied_hash != run.tip
    if is_new_tip or ends.consumers:
        with run.write() as notes:
            if ends.consumers:
                notifications.raise_floors()
            if is_new_tip:
                run.more |= ends.outlived and _evict(run, notes)
                _prune(run)
    if not run.more:
        run.state.tidied_hash = run.tip


def _collect_anchors(run: Pass) -> None:
    """An anchor of ours that no speedup took becomes funding once its parent is final."""
    rows = list(
        Transaction.objects.filter(state=State.FINALIZED, anchor_collected=False).only(
            "txid", "current_txid", "anchor", "anchor_script", "height"
        )
    )
    scripts = run.services.optional_scripts
    if not rows or not scripts:
        return
    anchors = {f"{row.current_txid}:{row.anchor or 0}": row for row in rows}
    spent_at = dict(Spend.objects.filter(outpoint__in=anchors).values_list("outpoint", "height"))
    # A spend that a reorg could undo, or a managed transaction that wants it, leaves it open.
    undecided = {outpoint for outpoint, height in spent_at.items() if height > run.final_height}
    undecided |= balances.claimed(anchors.keys() - spent_at.keys())
    decided = {outpoint: row for outpoint, row in anchors.items() if outpoint not in undecided}
    if not decided:
        return
    ours = {script.hex() for script in (scripts.anchor, *scripts.old_anchors)}
    unspent = run.utxos(each for each, row in decided.items() if row.anchor_script in ours)
    # A version that the caller has replaced may have another output there.
    unspent = {each: utxo for each, utxo in unspent.items() if utxo.script.hex() in ours}
    with run.write():
        position = ledger.end_of_queue()
        known = bulk.among(Coin, "outpoint", unspent)
        new = {outpoint: utxo for outpoint, utxo in unspent.items() if outpoint not in known}
        Coin.objects.bulk_create(
            Coin(
                outpoint=outpoint,
                amount=utxo.amount,
                script=utxo.script.hex(),
                position=position,
                height=decided[outpoint].height,
            )
            for outpoint, utxo in new.items()
        )
        LedgerEntry.objects.bulk_create(
            ledger.in_accounts(
                LedgerEntry(
                    kind=Booking.ANCHOR,
                    amount=utxo.amount,
                    reference=outpoint,
                    txid=decided[outpoint].txid,
                    height=run.height_of(utxo),
                )
                for outpoint, utxo in new.items()
            )
        )
        done = [row.id for row in rows if f"{row.current_txid}:{row.anchor or 0}" in decided]
        Transaction.objects.filter(id__in=done).update(anchor_collected=True)


def _watch_funding_level(run: Pass) -> None:
    held = balances.total(balances.coins_of_our_keys(run.services.optional_scripts))
    enough = max(run.settings.low_funding, LOW_DAYS * balances.funding_fees_since(balances.DAY))
    # One who only tracks transactions has never had funding, and needs none.
    is_low = held < enough and LedgerEntry.objects.filter(kind=Booking.DEPOSIT).exists()
    run.set_alarm(
        AlarmCode.FUNDING_LOW,
        f"Funding is down to {held:,} sat, under {enough:,}. Pay more to the funding address."
        if is_low
        else None,
    )


def _evict(run: Pass, notes: Notes) -> bool:
    """Remove what has outlived its retention, and return whether more is due."""
    old = run.height - run.settings.retention_blocks
    has_anchor_left = Q(state=State.FINALIZED, anchor_collected=False)
    rows = list(
        Transaction.objects.filter(
            state__in=SETTLED, settled_height__lte=old, review_height__isnull=True
        )
        .exclude(has_anchor_left if run.services.optional_scripts else Q())
        .select_for_update(skip_locked=True)
        .only("txid", "account", "context", "state", "spends")[:CHUNK]
    )
    speedups = list(
        Speedup.objects.filter(state__in=SETTLED, settled_height__lte=old).only("txid")[:CHUNK]
    )
    if not (rows or speedups):
        return False
    for row in rows:
        notes.about(row, events.Evicted(state=State(row.state)))
    # With any column deferred, Django would fetch each row's intent on its own.
    Transaction.objects.filter(id__in=[row.id for row in rows]).delete()
    Speedup.objects.filter(id__in=[row.id for row in speedups]).only("id").delete()
    txids = [row.txid for row in rows]
    unmanaged = {txid_of(outpoint) for row in rows for outpoint in row.spends}
    unmanaged.update(row.txid for row in speedups)
    unmanaged -= bulk.among(Speedup, "txid", unmanaged)
    children = Input.objects.filter(parent_txid__in=unmanaged, managed=True).exclude(txid__in=txids)
    unmanaged -= set(children.values_list("parent_txid", flat=True))
    inputs = Input.objects.filter(
        Q(managed=True, txid__in=txids) | Q(managed=False, txid__in=unmanaged)
    )
    outpoints = list(inputs.values_list("outpoint", flat=True))
    inputs.delete()
    still_followed = Exists(Input.objects.filter(outpoint=OuterRef("outpoint")))
    Spend.objects.filter(~still_followed, outpoint__in=outpoints).delete()
    return CHUNK in (len(rows), len(speedups))


def _prune(run: Pass) -> None:
    old = run.height - run.settings.retention_blocks
    Block.objects.filter(height__lte=run.height - VIEW_BLOCKS).delete()
    Coin.objects.filter(
        Q(spent_height__lte=run.height - max(VIEW_BLOCKS, run.settings.retention_blocks))
        | Q(height__isnull=True, created_at__lt=Now() - NEVER_MINED_AFTER)
    ).delete()
    Heartbeat.objects.filter(seen_at__lt=Now() - balances.DAY).delete()
    # In an account with no consumer, nobody has acknowledged anything, so everything stays.
    for account, floor in Consumer.objects.values_list("account").annotate(Min("floor")):
        acknowledged = Notification.objects.filter(account=account, id__lte=floor)
        oldest = acknowledged.order_by("id")[: 10 * CHUNK]
        is_old = Q(height__lte=old) | Q(height__isnull=True)
        # A caller may be changing their acknowledgements, and then they go with a later block.
        with suppress(OperationalError), transaction.atomic(), connection.cursor() as cursor:
            cursor.execute("SET LOCAL lock_timeout = 1")
            Notification.objects.filter(is_old, id__in=oldest).only("id").delete()
