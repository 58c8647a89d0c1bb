"""All that the coordinator asks of a chain back end.

A method that takes `tip` raises `ChainMoved` unless that block is still the best once the answers
are in, so that no decision mixes two views of the chain. Any method may raise `NodeError`, and
may be called while another thread is in a call.
"""

from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from typing import Protocol

from txcoord.errors import NodeError
from txcoord.node.values import BlockFees, Header, NodeStatus, Utxo
from txcoord.policy.depth import Bid
from txcoord.policy.mempool import Entry
from txcoord.policy.units import FeeRate
from txcoord.rawtx import BlockTx, Tx


class ChainMoved(NodeError):
    """The node's best block changed between two calls."""


class BlockUnavailable(NodeError):
    """The node knows a block but lacks its data, as after it has loaded a UTXO snapshot."""

    def __init__(self, position: int, block_hash: str) -> None:
        super().__init__(position, block_hash)
        self.position, self.block_hash = position, block_hash

    def __str__(self) -> str:
        return f"The node lacks the data of block {self.block_hash}."


class Node(Protocol):
    @property
    def name(self) -> str:
        """What tells it from other nodes in a message. It holds no secret."""

    def session(self) -> AbstractContextManager["Node"]:
        """Return the same node on a connection that stays open for the `with`, and no longer."""

    # The chain

    def status(self) -> NodeStatus: ...

    def best_hash(self) -> str: ...

    def knows_block(self, block_hash: str) -> bool:
        """Whether it has this header, in its best chain or not."""

    def hashes(self, heights: Iterable[int], tip: str | None = None) -> list[str]: ...

    def headers(self, heights: Iterable[int], tip: str | None = None) -> list[Header]: ...

    def raw_blocks(self, hashes: Iterable[str]) -> list[bytes]:
        """Raise `BlockUnavailable`, with its position among these, for the first that it lacks."""

    def block_fees(self, block_hash: str, transactions: Sequence[BlockTx]) -> BlockFees:
        """A block whose undo data is pruned counts as empty."""

    def utxos(
        self, outpoints: Iterable[str], tip: str | None = None, *, mempool: bool = False
    ) -> dict[str, Utxo]:
        """Return those that are unspent: in the chain alone, or in the chain and the mempool."""

    def mined_heights(self, txids: Iterable[str], height: int, tip: str) -> dict[str, int]:
        """Return the heights of those that it can find without a scan. `tip` is at `height`."""

    # The mempool

    def mempool(self, tip: str | None = None) -> set[str]: ...

    def in_mempool(self, txids: Iterable[str], tip: str | None = None) -> set[str]:
        """Return those of these that it holds. For a few, this is quicker than `mempool`."""

    def whole_mempool(self) -> list[Bid]:
        """Return every entry, with parents before their children."""

    def next_block(self) -> list[Bid] | None:
        """Return what it would mine now, in order. None if it will not say."""

    def estimate(self) -> FeeRate | None: ...

    def mempool_relatives(self, txids: Iterable[str], tip: str | None = None) -> dict[str, Entry]:
        """Return those that are in the mempool, with their ancestors and all that may lift any."""

    def mempool_transactions(
        self, txids: Iterable[str], tip: str | None = None
    ) -> dict[str, Tx]: ...

    def spenders(self, outpoints: Iterable[str], tip: str | None = None) -> dict[str, str]:
        """Return the txid that spends each of these in the mempool, where one does."""

    # Sending

    def send(self, raws: Sequence[bytes]) -> list[str | None]:
        """Send each in order. Return None where it was taken, and else the reject reason."""

    def send_package(self, raws: Sequence[bytes]) -> str:
        """Return the node's message. Only the mempool tells whether the package got in."""

    def test(self, raw: bytes) -> str | None:
        """Return None if the node would take it now, and else the reject reason."""
