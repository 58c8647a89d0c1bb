"""Take a coin back from children that can wait or are stuck, for a request that needs it now."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from txcoord.policy.bumping import pricing
from txcoord.policy.bumping.decision import Plan
from txcoord.policy.bumping.planning import LAST_BLOCKS, Demand, Planning
from txcoord.policy.bumping.snapshot import Speedup
from txcoord.policy.bumping.strategies.cpfp.drafts import Draft, Drafter, Parent
from txcoord.policy.bumping.wallet import Lane
from txcoord.policy.mempool import MAX_CHAIN
from txcoord.policy.states import Purpose
from txcoord.policy.units import FeeRate, Sats, fee_for, rate_of
from txcoord.rawtx.sizes import TYPICAL_CHILD_VSIZE, vsize_of

CHEAPEST_LANES = 3
MAX_OUTPUTS = 20


@dataclass(frozen=True, slots=True)
class Reclaimer:
    planning: Planning
    drafter: Drafter

    def is_stuck(self, lane: Lane) -> bool:
        """Whether it stays locked until the market falls, since nobody pays for more."""
        planning = self.planning
        waiting = (parent.demand for parent in self.drafter.parents_of(lane))
        is_low = planning.graph.mining_rate(lane[-1].txid) < planning.market
        return is_low and not any(map(planning.can_pay_the_market, waiting))

    def idle_lanes(self, lead: Parent) -> list[Lane]:
        """Return the cheapest lanes that matter less than the lead."""
        planning, graph, request = self.planning, self.planning.graph, lead.demand.request
        # After a jump, one in its last block that can follow it goes before those that cannot.
        next_height, jump = planning.rules.tip + 1, planning.next_block_at_most
        follows_jump = lead.demand.due == next_height and request.can_pay(jump)
        price = max(planning.market, jump) if follows_jump else planning.market

        is_last_block = lead.demand.deadline is not None and lead.demand.needed_by == next_height
        gets_it_now = request.needs_package or not lead.one_parent_one_child

        def is_patient(demand: Demand, blocks_needed: int) -> bool:
            # One that was hurried only to free its coin would free it too late for the lead.
            if is_last_block and demand.needed_by - planning.rules.tip > blocks_needed:
                return True
            return demand.urgency > lead.demand.urgency and not planning.is_last_call(demand)

        def can_wait(lane: Lane) -> bool:
            demands = [parent.demand for parent in self.drafter.parents_of(lane)]
            # A lone parent needs only the block after the lead's, which gives the coin back.
            blocks_needed = 1 if len(demands) == 1 and gets_it_now else LAST_BLOCKS
            hurried = [each for each in demands if not is_patient(each, blocks_needed)]
            if graph.mining_rate(lane[-1].txid) < (jump if follows_jump else planning.next_block):
                return not any(each.request.can_pay(price) for each in hurried)
            # The next block would take it, so it gives way only to a deadline that needs that one.
            return is_last_block and not hurried

        lanes = [
            lane
            for lane in planning.lanes
            if lane[0].funding
            and all(coin.outpoint in planning.wallet.coins for coin in lane[0].funding)
            and lane[0].txid not in planning.touched
            and can_wait(lane)
        ]
        return sorted(lanes, key=lambda lane: sum(child.fee for child in lane))[:CHEAPEST_LANES]

    def packages(self, draft: Draft, lead: Parent) -> Iterator[Draft]:
        """A parent that enters with its child may replace a lone child, or a split, at once."""
        children = [lane[0] for lane in self.idle_lanes(lead) if len(lane) == 1]
        for each in (*children, *self._idle_splits(lead)):
            if len(self.planning.graph.cluster([each.txid])) <= 2:
                yield replace(draft, coins=each.funding, conflicts=draft.conflicts | {each.txid})

    def _idle_splits(self, lead: Parent) -> list[Speedup]:
        """Return those that can be made again after the lead's last block, in time for all."""
        planning, wallet, tip = self.planning, self.planning.wallet, self.planning.rules.tip
        if lead.demand.request.deadline != tip + 1:
            return []
        waiting = (*planning.snapshot.requests, *planning.snapshot.funding.held)
        then_due = [
            r for r in waiting if r.ways and r.deadline == tip + 2 and r.id not in wallet.latest
        ]
        alone = sum(each.one_parent_one_child(planning.rules.relay.floor) for each in then_due)
        batches = -(-(len(then_due) - alone) // (MAX_CHAIN - 1))
        if alone + batches > 1:  # They can count on one coin: the change of the lead's child.
            return []
        return [
            each
            for each in wallet.own.values()
            if each.purpose == Purpose.SPLIT
            and each.txid not in planning.touched
            and not planning.graph.children(each.txid)
        ]

    def transfer(self, lead: Parent, lane: Lane, rate: FeeRate) -> Plan | None:
        """Plan to replace the lane by a payment to ourselves, which the lead can then build on.

        Nodes before Bitcoin Core 31 let no replacement spend a new unconfirmed anchor.
        """
        planning, graph, rules = self.planning, self.planning.graph, self.planning.rules
        demand, coins = lead.demand, lane[0].funding
        evicts = frozenset(graph.descendants([lane[0].txid]))
        if not planning.snapshot.managed.keys().isdisjoint(evicts):
            return None
        held = sum(coin.amount for coin in coins)
        own_child = pricing.shortfall(graph, [lead.txid], rate) + fee_for(rate, TYPICAL_CHILD_VSIZE)
        increment = planning.increment([demand])
        # It must pay what it replaces. More outputs give more lanes, and lower its rate too.
        first = max(1, min(rules.lanes, held // rules.min_lane))
        for outputs in range(first, MAX_OUTPUTS + 1):
            vsize = vsize_of([coin.weight for coin in coins], [rules.change_weight] * outputs)
            fee = pricing.speedup_fee(graph, set(), vsize, rate, {lane[0].txid}, increment)
            if rate_of(Sats(fee), vsize - len(coins)) <= rules.ceiling:
                break
        else:
            return None
        can_afford = fee + own_child <= planning.allowance(demand, coins[0].outpoint)
        if not can_afford or (held - fee) // outputs < own_child + rules.dust:
            return None
        plan = Plan(
            Purpose.RECLAIM,
            root=coins[0].outpoint,
            fee=fee,
            rate=rate_of(Sats(fee), vsize),
            cost=fee - graph.fee(evicts),
            incidental=(demand.id,),
            shares={demand.id: fee},
            coins=coins,
            change=pricing.split_evenly(held - fee, outputs),
            evicts=evicts,
        )
        return None if planning.limits.check(plan, demand.deadline or demand.due) else plan
