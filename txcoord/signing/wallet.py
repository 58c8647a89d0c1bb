"""A signer that leaves the keys in a bitcoind wallet."""

import base64

from txcoord.errors import NodeError, RpcError, SignerError
from txcoord.node.rpc import Rpc
from txcoord.rawtx.psbt import Field, Input, Psbt
from txcoord.signing import crypto
from txcoord.signing.templates import keys_in

_UNKNOWN_ORIGIN = bytes(4)
_ADVICE = {
    -13: "It is locked. Unlock it with walletpassphrase.",
    -18: "It is not loaded. Load it with loadwallet.",
    -19: "The node has several. End WALLET_URL with /wallet/<name>.",
    -32601: "The node runs without wallets. Point WALLET_URL at one that has the wallet.",
}


class WalletSigner:
    def __init__(self, rpc: Rpc) -> None:
        self._rpc = rpc

    def sign(self, psbt: bytes) -> bytes:
        request = Psbt.parse(psbt)
        for each in request.inputs:
            _name_keys(each)
        try:
            reply = self._rpc.call(
                "walletprocesspsbt", base64.b64encode(request.serialize()).decode()
            )
        except NodeError as error:
            advice = _ADVICE.get(error.code) if isinstance(error, RpcError) else None
            raise SignerError(f"The wallet did not sign. {advice or error}") from None
        return base64.b64decode(reply["psbt"])


def _name_keys(each: Input) -> None:
    """For a script that it does not track, a wallet tries only keys that have an origin field."""
    for key in keys_in(each.get(Field.WITNESS_SCRIPT) or b"", taproot=False):
        if crypto.is_public_key(key):
            each.put(Field.KEY_ORIGIN, _UNKNOWN_ORIGIN, key)
    if internal_key := each.get(Field.TAP_INTERNAL_KEY):
        each.put(Field.TAP_KEY_ORIGIN, b"\x00" + _UNKNOWN_ORIGIN, internal_key)
    for versioned_leaf in each.every(Field.TAP_LEAF_SCRIPT).values():
        leaf = versioned_leaf[:-1]
        for key in keys_in(leaf, taproot=True):
            each.put(Field.TAP_KEY_ORIGIN, b"\x01" + crypto.leaf_hash(leaf) + _UNKNOWN_ORIGIN, key)
