"""What the database can tell callers. Rates are in sat/kvB."""

import csv
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TextIO

from django.db.models import Min, Sum
from django.utils import timezone

from txcoord.engine import funding
from txcoord.engine.requests.changes import not_found
from txcoord.engine.requests.treasury import find_withdrawal
from txcoord.engine.requests.watching import find_watch
from txcoord.engine.services import Services
from txcoord.models import Alarm, ChainState, Coin, LedgerEntry, Speedup, Transaction
from txcoord.policy import explain
from txcoord.policy.units import FeeRate
from txcoord.policy.vocabulary import (
    STOPS_SPENDING,
    UNCONFIRMED,
    Booking,
    Failure,
    Obstacle,
    SpeedupState,
    State,
    Wait,
    WatchKind,
)
from txcoord.rawtx import address_of, parse_txid

WEEK = timedelta(days=7)


@dataclass(frozen=True, slots=True)
class Status:
    txid: str
    state: State
    reason: str | None
    """Why it failed: "cancelled", "expired", or the txid that it lost to."""
    failure: Failure | None
    waiting: Wait | None
    obstacle: Obstacle | None
    explanation: str
    detail: str
    attempted: bool
    abandoned: bool
    height: int | None
    block_hash: str | None
    confirmations: int
    conflict_txid: str | None
    conflict_height: int | None
    deadline: int | None
    blocks_left: int | None
    budget: int
    anchor: int | None
    vsize: int
    fee: int | None
    """Its own."""
    rate: int | None
    """With its speedups."""
    offered: int
    """The most that speedups which are not final can cost it."""
    paid: int
    """Its shares of confirmed speedups."""
    speedups: tuple[str, ...]
    context: Any


@dataclass(frozen=True, slots=True)
class Funding:
    address: str | None
    held: int
    """Confirmed, and not spent in a block."""
    available: int
    """That, less what our transactions in the mempool take from it."""
    reserve: int
    coins: int
    free_lanes: int
    spent_today: int
    daily_limit: int
    days_left: int | None
    paused: bool
    market_rate: int | None
    floor_rate: int | None


@dataclass(frozen=True, slots=True)
class Seen:
    spent: bool
    txid: str
    outpoint: str | None
    amount: int | None
    raw: bytes
    height: int
    block_hash: str
    confirmations: int


@dataclass(frozen=True, slots=True)
class Watched:
    key: str
    kind: WatchKind
    target: str
    caught_up: bool
    sightings: tuple[Seen, ...]


@dataclass(frozen=True, slots=True)
class Withdrawn:
    key: str
    address: str
    amount: int | None
    state: State
    txid: str | None


def find_transaction(txid: str) -> Transaction:
    txid = parse_txid(txid)
    if row := Transaction.objects.filter(txid=txid).first():
        return row
    raise not_found(txid)


def _depth(height: int | None, tip: int | None) -> int:
    return 0 if height is None or tip is None else max(0, tip - height + 1)


def status(services: Services, txid: str) -> Status:
    row, chain = find_transaction(txid), ChainState.current()
    speedups = list(
        Speedup.objects.filter(shares__txid=row.txid)
        .order_by("id")
        .values_list("txid", "state", "rate")
    )
    working = (SpeedupState.IN_MEMPOOL, SpeedupState.CONFIRMED, SpeedupState.FINALIZED)
    rates = [row.own_rate, *(rate for _, state, rate in speedups if state in working)]
    rate = max((each for each in rates if each is not None), default=None)
    fees = LedgerEntry.objects.filter(kind=Booking.FEE, txid=row.txid)
    depth, blocks_left = _depth(row.height, chain.height), None
    if row.state in UNCONFIRMED and row.deadline is not None and chain.height is not None:
        blocks_left = row.deadline - chain.height
    return Status(
        txid=row.txid,
        state=State(row.state),
        reason=row.reason,
        failure=Failure(row.failure) if row.failure else None,
        waiting=Wait(row.waiting) if row.waiting else None,
        obstacle=Obstacle(row.obstacle) if row.obstacle else None,
        explanation=_explain(services, row, rate, chain.market_rate, depth),
        detail=row.detail,
        attempted=row.attempted,
        abandoned=row.abandoned,
        height=row.height,
        block_hash=row.block_hash or None,
        confirmations=depth,
        conflict_txid=row.conflict_txid or None,
        conflict_height=row.conflict_height,
        deadline=row.deadline,
        blocks_left=blocks_left,
        budget=services.settings.default_budget if row.budget is None else row.budget,
        anchor=row.anchor,
        vsize=row.vsize,
        fee=row.fee,
        rate=rate,
        offered=funding.most_offered(row.txid, funding.open_speedups()) if speedups else 0,
        paid=-fees.aggregate(total=Sum("amount", default=0))["total"],
        speedups=tuple(each for each, _, _ in speedups),
        context=row.context,
    )


