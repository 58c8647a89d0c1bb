"""The scripts whose witness is plain from the script itself."""

from bitcoin.core.script import (
    OP_16,
    OP_CHECKSEQUENCEVERIFY,
    OP_CHECKSIG,
    OP_ENDIF,
    OP_IFDUP,
    OP_NOTIF,
    OP_TRUE,
    CScript,
    CScriptInvalidError,
)

ANYONE = bytes([OP_TRUE])
_LIGHTNING_ANCHOR = [OP_IFDUP, OP_NOTIF, OP_16, OP_CHECKSEQUENCEVERIFY, OP_ENDIF]


def keys_in(script: bytes, *, taproot: bool) -> list[bytes]:
    """Whatever the script pushes that has the size of a public key."""
    size = 32 if taproot else 33
    try:
        return [
            bytes(data) for _, data, _ in CScript(script).raw_iter() if len(data or b"") == size
        ]
    except CScriptInvalidError:
        return []


def sole_key(script: bytes, *, taproot: bool) -> bytes | None:
    """The key whose signature is all that `script` needs: `<key> CHECKSIG` or BOLT 3's anchor."""
    for key in keys_in(script, taproot=taproot)[:1]:
        if script in (CScript([key, OP_CHECKSIG]), CScript([key, OP_CHECKSIG, *_LIGHTNING_ANCHOR])):
            return key
    return None
