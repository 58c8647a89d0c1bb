"""Walk a raw block for what the chain view needs.

Every block passes through here, so this steps over scripts and witnesses by their lengths.
python-bitcoinlib builds an object for each of them, and takes several times as long.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from struct import Struct
from struct import error as StructError

from txcoord.errors import NodeError
from txcoord.rawtx.tx import TxOut, hash_id

HEADER_BYTES = 80
_OUTPOINT = Struct("<32sI").unpack_from
_AMOUNT = Struct("<q").unpack_from


@dataclass(slots=True)
class BlockTx:
    txid: str
    spends: list[str]
    """Each input as "txid:vout"; empty for the coinbase."""
    outputs: list[TxOut]
    raw: bytes = field(repr=False)


def scan_block(raw_block: bytes) -> Iterator[BlockTx]:
    """The transactions of a block from the node, in order."""
    try:
        count, at = compact_size(raw_block, HEADER_BYTES)
        for index in range(count):
            tx, at = _transaction(raw_block, at)
            if index == 0:
                tx.spends.clear()
            yield tx
    except (IndexError, OverflowError, StructError):
        raise NodeError(f"The node sent a block cut off after {len(raw_block):,} bytes.") from None
    if at != len(raw_block):
        raise NodeError(f"The node sent a block with {len(raw_block) - at:,} trailing bytes.")


def _transaction(data: bytes, start: int) -> tuple[BlockTx, int]:
    segwit = data[start + 4] == 0
    body = start + (6 if segwit else 4)

    spends = []
    count, at = compact_size(data, body)
    for _ in range(count):
        txid, vout = _OUTPOINT(data, at)
        spends.append(f"{txid[::-1].hex()}:{vout}")
        length, at = compact_size(data, at + 36)
        at += length + 4

    outputs = []
    count, at = compact_size(data, at)
    for _ in range(count):
        (amount,) = _AMOUNT(data, at)
        length, at = compact_size(data, at + 8)
        outputs.append(TxOut(amount, data[at : at + length]))
        at += length

    body_end = at
    for _ in spends if segwit else ():
        count, at = compact_size(data, at)
        for _ in range(count):
            length, at = compact_size(data, at)
            at += length

    end = at + 4
    if end > len(data):
        raise IndexError
    raw = data[start:end]
    stripped = raw[:4] + data[body:body_end] + raw[-4:] if segwit else raw
    return BlockTx(hash_id(stripped), spends, outputs, raw), end


def compact_size(data: bytes, at: int) -> tuple[int, int]:
    """The compact size at `at`, and the offset after it."""
    first = data[at]
    if first < 0xFD:
        return first, at + 1
    end = at + 1 + (2 << (first - 0xFD))
    return int.from_bytes(data[at + 1 : end], "little"), end
