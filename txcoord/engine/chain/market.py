"""Read the price of block space from new blocks and from the mempool."""

import time
from collections.abc import Iterator, Sequence, Set
from functools import cache
from typing import NamedTuple

from txcoord.engine import bulk
from txcoord.engine.context import ChainView
from txcoord.models import Block, ChainState, Version
from txcoord.node.background import in_background
from txcoord.node.values import ScannedBlock
from txcoord.policy.depth import Depth, was_turned_away
from txcoord.policy.market import (
    HISTORY_BLOCKS,
    LATEST_BLOCKS,
    MEMPOOL_FACTOR,
    Market,
)
from txcoord.policy.units import FeeRate, fee_for

SMALL_MEMPOOL = 2000
"""Up to this many entries are read whole. Beyond, the node's block template is cheaper."""
KEEP_SECONDS = 30
KEEP_PERCENT = 5
"""A reading is kept for that long, unless this much of a block arrives or leaves first."""
SMALLEST_BLOCK_WEIGHT = 16_000
FULL_PERCENT = 90
SURPRISE_BLOCKS = 144


class Reading(NamedTuple):
    """The mempool at one moment. The state row keeps the latest, for the passes that follow."""

    tip: str = ""
    at: int = 0
    vsize: int = 0
    fee: int = 0
    p5: FeeRate | None = None
    """The rate that gets into a block; None unless more than a block was waiting."""
    p15: FeeRate | None = None
    p50: FeeRate | None = None
    rise_percent: int = 100


def ask_ahead(view: ChainView) -> None:
    """Have the node build the template by which a large mempool is read, while the pass goes on."""
    if 8 * view.status.mempool_vsize >= view.settings.block_weight:  # Half a block waits.
        view.next_block = in_background(view.node.next_block)


