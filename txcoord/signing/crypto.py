"""Keys, digests and signatures: a typed face on libwally and its libsecp256k1."""

from collections.abc import Sequence

import wallycore as wally
from bitcoin.core.serialize import BytesSerializer

from txcoord.rawtx import TxOut

SIGHASH_DEFAULT = 0
SIGHASH_ALL = 1
TAPSCRIPT = b"\xc0"


def public_key(secret: bytes) -> bytes:
    return bytes(wally.ec_public_key_from_private_key(secret))


def is_public_key(key: bytes) -> bool:
    try:
        wally.ec_public_key_verify(key)
    except ValueError:
        return False
    return True


def p2wpkh_script(key: bytes) -> bytes:
    return b"\x00\x14" + bytes(wally.hash160(key))


def p2wsh_script(script: bytes) -> bytes:
    return b"\x00\x20" + bytes(wally.sha256(script))


def p2tr_script(internal_key: bytes, merkle_root: bytes | None) -> bytes:
    """Raises ValueError if `internal_key`, which is x-only, is not on the curve."""
    return b"\x51\x20" + _output_key(internal_key, merkle_root)[1:]


def _output_key(internal_key: bytes, merkle_root: bytes | None) -> bytes:
    return bytes(wally.ec_public_key_bip341_tweak(b"\x02" + internal_key, merkle_root, 0))


def tweaked_secret(secret: bytes, merkle_root: bytes | None) -> bytes:
    return bytes(wally.ec_private_key_bip341_tweak(secret, merkle_root, 0))


def leaf_hash(script: bytes) -> bytes:
    return bytes(wally.bip340_tagged_hash(TAPSCRIPT + BytesSerializer.serialize(script), "TapLeaf"))


def leaf_output_script(leaf: bytes, control_block: bytes) -> bytes:
    """The output that `control_block` proves `leaf` to be in. Raises ValueError if none."""
    node = leaf_hash(leaf)
    for at in range(33, len(control_block), 32):
        pair = sorted([node, control_block[at : at + 32]])
        node = bytes(wally.bip340_tagged_hash(b"".join(pair), "TapBranch"))
    key = _output_key(control_block[1:33], node)
    if control_block[0] != TAPSCRIPT[0] | (key[0] & 1):
        raise ValueError("wrong leaf version or parity")
    return b"\x51\x20" + key[1:]


def sign_ecdsa(secret: bytes, digest: bytes) -> bytes:
    compact = wally.ec_sig_from_bytes(secret, digest, wally.EC_FLAG_ECDSA | wally.EC_FLAG_GRIND_R)
    return bytes(wally.ec_sig_to_der(compact)) + bytes([SIGHASH_ALL])


def sign_schnorr(secret: bytes, digest: bytes) -> bytes:
    return bytes(wally.ec_sig_from_bytes(secret, digest, wally.EC_FLAG_SCHNORR))


def is_der(data: bytes) -> bool:
    try:
        return bool(wally.ec_sig_to_der(wally.ec_sig_from_der(data)) == data)
    except ValueError:
        return False


def verify_ecdsa(key: bytes, digest: bytes, der: bytes) -> bool:
    """Only strict DER with a low S passes, as only that is relayed."""
    return is_der(der) and _verify(key, digest, wally.EC_FLAG_ECDSA, wally.ec_sig_from_der(der))


def verify_schnorr(key: bytes, digest: bytes, signature: bytes) -> bool:
    return _verify(key, digest, wally.EC_FLAG_SCHNORR, signature)


def _verify(key: bytes, digest: bytes, scheme: int, signature: bytes) -> bool:
    try:
        wally.ec_sig_verify(key, digest, scheme, signature)
    except ValueError:
        return False
    return True


class Digests:
    """What the signature of each input of one transaction signs."""

    def __init__(self, unsigned: bytes, spent: Sequence[TxOut]) -> None:
        self._tx = wally.tx_from_bytes(unsigned, 0)
        self._amounts = [out.amount for out in spent]
        self._scripts = wally.map_init(len(spent), None)
        for index, out in enumerate(spent):
            wally.map_add_integer(self._scripts, index, out.script)

    def p2wpkh(self, index: int, key: bytes) -> bytes:
        code = wally.scriptpubkey_p2pkh_from_bytes(key, wally.WALLY_SCRIPT_HASH160)
        return self.p2wsh(index, code)

    def p2wsh(self, index: int, script: bytes) -> bytes:
        amount, segwit = self._amounts[index], wally.WALLY_TX_FLAG_USE_WITNESS
        return bytes(
            wally.tx_get_btc_signature_hash(self._tx, index, script, amount, SIGHASH_ALL, segwit)
        )

    def p2tr(self, index: int, leaf: bytes | None, sighash: int = SIGHASH_DEFAULT) -> bytes:
        return bytes(
            wally.tx_get_btc_taproot_signature_hash(
                self._tx, index, self._scripts, self._amounts, leaf,
                0, wally.WALLY_NO_CODESEPARATOR, None, sighash, 0,
            )
        )  # fmt: skip
