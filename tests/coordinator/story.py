"""Short ways to say what the coordinator's tests do again and again."""

from fractions import Fraction

from bitcoin.core import COutPoint, CTransaction, CTxIn, CTxOut, lx
from bitcoin.core.script import CScript
from django.db.models import Sum

from txcoord.models import Coin, LedgerEntry, Notification
from txcoord.testing import P2A

FREE = {"fee": 0, "anchor": P2A, "anchor_value": 0, "version": 3}


def spend_pay_to_anchor(parent, *, fee, value=5000, outputs=1, version=2):
    """A stranger's child, as hex, on an anchor of `value` at output 1."""
    paid = [CTxOut((value - fee) // outputs, CScript(b"\x00\x14" + bytes(20)))] * outputs
    inputs = [CTxIn(COutPoint(lx(parent.txid), 1))]
    return CTransaction(inputs, paid, 0, version).serialize().hex()


class Story:
    def __init__(self, coordinator, chain):
        self.coordinator, self.chain = coordinator, chain

    def settle(self):
        assert not self.coordinator.settle(), "the passes never came to rest"

    def fund(self, *amounts):
        """Confirmed coins at the funding address, in this order; returns their outpoints."""
        address = self.coordinator.funding_address()
        tx = self.chain.build(outputs=[(address, amount) for amount in amounts])
        self.chain.mine_only(tx)
        self.settle()
        return [tx.outpoint(n + 1) for n in range(len(amounts))]

    def anchored(self, **shape):
        return self.chain.build(**{"anchor": self.coordinator.anchor_address(), **shape})

    def submit(self, rate=1, shape=None, **options):
        """Dispatch a new transaction with an anchor. No pass runs."""
        tx = self.anchored(rate=rate, **(shape or {}))
        self.coordinator.dispatch(tx.hex, anchor=1, **options)
        return tx

    def market(self, rate, blocks=1):
        """Full blocks at this rate, with a pass after each."""
        for _ in range(blocks):
            self.chain.mine_at(rate)
            self.settle()

    def mine(self, blocks=1):
        self.chain.mine(blocks)
        self.settle()

    def state(self, tx):
        return self.coordinator.status(tx.txid).state

    def kinds(self, tx=None):
        notes = Notification.objects.order_by("id")
        return [note.kind for note in (notes.filter(txid=tx.txid) if tx else notes)]

    def notes(self, kind):
        return list(Notification.objects.filter(kind=kind).order_by("id"))

    def child_of(self, tx):
        """The node's view of what spends its anchor in the mempool, or None."""
        txid = self.chain.spender(tx.outpoint(1))
        return txid and self.chain.transaction(txid)

    def package_rate(self, txid):
        """In sat/vB, with its unconfirmed ancestors, as the node counts it."""
        entry = self.chain.rpc("getmempoolentry", txid)
        return Fraction(int(entry["fees"]["ancestor"] * 10**8), entry["ancestorsize"])

    def assert_books_balance(self):
        """The ledger, the coins and the node agree to the satoshi."""
        booked = LedgerEntry.objects.aggregate(total=Sum("amount", default=0))["total"]
        on_node = 0
        for coin in Coin.objects.held():
            txid, vout = coin.outpoint.split(":")
            on_node += int(self.chain.rpc("gettxout", txid, int(vout), False)["value"] * 10**8)
        assert booked == on_node == self.coordinator.funding().held
