from txcoord.testing import P2A
from txcoord.testing.wallet import random_address


def test_a_signed_transaction_goes_all_the_way_to_finalized(story, coordinator, chain):
    tx = chain.build(rate=5)
    coordinator.dispatch(tx.hex, confirmations=3, context={"order": 981})
    assert story.state(tx) == "to_dispatch"
    coordinator.tick()
    assert chain.mempool() == {tx.txid}
    assert coordinator.is_ready()
    story.mine()
    assert story.state(tx) == "confirmed"
    story.mine(5)
    notes = coordinator.pending("billing")
    assert [n.kind for n in notes] == ["in_mempool", "confirmed", "depth_reached", "finalized"]
    assert all(note.context == {"order": 981} for note in notes)


def test_one_child_lifts_a_batch_and_is_replaced_when_the_market_rises(story, chain):
    story.fund(500_000)
    story.market(20, blocks=3)
    parents = [story.submit(deadline=chain.height + 2) for _ in range(3)]
    story.settle()
    first = story.child_of(parents[0])
    assert chain.mempool() == {first["txid"], *(tx.txid for tx in parents)}
    assert 20 <= story.package_rate(first["txid"]) < 21

    story.market(60)
    second = story.child_of(parents[0])
    assert chain.mempool() == {second["txid"], *(tx.txid for tx in parents)}
    story.market(60)
    assert [story.state(tx) for tx in parents] == ["confirmed"] * 3
    assert sum(story.coordinator.status(tx.txid).paid for tx in parents) == second["fee"]
    story.mine(6)
    story.assert_books_balance()


def test_a_free_version_3_parent_enters_with_its_child(story, coordinator, chain):
    story.fund(100_000)
    tx = chain.build(fee=0, anchor=P2A, anchor_value=0, version=3)
    coordinator.dispatch(tx.hex, anchor=1)
    story.settle()
    assert story.state(tx) == "in_mempool"
    story.mine()
    assert story.state(tx) == "confirmed"
    story.assert_books_balance()


def test_a_large_coin_is_split_into_lanes_and_can_be_withdrawn(story, coordinator, chain):
    story.fund(2_000_000)
    story.mine(6)
    story.mine()
    assert coordinator.funding().free_lanes == 4
    key = coordinator.withdraw(random_address(), None)
    story.settle()
    story.mine(6)
    assert coordinator.withdrawal(key).state == "finalized"
    assert coordinator.funding().held == 0
    story.assert_books_balance()


def test_a_watch_sees_a_spend_and_retracts_it_after_a_reorg(story, coordinator, chain):
    tx = chain.build()
    chain.mine_only(tx)
    spender = chain.build(inputs=[tx.change])
    assert coordinator.dry_run(spender.hex).accepted
    chain.mine_only(spender)
    coordinator.watch(outpoint=tx.outpoint(0))
    story.settle()
    assert story.notes("watch_spent")[0].data["raw_tx"] == spender.hex
    chain.reorg(1)
    story.settle()
    assert story.kinds() == ["watch_spent", "watch_retracted"]
