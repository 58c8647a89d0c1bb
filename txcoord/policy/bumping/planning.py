"""The state of one decision, which the strategies share."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field

from txcoord.policy.bumping import pricing
from txcoord.policy.bumping.decision import Plan
from txcoord.policy.bumping.exposure import most_offered
from txcoord.policy.bumping.limits import Reservation, SpendLimits, market_cap
from txcoord.policy.bumping.snapshot import Details, Request
from txcoord.policy.bumping.wallet import Wallet
from txcoord.policy.market import highest_rate, lowest_rate, market_rate
from txcoord.policy.mempool import Graph
from txcoord.policy.states import CALLER_PAID, Obstacle
from txcoord.policy.units import FeeRate
from txcoord.rawtx.sizes import SEPARATE_CHILD_VSIZE

SHARED_MONEY = (Obstacle.FUNDING, Obstacle.DAILY_LIMIT)
SHARED = (*SHARED_MONEY, Obstacle.CHAIN_LIMIT)
"""These depend on what other requests have taken."""
LAST_BLOCKS = 2
COMMON_INCREMENT = FeeRate(1000)
"""Nodes before Bitcoin Core 29.1 take no replacement that adds less."""


@dataclass(slots=True)
class Demand:
    """The rate that one request should pay, and how soon."""

    request: Request
    offer: FeeRate
    """What the fee policy wants for it."""
    cap: FeeRate
    """The rate ceiling, or the lower market cap."""
    deadline: int | None
    """Its own deadline, or an earlier one that lets others meet theirs."""
    due: int
    """That deadline, or else the height that it aims at."""
    needed_by: int
    """When it would be due if coins were not scarce."""
    may_bump: bool = True
    details: Details = field(default_factory=Details)

    @property
    def id(self) -> str:
        return self.request.id

    @property
    def txid(self) -> str:
        return self.request.txid

    @property
    def urgency(self) -> tuple[bool, int]:
        return (self.deadline is None, self.due)


class Planning:
    def __init__(
        self,
        wallet: Wallet,
        demands: Mapping[str, Demand],
        reservations: Callable[[], dict[str, Reservation]],
        missing_lanes: int,
    ) -> None:
        snapshot = self.snapshot = wallet.snapshot
        self.wallet, self.demands, self.rules = wallet, demands, snapshot.rules
        self.graph = Graph(snapshot.mempool)
        self.market = market_rate(snapshot.market)
        self.next_block = snapshot.market.mempool or self.market
        self.next_block_at_most = snapshot.market.mempool or highest_rate(snapshot.market)
        self.lanes = [lane for lane in wallet.lanes if lane[0].txid not in snapshot.unread]
        """The lanes that a plan may build on, or take back."""
        self.market_cap = market_cap(snapshot.market, snapshot.rules)
        self.limits = SpendLimits(wallet, self.market, reservations)
        self.missing_lanes = missing_lanes
        self.lacks_a_coin = False
        """Whether a request waits for a coin that one of our transactions holds."""
        self.plans: list[Plan] = []
        self.queue: dict[str, FeeRate] = {}
        """The requests that are still to be served, in order, each with its target rate."""
        self.touched: set[str] = set()
        """The transactions whose descendants or chain limits a plan has changed."""

    def accept(self, plan: Plan) -> None:
        self.plans.append(plan)
        self.limits.book(plan)
        sources = {coin.txid for coin in plan.coins} | {self.demands[t].txid for t in plan.served}
        self.touched |= self.graph.cluster(sources | plan.evicts)
        for request in plan.served:
            self.queue.pop(request, None)

    def is_disturbed(self, demand: Demand) -> bool:
        return not self.touched.isdisjoint(self.graph.ancestors([demand.txid]))

    def paying(self, demand: Demand) -> FeeRate:
        return FeeRate(0) if demand.request.needs_package else self.graph.mining_rate(demand.txid)

    def is_last_call(self, demand: Demand) -> bool:
        return demand.due - self.rules.tip <= LAST_BLOCKS

    def can_skip_a_block(self, demand: Demand) -> bool:
        is_near = demand.deadline is not None and self.is_last_call(demand)
        return not (is_near or demand.request.bump_requested)

    def can_pay_the_market(self, demand: Demand) -> bool:
        return demand.request.can_pay(self.market)

    def gains_by_joining(self, demand: Demand, lead: Demand, rate: FeeRate, vsize: int) -> bool:
        """Whether the lead's `rate` for its `vsize` costs it less than a funding coin of its own.

        Their deadlines must be alike too, or the lead would have to lift it again and again.
        """
        own = self.queue[demand.id]
        left = sorted(max(3, each.due - self.rules.tip) for each in (demand, lead))
        return (
            own <= rate <= demand.cap
            and (rate - own) * vsize <= own * SEPARATE_CHILD_VSIZE
            and left[1] <= 2 * left[0]
        )

    def increment(self, demands: Iterable[Demand]) -> FeeRate:
        """Where a deadline depends on a replacement, it must reach the miners on older nodes."""
        matters = any(
            each.deadline is not None and each.due <= self.rules.tip + 1 for each in demands
        )
        return max(self.rules.relay.increment, COMMON_INCREMENT if matters else FeeRate(0))

    def allowance(self, demand: Demand, group: str) -> int:
        """Return its budget, less the most that its speedups in other groups can cost."""
        request = demand.request
        if group == "anchor" and not request.extra and request.id not in self.wallet.pay_otherwise:
            return request.budget
        offered = most_offered(request.id, request.txid, request.extra, self.snapshot.speedups)
        return max(0, request.budget - sum(offered.values()) + offered.get(group, 0))

    def refund(self, evicts: Iterable[str]) -> int:
        """Return the fees that go back to the funding when these leave the mempool."""
        own = filter(None, map(self.wallet.own.get, evicts))
        return sum(each.fee for each in own if each.purpose not in CALLER_PAID)

    def cap_obstacle(self, cap: FeeRate) -> Obstacle:
        return Obstacle.CEILING if cap >= self.rules.ceiling else Obstacle.MARKET_CAP

    def least_rate(self, payers: Iterable[Demand], obstacle: Obstacle) -> FeeRate:
        """Return the lowest rate that is worth paying where a limit forbids the full offer."""
        payers, never = list(payers), self.rules.ceiling
        least = max(self.rules.relay.floor, *(pricing.real_rise(self.paying(p)) for p in payers))
        if obstacle in SHARED_MONEY:
            # Shared money is not emptied for a rate that would not confirm anyway.
            if payers[0].deadline is None:
                return never
            is_due = payers[0].due <= self.rules.tip + 1
            return max(least, lowest_rate(self.snapshot.market) if is_due else self.market)
        return never if obstacle == Obstacle.CHAIN_LIMIT else least

    def rivals(self, demand: Demand, outpoints: Iterable[str] = ()) -> set[str]:
        """Return what spends its inputs, or these outputs, in the mempool."""
        spenders = self.snapshot.spenders
        found = {spenders.get(each, demand.txid) for each in (*demand.details.spends, *outpoints)}
        return found - {demand.txid}

    def may_evict(self, demand: Demand, rivals: Iterable[str]) -> bool:
        """Only a caller's `bump` settles a contest between two managed transactions."""
        request, graph, managed = demand.request, self.graph, self.snapshot.managed
        if request.bump_requested and request.needs_package:
            return True
        for txid in managed.keys() & graph.descendants(rivals):
            # A child in a TRUC parent's one place cannot confirm before it, and is sent again
            # after it. It stays only where the next block is its last, and should take the two.
            if not request.truc or txid not in graph.children(demand.txid):
                return False
            deadline = managed[txid]
            is_due = deadline is not None and deadline <= self.rules.tip + 1
            if is_due and graph.mining_rate(txid) >= self.market:
                return False
        return True
