"""What the database says of the funding: what is held, what is spoken for, what was spent."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import timedelta
from functools import partial, reduce
from operator import or_

from django.db.models import Exists, OuterRef, Q, QuerySet, Sum
from django.db.models.expressions import RawSQL
from django.db.models.functions import Now

from txcoord.conf import Settings
from txcoord.engine.services import Scripts
from txcoord.models import (
    DUE_HEIGHT,
    ChainState,
    Coin,
    Input,
    Intent,
    LedgerEntry,
    Share,
    Speedup,
    Transaction,
)
from txcoord.policy.bumping import limits, snapshot
from txcoord.policy.bumping.exposure import most_offered
from txcoord.policy.bumping.strategies import STRATEGIES
from txcoord.policy.relay import COINBASE_MATURITY
from txcoord.policy.states import (
    SPEEDUP_OPEN,
    UNCONFIRMED,
    Booking,
    Purpose,
    SpeedupState,
    State,
    Wait,
)
from txcoord.policy.units import FeeRate
from txcoord.rawtx import Outpoint, decode
from txcoord.signals import counting_on_funding

_UNWEIGHED = partial(snapshot.Coin, weight=0)
DAY = timedelta(days=1)
MAX_COINS = 1000
"""Only the largest this many are looked at. Merging brings the rest into view."""
FUNDED_WAYS = [way for way, each in STRATEGIES.items() if each.uses_funding]
USES_FUNDING = reduce(or_, (Q(ways__contains=way) for way in FUNDED_WAYS))
# A row for each share would cost more than all the rest of a pass.
_AMOUNTS = RawSQL(
    "SELECT coalesce(json_object_agg(txid, amount ORDER BY id), '{}') FROM txcoord_share "
    "WHERE speedup_id = txcoord_speedup.id",
    (),
)


def held() -> int:
    return total(Coin.objects.held())


def spendable_coins(scripts: Scripts | None, tip: int) -> list[Coin]:
    """Return the confirmed, mature coins of our keys, in the order of the queue."""
    largest = _spendable(scripts, tip).order_by("-amount")[:MAX_COINS] if scripts else ()
    return sorted(largest, key=lambda row: (row.position, row.id))


def available(scripts: Scripts | None, tip: int, speedups: Iterable[Speedup]) -> int:
    """Return what our keys can spend, less what our transactions in the mempool take from it."""
    coins = _spendable(scripts, tip) if scripts else Coin.objects.held()
    live = [row for row in speedups if row.state == SpeedupState.IN_MEMPOOL]
    change: int = sum(amount for row in live for _, amount in row.change)
    taken: int = sum(amount for row in live for _, amount in row.funding)
    return max(0, total(coins) + change - taken)


def coins_of_our_keys(scripts: Scripts | None) -> QuerySet[Coin]:
    """A process that knows no addresses takes all the held coins to be spendable."""
    if scripts is None:
        return Coin.objects.held()
    return Coin.objects.held().filter(script__in=[script.hex() for script in scripts.every])


def total(coins: QuerySet[Coin]) -> int:
    return int(coins.aggregate(total=Sum("amount", default=0))["total"])


def _spendable(scripts: Scripts, tip: int) -> QuerySet[Coin]:
    mature = Q(coinbase=False) | Q(height__lte=tip + 1 - COINBASE_MATURITY)
    return coins_of_our_keys(scripts).filter(mature)


def change_scripts(speedups: Iterable[Speedup]) -> dict[str, bytes]:
    """Return the script of each change output that a further speedup may spend unconfirmed."""
    rows = Speedup.objects.filter(id__in=[row.id for row in speedups if row.change])
    found: dict[str, bytes] = {}
    for raw, change in rows.exclude(raw=b"").values_list("raw", "change"):
        outputs = decode(bytes(raw)).outputs
        found |= {each: outputs[Outpoint.parse(each).vout].script for each, _ in change}
    return found


def funding_fees_since(period: timedelta) -> int:
    return fees_today(0, period)[1]


def fees_today(final_height: int, period: timedelta = DAY) -> tuple[int, int]:
    """Return the fees that are final, from whoever's coins, and all that the funding has paid."""
    entries = LedgerEntry.objects.filter(
        kind__in=(Booking.FEE, Booking.CONTRIBUTION), booked_at__gte=Now() - period
    )
    is_final = Q(kind=Booking.FEE, height__lte=final_height)
    sums = entries.aggregate(final=Sum("amount", filter=is_final), net=Sum("amount"))
    return -int(sums["final"] or 0), -int(sums["net"] or 0)


def allowances(
    limits: Mapping[str, int],
    final_height: int,
    rows: Iterable[Intent],
    speedups: Iterable[Speedup],
) -> tuple[snapshot.Allowance, ...]:
    """Describe each account that has a daily limit of its own."""
    if not limits:
        return ()
    pays = Q(txid__in={txid for row in speedups for txid in row.amounts})
    stored = Transaction.objects.filter(pays | Q(state__in=UNCONFIRMED), account__in=limits)
    accounts = dict(stored.values_list("txid", "account")) | {row.txid: row.account for row in rows}
    final = LedgerEntry.objects.filter(
        kind=Booking.FEE, booked_at__gte=Now() - DAY, height__lte=final_height
    )
    fees = dict(final.values_list("account").annotate(Sum("amount")))  # They are negative.
    return tuple(
        snapshot.Allowance(
            limit + fees.get(name, 0), frozenset(t for t, each in accounts.items() if each == name)
        )
        for name, limit in limits.items()
    )


