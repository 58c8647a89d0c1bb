"""Orders of events that have gone wrong."""

import pytest

from tests.faults.lives import funded
from txcoord.testing import Coin
from txcoord.testing.wallet import Key


def test_a_mempool_that_loses_just_what_the_last_pass_sent_gets_it_again(world):
    funded(world)
    world.rest()
    tx = world.submit(shape={"rate": 50})
    assert not world.tick()

    world.evict(tx.txid)
    world.tick()
    assert world.chain.mempool() == {tx.txid}


def test_a_saved_speedup_is_priced_again_once_an_ancestor_that_it_pays_for_is_mined(world):
    funded(world)
    heavy = world.build(outputs=[(b"\x00\x20" + bytes(32), 330)] * 20)
    world.chain.send(heavy)
    tx = world.submit(shape={"inputs": [heavy.change]}, deadline=world.chain.height + 2)
    world.coordinator.bump(tx.txid)
    assert world.tick()

    world.mine_with_ancestors(heavy.txid)
    world.rest()
    [speedup] = world.oracle.own
    assert 10 <= world.network.rate_paid(speedup) <= 18


@pytest.mark.parametrize("wanted", ["coin", "change"])
def test_a_speedup_moves_off_an_output_that_a_managed_transaction_has_come_to_want(world, wanted):
    funded(world)
    height = world.chain.height
    heavy = {"outputs": [(b"\x00\x20" + bytes(32), 330)] * 3}
    tx = world.submit(shape=heavy, deadline=height + 1)
    world.rest()
    [first] = world.oracle.own
    outpoint = world.network.txs[first].spends[0] if wanted == "coin" else f"{first}:0"
    coin = Coin(outpoint[:64], int(outpoint[65:]), world.network.output(outpoint)[0], Key())
    world.register((world.build(inputs=[coin]), {"not_before": height + 9}))

    world.market(30)
    world.rest()
    world.market(30)
    assert world.chain.confirmations(tx) == 1


@pytest.mark.parametrize("parent", ["waits", "is mined alone", "is abandoned"])
def test_peers_are_reminded_of_a_speedup_only_while_it_is_of_use(world, parent):
    funded(world)
    tx = world.submit(deadline=world.chain.height + 1, budget=5000)
    world.rest()
    [speedup] = world.oracle.own
    if parent == "is mined alone":
        world.mine_with_ancestors(tx.txid)
    elif parent == "is abandoned":
        world.abandon(tx)

    world.oracle.sent.remove(speedup)
    world.market(60, 5)
    for _ in range(6):
        world.market(60)
        world.settle()
    assert (speedup in world.oracle.sent) == (parent == "waits")
