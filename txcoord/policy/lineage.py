"""What a deadline asks of the transactions that must confirm before it can."""

from collections import defaultdict
from collections.abc import Mapping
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
