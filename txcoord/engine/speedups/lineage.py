"""Find the deadlines that parents inherit from children which cannot lift them."""

from django.db.models import Q

from txcoord.models import Input, Transaction
from txcoord.policy.readiness import TRUC
from txcoord.policy.timetable import inherit_deadlines
from txcoord.policy.vocabulary import UNCONFIRMED, State, Wait


def inherited_deadlines() -> dict[str, int]:
    unconfirmed = Transaction.objects.filter(state__in=UNCONFIRMED)
    links = Input.objects.filter(own=False, parent_txid__in=unconfirmed.values("txid"))
    children = unconfirmed.filter(
        # Any other lifts its ancestors with its own speedup, out of its own budget.
        Q(state=State.TO_DISPATCH) | Q(anchor__isnull=True) | Q(version=TRUC),
        txid__in=links.values("txid"),
        abandoned=False,
        conflict_height__isnull=True,
    ).exclude(waiting=Wait.TOO_LATE)
    deadlines, gaps = {}, {}
    for txid, deadline, spends, locks, version, waiting in children.values_list(
        "txid", "deadline", "spends", "locks", "version", "waiting"
    ):
        if deadline is not None:
            deadlines[txid] = deadline
        # These get no speedup, or no place in the mempool, until their parents are mined.
        least = int(version == TRUC or waiting == Wait.CHAIN_LIMIT)
        parents = {each.partition(":")[0] for each in spends}
        gaps[txid] = {parent: max(least, locks.get(parent, 0)) for parent in parents}
    return inherit_deadlines(deadlines, gaps)
