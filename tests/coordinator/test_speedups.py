"""What a speedup pays, and how it follows the market and the chain."""

import pytest

from tests.coordinator.story import spend_pay_to_anchor
from txcoord.models import LedgerEntry, Speedup, Transaction
from txcoord.testing import P2A
from txcoord.testing.wallet import random_address


@pytest.fixture(autouse=True)
def funded_in_a_market_at_20(story):
    story.fund(150_000)
    story.market(20, blocks=2)


def in_two(chain):
    """A deadline for which the policy offers just what the last block took."""
    return chain.height + 2


def test_a_parent_that_pays_the_target_gets_no_speedup(story, chain):
    enough = story.submit(rate=20, deadline=in_two(chain))
    story.settle()
    assert chain.mempool() == {enough.txid}
    short = story.submit(rate=19, deadline=in_two(chain))
    story.settle()
    assert chain.mempool() == {enough.txid, short.txid, story.child_of(short)["txid"]}


def test_it_is_saved_in_one_pass_and_sent_in_the_next(story, coordinator, chain):
    tx = story.submit(deadline=in_two(chain))
    assert coordinator.tick()
    assert chain.mempool() == {tx.txid} and Speedup.objects.get().state == "to_dispatch"
    coordinator.tick()
    assert chain.mempool() == {tx.txid, Speedup.objects.get().txid}
    assert chain.rpc("getrawtransaction", tx.txid) == tx.hex


def test_one_child_pays_only_the_shortfall_of_a_batch(story, coordinator, chain):
    parents = [story.submit(rate=rate, deadline=in_two(chain)) for rate in (1, 5, 15)]
    story.settle()
    child = story.child_of(parents[0])
    assert chain.mempool() == {child["txid"], *(tx.txid for tx in parents)}
    needed = 20 * (child["vsize"] + sum(tx.vsize for tx in parents)) - sum(tx.fee for tx in parents)
    assert needed <= child["fee"] <= needed + 20 * 2

    story.market(20)
    paid = [coordinator.status(tx.txid).paid for tx in parents]
    assert sum(paid) == child["fee"] and paid == sorted(paid, reverse=True)
    story.assert_books_balance()


def test_unconfirmed_ancestors_are_paid_for_and_a_rich_one_pays_for_no_other(story, chain):
    poor, rich = chain.build(rate=1), chain.build(rate=200)
    chain.send(poor), chain.send(rich)
    tx = story.submit(shape={"inputs": [poor.change, rich.change]}, deadline=in_two(chain))
    story.settle()
    child = story.child_of(tx)
    needed = 20 * (child["vsize"] + tx.vsize + poor.vsize) - tx.fee - poor.fee
    assert needed <= child["fee"] <= needed + 20 * 2


@pytest.mark.txcoord(MAX_SPEEDUP_WEIGHT=1200)
def test_a_batch_stops_at_the_weight_limit(story, chain):
    parents = [story.submit(deadline=in_two(chain)) for _ in range(7)]
    story.settle()
    children = {child["txid"]: child for child in map(story.child_of, parents)}
    assert sorted(len(child["vin"]) - 1 for child in children.values()) == [1, 3, 3]
    assert all(child["weight"] <= 1200 for child in children.values())


@pytest.mark.chain(block_weight=40_000)
def test_a_batch_keeps_within_the_nodes_chain_limit(story, chain):
    story.fund(150_000)
    story.market(20)
    parents = [story.submit(deadline=in_two(chain)) for _ in range(30)]
    story.settle()
    children = {child["txid"]: child for child in map(story.child_of, parents)}
    assert sorted(len(child["vin"]) - 1 for child in children.values()) == [6, 24]
    assert not story.notes("speedup_refused")


def test_it_follows_the_market_from_5_to_60_with_no_deadline(story, chain):
    story.market(5, blocks=6)
    tx = story.submit(rate=5)
    story.settle()
    story.market(60, blocks=6)
    assert story.state(tx) == "confirmed"
    rates = [note.data["rate"] for note in story.notes("sped_up")]
    assert rates == sorted(set(rates)) and rates[-1] <= 80_000


def test_a_replacement_is_chosen_where_it_is_cheaper(story, chain):
    tx = story.submit(deadline=in_two(chain))
    story.settle()
    first = story.child_of(tx)
    story.market(30)
    second = story.child_of(tx)
    assert chain.mempool() == {tx.txid, second["txid"]} and second["fee"] > first["fee"]
    assert [note.data["purpose"] for note in story.notes("sped_up")] == ["cpfp", "replacement"]


