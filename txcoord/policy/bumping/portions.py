"""Cut a burst into portions, so that a pass stays short and an urgent request need not wait."""

from collections.abc import Iterator, Set
from dataclasses import dataclass, replace

from txcoord.policy.bumping.decision import Decision
from txcoord.policy.bumping.demand import Selection
from txcoord.policy.bumping.planning import SHARED, Demand
from txcoord.policy.bumping.snapshot import Snapshot
from txcoord.policy.bumping.wallet import Lane, Wallet
from txcoord.policy.market import market_rate

LEAST_PORTION = 144
MOST_PORTIONS = 20
"""Each pass reads a few columns of all that is waiting, so the portions grow with that."""
MOST_AHEAD = 24
"""More newcomers than this that are due in the next block are a burst of their own."""
REQUESTS_PER_PLAN = 12
"""Building and sending one speedup takes about as long as reading this many requests."""


def portion_size(waiting: int) -> int:
    return max(LEAST_PORTION, waiting // MOST_PORTIONS)


def most_plans(waiting: int) -> int:
    return portion_size(waiting) // REQUESTS_PER_PLAN


@dataclass(frozen=True, slots=True)
class Portion:
    """The requests that one decision looks at closely."""

    ids: tuple[str, ...]
    unread: frozenset[str] = frozenset()
    """The children of the lanes that it leaves out, and that no plan may touch."""
    leaves_some: bool = False
    """Whether it leaves out requests that may need a speedup themselves."""
    goes_ahead: bool = False
    """Whether it has only a few that cannot wait, not even for a burst's lanes to be counted."""

    @property
    def gives_way(self) -> bool:
        """Whether its plans, after the first, are dropped for a newcomer that goes ahead."""
        return self.leaves_some and not self.goes_ahead

    def gets_on(self, decision: Decision) -> bool:
        """Whether the decision is worth carrying out without a look at those that are left out."""
        return not self.leaves_some or any(
            self.goes_ahead or each.served for each in decision.plans
        )

    def can_decide(self, decision: Decision) -> bool:
        """A want of coins or money is true only if nothing that holds them was left out."""
        is_part = self.unread or self.leaves_some
        return not is_part or all(each not in SHARED for each in decision.obstacles.values())


def portions(
    snapshot: Snapshot, selection: Selection, unseen_due: int | None, ahead: Set[str] | None = None
) -> Iterator[Portion]:
    """Yield the most urgent requests and then, for when that has not helped, all of them.

    While a burst is being taken in, the earliest deadline of its rest is `unseen_due`. Only the
    requests that are due sooner are served then, so that the burst is planned for as a whole.
    """
    if ahead is not None:
        needy = [each for each in selection.needy if each.id in ahead]
        for size in (len(needy), 2 * MOST_AHEAD) if needy else ():  # A free coin needs no lane.
            yield replace(_most_urgent(snapshot, selection, needy, size), goes_ahead=True)
        return
    size = portion_size(len(snapshot.requests))
    if unseen_due is not None:
        needy = [each for each in selection.needy if _is_due_before(each, unseen_due)]
        if needy:
            yield _most_urgent(snapshot, selection, needy, size)
        return
    if len(selection.demands) > size:
        yield _most_urgent(snapshot, selection, selection.needy, size)
    yield Portion(tuple(selection.demands))


def _is_due_before(demand: Demand, height: int) -> bool:
    return demand.deadline is not None and demand.deadline < height


def _most_urgent(
    snapshot: Snapshot, selection: Selection, needy: list[Demand], size: int
) -> Portion:
    wallet, market = Wallet(snapshot), market_rate(snapshot.market)

    def rank(demand: Demand) -> tuple[object, ...]:
        is_futile = not demand.request.can_pay(min(demand.offer, market))
        return (demand.id not in selection.short_ids, is_futile, demand.urgency, demand.id)

    first = sorted(needy, key=rank)[:size]
    needy_txids = {each.txid for each in selection.needy}
    read = {wallet.lane_of[d.txid][0].txid for d in first if d.txid in wallet.lane_of}
    # What room is left goes to the lanes that a new child could follow at the least cost.
    room = size - len(first)
    for lane in sorted(wallet.lanes, key=lambda lane: (len(lane), -lane[-1].rate)):
        if room > 0 and lane[0].txid not in read and needy_txids.isdisjoint(_parents(lane)):
            read.add(lane[0].txid)
            room -= len(_parents(lane))

    chosen = {each.id for each in first}
    for demand in selection.demands.values():
        if demand.txid in wallet.lane_of:
            is_affected = wallet.lane_of[demand.txid][0].txid in read
        else:
            is_affected = demand.txid not in needy_txids or demand.txid in wallet.own
        if is_affected:
            chosen.add(demand.id)
    unread = (lane for lane in wallet.lanes if lane[0].txid not in read)
    return Portion(
        tuple(chosen),
        frozenset(child.txid for lane in unread for child in lane),
        leaves_some=any(each.id not in chosen for each in selection.needy),
    )


def _parents(lane: Lane) -> list[str]:
    return [txid for child in lane for txid in child.parents]