def observe_market(view: ChainView, state: ChainState, own: Set[str]) -> tuple[Market, int]:
    """Return the market, and how many virtual bytes a block takes.

    `own` are the transactions that we have priced, and must not outbid.
    """
    recent = Block.objects.filter(height__gt=view.height - HISTORY_BLOCKS, rate__isnull=False)
    columns = ("height", "weight", "rate", "contested", "expected")
    blocks = list(recent.order_by("height").values_list(*columns, named=True))
    # Miners may take less than the limit, and then that is the room there is.
    taken = [block.weight for block in blocks[-2 * LATEST_BLOCKS :] if block.contested]
    limit = view.settings.block_weight
    block_weight = min(limit, max(SMALLEST_BLOCK_WEIGHT, max(taken, default=limit)))
    # One that left both room and transactions behind is as good as empty, whatever it was paid.
    least = min(limit, max(taken, default=0)) // 4
    blocks = [block for block in blocks if not block.contested or block.weight >= least]
    rates = tuple(FeeRate(block.rate or 0) for block in blocks)
    last, latest = (blocks[-1], rates[-1]) if blocks else (None, FeeRate(0))

    floor, block_vsize = view.status.relay.floor, block_weight // 4
    reading = Reading(**state.mempool_reading)
    if _is_stale(reading, view, block_vsize):
        reading = _read_mempool(view, reading, own, block_vsize, latest)
        state.mempool_reading = reading._asdict()
    if reading.vsize > block_vsize:
        mempool = reading.p5
    else:
        # After a block that left transactions behind, room in the next one proves nothing.
        mempool = None if last and last.contested else floor
    market = Market(
        recent=rates,
        estimate=view.node.estimate(),
        mempool=None if mempool is None else max(mempool, floor),
        floor=floor,
        fallback=FeeRate(view.settings.fallback_rate * 1000),
        unforeseen=bool(last and last.expected and latest > MEMPOOL_FACTOR * last.expected),
        mempool_p15=max(reading.p15 or floor, floor),
        mempool_p50=max(reading.p50 or floor, floor),
        rise_percent=reading.rise_percent,
        surprises=tuple(
            -(-100 * (block.rate or 0) // block.expected)
            for block in blocks[-SURPRISE_BLOCKS:]
            if block.expected
        ),
        last_block_full=bool(
            last
            and last.height == view.height
            and last.contested
            and _is_full(last.weight, block_weight)
        ),
        increment=view.status.relay.increment,
    )
    return market, block_vsize


def _is_full(weight: int, limit: int) -> bool:
    return 100 * weight >= FULL_PERCENT * limit


def _is_stale(reading: Reading, view: ChainView, block_vsize: int) -> bool:
    status, step = view.status, block_vsize * KEEP_PERCENT // 100
    return (
        reading.tip != view.tip
        or abs(time.time() - reading.at) >= KEEP_SECONDS
        or abs(status.mempool_vsize - reading.vsize) >= step
        # A mempool at its limit evicts as it fills, so only its fees show the inflow.
        or abs(status.mempool_fee - reading.fee) > fee_for(reading.p50 or status.relay.floor, step)
    )


def _read_mempool(
    view: ChainView, before: Reading, own: Set[str], block_vsize: int, latest: FeeRate
) -> Reading:
    status = view.status
    reading = Reading(view.tip, int(time.time()), status.mempool_vsize, status.mempool_fee)
    if status.mempool_vsize < block_vsize // 2:
        return reading
    is_small = status.mempool_size <= SMALL_MEMPOOL
    if is_small:
        bids = view.node.whole_mempool()
    else:
        bids = (view.next_block.result() if view.next_block else view.node.next_block()) or []
    bids = [bid for bid in bids if bid.txid not in own]
    managed = bulk.among(Version, "txid", (bid.txid for bid in bids))
    everyone = Depth(bids)
    strangers = Depth([bid for bid in bids if bid.txid not in managed]) if managed else everyone

    p5 = everyone.percentile(5, block_vsize) or everyone.lowest
    # A backlog of our own cheap transactions does not show that the market has fallen.
    few = block_vsize if is_small else block_vsize // 2  # A template shows only one block.
    is_ours = strangers.vsize <= few and (p5 or 0) < latest
    p50 = strangers.percentile(50, block_vsize)
    rise = 100
    if p50 and before.p50 and before.tip == view.tip:
        rise = before.rise_percent if p50 == before.p50 else 100 * p50 // before.p50
    return reading._replace(
        p5=None if is_ours or status.mempool_vsize <= block_vsize else p5,
        p15=strangers.percentile(15, block_vsize),
        p50=p50,
        rise_percent=rise,
    )


def price_blocks(
    view: ChainView, state: ChainState, chunk: Sequence[ScannedBlock]
) -> Iterator[Block]:
    """Make the rows of the blocks that follow the view's tip, each with what got into it."""
    status, reading = view.status, Reading(**state.mempool_reading)
    if reading.tip != state.block_hash:
        reading = Reading()
    waiting, seen = cache(view.node.whole_mempool), reading.vsize

    def left_others_waiting(height: int, rate: FeeRate, vsize: int) -> bool:
        is_backlog = 4 * status.mempool_vsize > view.settings.block_weight
        if is_backlog or not 0 < status.mempool_size <= SMALL_MEMPOOL:
            return status.mempool_size > 0
        return was_turned_away([bid for bid in waiting() if bid.since < height], rate, vsize)

    for header, transactions in chunk:
        block = Block(height=header.height, hash=header.hash, median_time=header.median_time)
        if header.tx_count > 1 and header.height > view.height - HISTORY_BLOCKS:
            fees = view.node.block_fees(header.hash, transactions)
            if fees.rate is not None:
                vsize = fees.weight // 4
                # A full block may have taken all there was only if this node saw that much.
                was_last = _is_full(seen, vsize) and status.mempool_vsize < vsize
                seen -= vsize
                block.weight = fees.weight
                block.contested = (
                    _is_full(fees.weight, view.settings.block_weight) and not was_last
                ) or left_others_waiting(header.height, fees.rate, vsize)
                # One that took all there was says nothing of the price, however much it was paid.
                block.rate = fees.rate if block.contested else status.relay.min_relay
                block.expected = reading.p5 and max(reading.p5, reading.p50 or 0)
        yield block
