"""Ask the fee policy what each request should pay, and select the few that may need a speedup."""

from collections import Counter
from collections.abc import Callable, Container
from dataclasses import dataclass, field
from functools import cache

from txcoord.policy.bumping.limits import Reservation, market_cap
from txcoord.policy.bumping.planning import LAST_BLOCKS, Demand
from txcoord.policy.bumping.schedule import Schedule, default_aim, make_schedule, only_from_funding
from txcoord.policy.bumping.snapshot import Rules, Snapshot, Speedup
from txcoord.policy.bumping.strategies import STRATEGIES
from txcoord.policy.bumping.wallet import Wallet
from txcoord.policy.fees import FeePolicy, Need
from txcoord.policy.states import Obstacle, Purpose
from txcoord.policy.units import FeeRate, Sats, fee_for, rate_of

_SERVE_ONE = (Purpose.SIGNED_AGAIN, Purpose.PRESIGNED)
"""No plan for another request replaces such a version, or builds on it."""


@dataclass(slots=True)
class Selection:
    schedule: Schedule
    demands: dict[str, Demand] = field(default_factory=dict)
    """The needy ones, and those that a plan for them could affect."""
    needy: list[Demand] = field(default_factory=list)
    """The requests that may need a speedup themselves."""
    short_ids: set[str] = field(default_factory=set)
    """Those of them that are known to pay less than their offer."""
    unblocked_ids: list[str] = field(default_factory=list)
    """The requests that had an obstacle, and pay enough now."""


def select_bump_candidates(
    snapshot: Snapshot, policy: FeePolicy, among: Container[str] | None = None
) -> Selection:
    """Select the requests whose details are worth reading. This needs no details itself.

    With `among`, any other is looked at only to see whether its obstacle has gone.
    """
    wallet, rules = Wallet(snapshot), snapshot.rules
    selection = Selection(make_schedule(wallet))
    offer = cache(lambda *need: policy.offer(snapshot.market, Need(*need)))
    cap = market_cap(snapshot.market, rules)
    schedule = selection.schedule
    sped_up: dict[str, Demand] = {}
    for request in snapshot.requests:
        if among is not None and request.id not in among and not request.obstacle:
            continue
        deadline = schedule.deadlines.get(request.id, request.deadline)
        lifts_cap = request.deadline is not None and request.has_own_budget
        due = default_aim(request, rules) if deadline is None else deadline
        unhurried = schedule.before_turns.get(request.id, request.deadline)
        needed_by = unhurried or default_aim(request, rules)
        own_cap = rules.ceiling if lifts_cap else cap
        demand = Demand(request, FeeRate(0), own_cap, deadline, due, needed_by)
        speedup = wallet.latest.get(request.id) or wallet.latest.get(request.txid)
        paying = _set_offer(demand, speedup, rules, offer)

        is_unsure = request.own_rate is None or request.needs_package or request.bump_requested
        # A stranger's child that it has counted on may be gone.
        is_unsure |= bool(speedup) and due - rules.tip <= LAST_BLOCKS
        was_told = request.obstacle == Obstacle.NO_ANCHOR and not request.ways and deadline is None
        if demand.offer > paying and demand.may_bump and not was_told:
            selection.short_ids.add(request.id)
        if is_unsure or request.id in selection.short_ids:
            selection.demands[request.id] = demand
        elif speedup and speedup.purpose not in _SERVE_ONE:
            sped_up[request.id] = demand
        if request.obstacle and demand.offer <= paying and not is_unsure:
            selection.unblocked_ids.append(request.id)
    # A plan may replace a speedup, or build on it, and so affect all that it serves.
    if selection.demands:
        selection.needy = list(selection.demands.values())
        selection.demands |= sped_up
    return selection


def _set_offer(
    demand: Demand, speedup: Speedup | None, rules: Rules, offer: Callable[..., FeeRate]
) -> FeeRate:
    """Fill in its offer and whether it may be bumped now. Return the rate that it pays.

    `offer` takes the fields of a `Need`, since making one for each request would cost too much.
    """
    request = demand.request
    added_vsize, notice = _traits(request.ways)
    left = min(demand.due - rules.tip - notice, 1 if request.bump_requested else 10**9)
    waited = max(0, rules.tip - (request.broadcast_height or rules.tip))
    is_urgent = demand.deadline is not None or request.bump_requested
    # A speedup's rate counts the ancestors that it lifts, which the fee on record does not.
    paying = max(request.own_rate or speedup.rate, speedup.rate) if speedup else request.rate
    has_waited = speedup.built_height < rules.tip if speedup else waited > 0
    affordable = rate_of(Sats(request.fee + request.budget), request.vsize + added_vsize)
    terms = (
        is_urgent,
        _rounded(min(affordable, demand.cap)) if request.ways else None,
        paying if has_waited and not request.needs_package else None,
    )

    if speedup is None:
        grace = rules.grace_blocks if request.ways else max(1, rules.grace_blocks)
        demand.offer = offer(left, waited, None, *terms)
        demand.may_bump = is_urgent or waited >= grace or request.needs_package
    else:
        demand.offer = offer(left, waited, speedup.rate, *terms)
        has_rested = rules.tip - speedup.built_height >= rules.bump_after_blocks
        if not (has_rested or request.bump_requested or request.obstacle):
            # A deadline follows the market at once, but no offer builds on one that was not tried.
            demand.offer = min(demand.offer, offer(left, waited, None, *terms))
            demand.may_bump = is_urgent
    if notice and left > 1:  # Each raise would cost a transaction, so it pays once and in full.
        demand.offer = FeeRate(0)
    elif request.needs_package:
        demand.offer = max(demand.offer, rules.relay.floor)
    return paying


def reservations(wallet: Wallet, schedule: Schedule, market: FeeRate) -> dict[str, Reservation]:
    """Return what each deadline would still cost at the going rate."""
    offered: Counter[str] = Counter()
    for speedup in wallet.live:
        offered.update(speedup.shares)
    found = {}
    for request in (*wallet.snapshot.requests, *wallet.snapshot.funding.held):
        deadline = schedule.deadlines.get(request.id, request.deadline)
        if deadline is not None and request.ways and request.rate < market:
            cost = fee_for(market, request.vsize + _traits(request.ways)[0]) - request.fee
            amount = max(0, min(cost, request.budget) - offered[request.id])
            from_funding = only_from_funding(request.ways)
            # Among those that are due, each is served in its turn and none is kept anything.
            deadline = max(deadline, wallet.snapshot.rules.tip + 1)
            found[request.id] = Reservation(deadline, amount, amount if from_funding else 0)
    return found


@cache
def _traits(ways: tuple[Purpose, ...]) -> tuple[int, int]:
    """Return the bytes that the smallest of these ways adds, and the notice of the quickest."""
    strategies = [STRATEGIES[way] for way in ways]
    added_vsize = min((each.added_vsize for each in strategies), default=0)
    return added_vsize, min((each.notice_blocks for each in strategies), default=0)


def _rounded(rate: FeeRate) -> FeeRate:
    """Round down by under 2%, so that like requests share one answer of the policy."""
    shift = max(0, rate.bit_length() - 7)
    return FeeRate(rate >> shift << shift)
