"""Transactions made with libwally, so that the code under test is not its own witness."""

import wallycore as wally
from hypothesis import strategies as st

P2WPKH = bytes.fromhex("0014" + "ab" * 20)
SEGWIT = wally.WALLY_TX_FLAG_USE_WITNESS


def varbytes(data):
    return bytes(wally.varbuff_to_bytes(data)) if data else b"\x00"


def vector(items):
    return bytes(wally.varint_to_bytes(len(items))) + b"".join(items)


def build(
    inputs=((b"\x11" * 32, 1, b"", 0, (b"signature", b"key")),),
    outputs=((5000, P2WPKH),),
    version=2,
    locktime=7,
):
    """Serialize (txid, vout, script, sequence, witness) inputs, whether valid or not."""
    body = vector(
        [
            txid + vout.to_bytes(4, "little") + varbytes(script) + sequence.to_bytes(4, "little")
            for txid, vout, script, sequence, _ in inputs
        ]
    ) + vector([amount.to_bytes(8, "little", signed=True) + varbytes(s) for amount, s in outputs])
    if any(txin[4] for txin in inputs):
        witnesses = [vector([varbytes(item) for item in txin[4]]) for txin in inputs]
        body = b"\x00\x01" + body + b"".join(witnesses)
    return version.to_bytes(4, "little") + body + locktime.to_bytes(4, "little")


def psbt_of(raw, version=0, finalized=True):
    signed = wally.tx_from_bytes(raw, SEGWIT)
    psbt = wally.psbt_from_tx(wally.tx_from_bytes(wally.tx_to_bytes(signed, 0), 0), version, 0)
    if finalized:
        stack = wally.tx_witness_stack_init(2)
        for item in range(wally.tx_get_input_witness_num_items(signed, 0)):
            wally.tx_witness_stack_add(stack, wally.tx_get_input_witness(signed, 0, item))
        wally.psbt_set_input_final_witness(psbt, 0, stack)
    return bytes(wally.psbt_to_bytes(psbt, 0))


_uint32 = st.integers(0, 2**32 - 1)
_blob = st.binary(max_size=40) | st.sampled_from([bytes(252), bytes(253), bytes(66_000)])
_input = st.tuples(
    st.binary(min_size=32, max_size=32).filter(any),
    st.integers(0, 2**16),
    _blob,
    _uint32,
    st.lists(_blob, max_size=3),
)
transactions = st.builds(
    build,
    st.lists(_input, min_size=1, max_size=3, unique_by=lambda txin: txin[:2]),
    st.lists(st.tuples(st.integers(0, 10**14), _blob), min_size=1, max_size=3),
    _uint32,
    _uint32,
)
