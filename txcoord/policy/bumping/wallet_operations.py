"""Plan the transactions that speed nothing up: splits, merges, moves and withdrawals."""

from collections.abc import Sequence
from dataclasses import dataclass

from txcoord.policy.bumping import pricing
from txcoord.policy.bumping.decision import Decision, Plan
from txcoord.policy.bumping.planning import Planning
from txcoord.policy.bumping.schedule import Schedule
from txcoord.policy.bumping.snapshot import Coin, Rules, Speedup, Withdrawal
from txcoord.policy.fees import FeePolicy, Need
from txcoord.policy.states import WALLET_OPERATIONS, Obstacle, Purpose, SpeedupState
from txcoord.policy.units import FeeRate, Sats, fee_for, rate_of
from txcoord.rawtx.sizes import TYPICAL_CHILD_VSIZE, vsize_of

MAX_INPUTS = 500
MAX_MERGED = 100
DEAREST_PERCENT = 125
"""The default policy offers no more of the going rate where there is no deadline."""
REGROW_PERCENT = 25
"""A split in the mempool is replaced only by one that makes this many more lanes."""
MINED = (SpeedupState.CONFIRMED, SpeedupState.FINALIZED)


@dataclass(frozen=True, slots=True)
class WalletOperation:
    purpose: Purpose
    coins: tuple[Coin, ...]
    """What it must spend. Each version of a withdrawal keeps the last one's, so only one pays."""
    outputs: int = 1
    withdrawal: Withdrawal | None = None
    replaces: Speedup | None = None


