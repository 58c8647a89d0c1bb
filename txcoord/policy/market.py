"""What block space costs, as blocks and the mempool show it."""

from dataclasses import dataclass
from statistics import median_high

from txcoord.policy.units import FeeRate

HISTORY_BLOCKS = 288
LATEST_BLOCKS = 6
ABSURD_FACTOR = 4
MEMPOOL_FACTOR = 2
"""The next block is expected to cost at most this many times what the mempool shows."""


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
    unforeseen: bool = False
    """The last block cost far more than the mempool had shown: miners have what this node lacks."""
    mempool_p15: FeeRate | None = None
    """This beats the cheapest 15% of a block of strangers' transactions, if it were mined now."""
    mempool_p50: FeeRate | None = None
    """This beats the cheaper half of that block."""
    rise_percent: int = 100
    """`mempool_p50` over what it was before it last moved, since the last block."""
    surprises: tuple[int, ...] = ()
    """What recent blocks cost, in percent of the last `mempool_p50` before each, oldest first."""
    last_block_full: bool = False
    increment: int = 0
    """A replacement must pay at least this many sat/kvB more."""


def market_rate(market: Market) -> FeeRate:
    """Return the going rate for the next block.

    That is the node's estimate or, where it is silent or absurd, the median of the last six
    blocks. Both look back, so the mempool corrects them: the rate is at least the mempool's
    and, when more than a block is waiting, at most twice that. With none of the three it is
    the fallback. After two blocks with room to spare, and with room in the next, it is the floor.
    """
    if market.mempool == market.floor and market.recent and max(market.recent[-2:]) <= market.floor:
        return market.floor
    seen = median_high(market.recent[-LATEST_BLOCKS:]) if market.recent else None
    rate = _credible_estimate(market, seen) or seen or market.mempool or market.fallback
    return _corrected(rate, market)


def latest_rate(market: Market) -> FeeRate:
    """Return the last block's rate, corrected by the mempool as the going rate is."""
    return _corrected(market.recent[-1], market) if market.recent else market_rate(market)


def highest_rate(market: Market) -> FeeRate:
    """Return the dearest sign of the price. The going rate is a median, and lags a jump."""
    return max(market_rate(market), *market.recent[-1:], market.mempool_p50 or market.floor)


def lowest_rate(market: Market) -> FeeRate:
    """Return the cheapest sign of the price. An offer under it stands no chance."""
    # After a full block that left transactions behind, room in the mempool proves nothing.
    is_silent = market.last_block_full and market.mempool_p15 == market.floor
    signs = (market_rate(market), latest_rate(market), None if is_silent else market.mempool_p15)
    return min(sign for sign in signs if sign is not None)


def _corrected(rate: FeeRate, market: Market) -> FeeRate:
    if market.mempool is not None and market.mempool > market.floor:
        return min(max(rate, market.mempool), FeeRate(MEMPOOL_FACTOR * market.mempool))
    return max(rate, market.floor)


def _credible_estimate(market: Market, seen: FeeRate | None) -> FeeRate | None:
    if market.estimate is None:
        return None
    lowest = (seen or 0) // ABSURD_FACTOR
    highest = ABSURD_FACTOR * max(seen or market.fallback, market.mempool or 0)
    return market.estimate if lowest <= market.estimate <= highest else None