@pytest.mark.chain(args=["-incrementalrelayfee=0.0002", "-minrelaytxfee=0.00001"])
@pytest.mark.txcoord(FEE_POLICY="multiplier", MULTIPLIER_PERCENT=110)
def test_a_follow_on_is_chosen_where_it_is_cheaper_and_lifts_the_earlier_one(story, chain):
    parents = [story.submit() for _ in range(10)]
    story.settle()
    first = story.child_of(parents[0])
    chain.mine_only()
    story.settle()
    [follow_on] = chain.mempool() - {first["txid"], *(tx.txid for tx in parents)}
    assert chain.spender(f"{first['txid']}:0") == follow_on
    assert 22 <= story.package_rate(follow_on) < 22.1
    assert chain.transaction(follow_on)["fee"] < 20 * first["vsize"]


@pytest.mark.txcoord(FEE_POLICY="multiplier", MAX_RATE=50)
def test_the_multiplier_rises_strictly_and_stops_at_the_ceiling(story, chain):
    tx = story.submit()
    rates = []
    for _ in range(7):
        story.settle()
        rates.append(story.package_rate(story.child_of(tx)["txid"]))
        chain.mine_only()
    assert [round(rate) for rate in rates] == [20, 30, 45, 50, 50, 50, 50] and max(rates) <= 50
    assert story.kinds(tx) == ["in_mempool", *["sped_up"] * 3, "ceiling_reached", "sped_up"]
    assert len(chain.mempool()) == 2


@pytest.mark.txcoord(FEE_POLICY="multiplier", GRACE_BLOCKS=2, BUMP_AFTER_BLOCKS=3)
def test_a_transaction_and_then_each_speedup_is_given_time_to_work(story, chain):
    start = chain.height
    story.submit()
    for _ in range(7):
        story.settle()
        chain.mine_only()
    assert [note.height - start for note in story.notes("sped_up")] == [2, 5]


def test_a_parent_mined_between_build_and_send_frees_the_funding(story, coordinator, chain):
    tx = story.submit(deadline=in_two(chain))
    coordinator.tick()
    chain.mine_only(tx)
    story.settle()
    saved = Speedup.objects.get()
    assert (saved.state, saved.attempted) == ("failed", False) and chain.mempool() == set()
    assert coordinator.funding().available == 150_000 and coordinator.funding().spent_today == 0


def test_a_child_whose_parent_was_mined_without_it_is_neither_bumped_nor_resent(story, chain):
    tx = story.submit(deadline=in_two(chain))
    story.settle()
    child = story.child_of(tx)["txid"]
    chain.mine_only(tx)
    story.market(100, blocks=2)
    assert chain.mempool() == {child}
    chain.evict(child)
    story.settle()
    assert chain.mempool() == set()


def test_parents_with_separate_speedups_stay_apart(story, chain):
    story.fund(150_000)
    story.market(20)
    parents = []
    for _ in range(2):
        parents.append(story.submit(deadline=in_two(chain)))
        story.settle()
    story.market(30)
    assert len({story.child_of(tx)["txid"] for tx in parents}) == 2
    story.market(30)
    assert [story.state(tx) for tx in parents] == ["confirmed"] * 2


def test_a_lane_of_two_speedups_is_replaced_by_one_that_outbids_their_sum(story, chain):
    parents = []
    for _ in range(2):
        parents.append(story.submit(deadline=in_two(chain)))
        story.settle()
    old = [story.child_of(tx) for tx in parents]
    assert chain.spender(f"{old[0]['txid']}:0") == old[1]["txid"]
    story.market(30)
    merged = story.child_of(parents[0])
    assert chain.mempool() == {merged["txid"], *(tx.txid for tx in parents)}
    assert merged["fee"] > sum(child["fee"] for child in old)


def test_when_a_replaced_speedup_is_mined_funding_and_books_follow_it(story, coordinator, chain):
    tx = story.submit(deadline=in_two(chain))
    story.settle()
    old = story.child_of(tx)
    story.market(40)
    assert story.child_of(tx)["txid"] != old["txid"]
    chain.mine_only(tx, old["hex"])
    story.settle()
    assert coordinator.status(tx.txid).paid == old["fee"]
    story.assert_books_balance()

    later = story.submit(deadline=chain.height + 1)
    story.market(40)
    story.settle()
    assert story.child_of(later)["vin"][0]["txid"] == old["txid"]
    story.mine(6)
    assert sorted(Speedup.objects.values_list("state", flat=True)) == ["failed", *["finalized"] * 2]


