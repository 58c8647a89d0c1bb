"""The hash and time locked script, and the two transactions that spend it. Pure."""

from collections.abc import Sequence
from dataclasses import dataclass
from hashlib import sha256

from bitcoin import core
from bitcoin.core import script as op

from txcoord.rawtx import Outpoint, Tx, TxOut, decode, dust_limit
from txcoord.signing import crypto

PREIMAGE_BYTES = 32
ANCHOR_SAT = 330
SPEND_VSIZE = 200  # at most: a claim with two outputs of 43 vB
REPLACEABLE = 0xFFFFFFFD  # It also turns the lock time on.


@dataclass(frozen=True)
class Htlc:
    """Pays `claim_key` with the preimage, or `refund_key` in any block after `timeout`."""

    payment_hash: str
    claim_key: str
    refund_key: str
    timeout: int

    @property
    def script(self) -> bytes:
        # Without the size check, a longer preimage could take the coin and be no use on Lightning.
        return bytes(op.CScript([
            bytes.fromhex(self.claim_key), op.OP_CHECKSIG, op.OP_NOTIF,
                bytes.fromhex(self.refund_key), op.OP_CHECKSIGVERIFY,
                self.timeout, op.OP_CHECKLOCKTIMEVERIFY,
            op.OP_ELSE,
                op.OP_SIZE, PREIMAGE_BYTES, op.OP_EQUALVERIFY,
                op.OP_SHA256, bytes.fromhex(self.payment_hash), op.OP_EQUAL,
            op.OP_ENDIF,
        ]))  # fmt: skip

    @property
    def descriptor(self) -> str:
        """The same script in miniscript, for other wallets."""
        refund = f"and_v(v:pk({self.refund_key}),after({self.timeout}))"
        return f"wsh(andor(pk({self.claim_key}),sha256({self.payment_hash}),{refund}))"

    @property
    def output_script(self) -> bytes:
        return crypto.p2wsh_script(self.script)

    def preimage_in(self, raw: bytes) -> bytes | None:
        """Looks at every witness: the other side need not build its claim as we would."""
        for txin in decode(raw).inputs:
            for item in txin.witness:
                if len(item) == PREIMAGE_BYTES and sha256(item).hexdigest() == self.payment_hash:
                    return item
        return None

    def spend(
        self,
        coin: Outpoint,
        amount: int,
        outputs: Sequence[TxOut],
        secret: bytes,
        preimage: bytes | None,
    ) -> Tx:
        """A signed claim or, with no preimage, a signed refund."""
        unsigned = core.CTransaction(
            [core.CTxIn(core.COutPoint(core.lx(coin.txid), coin.vout), nSequence=REPLACEABLE)],
            [core.CTxOut(output.amount, op.CScript(output.script)) for output in outputs],
            nLockTime=0 if preimage else self.timeout,
            nVersion=2,
        )
        digests = crypto.Digests(unsigned.serialize(), [TxOut(amount, self.output_script)])
        signature = crypto.sign_ecdsa(secret, digests.p2wsh(0, self.script))
        stack = [preimage, signature] if preimage else [signature, b""]
        witness = core.CTxWitness([core.CTxInWitness(op.CScriptWitness([*stack, self.script]))])
        signed = core.CTransaction(unsigned.vin, unsigned.vout, unsigned.nLockTime, 2, witness)
        return decode(signed.serialize())


def payout(amount: int, destination: bytes, anchor: bytes, rate_sat_vb: int) -> list[TxOut]:
    """The outputs of a spend: the destination, then the anchor if the coin can afford one.

    The spend pays the going rate itself, from 1 sat/vB up to a quarter of the coin. At 10 sat/vB
    a coin of 100,000 sat gives 100,000 - 2,000 - 330 = 97,670. Dust gives no outputs.
    """
    fee = max(SPEND_VSIZE, min(rate_sat_vb * SPEND_VSIZE, amount // 4))
    if amount - fee - ANCHOR_SAT >= dust_limit(destination):
        return [TxOut(amount - fee - ANCHOR_SAT, destination), TxOut(ANCHOR_SAT, anchor)]
    return [TxOut(amount - fee, destination)] if amount - fee >= dust_limit(destination) else []
