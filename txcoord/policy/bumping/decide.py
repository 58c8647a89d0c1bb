"""Serve the requests that pay too little, the earliest deadline first, each in its cheapest way."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from functools import partial

from txcoord.policy.bumping import pricing, wallet_operations
from txcoord.policy.bumping.decision import Decision, Plan, Quote
from txcoord.policy.bumping.demand import Selection, reservations, select_bump_candidates
from txcoord.policy.bumping.planning import SHARED, Demand, Planning
from txcoord.policy.bumping.portions import most_plans
from txcoord.policy.bumping.snapshot import Snapshot
from txcoord.policy.bumping.strategies import STRATEGIES
from txcoord.policy.bumping.strategies.base import Strategy
from txcoord.policy.bumping.wallet import Wallet
from txcoord.policy.fees import FeePolicy
from txcoord.policy.market import market_rate
from txcoord.policy.mempool import MAX_CHAIN
from txcoord.policy.states import CHILDREN, VERSIONS, Obstacle, Purpose
from txcoord.policy.units import FeeRate, fee_for
from txcoord.rawtx.sizes import TYPICAL_CHILD_VSIZE

MAX_SHORTAGES = 30
"""Once this many of a kind lack a coin or the money, the less urgent of that kind do too."""


def decide(snapshot: Snapshot, policy: FeePolicy, selection: Selection | None = None) -> Decision:
    """A `selection` that was made from the same requests saves making it again."""
    selection = selection or select_bump_candidates(snapshot, policy, snapshot.details)
    wallet = Wallet(snapshot)
    demands = {key: each for key, each in selection.demands.items() if key in snapshot.details}
    for key, demand in demands.items():
        demand.details = snapshot.details[key]
    schedule = selection.schedule
    reserved = partial(reservations, wallet, schedule, market_rate(snapshot.market))
    planning = Planning(wallet, demands, reserved, schedule.missing_lanes)
    decision = Decision(
        planning.plans,
        offers={key: demand.offer for key, demand in demands.items()},
        obstacles=dict.fromkeys(selection.unblocked_ids),
    )

    if snapshot.rules.may_spend and (
        split := wallet_operations.grow_lanes(planning, schedule, policy)
    ):
        planning.accept(split)
    _Planner(planning, decision).serve_all()
    decision.is_cut_short = bool(planning.queue)
    if not snapshot.rules.may_spend:
        keys = (each.key for each in snapshot.withdrawals)
        decision.withdrawal_obstacles = dict.fromkeys(keys, Obstacle.PAUSED)
    elif not (planning.plans or snapshot.is_partial):
        wallet_operations.plan_next(planning, policy, decision)
    return decision


class _Planner:
    def __init__(self, planning: Planning, decision: Decision) -> None:
        self.planning, self.obstacles = planning, decision.obstacles
        self.strategies = {way: strategy(planning) for way, strategy in STRATEGIES.items()}
        purposes = {each.purpose for each in planning.wallet.live}
        purposes.update(each.purpose for each in planning.plans)
        self.has_split = Purpose.SPLIT in purposes
        self.usable: dict[str, list[Strategy]] = {}

    def serve_all(self) -> None:
        planning = self.planning
        shortages_of: dict[Hashable, list[Obstacle]] = defaultdict(list)
        targets = {key: rate for key, d in planning.demands.items() if (rate := self._target(d))}
        for key in sorted(targets, key=lambda key: self._rank(planning.demands[key], targets[key])):
            planning.queue[key] = targets[key]

        # The pass ends then, so that its plans are sent and new work is seen. The next goes on.
        limit = most_plans(len(planning.snapshot.requests))
        while planning.queue and len(planning.plans) < limit:
            demand = planning.demands[next(iter(planning.queue))]
            if self._joins_the_next_portion(demand):
                return
            target = planning.queue[demand.id]
            needs_funding = all(each.uses_funding for each in self.usable[demand.id])
            shortages = shortages_of[self._kind(demand)]
            if planning.is_disturbed(demand):
                quote = Quote()
            elif needs_funding and len(shortages) >= MAX_SHORTAGES:
                quote = Quote(None, shortages[-1])
            else:
                quote = self._cheapest(demand)
                if quote == Quote(None, Obstacle.FUNDING) and self._coins_are_busy(demand):
                    quote, planning.lacks_a_coin = Quote(None, Obstacle.CHAIN_LIMIT), True
                if needs_funding and not quote.plan and quote.obstacle and quote.obstacle in SHARED:
                    shortages.append(quote.obstacle)
            if quote == Quote(None, Obstacle.CHAIN_LIMIT) and self._is_futile(demand, target):
                quote = Quote(None, self._own_limit(demand, target))  # No coin would get it mined.
            if quote.plan:
                self._accept(quote.plan, quote.obstacle)
                shortages_of.clear()
            # What this pass has planned may free a lane, so then the next one decides.
            elif quote.obstacle and not (quote.obstacle in SHARED and planning.plans):
                self.obstacles[demand.id] = quote.obstacle
            elif not planning.plans:  # What it needs is on its way, as a coin that is being cut.
                is_short = target < demand.offer
                self.obstacles[demand.id] = self._own_limit(demand, target) if is_short else None
            planning.queue.pop(demand.id, None)

    def _joins_the_next_portion(self, demand: Demand) -> bool:
        """The few that a portion's batches leave over share their child with the next portion."""
        planning = self.planning
        are_few = planning.snapshot.is_partial and len(planning.queue) < MAX_CHAIN
        follows_a_batch = any(len(plan.anchors) > 1 for plan in planning.plans[-1:])
        is_alone = demand.request.one_parent_one_child(planning.rules.relay.floor)
        return are_few and follows_a_batch and Purpose.CPFP in demand.request.ways and not is_alone

    def _kind(self, demand: Demand) -> Hashable:
        """Requests of one kind want the same sort of coin, and like sums from the same limits."""
        request, snapshot = demand.request, self.planning.snapshot
        return (
            request.ways,
            request.one_parent_one_child(snapshot.rules.relay.floor),
            tuple(request.id in account.requests for account in snapshot.funding.allowances),
            fee_for(self.planning.queue[demand.id], request.vsize).bit_length(),
        )

    def _is_futile(self, demand: Demand, target: FeeRate) -> bool:
        return target < min(demand.offer, self.planning.market)

    def _target(self, demand: Demand) -> FeeRate | None:
        """Return the rate that its own limits allow, if that is worth a speedup now."""
        planning = self.planning
        paying = planning.paying(demand)
        if demand.offer <= paying:
            self.obstacles[demand.id] = None
            return None
        if not demand.may_bump:
            return None
        if obstacle := self._find_strategies(demand):
            self.obstacles[demand.id] = obstacle
            return None
        affordable = max(each.affordable(demand) for each in self.usable[demand.id])
        target = min(demand.offer, demand.cap, affordable)
        if target < max(min(demand.offer, pricing.real_rise(paying)), planning.rules.relay.floor):
            self.obstacles[demand.id] = self._own_limit(demand, target)
            return None
        return target

    def _find_strategies(self, demand: Demand) -> Obstacle | None:
        """Note the strategies that can serve it, or return why none can."""
        obstacles = {
            way: demand.details.blocked.get(way) or self.strategies[way].obstacle(demand)
            for way in demand.request.ways
        }
        usable = self.usable[demand.id] = [
            self.strategies[w] for w, o in obstacles.items() if not o
        ]
        # A signer that is away for a moment is no reason to pay for more bytes.
        if Obstacle.SIGNER in obstacles.values() and not self.planning.is_last_call(demand):
            usable[:] = [each for each in usable if not each.added_vsize]
            return None if usable else Obstacle.SIGNER
        if not usable:
            return _most_telling([*obstacles.values()]) or Obstacle.NO_ANCHOR
        return None if self.planning.rules.may_spend else Obstacle.PAUSED

    def _rank(self, demand: Demand, target: FeeRate) -> tuple[object, ...]:
        """One that cannot reach the market goes last, and a child before the parents it lifts.

        One that needs a confirmed coin goes before one that can follow on from a split.
        """
        planning = self.planning
        depth = len(planning.graph.entries[demand.txid].parents) and len(
            planning.graph.ancestors([demand.txid])
        )
        return (
            self._is_futile(demand, target),
            demand.urgency,
            demand.needed_by,
            self.has_split and not demand.request.one_parent_one_child(planning.rules.relay.floor),
            -target,
            -depth,
            demand.id,
        )

    def _cheapest(self, demand: Demand) -> Quote:
        target, strategies = self.planning.queue[demand.id], self.usable[demand.id]
        quotes = [each.quote(demand, min(target, each.affordable(demand))) for each in strategies]
        plans = [quote.plan for quote in quotes if quote.plan]
        if len(quotes) == 1:
            return quotes[0]
        if not plans:
            return Quote(None, _most_telling([quote.obstacle for quote in quotes]))
        good = pricing.as_good_as_the_best(plans, demand.offer)
        plan = min(good, key=lambda plan: self._cost_to(demand, plan))
        return next(quote for quote in quotes if quote.plan is plan)

    def _coins_are_busy(self, demand: Demand) -> bool:
        """Whether the funding would suffice, if it were not the change of our own transactions."""
        planning, request = self.planning, demand.request
        needed = fee_for(planning.queue[demand.id], request.vsize + TYPICAL_CHILD_VSIZE)
        free = sum(coin.amount for coin in planning.limits.free)
        return free < needed <= planning.limits.spare(demand.deadline)

    def _cost_to(self, demand: Demand, plan: Plan) -> int:
        """Return all that the request pays beyond its first fee, if it is mined with this plan."""
        share, request = plan.shares.get(demand.id, 0), demand.request
        if plan.purpose in VERSIONS:
            return share - plan.rebate
        if plan.purpose not in CHILDREN:  # It only provides a coin, and the fee is yet to come.
            share += fee_for(self.planning.queue[demand.id], request.vsize + TYPICAL_CHILD_VSIZE)
        kept = (s for s in self.planning.wallet.live if s.txid not in plan.evicts)
        children = sum(s.shares.get(demand.id, 0) for s in kept if s.purpose in CHILDREN)
        return request.extra + children + share

    def _accept(self, plan: Plan, obstacle: Obstacle | None) -> None:
        planning = self.planning
        for demand in (planning.demands[key] for key in plan.payers):
            own_limit = self._own_limit(demand, planning.queue.get(demand.id, demand.offer))
            self.obstacles[demand.id] = (
                (obstacle or own_limit) if plan.rate < demand.offer else None
            )
        planning.accept(plan)

    def _own_limit(self, demand: Demand, target: FeeRate) -> Obstacle:
        return Obstacle.BUDGET if target < demand.cap else self.planning.cap_obstacle(demand.cap)


def _most_telling(obstacles: Sequence[Obstacle | None]) -> Obstacle | None:
    """Of the obstacles of several ways, prefer one that the operator can remove."""
    fixed = (Obstacle.DESCENDANT, Obstacle.NO_ANCHOR, Obstacle.LADDER)
    return min(filter(None, obstacles), key=lambda each: each in fixed, default=None)
