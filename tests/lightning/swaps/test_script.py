"""The script, as a real node judges it."""

import os
from dataclasses import replace
from hashlib import sha256

import pytest
from django.core.exceptions import ImproperlyConfigured

from sagas.contrib.lightning.swaps.keys import SwapKeys, find_keys, new_path
from sagas.contrib.lightning.swaps.script import SPEND_VSIZE, Htlc, payout
from txcoord.rawtx import Outpoint, TxOut, address_of

CLAIMER, REFUNDER = (SwapKeys(bytes([byte]) * 32, new_path()) for byte in (1, 2))
HTLC = Htlc(CLAIMER.payment_hash, CLAIMER.public, REFUNDER.public, 105)
WIDE, NARROW = b"\x51\x20" + b"\x07" * 32, b"\x00\x14" + b"\x07" * 20


@pytest.fixture
def spend(chain):
    def spend(keys, preimage, htlc=HTLC):
        coin = Outpoint.parse(chain.pay(htlc.output_script, 50_000))
        return htlc.spend(coin, 50_000, payout(50_000, WIDE, WIDE, 1), keys.secret, preimage)

    return spend


def accepted(chain, tx):
    return chain.rpc("testmempoolaccept", [tx.raw.hex()])[0]["allowed"]


def test_a_claim_needs_the_claim_key_and_the_preimage(chain, spend):
    claim = spend(CLAIMER, CLAIMER.preimage)
    assert accepted(chain, claim)
    assert (HTLC.preimage_in(claim.raw), claim.vsize <= SPEND_VSIZE) == (CLAIMER.preimage, True)
    assert not accepted(chain, spend(REFUNDER, CLAIMER.preimage))
    assert not accepted(chain, spend(CLAIMER, os.urandom(32)))


def test_a_preimage_that_lightning_could_not_use_claims_nothing(chain, spend):
    long = os.urandom(33)
    htlc = replace(HTLC, payment_hash=sha256(long).hexdigest())
    assert not accepted(chain, spend(CLAIMER, long, htlc))


def test_a_refund_needs_the_refund_key_and_the_timeout(chain, spend):
    refund, forged = spend(REFUNDER, None), spend(CLAIMER, None)
    chain.mine(104 - chain.height)
    assert not accepted(chain, refund)
    chain.mine()
    assert (accepted(chain, refund), accepted(chain, forged)) == (True, False)
    assert HTLC.preimage_in(refund.raw) is None


@pytest.mark.parametrize("timeout", [16, 128, 32_768, 900_000, 499_999_999])
def test_the_node_derives_the_same_address_from_the_descriptor(chain, timeout):
    htlc = replace(HTLC, timeout=timeout)
    descriptor = chain.rpc("getdescriptorinfo", htlc.descriptor)["descriptor"]
    assert chain.rpc("deriveaddresses", descriptor) == [address_of(htlc.output_script, "regtest")]


@pytest.mark.parametrize(
    ("amount", "rate", "outputs"),
    [
        (100_000, 10, [TxOut(97_670, NARROW), TxOut(330, WIDE)]),
        (100_000, 1000, [TxOut(74_670, NARROW), TxOut(330, WIDE)]),
        (823, 1, [TxOut(623, NARROW)]),
        (494, 50, [TxOut(294, NARROW)]),
        (493, 1, []),
    ],
)
def test_a_spend_pays_the_going_rate_within_what_the_coin_can_bear(amount, rate, outputs):
    assert payout(amount, NARROW, WIDE, rate) == outputs


def test_keys_are_found_again_from_their_seed_among_others():
    assert find_keys([REFUNDER.seed, CLAIMER.seed], CLAIMER.path, CLAIMER.public) == CLAIMER
    with pytest.raises(ImproperlyConfigured, match="OLD_SEEDS"):
        find_keys([REFUNDER.seed], CLAIMER.path, CLAIMER.public)


def test_keys_follow_bip_32_so_that_other_tools_can_derive_them():
    # The first hardened child in the standard's first test vector.
    keys = SwapKeys(bytes(range(16)), "m")
    assert keys.public == "035a784662a4a20a65bf6aab9ae98a6c068a81c52e4b032c0fb5400c706cfccc56"
