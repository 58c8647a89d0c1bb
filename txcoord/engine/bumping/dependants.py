"""Find the transactions whose deadlines depend on others that they cannot pay for."""

from collections import defaultdict
from typing import Any

from django.db.models import Q
from django.db.models.fields.json import KeyTransform

from txcoord.models import DUE_HEIGHT, Input, Transaction, Version
from txcoord.policy.bumping.snapshot import Dependant
from txcoord.policy.relay import TRUC
from txcoord.policy.states import UNCONFIRMED, State, Wait
from txcoord.rawtx import txid_of


def dependants() -> tuple[Dependant, ...]:
    unconfirmed = Transaction.objects.filter(state__in=UNCONFIRMED)
    links = Input.objects.filter(managed=True, parent_txid__in=unconfirmed.values("current_txid"))
    is_unsent = Q(state=State.TO_DISPATCH)
    # Any other lifts its ancestors with its own speedup, out of its own budget.
    cannot_pay = is_unsent | Q(ways="") | Q(version=TRUC)
    alive = unconfirmed.filter(cannot_pay, abandoned=False, conflict_height__isnull=True)
    waiting = (
        alive.exclude(waiting=Wait.TOO_LATE)
        .annotate(due=DUE_HEIGHT, after=KeyTransform("after", KeyTransform("-1", "registered")))
        .filter(Q(txid__in=links.values("txid")) | (is_unsent & Q(after__isnull=False)))
    )
    columns = ("current_txid", "account", "due", "spends", "locks", "version", "waiting", "after")
    rows: list[Any] = list(waiting.values_list(*columns, named=True))
    gates = _current_txids({txid for row in rows for txid in row.after or ()})

    found = []
    for row in rows:
        locks = {parent: row.locks.get(parent, 0) for parent in map(txid_of, row.spends)}
        for named, depth in (row.after or {}).items():
            # Naming a txid must not spend another account's budget.
            if gate := gates[row.account].get(named):
                locks[gate] = max(depth, locks.get(gate, 0))
        needs_a_block = row.version == TRUC or row.waiting == Wait.CHAIN_LIMIT
        found.append(Dependant(row.current_txid, row.due, locks, needs_a_block))
    return tuple(found)


def _current_txids(txids: set[str]) -> dict[str, dict[str, str]]:
    """Return, by account, the current version of each of these that is managed and unconfirmed."""
    versions = Version.objects.filter(txid__in=txids, intent__transaction__state__in=UNCONFIRMED)
    columns = ("intent__account", "txid", "intent__transaction__current_txid")
    found: dict[str, dict[str, str]] = defaultdict(dict)
    for account, txid, current in versions.values_list(*columns) if txids else ():
        found[account][txid] = current
    return found
