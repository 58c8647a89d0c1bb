"""Turn a signer's answer for one input into a witness, and judge that witness."""

from txcoord.rawtx.psbt import Field, Input
from txcoord.rawtx.scripts import is_p2tr, is_p2wpkh
from txcoord.signing import crypto
from txcoord.signing.anchors import AnchorFields

Witness = tuple[bytes, ...]
_NOT_ALL = "is not signed with SIGHASH_ALL, so others could redirect the funds"
_INVALID = "has an invalid signature"


def assemble(signed: Input, script: bytes, fields: AnchorFields) -> Witness:
    """The signer's final witness, or one made of its signatures; empty if there is neither."""
    if signed.witness:
        return signed.witness
    if signature := signed.get(Field.TAP_KEY_SIG):
        return (signature,)
    for public_key, signature in signed.every(Field.PARTIAL_SIG).items():
        if public_key and crypto.p2wpkh_script(public_key) == script:
            return (signature, public_key)
    if key := fields.sole_key:
        if fields.tapleaf:
            signature = signed.get(Field.TAP_SCRIPT_SIG, key + crypto.leaf_hash(fields.tapleaf))
        else:
            signature = signed.get(Field.PARTIAL_SIG, key)
        if signature:
            return (signature, *fields.revealed)
    return ()


def fault(
    witness: Witness, script: bytes, fields: AnchorFields, index: int, digests: crypto.Digests
) -> str | None:
    """What is wrong with the witness of input `index`, as the rest of a sentence about it."""
    if not witness:
        return "is not signed, or has a script that the signer must finalize itself"
    if is_p2wpkh(script):
        if len(witness) != 2 or len(witness[1]) != 33 or crypto.p2wpkh_script(witness[1]) != script:
            return "is signed with the wrong key"
        return _ecdsa_fault(witness[0], witness[1], digests.p2wpkh(index, witness[1]))
    if is_p2tr(script) and len(witness) == 1:
        return _schnorr_fault(witness[0], script[2:], None, index, digests)

    revealed = 2 if is_p2tr(script) else 1
    arguments, proof = witness[:-revealed], witness[-revealed:]
    if not _opens(proof, script) or (fields.script and proof != fields.revealed):
        return "is spent through another script than the anchor's"
    if key := fields.sole_key:
        if len(arguments) != 1:
            return _INVALID
        if fields.tapleaf:
            return _schnorr_fault(arguments[0], key, fields.tapleaf, index, digests)
        return _ecdsa_fault(arguments[0], key, digests.p2wsh(index, proof[0]))
    # Only the node can run any other script, but a signature in it is known by its form.
    for item in arguments:
        has_sighash = len(item) == 65 if is_p2tr(script) else crypto.is_der(item[:-1])
        if has_sighash and item[-1] != crypto.SIGHASH_ALL:
            return _NOT_ALL
    return None


def _opens(proof: Witness, script: bytes) -> bool:
    try:
        if is_p2tr(script):
            return crypto.leaf_output_script(*proof) == script
        return crypto.p2wsh_script(*proof) == script
    except ValueError:
        return False


def _ecdsa_fault(signature: bytes, key: bytes, digest: bytes) -> str | None:
    if signature and signature[-1] != crypto.SIGHASH_ALL:
        return _NOT_ALL
    return None if crypto.verify_ecdsa(key, digest, signature[:-1]) else _INVALID


def _schnorr_fault(
    signature: bytes, key: bytes, leaf: bytes | None, index: int, digests: crypto.Digests
) -> str | None:
    if signature[64:] not in (b"", bytes([crypto.SIGHASH_ALL])):
        return _NOT_ALL
    sighash = crypto.SIGHASH_ALL if signature[64:] else crypto.SIGHASH_DEFAULT
    digest = digests.p2tr(index, leaf, sighash)
    return None if crypto.verify_schnorr(key, digest, signature[:64]) else _INVALID
