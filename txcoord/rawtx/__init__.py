"""Bitcoin's formats: transactions, PSBTs, blocks, scripts and addresses."""

from txcoord.rawtx.addresses import NETWORKS, address_of, script_of
from txcoord.rawtx.block import BlockTx, scan_block
from txcoord.rawtx.parse import parse_transaction
from txcoord.rawtx.scripts import PAY_TO_ANCHOR, dust_limit
from txcoord.rawtx.tx import MAX_MONEY, MAX_WEIGHT, Outpoint, Tx, TxIn, TxOut, decode, parse_txid

__all__ = [
    "MAX_MONEY",
    "MAX_WEIGHT",
    "NETWORKS",
    "PAY_TO_ANCHOR",
    "BlockTx",
    "Outpoint",
    "Tx",
    "TxIn",
    "TxOut",
    "address_of",
    "decode",
    "dust_limit",
    "parse_transaction",
    "parse_txid",
    "scan_block",
    "script_of",
]
