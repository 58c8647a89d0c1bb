"""A transaction as plain, immutable values."""

import re
import reprlib
from dataclasses import dataclass, field
from hashlib import sha256
from typing import NamedTuple, Self

from bitcoin.core import CTransaction

from txcoord.errors import InvalidInput

MAX_MONEY = 21_000_000 * 100_000_000
MAX_WEIGHT = 4_000_000


def trimmed(text: str) -> str:
    """A pasted value without the spaces and byte order mark around it."""
    return text.removeprefix("\ufeff").strip()


def parse_txid(text: str) -> str:
    """A txid as typed or pasted, in its canonical lower case."""
    if not isinstance(text, str) or not re.fullmatch("[0-9a-fA-F]{64}", trimmed(text)):
        raise InvalidInput(f"{reprlib.repr(text)} is not a txid: give its 64 hex digits.")
    return trimmed(text).lower()


class Outpoint(NamedTuple):
    txid: str
    vout: int

    def __str__(self) -> str:
        return f"{self.txid}:{self.vout}"

    @classmethod
    def parse(cls, text: str) -> Self:
        txid, _, vout = text.partition(":") if isinstance(text, str) else ("", "", "")
        if not re.fullmatch("[0-9]{1,10}", vout.strip()) or int(vout) > 0xFFFFFFFF:
            raise InvalidInput(
                f"{reprlib.repr(text)} is not an outpoint: write it as <txid>:<vout>, "
                "where vout is the output's index, from 0."
            )
        return cls(parse_txid(txid), int(vout))


# Witnesses may hold unrevealed preimages, so no repr shows them or the raw bytes.
@dataclass(frozen=True, slots=True)
class TxIn:
    outpoint: Outpoint
    sequence: int
    witness: tuple[bytes, ...] = field(repr=False)


@dataclass(frozen=True, slots=True)
class TxOut:
    amount: int
    script: bytes


@dataclass(frozen=True, slots=True)
class Tx:
    raw: bytes = field(repr=False)
    txid: str
    wtxid: str
    version: int
    locktime: int
    weight: int
    vsize: int
    inputs: tuple[TxIn, ...]
    outputs: tuple[TxOut, ...]


def hash_id(data: bytes) -> str:
    """The id of serialized bytes, in the byte order that the node shows."""
    return sha256(sha256(data).digest()).digest()[::-1].hex()


def decode(raw: bytes) -> Tx:
    """Decode bytes that came from the node or the database. Users' go to `parse_transaction`."""
    raw = bytes(raw)
    return describe(CTransaction.deserialize(raw), raw)


def describe(tx: CTransaction, raw: bytes) -> Tx:
    """The values of `tx`, which was read from `raw`."""
    stripped = tx.serialize({"include_witness": False})
    weight = 3 * len(stripped) + len(raw)
    witnesses = [tuple(w.scriptWitness.stack) for w in tx.wit.vtxinwit] or [()] * len(tx.vin)
    return Tx(
        raw=raw,
        txid=hash_id(stripped),
        wtxid=hash_id(raw),
        version=tx.nVersion & 0xFFFFFFFF,  # unsigned to the node, signed to the library
        locktime=tx.nLockTime,
        weight=weight,
        vsize=(weight + 3) // 4,
        inputs=tuple(
            TxIn(Outpoint(txin.prevout.hash[::-1].hex(), txin.prevout.n), txin.nSequence, witness)
            for txin, witness in zip(tx.vin, witnesses, strict=True)
        ),
        outputs=tuple(TxOut(out.nValue, bytes(out.scriptPubKey)) for out in tx.vout),
    )