def test_the_books_follow_a_reorg_from_one_version_to_another(story, coordinator, chain):
    tx = story.submit(deadline=in_two(chain))
    story.settle()
    old = story.child_of(tx)
    story.market(40)
    new = story.child_of(tx)
    story.mine()
    assert coordinator.status(tx.txid).paid == new["fee"]
    chain.reorg(1, with_=[tx, old["hex"]])
    story.settle()
    assert list(LedgerEntry.objects.filter(kind="fee").values_list("reference", "amount")) == [
        (old["txid"], -old["fee"])
    ]
    story.assert_books_balance()


@pytest.mark.parametrize("when", ["before the send", "after the send"])
@pytest.mark.parametrize("where", ["mempool", "block"])
def test_one_double_spent_parent_of_ten_does_not_delay_the_nine(story, chain, when, where):
    deadline = in_two(chain)
    lost, *others = [story.submit(deadline=deadline) for _ in range(10)]
    story.coordinator.tick() if when == "before the send" else story.settle()
    rival = chain.double_spend(lost, fee=60_000)
    chain.send(rival) if where == "mempool" else chain.mine_only(rival)
    story.settle()
    assert len(story.child_of(others[0])["vin"]) == 1 + 9
    story.market(20)
    assert all(story.coordinator.status(tx.txid).height <= deadline for tx in others)


def test_a_speedup_that_stood_on_a_dead_ones_change_is_rebuilt(story, chain):
    lost = story.submit(deadline=in_two(chain))
    story.settle()
    survivor = story.submit(deadline=in_two(chain))
    story.settle()
    assert story.child_of(survivor)["vin"][0]["txid"] == story.child_of(lost)["txid"]
    rival = chain.double_spend(lost, fee=60_000)
    chain.send(rival)
    story.settle()
    story.market(20)
    assert story.state(survivor) == "confirmed"
    story.mine(6)
    assert sorted(Speedup.objects.values_list("state", flat=True)) == [*["failed"] * 2, "finalized"]
    story.assert_books_balance()


def test_a_speedup_on_a_coin_that_is_reorged_away_is_rebuilt_from_another(
    story, coordinator, chain
):
    coordinator.withdraw(random_address(), None)
    story.settle()
    story.mine()
    deposit = chain.build(outputs=[(coordinator.funding_address(), 50_000)])
    spare = chain.build(outputs=[(coordinator.funding_address(), 60_000)])
    chain.mine_only(deposit, spare)
    story.market(20)
    tx = story.submit(deadline=in_two(chain))
    story.settle()
    assert story.child_of(tx)["vin"][0]["txid"] == deposit.txid

    chain.reorg(2, with_=[chain.double_spend(deposit), spare])
    chain.fill_mempool(20, blocks=2)
    story.settle()
    assert story.child_of(tx)["vin"][0]["txid"] == spare.txid
    assert coordinator.funding().held == 60_000
    story.assert_books_balance()


def test_a_parent_whose_speedup_the_node_refuses_holds_up_no_other(story, coordinator, chain):
    bad, *others = [story.submit(deadline=in_two(chain)) for _ in range(3)]
    # Signatures commit to the amount, so only the node can find this out.
    Transaction.objects.filter(txid=bad.txid).update(anchor_amount=331)
    story.settle()
    assert story.child_of(bad) is None and story.kinds(bad).count("speedup_refused") == 1
    assert coordinator.status(bad.txid).obstacle == "refused"
    story.market(20)
    assert [story.state(tx) for tx in others] == ["confirmed"] * 2


def test_an_output_that_a_managed_transaction_spends_is_never_taken(story, coordinator, chain):
    parent = chain.build(anchor=P2A, anchor_value=5000)
    spender = spend_pay_to_anchor(parent, fee=1000)
    coordinator.dispatch(parent.hex, anchor=1, deadline=in_two(chain))
    coordinator.dispatch(spender, not_before=chain.height + 50)
    story.settle()
    assert chain.mempool() == {parent.txid} and "needs_fee" in story.kinds(parent)


def test_bump_now_pays_for_the_next_block(story, coordinator, chain):
    tx = story.submit(deadline=chain.height + 500)
    story.settle()
    assert story.child_of(tx) is None
    coordinator.bump(tx.txid)
    story.settle()
    story.market(20)
    assert story.state(tx) == "confirmed"


def test_amend_gives_a_tracked_transaction_an_anchor_and_a_deadline(story, coordinator, chain):
    tx = story.anchored()
    coordinator.dispatch(tx.hex)
    story.settle()
    coordinator.amend(tx.txid, anchor=1, deadline=chain.height + 1)
    story.settle()
    story.market(20)
    assert story.state(tx) == "confirmed"
