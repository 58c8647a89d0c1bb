"""A history from the user's own node."""

from collections.abc import Iterator

from txcoord.backtest.history import Block
from txcoord.errors import InvalidInput
from txcoord.node import BitcoinCore

BLOCKS_A_CALL = 20  # the node reads each from disk, and the call must not time out


def latest_blocks(node: BitcoinCore, count: int) -> Iterator[Block]:
    """The node's last `count` blocks, oldest first."""
    status = node.status()
    # The node has no fees for a pruned block, which would then pass for an empty one.
    available = status.height - max(status.prune_height, 1) + 1
    if count > available:
        raise InvalidInput(
            f"The node has {available:,} blocks, so it cannot give {count:,}: ask for fewer, "
            "or use a node that keeps more."
        )
    heights = range(status.height - count + 1, status.height + 1)
    for start in range(0, count, BLOCKS_A_CALL):
        part = heights[start : start + BLOCKS_A_CALL]
        for height, fees in zip(part, node.block_fees(part), strict=True):
            yield Block(height, fees.rate)
