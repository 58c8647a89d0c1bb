"""Funding coins and the ledger. They change together, so the ledger always adds up to the coins."""

from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from itertools import count

from django.db import IntegrityError
from django.db.models import Max

from txcoord.api import events
from txcoord.engine import bulk
from txcoord.engine.alarms import raise_alarm
from txcoord.engine.context import Pass
from txcoord.engine.funding import withdrawals
from txcoord.engine.notifications import Notes
from txcoord.models import Coin, Deposit, LedgerEntry, Speedup, Version, Withdrawal
from txcoord.node import MinedTx, ScannedBlock
from txcoord.policy.states import CALLER_PAID, AlarmCode, Booking
from txcoord.rawtx import BlockTx, Outpoint


def end_of_queue() -> int:
    return int(Coin.objects.aggregate(last=Max("position"))["last"] or 0) + 1


def take_in_deposits() -> None:
    """Make coins of those that callers have registered. The probe then books them."""
    for each in Deposit.objects.order_by("id"):
        defaults = {"amount": each.amount, "script": each.script, "position": end_of_queue}
        Coin.objects.get_or_create(outpoint=each.outpoint, defaults={**defaults, "probed": False})
        each.delete()


def record_receipts(run: Pass, notes: Notes, blocks: Sequence[ScannedBlock]) -> None:
    """Book deposits, and our own transactions with their change."""
    scripts = run.services.optional_scripts
    funding_scripts = {scripts.funding, *scripts.old_funding} if scripts else set()
    own = bulk.among(Speedup, "txid", (tx.txid for _, txs in blocks for tx in txs))
    speedups = (
        Speedup.objects.defer("raw").prefetch_related("shares").in_bulk(own, field_name="txid")
    )
    for header, transactions in blocks:
        for tx in transactions:
            change = dict(speedups[tx.txid].change) if tx.txid in speedups else {}
            for vout, output in enumerate(tx.outputs):
                is_deposit = output.script in funding_scripts and f"{tx.txid}:{vout}" not in change
                if is_deposit and output.amount >= run.settings.min_funding:
                    coin, _ = Coin.objects.get_or_create(
                        outpoint=f"{tx.txid}:{vout}",
                        defaults={
                            "amount": output.amount,
                            "script": output.script.hex(),
                            "position": end_of_queue,
                        },
                    )
                    book_deposit(notes, coin, header.height, coinbase=not tx.spends)
        if mined := [(speedups[tx.txid], tx) for tx in transactions if tx.txid in speedups]:
            _book_speedups(mined, header.height)


def book_deposit(notes: Notes, coin: Coin, height: int, *, coinbase: bool) -> None:
    Coin.objects.filter(id=coin.id).update(height=height, coinbase=coinbase, probed=True)
    LedgerEntry.objects.create(
        kind=Booking.DEPOSIT, amount=coin.amount, reference=coin.outpoint, height=height
    )
    txid = Outpoint.parse(coin.outpoint).txid
    notes.add(events.FundingReceived(outpoint=coin.outpoint, amount=coin.amount), txid)


def in_accounts(entries: Iterable[LedgerEntry]) -> list[LedgerEntry]:
    """Put each entry in the account of the transaction that it served."""
    rows = list(entries)
    served = Version.objects.filter(txid__in={row.txid for row in rows})
    accounts = dict(served.values_list("txid", "intent__account"))
    for row in rows:
        row.account = accounts.get(row.txid, row.account)
    return rows


def book_contribution(reference: str, txid: str, fee: int, height: int) -> None:
    bulk.insert_new(in_accounts(_contribution(reference, txid, fee, height)))


def _contribution(reference: str, txid: str, fee: int, height: int) -> Iterator[LedgerEntry]:
    """A fee that came from the caller's own coins leaves the funding as it was."""
    for kind, amount in ((Booking.CONTRIBUTION, fee), (Booking.FEE, -fee)):
        yield LedgerEntry(kind=kind, amount=amount, reference=reference, txid=txid, height=height)


