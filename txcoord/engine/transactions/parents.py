"""What has become of a transaction's parents, whether we manage them or not."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from txcoord.engine import bulk
from txcoord.engine.context import ChainView
from txcoord.engine.transactions import versions
from txcoord.engine.transactions.observed import observe
from txcoord.models import Input, Transaction, Version
from txcoord.policy.relay import Hold
from txcoord.policy.states import LOST, NEVER_SENT, UNCONFIRMED, Wait
from txcoord.policy.verdicts import Mined
from txcoord.rawtx import Tx, txid_of


@dataclass(slots=True)
class Fates:
    """Each field goes by the txid of a parent."""

    lost: dict[str, Mined] = field(default_factory=dict)
    """It cannot be mined, because this transaction was."""
    cancelled: set[str] = field(default_factory=set)
    abandoned: set[str] = field(default_factory=set)
    awaited: set[str] = field(default_factory=set)

    def lost_parent(self, spends: Iterable[str]) -> Mined | None:
        return next((self.lost[t] for t in sorted(map(txid_of, spends)) if t in self.lost), None)

    def has_cancelled_parent(self, row: Transaction) -> bool:
        return not self.cancelled.isdisjoint(map(txid_of, row.spends))

    def hold(self, missing: Sequence[str]) -> Hold | None:
        """Return the reason why the node lacks these parents, where we know it."""
        for txid in missing:
            if txid in self.lost:
                return Hold(
                    Wait.MINED_CONFLICT, detail=f"Its parent lost to {self.lost[txid].txid}."
                )
            if txid in self.abandoned or txid in self.cancelled:
                return Hold(Wait.PARENT_ABANDONED, detail=f"Its parent is {txid}.")
        unsent = [txid for txid in missing if txid in self.awaited]
        return Hold(Wait.PARENT, detail=f"It waits for {unsent[0]}.") if unsent else None


def fates_of(view: ChainView, txids: set[str]) -> Fates:
    found, txids = Fates(), txids - view.mempool.among(txids)
    if not txids:
        return found
    strangers = txids.copy()
    for txid, parent in versions.owners(txids).items():
        strangers.discard(txid)
        if parent.failure in LOST and parent.conflict_height is not None:
            found.lost[txid] = Mined(parent.conflict_txid, parent.conflict_height)
        elif parent.height is not None and parent.current_txid != txid:
            found.lost[txid] = Mined(parent.current_txid, parent.height)
        elif parent.failure in NEVER_SENT:
            found.cancelled.add(txid)
        elif parent.state in UNCONFIRMED:
            (found.abandoned if parent.abandoned else found.awaited).add(txid)

    inputs: dict[str, list[str]] = defaultdict(list)
    followed = Input.objects.filter(txid__in=strangers, managed=False)
    for txid, outpoint in followed.values_list("txid", "outpoint"):
        inputs[txid].append(outpoint)
    for txid, facts in observe(inputs, set()).items() if inputs else ():
        if facts.conflict:
            found.lost[txid] = facts.conflict
    return found


def inputs_to_follow(parents: Iterable[Tx]) -> list[Input]:
    """Return the inputs of strangers' parents, which will show whether one is double-spent."""
    by_txid = {tx.txid: tx for tx in parents}
    managed = bulk.among(Version, "txid", by_txid) if by_txid else set()
    return [
        Input.of(txid, str(txin.outpoint), managed=False)
        for txid, tx in by_txid.items()
        if txid not in managed
        for txin in tx.inputs
    ]
