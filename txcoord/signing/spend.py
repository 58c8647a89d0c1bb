"""Have a signer sign a transaction, and trust nothing that comes back."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from bitcoin.core import COutPoint, CTransaction, CTxIn, CTxOut, lx
from bitcoin.core.script import CScript

from txcoord.errors import InvalidTransaction, SignerError
from txcoord.rawtx import Outpoint, Tx, TxOut, decode
from txcoord.rawtx.psbt import Field, Input, Psbt
from txcoord.signing import crypto, witness
from txcoord.signing.anchors import (
    RBF_SEQUENCE,
    AnchorFields,
    input_weight,
    is_keyless,
    weight_with,
)

_NO_FIELDS = AnchorFields()


class Signer(Protocol):
    def sign(self, psbt: bytes) -> bytes:
        """Take a binary PSBT (BIP 174), and return it signed or finalized."""
        ...


@dataclass(frozen=True, slots=True)
class Spend:
    """An output to spend."""

    outpoint: Outpoint
    amount: int
    script: bytes
    fields: AnchorFields | None = None


class UnsignedInput(SignerError):
    """The signer answered, but not with a good witness for the inputs in `outpoints`."""

    def __init__(self, message: str, outpoints: Sequence[Outpoint] = ()) -> None:
        super().__init__(message)
        self.outpoints = tuple(outpoints)


def sign_spend(
    signer: Signer,
    spends: Sequence[Spend],
    outputs: Sequence[TxOut],
    version: int,
    locktime: int = 0,
) -> Tx:
    """The signed, replaceable transaction from `spends` to `outputs`. Raises SignerError.

    Only witnesses are taken from the signer's answer, so it can change nothing else.
    """
    psbt = Psbt(
        CTransaction(
            [_txin(spend) for spend in spends],
            [CTxOut(out.amount, CScript(out.script)) for out in outputs],
            locktime,
            version,
        ),
        [_psbt_input(spend) for spend in spends],
    )
    to_sign = [i for i, spend in enumerate(spends) if not is_keyless(spend.script, spend.fields)]
    answer = _ask(signer, psbt) if to_sign else psbt
    digests = crypto.Digests(psbt.tx.serialize(), [TxOut(s.amount, s.script) for s in spends])
    faults = {}
    for index in to_sign:
        spend, fields = spends[index], spends[index].fields or _NO_FIELDS
        stack = witness.assemble(answer.inputs[index], spend.script, fields)
        fault = witness.fault(stack, spend.script, fields, index, digests)
        if fault := fault or _overweight(stack, spend):
            faults[spend.outpoint] = fault
        psbt.inputs[index].finalize(stack)
    if faults:
        outpoint, fault = next(iter(faults.items()))
        message = f"In the signer's answer, the input that spends {outpoint} {fault}."
        raise UnsignedInput(message, list(faults))
    return decode(psbt.extract())


def _txin(spend: Spend) -> CTxIn:
    sequence = (spend.fields or _NO_FIELDS).sequence
    return CTxIn(
        COutPoint(lx(spend.outpoint.txid), spend.outpoint.vout),
        nSequence=RBF_SEQUENCE if sequence is None else sequence,
    )


def _psbt_input(spend: Spend) -> Input:
    fields = spend.fields or _NO_FIELDS
    each = Input({})
    each.put(Field.WITNESS_UTXO, CTxOut(spend.amount, CScript(spend.script)).serialize())
    if is_keyless(spend.script, fields):
        each.finalize(fields.revealed)
        return each
    for field, value in (
        (Field.WITNESS_SCRIPT, fields.witness_script),
        (Field.TAP_INTERNAL_KEY, fields.internal_key),
        (Field.TAP_MERKLE_ROOT, fields.merkle_root),
    ):
        if value:
            each.put(field, value)
    if fields.tapleaf and fields.control_block:
        each.put(Field.TAP_LEAF_SCRIPT, fields.tapleaf + crypto.TAPSCRIPT, fields.control_block)
    return each


def _ask(signer: Signer, psbt: Psbt) -> Psbt:
    request = psbt.serialize()
    reply: object
    try:
        reply = signer.sign(request)
    except SignerError:
        raise
    except Exception as error:
        # Its text may hold a key or a password. Raised outside this block, it is not chained.
        reply = error
    if isinstance(reply, Exception):
        raise SignerError(f"The signer raised {type(reply).__name__}.")
    if not isinstance(reply, bytes | bytearray):
        raise SignerError(f"The signer returned {type(reply).__name__}, not a PSBT as bytes.")
    try:
        answer = Psbt.parse(bytes(reply))
    except InvalidTransaction as error:
        raise SignerError(f"The signer did not return a binary PSBT. {error}") from None
    if answer.tx.serialize() != psbt.tx.serialize():
        raise SignerError("The signer returned another transaction than it was asked to sign.")
    return answer


def _overweight(stack: witness.Witness, spend: Spend) -> str | None:
    weight, bound = weight_with(*stack), input_weight(spend.script, spend.fields)
    if bound is not None and weight > bound:
        return f"weighs {weight} units, but its fee was computed for {bound}"
    return None