def _book_speedups(mined: Sequence[tuple[Speedup, BlockTx]], height: int) -> None:
    """Book our transactions of one block, in its order. One may spend another's change."""
    spent = [outpoint for speedup, _ in mined for outpoint in speedup.spends]
    made = [outpoint for speedup, _ in mined for outpoint, _ in speedup.change]
    coins = Coin.objects.in_bulk([*spent, *made], field_name="outpoint")
    known, new_positions = list(coins.values()), count(end_of_queue())
    contributions: list[LedgerEntry] = []
    entries: list[LedgerEntry] = []
    for speedup, tx in mined:
        if speedup.purpose in CALLER_PAID:
            for txid, amount in speedup.amounts.items():
                contributions += _contribution(speedup.txid, txid, amount, height) if amount else ()
            continue
        entries += _movements(speedup, coins, height)
        for outpoint in coins.keys() & speedup.spends:
            coins[outpoint].spent_height = height
        for outpoint, amount in speedup.change:
            if outpoint not in coins:
                script = tx.outputs[Outpoint.parse(outpoint).vout].script.hex()
                # Change takes the place in the queue of what it was made from.
                root = coins.get(speedup.root)
                position = root.position if root else next(new_positions)
                coins[outpoint] = Coin(
                    outpoint=outpoint, amount=amount, script=script, position=position
                )
            coins[outpoint].height, coins[outpoint].probed = height, True
    bulk.save_all(known, ["height", "spent_height", "probed"])
    bulk.insert_new([coin for coin in coins.values() if coin.id is None])
    bulk.insert_new(in_accounts(contributions))
    if bulk.insert_new(in_accounts(entries)) < len(entries):
        raise IntegrityError(f"A speedup of block {height:,} is in the ledger already.")


def _movements(speedup: Speedup, coins: Container[str], height: int) -> list[LedgerEntry]:
    shares = speedup.amounts or {"": speedup.fee}
    taken = sum(amount for _, amount in (*speedup.funding, *speedup.anchors))
    paid_out = taken - speedup.fee - sum(amount for _, amount in speedup.change)
    entries = [
        # An anchor that is among the coins has been booked already.
        *(
            (Booking.ANCHOR, amount, outpoint, Outpoint.parse(outpoint).txid)
            for outpoint, amount in speedup.anchors
            if outpoint not in coins
        ),
        *((Booking.FEE, -amount, speedup.txid, txid) for txid, amount in shares.items()),
        (Booking.WITHDRAWAL, -paid_out, speedup.txid, ""),
    ]
    return [
        LedgerEntry(kind=kind, amount=amount, reference=reference, txid=txid, height=height)
        for kind, amount, reference, txid in entries
        if amount
    ]


def record_spending(run: Pass, notes: Notes, spenders: Mapping[str, MinedTx]) -> None:
    """Book the coins that were spent by anything but a speedup that this database knows."""
    for coin in Coin.objects.held().filter(outpoint__in=bulk.among(Coin, "outpoint", spenders)):
        found = spenders[coin.outpoint]
        withdrawal = withdrawals.paid_by(found.tx, run.settings.network)
        book_outside_spend(notes, coin, found.header.height, found.tx.txid, withdrawal)


def book_outside_spend(
    notes: Notes, coin: Coin, height: int, spender: str, withdrawal: Withdrawal | None = None
) -> None:
    Coin.objects.filter(id=coin.id).update(spent_height=height, probed=True)
    LedgerEntry.objects.create(
        kind=Booking.OUTSIDE_SPEND,
        amount=-coin.amount,
        reference=coin.outpoint,
        height=height,
        txid=spender if withdrawal else "",
        withdrawal=withdrawal,
    )
    raise_alarm(
        notes,
        AlarmCode.FUNDING_MOVED,
        f"The funding coin {coin.outpoint} was spent by {spender}, which this database did not "
        "build. After a restore from a backup that is expected: a withdrawal that it paid counts "
        "as paid, and other earlier ones wait until you resume. Otherwise someone else has the "
        "key: cancel those that wait, withdraw what is left and replace the key.",
    )


def rewind(fork: int) -> None:
    undone = LedgerEntry.objects.filter(height__gt=fork)
    collected = undone.filter(kind=Booking.ANCHOR).values("reference")
    Coin.objects.filter(outpoint__in=collected).delete()
    undone.delete()
    Coin.objects.filter(height__gt=fork).update(height=None)
    Coin.objects.filter(spent_height__gt=fork).update(spent_height=None)
