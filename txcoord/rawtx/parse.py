"""Read a transaction as a user gives it, and refuse what no block could ever hold."""

import base64
import re
from collections import Counter

from bitcoin.core import CTransaction
from bitcoin.core.serialize import DeserializationExtraDataError, SerializationError

from txcoord.errors import InvalidTransaction
from txcoord.rawtx.bounds import check_size, check_weight
from txcoord.rawtx.psbt import MAGIC, Psbt, read_without_witness
from txcoord.rawtx.tx import MAX_MONEY, MAX_WEIGHT, Outpoint, Tx, describe

MAX_INPUT_LENGTH = 16_000_000
_BASE64_MAGIC = "cHNidP"
# `str.split` would make an object of every word. No white space lies above U+3000.
_BLANKS = dict.fromkeys([0xFEFF, *(code for code in range(0x3001) if chr(code).isspace())])
_COINBASE = Outpoint("0" * 64, 0xFFFFFFFF)
_NO_INPUTS = "The transaction has no inputs: fund it and sign it first."


# No message quotes the transaction, whose witness may hold an unrevealed preimage.
def parse_transaction(value: str | bytes) -> Tx:
    """A signed transaction from hex, raw bytes or a finalized PSBT (binary, base64 or hex)."""
    data = _binary(value)
    tx = _deserialize(_extract(Psbt.parse(data)) if data.startswith(MAGIC) else data)
    _check_inputs(tx)
    _check_outputs(tx)
    return tx


def _binary(value: object) -> bytes:
    if not isinstance(value, str | bytes | bytearray | memoryview):
        raise InvalidTransaction(
            f"A transaction is hex, bytes or a finalized PSBT, not {type(value).__name__}."
        )
    if len(value) > MAX_INPUT_LENGTH:
        raise InvalidTransaction(
            f"The input is too large for a transaction: {len(value):,} bytes, "
            f"where the limit is {MAX_INPUT_LENGTH:,}."
        )
    if isinstance(value, str):
        return _from_text(value)
    data = bytes(value)
    # A transaction's version may look like the mark too.
    if data.startswith((b"\xff\xfe", b"\xfe\xff")) and b"\x00" * 3 not in data:
        raise InvalidTransaction("The transaction is UTF-16 text: save it as UTF-8.")
    # Every amount has a zero byte, and text has none.
    if b"\x00" in data or data.startswith(MAGIC):
        return data
    return _from_text(data.decode(errors="replace"))


def _from_text(text: str) -> bytes:
    text = text.translate(_BLANKS)
    if not text:
        raise InvalidTransaction("The transaction is empty: give its hex or a finalized PSBT.")
    if text.startswith(_BASE64_MAGIC):
        try:
            return base64.b64decode(text, validate=True)
        except ValueError:
            raise InvalidTransaction("The PSBT's base64 is broken: copy it again.") from None
    digits = text.lower().removeprefix("0x")
    if stray := re.search("[^0-9a-f]", digits):
        raise InvalidTransaction(
            f"The transaction's hex is broken: {stray[0]!r} after {stray.start():,} digits "
            "is not a hex digit. Give only the hex, or a finalized PSBT."
        )
    if len(digits) % 2:
        raise InvalidTransaction(
            f"The transaction's hex is broken: it has an odd number of digits ({len(digits):,}). "
            "Copy it again."
        )
    return bytes.fromhex(digits)


def _extract(psbt: Psbt) -> bytes:
    if unfinished := psbt.unfinished():
        raise InvalidTransaction(
            f"The PSBT is unfinished: {len(unfinished)} of {len(psbt.inputs)} inputs are not "
            f"finalized, starting with input {unfinished[0]}. Sign and finalize it first "
            "(bitcoin-cli finalizepsbt)."
        )
    return psbt.extract()


def _deserialize(raw: bytes) -> Tx:
    check_size(raw)
    try:
        parsed = CTransaction.deserialize(raw)
    except SerializationError as error:
        raise InvalidTransaction(_why_unreadable(raw, error)) from None
    if not parsed.vin:
        raise InvalidTransaction(_NO_INPUTS)
    if parsed.serialize() != raw:
        raise InvalidTransaction(
            "The transaction is not in the canonical encoding: it has a padded length, or the "
            "segwit marker with no witness. Check that it is signed, and serialize it again."
        )
    tx = describe(parsed, raw)
    check_weight(tx.weight)
    return tx


def _why_unreadable(raw: bytes, error: Exception) -> str:
    if _has_no_inputs(raw):
        return _NO_INPUTS
    if len(raw) == 32:
        return "This looks like a txid: give the whole signed transaction."
    if isinstance(error, DeserializationExtraDataError):
        return (
            f"The transaction is followed by {len(error.padding):,} trailing bytes: "
            "give one transaction and nothing else."
        )
    return f"The transaction is truncated: it breaks off after {len(raw):,} bytes. Copy it again."


def _has_no_inputs(raw: bytes) -> bool:
    """No inputs and one output start with the same two bytes as the segwit marker."""
    try:
        return (
            raw[4:5] == b"\x00" and 4 * len(raw) <= MAX_WEIGHT and not read_without_witness(raw).vin
        )
    except SerializationError:
        return False


def _check_inputs(tx: Tx) -> None:
    spent = Counter(txin.outpoint for txin in tx.inputs)
    if _COINBASE in spent:
        raise InvalidTransaction("The transaction is a coinbase, which only its block can hold.")
    [(outpoint, times)] = spent.most_common(1)
    if times > 1:
        raise InvalidTransaction(
            f"The transaction has duplicate inputs: it spends {outpoint} {times} times."
        )


def _check_outputs(tx: Tx) -> None:
    if not tx.outputs:
        raise InvalidTransaction("The transaction has no outputs: it needs at least one.")
    total = 0
    for index, output in enumerate(tx.outputs):
        total += output.amount
        if output.amount < 0 or total > MAX_MONEY:
            raise InvalidTransaction(
                f"The amount of output {index}, {output.amount:,} sat, is out of range: none may "
                "be negative, and together they may not pass 21 million bitcoin."
            )
