"""The limits that requests share: the market cap, the daily limit, and what deadlines keep."""

from collections import ChainMap, Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import cache, cached_property
from typing import NamedTuple

from txcoord.policy.bumping.decision import Plan
from txcoord.policy.bumping.exposure import Exposure
from txcoord.policy.bumping.snapshot import Allowance, Commitment, Rules, Speedup
from txcoord.policy.bumping.wallet import Wallet
from txcoord.policy.market import Market, highest_rate
from txcoord.policy.states import CALLER_PAID, Obstacle
from txcoord.policy.units import FeeRate, fee_for
from txcoord.rawtx.sizes import TYPICAL_CHILD_VSIZE

SMALL_PACKAGE_VSIZE = 300
LEAST_CAPPED_MARKET = FeeRate(1000)
"""A multiple of a cheaper market would forbid a ladder's first step, or one replacement."""


def market_cap(market: Market, rules: Rules) -> FeeRate:
    """Return the highest rate for a request that lacks a deadline or a budget of its own."""
    return cap_at(highest_rate(market), rules.market_multiple, rules.ceiling)


def cap_at(rate: FeeRate, multiple: int, ceiling: FeeRate) -> FeeRate:
    return min(ceiling, FeeRate(max(rate, LEAST_CAPPED_MARKET) * multiple))


def reserve(funding: int, percent: int, market: FeeRate) -> int:
    """Return the share of the funding that is kept for deadlines which are yet to come.

    `funding` includes today's fees, so that the reserve does not shrink with each one paid.
    """
    kept = funding * percent // 100
    # One too small to lift even a small transaction would only keep the rest from being used.
    return kept if kept >= fee_for(market, SMALL_PACKAGE_VSIZE) else 0


def committed(commitments: Iterable[Commitment], cap: FeeRate, ceiling: FeeRate) -> int:
    """Return the most that the open deadlines may still ask of the funding."""
    total = 0
    for each in commitments:
        most = fee_for(ceiling if each.has_own_budget else cap, each.vsize + TYPICAL_CHILD_VSIZE)
        total += max(0, min(most, each.budget) - each.offered)
    return total


class Reservation(NamedTuple):
    """What one deadline would still cost at the going rate."""

    deadline: int
    amount: int
    from_funding: int


class _Kept:
    """What the deadlines that no plan has served yet would still cost."""

    def __init__(self, reservations: dict[str, Reservation]) -> None:
        self.reservations = reservations
        self._daily: Counter[int] = Counter()
        self._funding: Counter[int] = Counter()
        for each in reservations.values():
            self._daily[each.deadline] += each.amount
            self._funding[each.deadline] += each.from_funding

    def release(self, served: Iterable[str]) -> None:
        for request in served:
            if each := self.reservations.pop(request, None):
                self._daily[each.deadline] -= each.amount
                self._funding[each.deadline] -= each.from_funding

    def before(self, deadline: int | None, served: Iterable[str]) -> tuple[int, int]:
        """Return what the others' earlier deadlines keep of the daily limit, and of the funding."""
        earlier = [each for each in self._daily if deadline is None or each < deadline]
        daily = sum(map(self._daily.__getitem__, earlier))
        funding = sum(map(self._funding.__getitem__, earlier))
        for each in filter(None, map(self.reservations.get, served)):
            if deadline is None or each.deadline < deadline:
                daily, funding = daily - each.amount, funding - each.from_funding
        return daily, funding


