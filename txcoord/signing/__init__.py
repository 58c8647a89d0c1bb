"""Signing speedups: one PSBT protocol, with a local key or a bitcoind wallet behind it."""

from txcoord.signing.anchors import AnchorFields, input_weight, is_keyless
from txcoord.signing.local import LocalSigner, generate_key
from txcoord.signing.spend import Signer, Spend, UnsignedInput, sign_spend
from txcoord.signing.wallet import WalletSigner

__all__ = [
    "AnchorFields",
    "LocalSigner",
    "Signer",
    "Spend",
    "UnsignedInput",
    "WalletSigner",
    "generate_key",
    "input_weight",
    "is_keyless",
    "sign_spend",
]