def grow_lanes(planning: Planning, schedule: Schedule, policy: FeePolicy) -> Plan | None:
    """Split a coin for the near deadlines, whatever the market, since they cannot wait for calm."""
    rules, rate = planning.rules, _rate(planning, policy, 1, has_deadline=True)
    live = _live(planning, Purpose.SPLIT)
    splits = [each for each in planning.snapshot.speedups if each.purpose == Purpose.SPLIT]
    if splits and (splits[-1].state, splits[-1].built_height) == (
        SpeedupState.SET_ASIDE,
        rules.tip,
    ):
        return None  # The node has refused it, so the next try comes after a block.
    if live and not _carries_a_child(planning, live) and planning.demands:
        # The deadlines may count on it already, and then it must keep up with the market.
        step = len(live.change) * REGROW_PERCENT // 100 + 1
        is_short = bool(schedule.missing_lanes) and schedule.cannot_take_turns
        wanted = max(schedule.missing_lanes, step if is_short else 0)
        is_stuck = live.built_height < rules.tip and live.rate < planning.next_block
        if wanted >= step or (is_stuck and schedule.lane_amount):
            most = sum(coin.amount for coin in live.funding) // schedule.lane_amount
            outputs = max(len(live.change), min(len(live.change) + wanted, most))
            if is_stuck or outputs - len(live.change) >= (1 if is_short else step):
                operation = WalletOperation(Purpose.SPLIT, live.funding, outputs, replaces=live)
                return _for_deadlines(planning, operation, rate)
    largest = max(planning.limits.free, key=lambda coin: coin.amount, default=None)
    if not (schedule.missing_lanes and schedule.may_split and largest):
        return None
    room = rules.block_vsize * 2 // rules.change_weight  # Half of a block.
    outputs = min(schedule.missing_lanes + 1, largest.amount // schedule.lane_amount, room)
    operation = WalletOperation(Purpose.SPLIT, (largest,), outputs)
    return _for_deadlines(planning, operation, rate) if outputs > 1 else None


def plan_next(planning: Planning, policy: FeePolicy, decision: Decision) -> None:
    """Add at most one withdrawal, move, split or merge to a decision that has no other plan."""
    # A speedup may lack a coin that one of these holds, and then they hurry.
    hurry = planning.lacks_a_coin or Obstacle.FUNDING in decision.obstacles.values()
    for withdrawal in planning.snapshot.withdrawals:
        outcome = _withdraw(planning, policy, withdrawal, hurry=hurry)
        if isinstance(outcome, Plan):
            decision.withdrawal_obstacles[withdrawal.key] = None
            return planning.accept(outcome)
        decision.withdrawal_obstacles[withdrawal.key] = outcome
    if operation := _tidy_coins(planning, policy, hurry=hurry):
        outcome = _within_limits(planning, operation, _rate(planning, policy, 1), None)
        if isinstance(outcome, Plan) and outcome.fee <= planning.rules.default_budget:
            planning.accept(outcome)


def price(
    operation: WalletOperation, free: Sequence[Coin], rate: FeeRate, rules: Rules
) -> Plan | None:
    """Return None if the coins cannot pay for it. Only a withdrawal takes more coins."""
    payout, replaced = operation.withdrawal, operation.replaces
    spare = [c for c in pricing.worth_spending(free, rate) if payout and c not in operation.coins]
    spare.sort(key=lambda coin: -coin.amount)
    spare = spare[: MAX_INPUTS - len(operation.coins)]
    sweeps = payout is not None and payout.amount is None
    outputs = 0 if sweeps else operation.outputs
    weights = [rules.change_weight] * outputs + ([payout.weight] if payout else [])

    counts = [0 if operation.coins else len(spare)] if sweeps else range(len(spare) + 1)
    for coins in filter(None, ((*operation.coins, *spare[:count]) for count in counts)):
        vsize = vsize_of([coin.weight for coin in coins], weights)
        fee: int = fee_for(rate, vsize)
        if replaced:
            fee = max(fee, replaced.fee + fee_for(rules.relay.increment, vsize))
            fee = max(fee, fee_for(FeeRate(replaced.rate + 1), vsize))
        left = sum(coin.amount for coin in coins) - fee
        paid = left if sweeps else (payout.amount or 0) if payout else 0
        if left - paid >= rules.dust * outputs and paid >= (payout.dust if payout else 0):
            return Plan(
                operation.purpose,
                root=coins[0].outpoint,
                fee=fee,
                rate=rate_of(Sats(fee), vsize - len(coins)),  # With the shortest signatures.
                cost=fee - (replaced.fee if replaced else 0),
                coins=coins,
                change=pricing.split_evenly(left - paid, outputs) if outputs else (),
                evicts=frozenset([replaced.txid] if replaced else []),
                withdrawal=payout.key if payout else None,
                payout=paid,
            )
    return None


def cost_of_emptying(
    coins: Sequence[Coin], outputs: Sequence[int], market: FeeRate, count: int
) -> int:
    """Return the most that `count` withdrawals of all these coins pay, or leave as not worth it."""
    rate = FeeRate(market * DEAREST_PERCENT // 100)
    spent = sorted(pricing.worth_spending(coins, rate), key=lambda coin: -coin.amount)[:MAX_INPUTS]
    weights = [coin.weight for coin in (*spent, *spent[:1] * (count - 1))]
    vsize = vsize_of(weights, outputs) + (count - 1) * vsize_of([], outputs)
    return fee_for(rate, vsize) + sum(c.amount for c in coins) - sum(c.amount for c in spent)


def _withdraw(
    planning: Planning, policy: FeePolicy, withdrawal: Withdrawal, *, hurry: bool
) -> Plan | Obstacle | None:
    rules, snapshot = planning.rules, planning.snapshot
    versions = [each for each in snapshot.speedups if each.withdrawal == withdrawal.key]
    live = next((each for each in versions if each.state == SpeedupState.IN_MEMPOOL), None)
    if any(each.state in MINED for each in versions):
        return None
    if tried := [each.state for each in versions if each.built_height == rules.tip]:
        return Obstacle.REFUSED if not live and SpeedupState.SET_ASIDE in tried else None
    waited = max(0, rules.tip - min((each.built_height for each in versions), default=rules.tip))
    rate = _rate(planning, policy, 1 if hurry else rules.default_target - waited, waited)
    if live and not _may_outbid(planning, live, rate):
        return None

    # It must conflict with every version that can still be mined, or both might pay.
    kept = tuple(dict.fromkeys(coin for each in versions for coin in each.funding))
    spender = live.txid if live else None
    for outpoint in (coin.outpoint for coin in kept):
        if (
            outpoint not in planning.wallet.coins
            or snapshot.spenders.get(outpoint, spender) != spender
        ):
            return None if live else Obstacle.CHAIN_LIMIT
    if withdrawal.may_have_been_paid:
        return Obstacle.MAY_BE_PAID
    operation = WalletOperation(Purpose.WITHDRAWAL, kept, withdrawal=withdrawal, replaces=live)
    outcome = _within_limits(planning, operation, rate, None)
    if outcome == Obstacle.FUNDING and not live:
        # The funding is not short if it can pay once our change in the mempool is mined.
        coins = (*planning.limits.free, *planning.wallet.unspent_change)
        if (later := price(operation, coins, rate, rules)) is not None:
            return planning.limits.check(later, None) or Obstacle.CHAIN_LIMIT
    return outcome


def _tidy_coins(planning: Planning, policy: FeePolicy, *, hurry: bool) -> WalletOperation | None:
    """While fees are low, empty old keys, split coins if lanes are short, and merge many."""
    rules, wallet, funding = planning.rules, planning.wallet, planning.snapshot.funding
    others = [each for each in planning.snapshot.speedups if each.purpose in WALLET_OPERATIONS]
    if any(each.built_height == rules.tip or each.withdrawal for each in others):
        return None
    rate, is_cheap = _rate(planning, policy, 1), planning.market <= rules.upkeep_ceiling
    if live := _live(planning, *WALLET_OPERATIONS):
        if (is_cheap or hurry) and _may_outbid(planning, live, rate):
            return WalletOperation(live.purpose, live.funding, len(live.change), replaces=live)
        return None
    if not is_cheap:
        return None

    idle = [coin for coin in wallet.free if coin.outpoint not in funding.not_final]
    if move := _move_to_present_key(planning, idle, rate):
        return move
    coins = [*wallet.free, *wallet.unspent_change]
    lanes = [coin for coin in coins if coin.amount >= rules.min_lane // 2]
    largest = max(idle, key=lambda coin: coin.amount, default=None)
    outputs = min(rules.lanes - len(lanes) + 1, largest.amount // rules.min_lane if largest else 0)
    if largest and outputs > 1:
        # While a transaction may need a confirmed coin at any moment, the last one stays put.
        has_spare = any(coin != largest and coin in wallet.free for coin in lanes)
        may_split = has_spare or not funding.may_be_needed
        return WalletOperation(Purpose.SPLIT, (largest,), outputs) if may_split else None

    # A merge takes only coins that keep half of their value, and none that a deadline may need.
    kept = max(rules.lanes, len(funding.commitments))
    worthwhile = pricing.worth_spending(idle, FeeRate(2 * rate))
    small = sorted(worthwhile, key=lambda coin: -coin.amount)[kept:][-MAX_MERGED:]
    if len(coins) > rules.max_coins and len(small) >= max(
        2, min(rules.max_coins - rules.lanes, 10)
    ):
        return WalletOperation(Purpose.MERGE, tuple(small))
    return None


def _move_to_present_key(
    planning: Planning, idle: Sequence[Coin], rate: FeeRate
) -> WalletOperation | None:
    rules, funding = planning.rules, planning.snapshot.funding
    old = [coin for coin in idle if coin.outpoint in funding.at_old_keys]
    old = sorted(pricing.worth_spending(old, rate), key=lambda coin: -coin.amount)
    if old and funding.may_be_needed:
        # A transaction may need a confirmed coin at any moment, so a good one stays put.
        enough = min(rules.min_lane, old[0].amount) // 2
        staying = {*planning.wallet.free} - {*old}
        old = old if any(coin.amount >= enough for coin in staying) else old[1:]
    affordable = rules.default_budget // max(1, fee_for(rate, TYPICAL_CHILD_VSIZE))
    coins = tuple(old[: min(MAX_MERGED, max(1, affordable))])
    lanes = sum(coin.amount >= rules.min_lane // 2 for coin in coins)
    operation = WalletOperation(Purpose.MOVE, coins, max(1, min(lanes, rules.lanes)))
    # What is left may be too little to make a coin, and must not hold up splits and merges.
    return operation if price(operation, (), rate, rules) else None


def _for_deadlines(planning: Planning, operation: WalletOperation, rate: FeeRate) -> Plan | None:
    outcome = _within_limits(planning, operation, rate, planning.rules.tip)
    return outcome if isinstance(outcome, Plan) else None


def _within_limits(
    planning: Planning, operation: WalletOperation, rate: FeeRate, deadline: int | None
) -> Plan | Obstacle:
    plan = price(operation, planning.limits.free, rate, planning.rules)
    if plan is None:
        return Obstacle.FUNDING
    if obstacle := planning.limits.check(plan, deadline):
        return obstacle
    return planning.cap_obstacle(planning.market_cap) if plan.rate > planning.market_cap else plan


def _rate(
    planning: Planning, policy: FeePolicy, left: int, waited: int = 0, *, has_deadline: bool = False
) -> FeeRate:
    offer = policy.offer(planning.snapshot.market, Need(left, waited, None, has_deadline))
    return max(planning.rules.relay.floor, min(offer, FeeRate(planning.market_cap * 9 // 10)))


def _live(planning: Planning, *purposes: Purpose) -> Speedup | None:
    return next((each for each in planning.wallet.own.values() if each.purpose in purposes), None)


def _may_outbid(planning: Planning, live: Speedup, rate: FeeRate) -> bool:
    has_rested = planning.rules.tip - live.built_height >= planning.rules.bump_after_blocks
    is_ours = live.txid in planning.wallet.own
    return has_rested and live.rate < rate and is_ours and not _carries_a_child(planning, live)


def _carries_a_child(planning: Planning, live: Speedup) -> bool:
    """A child on its change lifts it already, and would be evicted with it."""
    original = next(each for each in planning.wallet.live if each.txid == live.txid)
    return any(coin.outpoint in planning.snapshot.spenders for coin in original.change)
