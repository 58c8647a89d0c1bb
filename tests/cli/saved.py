import base64


def finalized_psbt(chain, tx):
    """The node's own PSBT of a transaction with one input, with that input's witness put in."""
    unsigned = base64.b64decode(chain.rpc("converttopsbt", tx.hex, True))
    decoded = chain.rpc("decoderawtransaction", tx.hex)
    [stack] = [[bytes.fromhex(item) for item in txin["txinwitness"]] for txin in decoded["vin"]]
    witness = bytes([len(stack)]) + b"".join(bytes([len(item)]) + item for item in stack)
    cut = len(unsigned) - 1 - len(decoded["vout"])  # one empty map for the input and each output
    return unsigned[:cut] + b"\x01\x08" + bytes([len(witness)]) + witness + unsigned[cut:]