def open_speedup_rows() -> QuerySet[Speedup]:
    """Return them oldest first, so that each comes after those whose change it spends."""
    return Speedup.objects.filter(state__in=SPEEDUP_OPEN).defer("raw").order_by("id")


def open_speedups() -> list[Speedup]:
    """Return them in that order, with their shares and withdrawals."""
    rows = open_speedup_rows().annotate(amounts=_AMOUNTS)  # type: ignore[no-redef]
    return list(rows.select_related("withdrawal"))


def speedup_value(
    row: Speedup, coin: Callable[[str, int], snapshot.Coin] = _UNWEIGHED
) -> snapshot.Speedup:
    return snapshot.Speedup(
        txid=row.txid,
        purpose=Purpose(row.purpose),
        root=row.root,
        fee=row.fee,
        rate=FeeRate(row.rate),
        state=SpeedupState(row.state),
        built_height=row.built_height,
        funding=tuple(coin(*pair) for pair in row.funding),
        parents=tuple(row.parent_txids),
        change=tuple(coin(*pair) for pair in row.change),
        shares=row.amounts,
        one_parent_one_child=row.one_parent_one_child,
        withdrawal=row.withdrawal.key if row.withdrawal else None,
    )


def offered_for(rows: Sequence[Transaction]) -> dict[str, int]:
    """Return the most that each pays beyond its first version, whichever speedups are mined."""
    shares = Share.objects.filter(txid__in=[r.txid for r in rows], speedup__state__in=SPEEDUP_OPEN)
    payers = set(shares.values_list("txid", flat=True))
    speedups = list(map(speedup_value, open_speedups())) if payers else []

    def offered(row: Transaction) -> int:
        if row.txid in payers:
            return sum(most_offered(row.txid, row.working_txid, row.extra or 0, speedups).values())
        return max(0, row.extra or 0) if row.state != State.FINALIZED else 0

    return {row.txid: offered(row) for row in rows}


def final_fees(txids: Sequence[str]) -> dict[str, int]:
    """Return what each has paid for coins that were cut or taken back, and are final.

    These are mined without it, so they leave the open speedups while it still waits.
    """
    still_open = Speedup.objects.filter(txid=OuterRef("reference"), state__in=SPEEDUP_OPEN)
    fees = LedgerEntry.objects.filter(~Exists(still_open), kind=Booking.FEE, txid__in=txids)
    return dict(fees.values_list("txid").annotate(total=-Sum("amount"))) if txids else {}


def commitments(
    settings: Settings, tip: int, speedups: Iterable[Speedup]
) -> tuple[snapshot.Commitment, ...]:
    offered: Counter[str] = Counter()
    for row in speedups:
        if row.state == SpeedupState.IN_MEMPOOL:
            offered.update(row.amounts)
    alive = Transaction.objects.filter(
        USES_FUNDING, state__in=UNCONFIRMED, abandoned=False, conflict_height__isnull=True
    )
    has_deadline = Q(due__isnull=False) | Q(deadline_blocks__isnull=False)
    # One that is still held when its deadline has passed counts on nothing.
    is_over = Q(due__lte=tip, attempted=False) | Q(
        waiting__in=(Wait.TOO_LATE, Wait.PARENT_ABANDONED)
    )
    rows = alive.alias(due=DUE_HEIGHT).filter(has_deadline).exclude(is_over)
    return tuple(
        snapshot.Commitment(
            vsize,
            settings.default_budget if budget is None else budget,
            budget is not None,
            offered[txid],
        )
        for txid, vsize, budget in rows.values_list("txid", "vsize", "budget")
    )


def committed(settings: Settings, chain: ChainState, speedups: Iterable[Speedup]) -> int:
    """Return the most that open deadlines and swaps may still ask, at the last pass's market."""
    market = FeeRate(chain.market_rate or settings.fallback_rate * 1000)
    ceiling = FeeRate(settings.max_rate * 1000)
    cap = limits.cap_at(market, settings.market_multiple, ceiling)
    deadlines = commitments(settings, chain.height or 0, speedups)
    return limits.committed(deadlines, cap, ceiling) + promised()


def promised() -> int:
    """Return what other apps count on, such as the fees of open swaps."""
    return sum(int(amount or 0) for _, amount in counting_on_funding.send(None))


def claimed(outpoints: Iterable[str]) -> set[str]:
    """Return those that a managed transaction spends, and that are therefore never ours to take."""
    if not (wanted := list(outpoints)):
        return set()
    alive = Transaction.objects.exclude(state=State.FAILED).filter(txid=OuterRef("txid"))
    inputs = Input.objects.filter(Exists(alive), outpoint__in=wanted, managed=True)
    return set(inputs.values_list("outpoint", flat=True))
