"""Tell the node's peers again of what is still waiting.

A node announces a transaction once. Peers that have dropped it since, or that came later, hear
of it only if it is sent again, however long it stays in our node's mempool.
"""

from collections.abc import Sequence

from django.db.models import Exists, F, OuterRef, Q
from django.db.models.lookups import Exact

from txcoord.engine.context import Pass
from txcoord.engine.transactions import versions
from txcoord.models import Share, Speedup, Transaction
from txcoord.policy.states import VERSIONS, WALLET_OPERATIONS, SpeedupState, State

EVERY_BLOCKS = 6
CHUNK = 500


def remind_peers(run: Pass) -> None:
    """Rebroadcast one sixth of the old mempool transactions. Call it once for each block."""
    send(run, in_mempool(run, only_due=True))


def in_mempool(run: Pass, *, only_due: bool = False) -> list[bytes]:
    """Return the bytes of all that is recorded as in the mempool and may still be sent."""
    parents = Transaction.objects.filter(state=State.IN_MEMPOOL, abandoned=False)
    # A peer that hears of a child asks for the parent, so a package travels too.
    is_of_use = Exists(
        Share.objects.filter(speedup=OuterRef("id"), txid__in=parents.values("txid"))
    )
    children = Speedup.objects.filter(
        is_of_use | Q(purpose__in=WALLET_OPERATIONS), state=SpeedupState.IN_MEMPOOL
    ).exclude(purpose__in=VERSIONS)
    if only_due:
        long_ago = run.height - EVERY_BLOCKS
        turn: Exact[int] = Exact(F("id") % EVERY_BLOCKS, run.height % EVERY_BLOCKS)
        parents = parents.filter(turn, broadcast_height__lte=long_ago)
        children = children.filter(turn, built_height__lte=long_ago)
    current = versions.current(parents).only("witnesses", "sealed")
    raws = list(dict.fromkeys(raw for each in current for raw in versions.open_raws(each)[:1]))
    if run.may_spend:
        raws += map(bytes, children.values_list("raw", flat=True))
    return raws


def send(run: Pass, raws: Sequence[bytes]) -> list[str | None]:
    answers = []
    for start in range(0, len(raws), CHUNK):
        run.lease.keep()
        answers += run.node.send(raws[start : start + CHUNK])
    return answers
