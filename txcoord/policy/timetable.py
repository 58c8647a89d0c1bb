"""Which transactions must aim at an earlier block, so that every deadline can be met."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from graphlib import TopologicalSorter


def inherit_deadlines(
    deadlines: Mapping[str, int], gaps: Mapping[str, Mapping[str, int]]
) -> dict[str, int]:
    """For each parent in `gaps`, the last block that leaves its descendants time for theirs.

    `gaps[child][parent]` is how many blocks after that parent the child can be mined at the
    earliest. A child that is due at 110 and locked for 3 blocks needs its parent by 107.
    """
    needed: dict[str, list[int]] = defaultdict(list)
    for child in reversed(list(TopologicalSorter(gaps).static_order())):
        due = [*needed.get(child, ()), *([deadlines[child]] if child in deadlines else [])]
        for parent, gap in gaps.get(child, {}).items() if due else ():
            needed[parent].append(min(due) - gap)
    return {parent: min(heights) for parent, heights in needed.items()}


def spread(due: Iterable[tuple[str, int, int]], room: int) -> dict[str, int]:
    """Earlier deadlines for those of (txid, deadline, vsize) that their block has no `room` for.

    Blocks are filled from the last one back. If five transactions are due at 110 and a block
    has room for two, two aim at 109 and one at 108.
    """
    earlier: dict[str, int] = {}
    block, used = None, 0
    for txid, deadline, vsize in sorted(due, key=lambda each: -each[1]):
        if block is None or deadline < block:
            block, used = deadline, 0
        elif used + vsize > room:
            block, used = block - 1, 0
        used += vsize
        if block < deadline:
            earlier[txid] = block
    return earlier
