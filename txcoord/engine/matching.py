"""Record what blocks do to the outputs that we follow. Reading a block twice changes nothing."""

from collections.abc import Sequence

from txcoord.engine import bulk, watches
from txcoord.engine.notifications import Notes
from txcoord.engine.scanned import Found, Scanned
from txcoord.models import Input, Spend, Transaction


def record(notes: Notes, blocks: Sequence[Scanned]) -> dict[str, Found]:
    """Return, for each outpoint that these blocks spend, the transaction that does."""
    spenders = {
        outpoint: Found(header, tx)
        for header, transactions in blocks
        for tx in transactions
        for outpoint in tx.spends
    }
    ours = bulk.among(Input, "outpoint", spenders)
    record_spends(
        [
            Spend(outpoint, found.tx.txid, found.header.height, found.header.hash)
            for outpoint, found in spenders.items()
            if outpoint in ours
        ]
    )
    watches.match(notes, blocks, spenders)
    return spenders


def record_spends(spends: Sequence[Spend]) -> None:
    if bulk.insert_new(spends):
        affected = Input.objects.filter(outpoint__in=[spend.outpoint for spend in spends])
        Transaction.objects.filter(txid__in=affected.values("txid")).update(review_height=0)
