"""What rate to offer for the next block. The engine applies ceiling, cap and budgets on top."""

from dataclasses import dataclass
from statistics import median_high
from typing import Protocol

from txcoord.policy.units import FeeRate

HISTORY_BLOCKS = 288
LATEST_BLOCKS = 6
ABSURD_FACTOR = 4


@dataclass(frozen=True, slots=True)
class Market:
    """What is known about the price of block space."""

    recent: tuple[FeeRate, ...]
    """What got into each of up to HISTORY_BLOCKS blocks, oldest first, without the empty ones."""
    estimate: FeeRate | None
    """The node's estimate for the next block."""
    mempool: FeeRate | None
    """What gets into a block mined now; the floor when the whole mempool fits in one."""
    floor: FeeRate
    """The lowest rate that the node relays and mines."""
    fallback: FeeRate
    """The rate to assume when nothing else is known."""


@dataclass(frozen=True, slots=True)
class Need:
    """How urgent one transaction is."""

    blocks_left: int
    """1: the next block is the last one on time. 0 or less: late."""
    blocks_waited: int
    last_offer: FeeRate | None
    """The rate that its latest speedup really paid."""
    has_deadline: bool
    """False: `blocks_left` counts down to the default target, which is safe to miss."""


class FeePolicy(Protocol):
    def offer(self, market: Market, need: Need) -> FeeRate:
        """The rate that the transaction should pay for the next block. Must be pure."""
        ...


def market_rate(market: Market) -> FeeRate:
    """The going rate for the next block.

    That is the node's estimate or, where it is silent or absurd, the median of the last six
    blocks. Both look back, so the mempool corrects them: the rate is at least the mempool's
    and, when more than a block is waiting, at most twice that. With none of the three it is
    the fallback.
    """
    seen = median_high(market.recent[-LATEST_BLOCKS:]) if market.recent else None
    rate = _credible_estimate(market, seen) or seen
    if rate is None:
        rate = market.fallback if market.mempool is None else market.mempool
    if market.mempool is not None:
        rate = max(rate, market.mempool)
        if market.mempool > market.floor:
            rate = min(rate, FeeRate(2 * market.mempool))
    return max(rate, market.floor)


def _credible_estimate(market: Market, seen: FeeRate | None) -> FeeRate | None:
    if market.estimate is None:
        return None
    lowest = (seen or 0) // ABSURD_FACTOR
    highest = ABSURD_FACTOR * max(seen or market.fallback, market.mempool or 0)
    return market.estimate if lowest <= market.estimate <= highest else None


@dataclass(frozen=True, slots=True)
class DeadlinePolicy:
    def offer(self, market: Market, need: Need) -> FeeRate:
        going = market_rate(market)
        if need.blocks_left <= 2:
            rate = going * (150 if need.has_deadline else 125) // 100
        elif len(market.recent) < LATEST_BLOCKS and need.blocks_left <= LATEST_BLOCKS:
            rate = market.mempool or going
        else:
            window = sorted(market.recent[-4 * need.blocks_left :]) or [market.floor]
            rate = min(window[len(window) // need.blocks_left], market.mempool or going)
        return FeeRate(max(rate, market.floor))


@dataclass(frozen=True, slots=True)
class MultiplierPolicy:
    """Offer the going rate, then `percent` of the last offer with each block, deadline or not."""

    percent: int = 150

    def offer(self, market: Market, need: Need) -> FeeRate:
        if need.last_offer is None:
            return market_rate(market)
        return max(FeeRate(need.last_offer * self.percent // 100), market.floor)
