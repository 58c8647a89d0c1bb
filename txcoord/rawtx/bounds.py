"""Refuse what is too large by its lengths and counts alone, before any object is built for it."""

import contextlib

from txcoord.errors import InvalidTransaction
from txcoord.rawtx.block import compact_size
from txcoord.rawtx.tx import MAX_WEIGHT

MAX_WITNESS_ITEMS = 500_000  # a block full of one-time signatures has about 350,000
LEAST_INPUT_BYTES, LEAST_OUTPUT_BYTES = 41, 9


def check_size(raw: bytes) -> None:
    """Bytes that are cut off pass, since the parser has better words for them."""
    check_weight(len(raw))
    with contextlib.suppress(IndexError):
        _walk(raw)


def check_weight(at_least: int) -> None:
    if at_least > MAX_WEIGHT:
        raise InvalidTransaction(
            f"The transaction weighs at least {at_least:,} units, past the consensus limit of "
            f"{MAX_WEIGHT:,}. No block can hold it: split it."
        )


def check_witness_items(count: int) -> None:
    if count > MAX_WITNESS_ITEMS:
        raise InvalidTransaction(
            f"The transaction has over {MAX_WITNESS_ITEMS:,} witness items, which is the limit."
        )


def _walk(raw: bytes) -> None:
    if raw[4] != 0 or raw[5] != 1:  # no witness, so every byte weighs four
        check_weight(4 * len(raw))
        return

    def counted(at: int, least_bytes: int) -> tuple[int, int]:
        count, at = compact_size(raw, at)
        if at + count * least_bytes > len(raw):
            raise IndexError
        check_weight(len(raw) + 3 * (at + count * least_bytes))
        return count, at

    inputs, at = counted(6, LEAST_INPUT_BYTES)
    for _ in range(inputs):
        length, at = compact_size(raw, at + 36)
        at += length + 4
    outputs, at = counted(at, LEAST_OUTPUT_BYTES)
    for _ in range(outputs):
        length, at = compact_size(raw, at + 8)
        at += length

    items = 0
    for _ in range(inputs):
        count, at = compact_size(raw, at)
        items += min(count, len(raw) - at)
        check_witness_items(items)
        for _ in range(count):
            length, at = compact_size(raw, at)
            at += length