def _explain(
    services: Services, row: Transaction, rate: int | None, market: int | None, depth: int
) -> str:
    obstacle = Obstacle(row.obstacle) if row.obstacle else None
    if row.state == State.TO_DISPATCH:
        return explain.explain_unsent(Wait(row.waiting) if row.waiting else None, obstacle)
    if row.state == State.IN_MEMPOOL:
        return explain.explain_in_mempool(
            None if rate is None else FeeRate(rate),
            None if market is None else FeeRate(market),
            obstacle,
            helped=row.anchor is not None and not row.abandoned,
        )
    if row.state == State.CONFIRMED:
        return explain.explain_confirmed(depth, services.settings.finality_depth)
    if row.state == State.FAILED:
        return explain.FAILURES[Failure(row.failure)].format(winner=row.conflict_txid)
    return f"It is final, in block {row.height:,}."


def funding_report(services: Services) -> Funding:
    settings, chain, scripts = services.settings, ChainState.current(), services.optional_scripts
    speedups = funding.open_speedups()
    live = [row for row in speedups if row.state == SpeedupState.IN_MEMPOOL]
    held = funding.held()
    available = held + sum(
        sum(amount for _, amount in row.change) - sum(amount for _, amount in row.funding)
        for row in live
    )
    busy = [outpoint for row in live for outpoint in row.spends]
    lanes = Coin.objects.held().filter(amount__gte=settings.min_funding).exclude(outpoint__in=busy)
    final_height = (chain.height or 0) - settings.finality_depth + 1
    return Funding(
        address=address_of(scripts.funding, settings.network) if scripts else None,
        held=held,
        available=available,
        reserve=funding.reserve(available, live, settings.reserve_percent, chain.market_rate or 0),
        coins=Coin.objects.held().count(),
        free_lanes=lanes.count(),
        spent_today=funding.spent_today(funding.exposure_of(speedups), final_height),
        daily_limit=settings.daily_limit,
        days_left=_days_left(available),
        paused=Alarm.objects.filter(code__in=STOPS_SPENDING).exists(),
        market_rate=chain.market_rate,
        floor_rate=chain.floor_rate,
    )


def _days_left(available: int) -> int | None:
    """At the pace of the last week, or of the days since the books began."""
    fees = funding.fees_since(WEEK)
    if not fees:
        return None
    began = LedgerEntry.objects.aggregate(first=Min("booked_at"))["first"]
    days: int = min(WEEK.days, max(1, (timezone.now() - began).days))
    return available * days // fees


def watched(key: str) -> Watched:
    # Read in this order, a block that arrives in between can only understate a depth.
    tip, row = ChainState.current().height, find_watch(key)
    rows = list(row.sightings.order_by("height", "id"))
    raws = {each.txid: bytes(each.raw) for each in rows if each.raw}
    sightings = tuple(
        Seen(
            each.spent,
            each.txid,
            each.outpoint or None,
            each.amount,
            raws[each.txid],
            each.height,
            each.block_hash,
            max(1, _depth(each.height, tip)),
        )
        for each in rows
    )
    caught_up = row.probed and row.scan_from is None
    return Watched(row.key, WatchKind(row.kind), row.target, caught_up, sightings)


def withdrawn(key: str) -> Withdrawn:
    row = find_withdrawal(key)
    state, txid = (State.FAILED if row.cancelled else State.TO_DISPATCH), None
    versions = dict(row.versions.values_list("state", "txid"))
    for each in (State.IN_MEMPOOL, State.CONFIRMED):
        if each in versions:
            state, txid = each, versions[each]
    if row.txid:
        state, txid = State.FINALIZED, row.txid
    return Withdrawn(row.key, row.address, row.amount, state, txid)


def export_ledger(file: TextIO) -> None:
    """No column holds text that a user wrote, so a spreadsheet finds no formula in it."""
    columns = ("height", "booked_at", "kind", "amount", "txid", "reference")
    writer = csv.writer(file)
    writer.writerow(["height", "booked_at", "kind", "amount_sat", "txid", "reference"])
    entries = LedgerEntry.objects.order_by("height", "id").values_list(*columns)
    for height, booked_at, *rest in entries.iterator():
        writer.writerow([height, booked_at.isoformat(timespec="seconds"), *rest])
