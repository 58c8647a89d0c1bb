"""Which transactions must aim at an earlier block, so that every deadline can be met."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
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
    """Earlier deadlines, where each of `due` needs a confirmed coin and a coin serves one a block.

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
