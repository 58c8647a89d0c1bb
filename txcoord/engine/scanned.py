"""Blocks that have been read."""

from typing import NamedTuple

from txcoord.node import Header
from txcoord.rawtx import BlockTx


class Scanned(NamedTuple):
    header: Header
    transactions: list[BlockTx]


class Found(NamedTuple):
    header: Header
    tx: BlockTx
