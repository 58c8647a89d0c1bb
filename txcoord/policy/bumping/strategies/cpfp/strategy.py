"""Choose which parents share a child, and the cheapest shape for it."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from itertools import islice

from txcoord.policy.bumping import pricing
from txcoord.policy.bumping.decision import Plan, Quote
from txcoord.policy.bumping.planning import SHARED, SHARED_MONEY, Demand, Planning
from txcoord.policy.bumping.snapshot import Coin
from txcoord.policy.bumping.strategies.base import Strategy
from txcoord.policy.bumping.strategies.cpfp.drafts import Draft, Drafter, Parent
from txcoord.policy.bumping.strategies.cpfp.quotes import Quoter
from txcoord.policy.bumping.strategies.cpfp.reclaim import MAX_OUTPUTS, Reclaimer
from txcoord.policy.bumping.wallet import Lane
from txcoord.policy.mempool import MAX_CHAIN
from txcoord.policy.states import Obstacle, Purpose
from txcoord.policy.units import FeeRate, Sats, fee_for, rate_of
from txcoord.rawtx import txid_of
from txcoord.rawtx.sizes import SEPARATE_CHILD_VSIZE, TYPICAL_CHILD_VSIZE

BATCH_CANDIDATES = 60
FOLLOW_ON_CANDIDATES = 4


class Cpfp(Strategy):
    way = Purpose.CPFP
    added_vsize = TYPICAL_CHILD_VSIZE
    uses_funding = True

    def __init__(self, planning: Planning) -> None:
        super().__init__(planning)
        parents = filter(None, map(self._parent, planning.demands.values()))
        self.parents = {parent.txid: parent for parent in parents}
        self.drafter, self.quoter = Drafter(planning, self.parents), Quoter(self)
        self.reclaimer = Reclaimer(planning, self.drafter)
        self._held_back: set[str] = set()
        """Those whose batch was refused the last coin. The last of them must not take it alone."""

    def obstacle(self, demand: Demand) -> Obstacle | None:
        if demand.txid in self.parents:
            return None
        anchor = demand.details.anchor
        is_free = anchor and anchor.coin.outpoint not in self.planning.snapshot.claimed
        return Obstacle.RIVAL if is_free and demand.request.needs_package else Obstacle.NO_ANCHOR

    def affordable(self, demand: Demand) -> FeeRate:
        request, anchor = demand.request, self.parents[demand.txid].anchor.coin
        vsize = self.graph.entries[demand.txid].vsize + anchor.weight // 4
        return rate_of(Sats(request.fee + request.budget), vsize)

    def quote(self, demand: Demand, rate: FeeRate) -> Quote:
        first = self.parents[demand.txid]
        lane = self.planning.wallet.lane_of.get(first.txid)
        unserved: set[Parent] = set()
        while True:
            group = self._group(first, lane, unserved)
            quote = self._choose(group, lane)
            while quote.obstacle in SHARED_MONEY and len(group) > 1:
                # The going rate for all that are due together comes before a margin for some.
                if quote.plan and len({parent.demand.urgency for parent in group}) == 1:
                    break
                group = group[: len(group) // 2]
                quote = self._choose(group, lane)
            if quote.plan or group[0] is first:
                return quote
            # A greedier neighbour that cannot be served must not stand in the way.
            unserved.add(group[0])

    def _parent(self, demand: Demand) -> Parent | None:
        planning, request, anchor = self.planning, demand.request, demand.details.anchor
        if anchor is None or anchor.coin.outpoint in planning.snapshot.claimed:
            return None
        rivals = planning.rivals(demand, [anchor.coin.outpoint])
        if request.truc:  # It has room for one child, whichever output that spends.
            rivals |= self.graph.children(demand.txid)
        lane = planning.wallet.lane_of.get(demand.txid, ())
        rivals -= {child.txid for child in lane}
        if rivals and not planning.may_evict(demand, rivals):
            return None
        spenders, coins = planning.snapshot.spenders, planning.wallet.coins
        taken = tuple(c for o, c in coins.items() if spenders.get(o) in rivals) if rivals else ()
        alone = request.one_parent_one_child(self.rules.relay.floor)
        return Parent(demand, anchor, alone, frozenset(rivals), taken)

    def _target(self, parent: Parent) -> FeeRate:
        return min(self.planning.queue[parent.demand.id], self.affordable(parent.demand))

    def _group(self, first: Parent, lane: Lane | None, unserved: set[Parent]) -> list[Parent]:
        """Return the parents that should share a child, led by the one that sets its rate."""
        planning = self.planning
        if lane:
            mates = [p for p in self.drafter.parents_of(lane) if p.demand.id in planning.queue]
            mates = [p for p in mates if p is first or (self._is_ready(p) and p not in unserved)]
            lead = max(mates, key=self._target)
        elif not first.batches:
            return [first]
        else:
            lead = first
            nearest = (planning.demands[each] for each in islice(planning.queue, BATCH_CANDIDATES))
            # One that has another way to pay is asked on its own turn, since that is cheaper.
            anchored = (self.parents.get(d.txid) for d in nearest if len(d.request.ways) == 1)
            mates = [
                p
                for p in anchored
                if p and p.batches and p.txid not in planning.wallet.lane_of and self._is_ready(p)
            ]
        rate = self._target(lead)
        return [lead, *(p for p in mates if p is not lead and self._gains(p, lead, rate))]

    def _is_ready(self, parent: Parent) -> bool:
        demand = parent.demand
        return self.way not in demand.details.blocked and not self.planning.is_disturbed(demand)

    def _gains(self, parent: Parent, lead: Parent, rate: FeeRate) -> bool:
        vsize = self.graph.entries[parent.txid].vsize + parent.anchor.coin.weight // 4
        return self.planning.gains_by_joining(parent.demand, lead.demand, rate, vsize)

    def _choose(self, group: Sequence[Parent], lane: Lane | None) -> Quote:
        lead, target = group[0], self._target(group[0])
        if lane:
            change = [
                c for c in self.planning.wallet.open_change if c.txid not in self.planning.touched
            ]
            drafts = list(self.drafter.bumps(group, lane, change))
            return self._cheapest(lead, [(d, self.quoter.best(d, target)) for d in drafts])[1]

        draft = self.drafter.on_confirmed_coins(group)
        first = self.quoter.best(draft, target)
        quotes = [(draft, self._sparing_lanes(first, lead))]
        plan, obstacle = quotes[0][1].plan, quotes[0][1].obstacle
        # One that leaves a free coin to others has no reason to take one back.
        leaves_a_coin = bool(first.plan and not plan and lead.batches)
        if leaves_a_coin:
            self._held_back.update(parent.demand.id for parent in draft.parents)
        if obstacle or not plan or len(plan.coins) > 1 or self._is_last_resort(plan, lead):
            others = self._drafts_on_busy_coins(group, draft, target)
            quotes += [(d, self._sparing_lanes(self.quoter.best(d, target), lead)) for d in others]
        draft, quote = self._cheapest(lead, quotes)
        wider = self._with_new_lanes(draft, quote.plan) if quote.plan else draft
        if wider.outputs > draft.outputs and not quote.obstacle:
            split = self.quoter.at(wider, target)
            quote = Quote(split) if isinstance(split, Plan) else quote
        if not leaves_a_coin and (reclaim := self._reclaim(lead, target, quote)):
            return Quote(reclaim)
        if quote.obstacle == Obstacle.CHAIN_LIMIT and self._is_pinned(lead):
            return Quote(quote.plan, Obstacle.PINNED)
        return quote

    def _drafts_on_busy_coins(
        self, group: Sequence[Parent], first: Draft, target: FeeRate
    ) -> list[Draft]:
        lead, planning = group[0], self.planning
        if lead.demand.request.needs_package and self._is_pressing(lead, target):
            return list(self.reclaimer.packages(first, lead))
        if lead.one_parent_one_child or lead.rivals:
            return []
        change = (coin for coin in self._change_to_follow if coin.txid not in planning.touched)
        return [self.drafter.on_change(group, c) for c in islice(change, FOLLOW_ON_CANDIDATES)]

    @cached_property
    def _change_to_follow(self) -> list[Coin]:
        """The largest open change of each transaction with room, the cheapest to lift first."""
        graph, planning = self.graph, self.planning
        known = (c for c in planning.wallet.open_change if c.txid not in planning.snapshot.unread)
        by_size = sorted(known, key=lambda coin: coin.amount)
        largest = {coin.txid: coin for coin in by_size}.values()
        with_room = [c for c in largest if graph.admits([c.txid], TYPICAL_CHILD_VSIZE)]
        return sorted(with_room, key=lambda c: pricing.shortfall(graph, [c.txid], planning.market))

    def _cheapest(self, lead: Parent, quotes: Sequence[tuple[Draft, Quote]]) -> tuple[Draft, Quote]:
        planned = [(quote.plan, draft, quote) for draft, quote in quotes if quote.plan]
        if not planned:
            # Having no free coin is the cause only if no lane's change could have served.
            return min(
                quotes, key=lambda q: (q[1].obstacle in SHARED, q[1].obstacle == Obstacle.FUNDING)
            )
        good = pricing.as_good_as_the_best([plan for plan, _, _ in planned], lead.demand.offer)
        _, draft, quote = min(
            (each for each in planned if each[0] in good),
            key=lambda each: (
                self._is_last_resort(each[0], lead),
                -len(each[0].payers),
                each[0].cost + self._cost_of_those_left(each[0]),
            ),
        )
        return draft, quote

    def _sparing_lanes(self, quote: Quote, lead: Parent) -> Quote:
        """A child that will sit in the mempool must not block the way for urgent ones.

        It gets neither the last free coin nor the change of a split that is yet to confirm, and
        it does not pay towards a lane that is stuck.
        """
        plan, planning = quote.plan, self.planning
        if plan and planning.can_skip_a_block(lead.demand) and self._closes_last_lane(plan, lead):
            return Quote(None, Obstacle.CHAIN_LIMIT)
        if plan is None or not self.will_sit(plan, lead.demand, quote.obstacle):
            return quote
        source = planning.wallet.own.get(txid_of(plan.root))
        if source:
            is_new_lane = source.purpose in (Purpose.SPLIT, Purpose.RECLAIM)
            blocks = is_new_lane or any(coin in self._stuck_change for coin in plan.coins)
        else:
            blocks = self.takes_spare_coin(plan)
        return Quote(None, Obstacle.CHAIN_LIMIT) if blocks else quote

    def _closes_last_lane(self, plan: Plan, lead: Parent) -> bool:
        """Whether it leaves no lane for an urgent request, though the next block opens one."""
        planning = self.planning
        if source := planning.wallet.own.get(txid_of(plan.root)):
            # It adds its parents and itself, and an urgent one would add two more.
            is_full = len(self.graph.cluster([source.txid])) + len(plan.anchors) + 3 > MAX_CHAIN
            return (
                is_full and source.purpose == Purpose.SPLIT and source.rate >= planning.next_block
            )
        # An urgent one can replace a child of one parent. Nodes forbid that against a batch.
        if len(plan.anchors) == 1 and lead.demand.id not in self._held_back:
            return False
        rates = [each.rate for each in planning.wallet.live if each.funding]
        rates += [each.rate for each in planning.plans if each.coins]
        return self.takes_last_coin(plan) and max(rates, default=0) >= planning.next_block

    def _is_pressing(self, lead: Parent, target: FeeRate) -> bool:
        planning, demand = self.planning, lead.demand
        is_meant_to_confirm = target >= planning.next_block or planning.is_last_call(demand)
        return is_meant_to_confirm and planning.can_pay_the_market(demand)

    def _reclaim(self, lead: Parent, target: FeeRate, quote: Quote) -> Plan | None:
        """Return a plan that frees a coin, where that serves the lead better than `quote`."""
        plan, planning = quote.plan, self.planning
        follows_on = plan is not None and plan.purpose == Purpose.FOLLOW_ON
        lacks_a_coin = quote.obstacle in (Obstacle.FUNDING, Obstacle.CHAIN_LIMIT)
        purposes = [each.purpose for each in planning.plans]
        is_coming = Purpose.RECLAIM in (*purposes, *(each.purpose for each in planning.wallet.live))
        if is_coming or not (follows_on or lacks_a_coin) or not self._is_pressing(lead, target):
            return None
        if self._is_pinned(lead):
            return None
        rate = max(target, planning.next_block)
        for lane in self.reclaimer.idle_lanes(lead):
            if transfer := self.reclaimer.transfer(lead, lane, rate):
                if plan is None or quote.obstacle:
                    return transfer
                # A follow-on also gets its lane mined, which is a loss only if that is stuck.
                lost = self.graph.fee(transfer.evicts) if self.reclaimer.is_stuck(lane) else 0
                txids = [planning.demands[each].txid for each in plan.payers]
                own = pricing.shortfall(self.graph, txids, target) + fee_for(
                    target, TYPICAL_CHILD_VSIZE
                )
                if lost and transfer.fee + own < plan.cost + lost:
                    return transfer
        return None

    def _is_pinned(self, parent: Parent) -> bool:
        """Whether its own relatives leave no room for a child, whatever coin that spends."""
        relay, txid = self.rules.relay, parent.txid
        if parent.demand.request.truc:
            return len(self.graph.ancestors([txid])) > 1
        return not relay.admits_child(self.graph, {txid}, TYPICAL_CHILD_VSIZE, parent.rivals)

    def _is_last_resort(self, plan: Plan, lead: Parent) -> bool:
        if lead.demand.details.was_refused and plan.purpose == Purpose.REPLACEMENT:
            return True
        # A deadline may come that needs a confirmed coin.
        return lead.demand.deadline is None and self.takes_last_coin(plan)

    def _cost_of_those_left(self, plan: Plan) -> int:
        planning = self.planning
        evicted = tuple(planning.wallet.own[t] for t in plan.evicts if t in planning.wallet.own)
        left = {p for p in self.drafter.parents_of(evicted) if p.demand.id not in plan.served}
        rates = (planning.queue.get(p.demand.id, p.demand.offer) for p in left)
        own_child = fee_for(max(rates, default=FeeRate(0)), SEPARATE_CHILD_VSIZE)
        return sum(map(self.quoter.offered, left)) + own_child

    def _with_new_lanes(self, draft: Draft, plan: Plan) -> Draft:
        """Add change outputs where lanes are short, which is the cheapest way to more lanes."""
        planning, rules, stuck = self.planning, self.rules, self._stuck_change
        wallet, payers = planning.wallet, [parent.demand for parent in draft.payers]
        waiting = (planning.demands[each] for each in planning.queue if each not in plan.served)
        is_short = (
            plan.purpose == Purpose.FOLLOW_ON
            or (self.takes_last_coin(plan) and any(d.txid not in wallet.lane_of for d in waiting))
            or (stuck and all(map(planning.can_pay_the_market, payers)))
        )
        if not is_short:
            return draft
        coins = {*planning.limits.free, *wallet.unspent_change} - stuck - set(plan.coins)
        amounts = [coin.amount for coin in coins]
        amounts += [amount for each in planning.plans for amount in each.change]
        missing = rules.lanes - sum(amount >= rules.min_lane // 2 for amount in amounts)
        wanted = max(missing, min(planning.missing_lanes, MAX_OUTPUTS))
        return replace(draft, outputs=max(1, min(wanted, sum(plan.change) // rules.min_lane)))

    @cached_property
    def _stuck_change(self) -> set[Coin]:
        stuck = filter(self.reclaimer.is_stuck, self.planning.lanes)
        return {coin for lane in stuck for child in lane for coin in child.change}
