"""A PSBT (BIP 174) as its unsigned transaction and a map of fields for each input.

python-bitcoinlib has no PSBTs, and libwally does not expose their tapscript fields.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum
from io import BytesIO
from typing import Self

import wallycore as wally
from bitcoin.core import CMutableTransaction, CTransaction, CTxIn, CTxInWitness, CTxOut, CTxWitness
from bitcoin.core.script import CScript, CScriptWitness
from bitcoin.core.serialize import BytesSerializer, SerializationError, VectorSerializer

from txcoord.errors import InvalidTransaction
from txcoord.rawtx.block import compact_size
from txcoord.rawtx.bounds import check_size, check_weight, check_witness_items
from txcoord.rawtx.scripts import PAY_TO_ANCHOR
from txcoord.rawtx.tx import TxOut

MAGIC = b"psbt\xff"
MAX_FIELDS = 200_000
_UNSIGNED_TX = b"\x00"


class Field(IntEnum):
    """Types of input field, from BIP 174 and BIP 371."""

    PREVIOUS_TX = 0x00
    WITNESS_UTXO = 0x01
    PARTIAL_SIG = 0x02
    WITNESS_SCRIPT = 0x05
    KEY_ORIGIN = 0x06
    FINAL_SCRIPT_SIG = 0x07
    FINAL_WITNESS = 0x08
    TAP_KEY_SIG = 0x13
    TAP_SCRIPT_SIG = 0x14
    TAP_LEAF_SCRIPT = 0x15
    TAP_KEY_ORIGIN = 0x16
    TAP_INTERNAL_KEY = 0x17
    TAP_MERKLE_ROOT = 0x18


@dataclass
class Input:
    fields: dict[bytes, bytes]

    def get(self, field: Field, key: bytes = b"") -> bytes | None:
        return self.fields.get(bytes([field]) + key)

    def put(self, field: Field, value: bytes, key: bytes = b"") -> None:
        self.fields[bytes([field]) + key] = value

    def every(self, field: Field) -> dict[bytes, bytes]:
        return {key[1:]: value for key, value in self.fields.items() if key[0] == field}

    @property
    def utxo(self) -> TxOut | None:
        if (raw := self.get(Field.WITNESS_UTXO)) is None:
            return None
        out = CTxOut.deserialize(raw)
        return TxOut(out.nValue, bytes(out.scriptPubKey))

    @property
    def witness(self) -> tuple[bytes, ...]:
        """The final witness; empty if there is none."""
        return tuple(CScriptWitness.deserialize(self.get(Field.FINAL_WITNESS) or b"\x00").stack)

    def finalize(self, witness: Sequence[bytes]) -> None:
        self.put(Field.FINAL_WITNESS, CScriptWitness(witness).serialize())


@dataclass
class Psbt:
    tx: CTransaction
    inputs: list[Input]

    @classmethod
    def parse(cls, data: bytes) -> Self:
        """Read version 0 or 2. Output fields and other global fields are dropped."""
        if not data.startswith(MAGIC):
            raise InvalidTransaction("The PSBT does not start with BIP 174's magic bytes.")
        try:
            header, *maps = _read_maps(data)
            if _UNSIGNED_TX not in header:
                header, *maps = _read_maps(_as_version_0(data))
            check_weight(4 * len(header[_UNSIGNED_TX]))
            tx = read_without_witness(header[_UNSIGNED_TX])
            psbt = cls(tx, [Input(fields) for fields in maps[: len(tx.vin)]])
            stacks = filter(None, (each.get(Field.FINAL_WITNESS) for each in psbt.inputs))
            check_witness_items(sum(min(compact_size(s, 0)[0], len(s)) for s in stacks))
            for each in psbt.inputs:
                _ = each.utxo, each.witness  # so that reading them cannot fail later
        except (SerializationError, ValueError):
            raise InvalidTransaction("The PSBT is damaged or cut off: save it again.") from None
        if len(maps) != len(tx.vin) + len(tx.vout):
            raise InvalidTransaction("The PSBT is cut off or has trailing bytes: save it again.")
        return psbt

    def serialize(self) -> bytes:
        maps = [{_UNSIGNED_TX: self.tx.serialize()}, *(each.fields for each in self.inputs)]
        stream = BytesIO()
        for fields in maps:
            for key, value in fields.items():
                BytesSerializer.stream_serialize(key, stream)
                BytesSerializer.stream_serialize(value, stream)
            stream.write(b"\x00")
        return MAGIC + stream.getvalue() + bytes(len(self.tx.vout))

    def unfinished(self) -> list[int]:
        """The inputs that are not final. Pay-to-anchor is final with nothing at all."""
        return [
            index
            for index, each in enumerate(self.inputs)
            if not (each.witness or each.get(Field.FINAL_SCRIPT_SIG))
            and self._spent_script(index) != PAY_TO_ANCHOR
        ]

    def extract(self) -> bytes:
        """The transaction with the final scripts and witnesses."""
        tx = CMutableTransaction.from_tx(self.tx)
        for txin, each in zip(tx.vin, self.inputs, strict=True):
            txin.scriptSig = CScript(each.get(Field.FINAL_SCRIPT_SIG) or b"")
        tx.wit = CTxWitness([CTxInWitness(CScriptWitness(each.witness)) for each in self.inputs])
        return bytes(tx.serialize())

    def _spent_script(self, index: int) -> bytes | None:
        if utxo := self.inputs[index].utxo:
            return utxo.script
        raw = self.inputs[index].get(Field.PREVIOUS_TX) or b""
        check_size(raw)
        try:
            previous = CTransaction.deserialize(raw)
            return bytes(previous.vout[self.tx.vin[index].prevout.n].scriptPubKey)
        except (SerializationError, IndexError):
            return None


def read_without_witness(raw: bytes) -> CTransaction:
    """Read the format from before segwit, in which a zero after the version means no inputs."""
    stream = BytesIO(raw[4:-4])
    inputs = VectorSerializer.stream_deserialize(CTxIn, stream)
    outputs = VectorSerializer.stream_deserialize(CTxOut, stream)
    if stream.read(1):
        raise SerializationError("trailing bytes")
    version = int.from_bytes(raw[:4], "little", signed=True)
    return CTransaction(inputs, outputs, int.from_bytes(raw[-4:], "little"), version)


def _read_maps(data: bytes) -> Iterator[dict[bytes, bytes]]:
    stream = BytesIO(data[len(MAGIC) :])
    fields: dict[bytes, bytes] = {}
    for _ in range(MAX_FIELDS):
        if key := BytesSerializer.stream_deserialize(stream):
            if key in fields:
                raise SerializationError("a field is repeated")
            fields[key] = BytesSerializer.stream_deserialize(stream)
            continue
        yield fields
        fields = {}
        if len(MAGIC) + stream.tell() == len(data):
            return
    raise InvalidTransaction(f"The PSBT has over {MAX_FIELDS:,} fields: give the final hex.")


def _as_version_0(data: bytes) -> bytes:
    psbt = wally.psbt_from_bytes(data, 0)
    wally.psbt_set_version(psbt, 0, wally.WALLY_PSBT_VERSION_0)
    return bytes(wally.psbt_to_bytes(psbt, 0))
