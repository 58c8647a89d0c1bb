"""The transactions of a raw block, with only what the chain view needs of them."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from txcoord.errors import InvalidTransaction, NodeError
from txcoord.rawtx.encoding import read_size, read_transaction
from txcoord.rawtx.tx import TxOut, hash_id

HEADER_BYTES = 80


@dataclass(slots=True)
class BlockTx:
    txid: str
    spends: list[str]
    """Each input is "txid:vout". The coinbase has none."""
    outputs: list[TxOut]
    raw: bytes = field(repr=False)
    weight: int


def scan_block(raw_block: bytes) -> Iterator[BlockTx]:
    """Yields the transactions of a block from the node, in order."""
    try:
        count, at = read_size(raw_block, HEADER_BYTES)
        for index in range(count):
            raw, stripped, inputs, outputs, _ = read_transaction(raw_block, at)
            at += len(raw)
            spends = [f"{txid[::-1].hex()}:{vout}" for txid, vout, _, _ in inputs] if index else []
            weight = 3 * len(stripped) + len(raw)
            yield BlockTx(
                hash_id(stripped), spends, [TxOut(*each) for each in outputs], raw, weight
            )
    except (IndexError, InvalidTransaction):
        raise NodeError(f"The node sent a damaged block of {len(raw_block):,} bytes.") from None
    if at != len(raw_block):
        raise NodeError(f"The node sent a block with {len(raw_block) - at:,} trailing bytes.")
