import pytest

from txcoord.errors import InvalidInput
from txcoord.rawtx import PAY_TO_ANCHOR, address_of, dust_limit, script_of

SEGWIT = "bc1qw508d6qejxtdg4y5r3zarvary0c5xw7kv8f3t4"
KNOWN = [
    ("mainnet", SEGWIT, "0014751e76e8199196d454941c45d1b3a323f1433bd6", 294),
    (
        "signet",
        "tb1qrp33g0q5c5txsp9arysrx4k6zdkfs4nce4xj0gdcccefvpysxf3q0sl5k7",
        "00201863143c14c5166804bd19203356da136c985678cd4d27a1b8c6329604903262",
        330,
    ),
    (
        "mainnet",
        "bc1p0xlxvlhemja6c4dqv22uapctqupfhlxm9h8z3k2e72q4k9hcz7vqzk5jj0",
        "512079be667ef9dcbbac55a06295ce870b07029bfcdb2dce28d959f2815b16f81798",
        330,
    ),
    ("regtest", "bcrt1pfeesnyr2tx", PAY_TO_ANCHOR.hex(), 240),
    (
        "mainnet",
        "1BgGZ9tcN4rm9KBzDn7KprQz87SZ26SAMH",
        "76a914751e76e8199196d454941c45d1b3a323f1433bd688ac",
        546,
    ),
    (
        "mainnet",
        "3J98t1WpEZ73CNmQviecrnyiWrnqRhWNLy",
        "a914b472a266d0bd89c13706a4132ccfb16f7c3b9fcb87",
        540,
    ),
]


@pytest.mark.parametrize(("network", "address", "script", "dust"), KNOWN)
def test_each_kind_of_address_has_its_script_and_dust_limit(network, address, script, dust):
    assert script_of(address, network).hex() == script
    assert address_of(bytes.fromhex(script), network) == address
    assert dust_limit(bytes.fromhex(script)) == dust


def test_an_address_from_a_qr_code_is_read():
    assert script_of(f" {SEGWIT.upper()}\n", "mainnet") == script_of(SEGWIT, "mainnet")


@pytest.mark.parametrize("address", [row[1] for row in KNOWN if row[0] != "regtest"])
def test_another_networks_address_is_named_as_such(address):
    with pytest.raises(InvalidInput, match=r"is an address for .*net.*: give one for regtest"):
        script_of(address, "regtest")


@pytest.mark.parametrize(
    "address",
    [
        "",
        None,
        SEGWIT[:-1] + "5",
        SEGWIT.replace("w", "W"),
        "bc1p0xlxvlhemja6c4dqv22uapctqupfhlxm9h8z3k2e72q4k9hcz7vqh2y7hd",  # bech32, not bech32m
        "1BgGZ9tcN4rm9KBzDn7KprQz87SZ26SAMh",
    ],
)
def test_a_mistyped_address_is_refused(address):
    with pytest.raises(InvalidInput, match="not a Bitcoin address"):
        script_of(address, "mainnet")


def test_a_data_output_has_no_address_and_no_dust_limit():
    assert dust_limit(b"\x6a\x01x") == 0
    with pytest.raises(InvalidInput, match="has no address"):
        address_of(b"\x6a\x01x", "mainnet")
