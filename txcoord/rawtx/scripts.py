"""Kinds of output script, and the least that each may hold."""

from bitcoin.core import CTxOut
from bitcoin.core.script import OP_RETURN, CScript

PAY_TO_ANCHOR = bytes.fromhex("51024e73")
DUST_SATS_PER_VBYTE = 3
MAX_SCRIPT_BYTES = 10_000


def is_p2wpkh(script: bytes) -> bool:
    return len(script) == 22 and script.startswith(b"\x00\x14")


def is_p2wsh(script: bytes) -> bool:
    return len(script) == 34 and script.startswith(b"\x00\x20")


def is_p2tr(script: bytes) -> bool:
    return len(script) == 34 and script.startswith(b"\x51\x20")


def is_segwit(script: bytes) -> bool:
    return (
        4 <= len(script) <= 42
        and (script[0] == 0 or 0x51 <= script[0] <= 0x60)
        and script[1] == len(script) - 2
    )


def dust_limit(script: bytes) -> int:
    """The smallest amount that a default node relays to `script`: 294 sat for P2WPKH."""
    if script.startswith(bytes([OP_RETURN])) or len(script) > MAX_SCRIPT_BYTES:
        return 0
    vbytes_to_spend = 67 if is_segwit(script) else 148
    return DUST_SATS_PER_VBYTE * (len(CTxOut(0, CScript(script)).serialize()) + vbytes_to_spend)
