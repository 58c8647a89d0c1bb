"""Bring deadlines forward, and ask for more lanes, so that every deadline can be met."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from graphlib import CycleError, TopologicalSorter

from txcoord.policy.bumping.snapshot import Request, Rules
from txcoord.policy.bumping.strategies import STRATEGIES
from txcoord.policy.bumping.wallet import Wallet
from txcoord.policy.market import market_rate
from txcoord.policy.mempool import MAX_CHAIN
from txcoord.policy.states import WALLET_OPERATIONS, Obstacle, Purpose
from txcoord.policy.units import FeeRate, fee_for
from txcoord.rawtx.sizes import ANCHOR_INPUT_VSIZE, SEPARATE_CHILD_VSIZE, TYPICAL_CHILD_VSIZE

BLOCK_SHARE_PERCENT = 75
"""How much of a block the offer for a last chance is counted on to win."""
LANE_HORIZON_BLOCKS = 12
"""Lanes are made for the deadlines within this many blocks."""
LANE_MARGIN = 2
"""A new lane can pay this many times the going rate."""
MAX_NEW_LANES = 500
MAY_LACK_A_COIN = (None, Obstacle.FUNDING, Obstacle.CHAIN_LIMIT)


@dataclass(frozen=True, slots=True)
class Schedule:
    deadlines: Mapping[str, int]
    """The requests that must confirm sooner than they would aim for."""
    before_turns: Mapping[str, int]
    """What `deadlines` would be if no request had to take turns on scarce coins."""
    missing_lanes: int = 0
    lane_amount: int = 0
    """The least that each new lane must hold."""
    may_split: bool = False
    """False where the next block needs the coin that a split would take."""
    cannot_take_turns: bool = False
    """More need a coin in the block after the next than there will be coins by then."""


def default_aim(request: Request, rules: Rules) -> int:
    """Return the height that a request with no deadline aims at."""
    return (request.broadcast_height or rules.tip) + rules.default_target


def make_schedule(wallet: Wallet) -> Schedule:
    return _Scheduler(wallet).run()


class _Scheduler:
    def __init__(self, wallet: Wallet) -> None:
        self.wallet, self.snapshot, self.rules = wallet, wallet.snapshot, wallet.snapshot.rules
        self.market = market_rate(self.snapshot.market)
        self.requests = {each.id: each for each in self.snapshot.requests if each.ways}
        self.short = [each for each in self.requests.values() if each.rate < self.market]
        self.alone = {each.id for each in self.short if _needs_own_coin(each, self.rules)}
        self.sooner: dict[str, int] = {}

    def run(self) -> Schedule:
        self._need(self._inherited())
        sizes = [(each.id, due, self._vsize_with_speedup(each)) for each, due in self._due()]
        self._need(spread(sizes, self.rules.block_vsize * BLOCK_SHARE_PERCENT // 100))

        unserved = [(each, due) for each, due in self._due() if self._awaits_a_coin(each)]
        if not unserved:
            return Schedule(self.sooner, self.sooner)
        least = fee_for(self.market, TYPICAL_CHILD_VSIZE)
        free = [coin.amount for coin in self.wallet.free if coin.amount > least]
        splits = (each for each in self.wallet.own.values() if each.purpose in WALLET_OPERATIONS)
        coming = sum(coin in self.wallet.open_change for each in splits for coin in each.change)
        wanted, amount = self._lanes_wanted(unserved)
        left = [due - self.rules.tip for each, due in unserved if each.id in self.alone]
        cannot_take_turns = 2 in left and sum(each <= 2 for each in left) > len(free) + coming
        # One that is late goes before a split, unless that would make others late too.
        due_now = sum(each == 1 or (each < 1 and not cannot_take_turns) for each in left)
        # A coin that serves the next block is free again as soon as a new lane would be.
        returning = min(due_now, len(free)) + self._lanes_due_now()
        missing = max(0, wanted - len(free) - coming - returning)
        may_split = due_now < len(free) or not free
        new = min(missing, max(0, max(free, default=0) // amount - 1)) if may_split else 0
        before_turns = dict(self.sooner)
        self._need(self._turns(unserved, len(free) + coming + new))
        return Schedule(self.sooner, before_turns, missing, amount, may_split, cannot_take_turns)

    def _need(self, heights: Mapping[str, int]) -> None:
        for key in heights.keys() & self.requests.keys():
            aim = self.sooner.get(key, self.requests[key].deadline)
            if aim is None:
                aim = max(default_aim(self.requests[key], self.rules), self.rules.tip + 1)
            if heights[key] <= aim:
                self.sooner[key] = heights[key]

    def _due(self) -> list[tuple[Request, int]]:
        due = ((each, self.sooner.get(each.id, each.deadline)) for each in self.short)
        return [(each, deadline) for each, deadline in due if deadline is not None]

    def _inherited(self) -> dict[str, int]:
        dependants = self.snapshot.dependants
        heights = inherit_deadlines(
            {each.txid: each.deadline for each in dependants if each.deadline is not None},
            {
                each.txid: {t: max(each.waits_for_a_block, n) for t, n in each.locks.items()}
                for each in dependants
            },
        )
        return {r.id: heights[r.txid] for r in self.requests.values() if r.txid in heights}

    def _awaits_a_coin(self, request: Request) -> bool:
        return (
            request.obstacle in MAY_LACK_A_COIN
            and only_from_funding(request.ways)
            and request.txid not in self.wallet.latest
            and request.id not in self.wallet.latest
        )

    def _vsize_with_speedup(self, request: Request) -> int:
        if request.ways == (Purpose.CPFP,) and request.id not in self.alone:
            return request.vsize + ANCHOR_INPUT_VSIZE
        return request.vsize + min(STRATEGIES[way].added_vsize for way in request.ways)

    def _lanes_wanted(self, unserved: Sequence[tuple[Request, int]]) -> tuple[int, int]:
        """Return how many coins the near deadlines need at once, and what each must hold."""
        near = [
            each
            for each, due in unserved
            if due - self.rules.tip <= LANE_HORIZON_BLOCKS and each.can_pay(self.market)
        ]
        alone = [each.vsize for each in near if each.id in self.alone]
        batched = [r.vsize + ANCHOR_INPUT_VSIZE for r in near if r.id not in self.alone]
        room = (self.rules.max_speedup_weight // 4 - SEPARATE_CHILD_VSIZE) // ANCHOR_INPUT_VSIZE
        batch = max(1, min(MAX_CHAIN - 1, room))
        # One batch can follow on from a lane that is there.
        batches = -(-len(batched) // batch) if len(batched) > batch else 0
        vsizes = [sum(alone) // len(alone) if alone else 0, batches and sum(batched) // batches]
        rate = FeeRate(LANE_MARGIN * self.market)
        amount = fee_for(rate, max(vsizes) + TYPICAL_CHILD_VSIZE) + self.rules.dust
        return min(len(alone) + batches, MAX_NEW_LANES), amount

    def _lanes_due_now(self) -> int:
        next_height = self.rules.tip + 1
        due = {r.txid for r in self.short if r.deadline is not None and r.deadline <= next_height}
        return sum(
            lane[-1].rate >= self.market and not due.isdisjoint(lane[-1].parents)
            for lane in self.wallet.lanes
        )

    def _turns(self, unserved: Sequence[tuple[Request, int]], coins: int) -> dict[str, int]:
        """Aim earlier when those that need a confirmed coin outnumber the coins."""
        movable = {r.txid: r.id for r in self.requests.values() if r.obstacle in MAY_LACK_A_COIN}
        lanes = [
            {movable[txid] for child in lane for txid in child.parents if txid in movable}
            for lane in sorted(self.wallet.lanes, key=lambda lane: -lane[-1].rate)
        ]
        lanes = [lane for lane in lanes if lane]
        due = {each.id: height for each, height in unserved if each.id in self.alone}
        if lanes and not self.wallet.open_change:
            # Those that batch then need one coin between them.
            batching = [(height, r.id) for r, height in unserved if r.id not in self.alone]
            due |= {key: height for height, key in sorted(batching)[:1]}
        return take_turns(due, coins, lanes, self.rules.tip) if due else {}


def _needs_own_coin(request: Request, rules: Rules) -> bool:
    # Fee inputs are left out: most can share one, or have theirs cut for them.
    return request.one_parent_one_child(rules.relay.floor) and Purpose.CPFP in request.ways


@cache
def only_from_funding(ways: tuple[Purpose, ...]) -> bool:
    return all(STRATEGIES[way].uses_funding for way in ways)


def inherit_deadlines(
    deadlines: Mapping[str, int], gaps: Mapping[str, Mapping[str, int]]
) -> dict[str, int]:
    """Return, for each parent, the last block that leaves its descendants time for theirs.

    `gaps[child][parent]` is how many blocks after that parent the child can be mined at the
    earliest. A child that is due at 110 and locked for 3 blocks needs its parent by 107.
    """
    needed: dict[str, list[int]] = defaultdict(list)
    children_first: TopologicalSorter[str] = TopologicalSorter()
    for child, parents in gaps.items():
        for parent in parents:
            children_first.add(parent, child)
    with suppress(CycleError):  # Gates can form a ring. It never opens, and hurries nobody.
        children_first.prepare()
    while ready := children_first.get_ready():
        for child in ready:
            due = [*needed.get(child, ()), *([deadlines[child]] if child in deadlines else [])]
            for parent, gap in gaps.get(child, {}).items() if due else ():
                needed[parent].append(min(due) - gap)
        children_first.done(*ready)
    return {parent: min(heights) for parent, heights in needed.items()}


def spread(due: Iterable[tuple[str, int, int]], room: int) -> dict[str, int]:
    """Return earlier deadlines for those of (id, deadline, vsize) that lack `room` in their block.

    Blocks are filled from the last one back. If five transactions are due at 110 and a block
    has room for two, two aim at 109 and one at 108.
    """
    earlier: dict[str, int] = {}
    block, used = None, 0
    for txid, deadline, vsize in sorted(due, key=lambda each: (-each[1], each[0])):
        if block is None or deadline < block:
            block, used = deadline, 0
        elif used + vsize > room:
            block, used = block - 1, 0
        used += vsize
        if block < deadline:
            earlier[txid] = block
    return earlier


def take_turns(
    due: Mapping[str, int], free: int, lanes: Sequence[Collection[str]], tip: int
) -> dict[str, int]:
    """Return earlier deadlines, given that each of `due` needs a coin, which serves one a block.

    Only if the `free` coins cannot serve them in time are the parents in the first few busy
    `lanes` made due as well, a block before their coins are needed.
    """
    # One that is late anyway is no reason to hurry others.
    wanted = {txid: max(deadline, tip + 2) for txid, deadline in due.items()}
    earlier: dict[str, int] = {}
    for freed in range(0 if free else 1, min(len(lanes), len(due)) + 1):
        earlier = spread(((txid, last, 1) for txid, last in wanted.items()), free + freed)
        first = min((wanted | earlier).values())
        earlier |= {txid: first - 1 for lane in lanes[:freed] for txid in lane}
        # Those that are due now stay ahead of all that were brought forward.
        earlier |= {txid: first - 1 for txid, last in due.items() if first <= last <= tip + 1}
        if first - bool(freed) > tip:
            break
    return earlier