class _AccountRoom:
    """Counts an account's shares against its daily limit, as whole fees count against the total."""

    def __init__(
        self,
        allowance: Allowance,
        speedups: Iterable[Speedup],
        reservations: Mapping[str, Reservation],
    ) -> None:
        self._part_of = allowance.part_of
        self._exposure = Exposure(
            replace(each, fee=self._part_of(each.shares)) for each in speedups
        )
        self.room = allowance.left - self._exposure.total
        # Its deadlines keep no more from other accounts than it may spend.
        own, left = {}, max(0, self.room)
        for key in sorted(
            reservations.keys() & allowance.requests, key=lambda k: (reservations[k], k)
        ):
            deadline, amount, from_funding = reservations[key]
            own[key] = Reservation(deadline, min(amount, left), min(from_funding, left))
            left -= own[key].amount
        self.kept = _Kept(own)

    def added_by(self, plan: Plan) -> int:
        return self._exposure.added_by(plan.root, self._part_of(plan.shares))

    def allows(self, plan: Plan, deadline: int | None) -> bool:
        kept, _ = self.kept.before(deadline, plan.served)
        return self.added_by(plan) <= max(0, self.room - kept)


class SpendLimits:
    """Tracks what is left to spend, as one decision adds its plans."""

    def __init__(
        self, wallet: Wallet, market: FeeRate, reservations: Callable[[], dict[str, Reservation]]
    ) -> None:
        snapshot = self._snapshot = wallet.snapshot
        rules, funding = snapshot.rules, snapshot.funding
        self.free = wallet.free
        self.available = sum(coin.amount for coin in (*wallet.free, *wallet.unspent_change))
        self._exposure = Exposure(snapshot.speedups)
        self._daily_room = rules.daily_limit - funding.final_fees_today - self._exposure.total
        offered = sum(each.fee for each in wallet.live if each.purpose not in CALLER_PAID)
        before_today = self.available + funding.funding_fees_today + offered
        self._reserve = reserve(before_today, rules.reserve_percent, market)
        self._reservations = cache(reservations)  # Most decisions plan nothing, and never ask.

    def check(self, plan: Plan, deadline: int | None) -> Obstacle | None:
        """Return the limit that forbids a plan. It must leave enough for earlier deadlines."""
        rules = self._snapshot.rules
        daily, funding = self._kept.before(deadline, plan.served)
        if deadline is None:
            daily = max(daily, rules.daily_limit * rules.reserve_percent // 100)
            # The reserve is no reason to refuse an operator, or to leave coins in disorder.
            funding = max(funding, self._committed, self._reserve if plan.payers else 0)

        added = self._exposure.added_by(plan.root, plan.fee)
        if added and added > self._daily_room - daily:
            return Obstacle.DAILY_LIMIT
        if not all(account.allows(plan, deadline) for account in self._accounts):
            return Obstacle.DAILY_LIMIT
        if plan.coins and funding and self.available - plan.cost - plan.payout < funding:
            return Obstacle.FUNDING
        return None

    def spare(self, deadline: int | None) -> int:
        """Return the funding that a request with this deadline need not leave to others."""
        _, kept = self._kept.before(deadline, ())
        if deadline is None:
            kept = max(kept, self._committed, self._reserve)
        return self.available - kept

    def book(self, plan: Plan) -> None:
        taken = set(plan.coins)
        self.free = tuple(coin for coin in self.free if coin not in taken)
        self.available -= plan.cost + plan.payout
        self._daily_room -= self._exposure.added_by(plan.root, plan.fee)
        self._kept.release(plan.served)
        for account in self._accounts:
            account.room -= account.added_by(plan)
            account.kept.release(plan.served)

    @cached_property
    def _kept(self) -> _Kept:
        within_accounts = (each.kept.reservations for each in self._accounts)
        return _Kept(dict(ChainMap(*within_accounts, self._reservations())))

    @cached_property
    def _accounts(self) -> list[_AccountRoom]:
        snapshot = self._snapshot
        allowances = snapshot.funding.allowances
        return [_AccountRoom(each, snapshot.speedups, self._reservations()) for each in allowances]

    @cached_property
    def _committed(self) -> int:
        snapshot = self._snapshot
        cap, funding = market_cap(snapshot.market, snapshot.rules), snapshot.funding
        return committed(funding.commitments, cap, snapshot.rules.ceiling) + funding.promised
