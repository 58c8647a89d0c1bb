"""bitcoind, behind the few questions that the coordinator asks."""

from txcoord.node.core import BitcoinCore, ChainMoved
from txcoord.node.rpc import Rpc
from txcoord.node.values import BlockFees, Header, NodeStatus, Utxo

__all__ = ["BitcoinCore", "BlockFees", "ChainMoved", "Header", "NodeStatus", "Rpc", "Utxo"]
