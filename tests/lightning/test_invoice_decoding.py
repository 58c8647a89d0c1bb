import pytest
from coincurve import PrivateKey
from hypothesis import given, settings
from hypothesis import strategies as st

from sagas.contrib.lightning.nodes import InvalidInvoice, decode_invoice
from sagas.contrib.lightning.testing import make_invoice

HASH = "ab" * 32


def test_an_invoice_gives_its_terms_and_its_signer():
    key = PrivateKey()
    text = make_invoice(
        HASH, amount_msat=1_234_567, created_at=1000, expiry_seconds=90, min_final_cltv=80, key=key
    )
    invoice = decode_invoice(text)
    assert (invoice.payment_hash, invoice.payee) == (HASH, key.public_key.format().hex())
    assert (invoice.amount_msat, invoice.expires_at, invoice.min_final_cltv) == (
        1_234_567,
        1090,
        80,
    )


@pytest.mark.parametrize(
    "typed",
    [
        str.upper,
        "lightning:{}".format,
        "LIGHTNING://{}".format,
        "\ufeff {}\r\n".format,
        lambda text: f"{text[:70]}\r\n{text[70:]}",
    ],
)
def test_an_invoice_as_people_paste_it_reads_like_the_clean_one(typed):
    text = make_invoice()
    assert decode_invoice(typed(text)) == decode_invoice(text)


@pytest.mark.parametrize(
    ("currency", "networks"),
    [
        ("bc", {"mainnet"}),
        ("tb", {"testnet", "testnet4"}),
        ("tbs", {"signet"}),
        ("bcrt", {"regtest"}),
    ],
)
def test_an_invoice_is_for_its_own_network_only(currency, networks):
    invoice = decode_invoice(make_invoice(currency=currency, amount_msat=1))
    everywhere = ["mainnet", "testnet", "testnet4", "signet", "regtest"]
    assert set(filter(invoice.is_for, everywhere)) == networks


@pytest.mark.parametrize(
    ("amount", "msat"),
    [
        ("", None),
        ("2", 2 * 10**11),
        ("20m", 2 * 10**9),
        ("25u", 2_500_000),
        ("3n", 300),
        ("10p", 1),
    ],
)
def test_each_multiplier_gives_whole_millisatoshis(amount, msat):
    assert decode_invoice(make_invoice(currency=f"bc{amount}")).amount_msat == msat


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: "", "not a whole BOLT 11"),
        (lambda: "satoshi@example.com", "Lightning addresses"),
        (lambda: make_invoice()[:-1], "checksum"),
        (lambda: make_invoice() * 40, "the most is 7089"),
        (lambda: make_invoice(currency="bc15p"), "15p"),
        (lambda: make_invoice(currency="bc21000001"), "cannot be paid"),
        (lambda: make_invoice(extra=[("p", bytes(32))]), "'p' twice"),
        (lambda: make_invoice(extra=[("n", PrivateKey().public_key.format())]), "not signed by"),
    ],
)
def test_a_bad_invoice_is_refused_with_the_cause(make, cause):
    with pytest.raises(InvalidInvoice, match=cause):
        decode_invoice(make())


def test_a_hash_field_of_another_length_is_skipped():
    assert decode_invoice(make_invoice(HASH, extra=[("p", bytes(20))])).payment_hash == HASH


def test_a_secret_pasted_in_place_of_an_invoice_is_not_repeated():
    with pytest.raises(InvalidInvoice) as refusal:
        decode_invoice(HASH)
    assert HASH[:8] not in str(refusal.value)


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.integers(0, 200), st.characters())
def test_one_changed_character_is_refused_or_changes_nothing(place, character):
    text = make_invoice(HASH, amount_msat=5000)
    try:
        changed = decode_invoice(text[:place] + character + text[place + 1 :])
    except InvalidInvoice:
        return
    assert changed == decode_invoice(text)
