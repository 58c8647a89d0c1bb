"""Following what is not ours."""

import pytest

from txcoord import AlreadyRegistered, NotFound
from txcoord.testing.wallet import random_address


def test_a_txid_is_followed_to_its_depth_and_retracted_by_a_reorg(story, coordinator, chain):
    tx = chain.build()
    key = coordinator.watch(txid=tx.txid, confirmations=2, context="deposit 4")
    story.settle()
    chain.mine_only(tx)
    story.mine()
    assert coordinator.watched(key).sightings[0].confirmations == 2
    chain.reorg(2)
    story.settle()
    assert coordinator.watched(key).sightings == ()
    story.mine(2)
    found = ["watch_seen", "watch_depth_reached"]
    assert story.kinds() == [*found, "watch_retracted", *found]
    assert {note.context for note in coordinator.pending()} == {"deposit 4"}


def test_an_outpoint_reports_its_spender_and_then_the_rival_that_replaces_it(story, chain):
    tx = chain.build()
    first, second = (chain.build(inputs=[tx.change], rate=rate) for rate in (1, 2))
    chain.mine_only(tx)
    chain.mine_only(first)
    story.coordinator.watch(outpoint=tx.outpoint(0))
    story.settle()
    chain.reorg(1, with_=[second])
    story.settle()
    assert [(n.kind, n.txid, n.data.get("raw_tx")) for n in story.coordinator.pending()] == [
        ("watch_spent", first.txid, first.hex),
        ("watch_retracted", first.txid, None),
        ("watch_spent", second.txid, second.hex),
    ]


@pytest.mark.txcoord(SYNC_BLOCKS=3)
def test_a_script_reports_each_payment_from_the_given_height_and_its_spend(
    story, coordinator, chain
):
    early = chain.build()
    chain.mine_only(early)
    payment = chain.build(inputs=[early.change])
    script = chain.rpc("decoderawtransaction", payment.hex)["vout"][0]["scriptPubKey"]["hex"]
    chain.mine_only(payment)
    since = chain.height
    chain.mine(5)
    spender = chain.build(inputs=[payment.change])
    chain.mine_only(spender)
    story.settle()

    key = coordinator.watch(script=script.upper(), since=since)
    coordinator.tick()
    assert not coordinator.watched(key).caught_up
    story.settle()
    watched = coordinator.watched(key)
    of_payment = [(s.spent, s.txid) for s in watched.sightings if s.outpoint == payment.outpoint(0)]
    assert watched.caught_up and of_payment == [(False, payment.txid), (True, spender.txid)]
    assert early.txid not in {each.txid for each in watched.sightings}


def test_an_address_is_watched_until_it_is_unwatched(story, coordinator, chain):
    address = random_address()
    key = coordinator.watch(address=address)
    assert coordinator.watch(address=address.upper()) == key
    with pytest.raises(AlreadyRegistered, match="confirmations"):
        coordinator.watch(address=address, confirmations=3)
    outpoint = chain.pay(address, 7000)
    story.settle()
    coordinator.unwatch(key)
    chain.pay(address, 8000)
    story.settle()
    assert [(n.data["outpoint"], n.data["amount"]) for n in coordinator.pending()] == [
        (outpoint, 7000)
    ]
    with pytest.raises(NotFound):
        coordinator.watched(key)


def test_a_transaction_that_pays_a_script_many_times_is_stored_only_a_few_times(story, chain):
    key = story.coordinator.watch(address=(address := random_address()))
    tx = chain.build(outputs=[(address, 1000)] * 50)
    chain.mine_only(tx)
    story.settle()
    assert [note.data["raw_tx"] for note in story.notes("watch_seen")] == [tx.hex] * 10 + [
        None
    ] * 40
    assert [each.raw.hex() for each in story.coordinator.watched(key).sightings] == [tx.hex] * 50
