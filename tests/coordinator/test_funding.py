"""The funding queue, its lanes, withdrawals and the books."""

import csv
import io
import re

import pytest
from django.db import IntegrityError

from txcoord import AlreadyRegistered, InvalidFunding, InvalidInput, WrongState
from txcoord.models import Alarm, Coin, LedgerEntry, Speedup
from txcoord.testing.wallet import random_address


def queue():
    return list(Coin.objects.held().order_by("position", "id").values_list("outpoint", flat=True))


def paid_to(chain, txid, address):
    outputs = chain.transaction(txid)["vout"]
    return [int(o["value"] * 10**8) for o in outputs if o["scriptPubKey"]["address"] == address]


def test_change_takes_the_place_of_its_input_in_the_queue(story, chain):
    small, _middle, last = story.fund(2000, 50_000, 60_000)
    story.market(20)
    tx = story.submit(deadline=chain.height + 2)
    story.settle()
    child = story.child_of(tx)
    story.mine(6)
    assert queue() == [small, f"{child['txid']}:0", last]
    story.assert_books_balance()


@pytest.mark.txcoord(DEFAULT_TARGET=2)
@pytest.mark.parametrize(("rate", "coins"), [(12, 1), (20, 2), (24, 3)])
def test_as_many_coins_are_combined_as_the_fee_needs(story, chain, rate, coins):
    story.fund(4000, 3000, 5000)
    story.market(rate, blocks=4)
    tx = story.submit()
    story.settle()
    assert len(story.child_of(tx)["vin"]) == coins + 1
    story.market(rate)
    assert story.state(tx) == "confirmed"
    story.assert_books_balance()


@pytest.mark.txcoord(DEFAULT_TARGET=2)
@pytest.mark.parametrize("policy", ["deadline", "multiplier"])
def test_twenty_blocks_without_funding_cause_no_escalation(story, chain, configure, policy):
    story.coordinator = configure(FEE_POLICY=policy)
    story.market(10, blocks=6)
    parents = [story.submit(), story.submit()]
    for _ in range(20):
        story.settle()
        story.submit(rate=50)  # A second whole pass in the same block.
        story.settle()
        story.market(10)
    heights = [note.height for note in story.notes("funding_short")]
    assert len(heights) == len(set(heights)) == 21

    chain.send(chain.build(rate=10, outputs=[(story.coordinator.funding_address(), 150_000)]))
    story.market(10)
    assert 10 <= story.package_rate(story.child_of(parents[0])["txid"]) <= 12.6


@pytest.mark.txcoord(DEFAULT_TARGET=2)
def test_a_coin_that_is_too_small_for_now_is_kept_for_when_fees_fall(story, chain):
    coins = story.fund(3000)
    story.market(30, blocks=6)
    tx = story.submit()
    story.settle()
    assert story.child_of(tx) is None and story.notes("funding_short") and queue() == coins
    story.market(4, blocks=6)
    assert story.state(tx) == "confirmed"


def test_a_registered_coin_older_than_the_view_is_booked_once(story, coordinator, chain):
    outpoint = chain.pay(coordinator.funding_address(), 50_000)
    chain.mine(290)
    story.settle()
    assert coordinator.funding().held == 0
    coordinator.add_funding(f" {outpoint.upper()}\r\n")
    coordinator.add_funding(outpoint)
    story.settle()
    coordinator.add_funding(outpoint)
    assert coordinator.funding().held == 50_000
    story.assert_books_balance()


def test_an_unconfirmed_coin_is_used_once_it_is_mined(story, coordinator, chain):
    story.market(20)
    outpoint = chain.pay(coordinator.funding_address(), 50_000, confirm=False)
    coordinator.add_funding(outpoint)
    tx = story.submit(deadline=chain.height + 2)
    story.settle()
    assert story.child_of(tx) is None
    chain.mine_only(outpoint[:64])
    story.market(20)
    assert story.child_of(tx)


def test_a_spent_foreign_or_small_coin_is_refused(story, coordinator, chain):
    spent = chain.build()
    chain.mine_only(spent, chain.build(inputs=[spent.change]))
    for outpoint, cause in [
        (spent.outpoint(0), "spent"),
        (chain.pay(random_address(), 50_000), "foreign"),
        (chain.pay(coordinator.anchor_address(), 50_000), "foreign"),
        (chain.pay(coordinator.funding_address(), 1999), "too small"),
    ]:
        with pytest.raises(InvalidFunding, match=cause):
            coordinator.add_funding(outpoint)
    assert not Coin.objects.exists()
    coordinator.add_funding(chain.pay(coordinator.funding_address(), 2000))
    story.settle()
    assert Coin.objects.count() == 1


def test_a_mined_reward_is_not_spent_before_it_matures(story, coordinator, chain):
    chain.rpc("generatetoaddress", 1, coordinator.funding_address())
    story.market(20)
    tx = story.submit(deadline=chain.height + 2)
    story.settle()
    assert story.child_of(tx) is None and not Speedup.objects.exists()


def test_an_unused_anchor_becomes_funding_once(story, coordinator, chain):
    tx = story.submit(rate=50, shape={"anchor_value": 5000})
    unnamed = story.anchored(rate=50)
    coordinator.dispatch(unnamed.hex)
    story.settle()
    story.mine(5)
    assert coordinator.funding().held == 0
    story.mine()
    story.mine()
    assert queue() == [tx.outpoint(1)]

    story.market(5)
    later = story.submit(deadline=chain.height + 2)
    story.settle()
    story.mine(7)
    assert story.state(later) == "finalized"
    assert LedgerEntry.objects.filter(kind="anchor", reference=tx.outpoint(1)).count() == 1
    story.assert_books_balance()


def test_an_anchor_that_a_late_child_spends_is_not_booked_twice(story, chain):
    story.fund(150_000)
    story.market(20)
    tx = story.submit(deadline=chain.height + 2)
    story.settle()
    chain.mine_only(tx)
    for _ in range(6):
        chain.mine_only()
    story.settle()
    story.mine()
    assert LedgerEntry.objects.filter(kind="anchor").count() == 1
    story.assert_books_balance()


def test_a_stuck_lane_holds_up_no_other(story, chain):
    story.fund(150_000, 150_000, 150_000)
    story.market(20)
    stuck = story.submit(deadline=chain.height + 2, budget=1500)
    moving = story.submit(deadline=chain.height + 2)
    assert story.coordinator.tick()
    assert Speedup.objects.filter(state="to_dispatch").count() == 2
    story.settle()
    story.market(20)
    assert [story.state(stuck), story.state(moving)] == ["in_mempool", "confirmed"]


def test_speedups_that_will_wait_leave_the_last_coin_for_an_urgent_one(story, coordinator, chain):
    story.fund(150_000, 150_000)
    story.market(80, blocks=4)
    for budget in (1000, 2000, 4000):
        story.submit(deadline=chain.height + 2, budget=budget)
        story.settle()
    assert coordinator.funding().free_lanes == 1
    urgent = story.submit(deadline=chain.height + 2, budget=28_000)
    story.settle()
    story.market(80)
    assert story.state(urgent) == "confirmed"


def test_a_large_idle_coin_is_split_into_lanes_when_fees_are_low(story, coordinator, chain):
    story.market(30, blocks=6)
    story.fund(2_000_000)
    story.market(30, blocks=7)
    assert chain.mempool() == set()
    story.market(2, blocks=6)
    assert coordinator.funding().free_lanes == 4 and Speedup.objects.count() == 1
    story.market(2, blocks=8)
    assert Speedup.objects.count() == 1
    story.assert_books_balance()


def test_a_speedup_splits_its_change_when_lanes_are_short(story, coordinator, chain):
    story.fund(2_000_000)
    story.market(20)
    parents = [story.submit(shape={"version": 3}, deadline=chain.height + 3) for _ in range(4)]
    story.settle()
    story.market(20, blocks=2)
    assert [story.state(tx) for tx in parents] == ["confirmed"] * 4
    assert coordinator.funding().free_lanes == 4
    story.assert_books_balance()


@pytest.mark.txcoord(MAX_COINS=8)
def test_many_small_coins_are_merged(story, coordinator):
    story.fund(*[5000] * 20)
    story.mine(6)
    story.mine()
    assert coordinator.funding().coins == 5
    story.assert_books_balance()


def test_low_funding_raises_an_alarm_until_it_is_topped_up(story):
    story.settle()
    assert not Alarm.objects.exists()
    story.fund(50_000)
    assert Alarm.objects.get().code == "funding_low"
    story.fund(60_000)
    assert not Alarm.objects.exists()


def test_a_withdrawal_pays_once_although_an_older_version_is_mined(story, coordinator, chain):
    story.fund(150_000, 150_000)
    story.market(2, blocks=6)
    address = random_address()
    key = coordinator.withdraw(address, 100_000, key="payout-1")
    assert coordinator.withdraw(address.upper(), 100_000, key="payout-1") == key
    with pytest.raises(AlreadyRegistered):
        coordinator.withdraw(address, 90_000, key="payout-1")
    story.settle()
    [first] = (chain.transaction(txid) for txid in chain.mempool())
    with pytest.raises(WrongState, match="has been sent"):
        coordinator.cancel_withdrawal(key)
    while chain.mempool() == {first["txid"]}:
        story.market(30)
    assert len(chain.mempool()) == 1

    chain.mine_only(first["hex"])
    story.mine(7)
    assert coordinator.withdrawal(key).txid == first["txid"] and chain.mempool() == set()
    assert paid_to(chain, first["txid"], address) == [100_000]
    assert coordinator.funding().held == 200_000 - first["fee"]
    assert story.kinds().count("withdrawn") == 1
    story.assert_books_balance()


def test_everything_can_be_withdrawn(story, coordinator, chain):
    story.fund(150_000, 20_000)
    key = coordinator.withdraw(address := random_address(), None)
    story.settle()
    story.mine(6)
    txid = coordinator.withdrawal(key).txid
    assert paid_to(chain, txid, address) == [170_000 - chain.transaction(txid)["fee"]]
    assert coordinator.funding().held == 0
    story.assert_books_balance()


def test_a_withdrawal_that_cannot_be_paid_is_refused(story, coordinator, chain):
    story.fund(150_000)
    key = coordinator.withdraw(random_address(), 100_000)
    with pytest.raises(InvalidFunding, match="Only 50,000"):
        coordinator.withdraw(random_address(), 100_000)
    with pytest.raises(InvalidInput, match="own address"):
        coordinator.withdraw(coordinator.funding_address(), 10_000)
    coordinator.tick()
    coordinator.cancel_withdrawal(key)
    story.settle()
    assert chain.mempool() == set() and coordinator.withdrawal(key).state == "failed"


def test_the_books_export_as_csv(story, coordinator, chain):
    story.fund(150_000)
    story.market(20)
    tx = story.submit(deadline=chain.height + 2, context="=1+1")
    story.settle()
    fee = story.child_of(tx)["fee"]
    story.mine()
    coordinator.export_ledger(file := io.StringIO())
    rows = csv.DictReader(io.StringIO(file.getvalue()))
    assert [(row["kind"], int(row["amount_sat"]), row["txid"]) for row in rows] == [
        ("deposit", 150_000, ""),
        ("anchor", 330, tx.txid),
        ("fee", -fee, tx.txid),
    ]


def most_that_can_be_sent(coordinator, amount):
    with pytest.raises(InvalidFunding, match="most that can be sent") as refusal:
        coordinator.withdraw(random_address(), amount)
    return int(re.search(r"now is ([\d,]+)", str(refusal.value))[1].replace(",", ""))


def test_a_withdrawal_that_leaves_too_little_for_its_fee_is_refused_with_the_most(
    story, coordinator, chain
):
    story.fund(168_557, 100_000, 100_000)
    story.market(25, blocks=6)
    most = most_that_can_be_sent(coordinator, 367_557)
    assert 355_000 < most < 368_557 - 25 * 270
    key = coordinator.withdraw(random_address(), most)
    story.settle()
    story.market(25, blocks=7)
    assert coordinator.withdrawal(key).state in ("confirmed", "finalized")


def test_a_withdrawal_that_stalls_says_why(story, coordinator, chain):
    story.fund(150_000)
    key = coordinator.withdraw(random_address(), 100_000)
    story.submit(not_before=chain.height + 5, deadline=chain.height + 9, budget=90_000)
    story.settle()
    waiting = coordinator.withdrawal(key)
    assert (waiting.state, waiting.obstacle) == ("to_dispatch", "funding") and not chain.mempool()


def test_open_deadlines_keep_their_funding(story, coordinator, chain):
    story.fund(100_000)
    story.market(20, blocks=6)
    held = story.submit(not_before=chain.height + 7, deadline=chain.height + 9, budget=90_000)
    assert (
        most_that_can_be_sent(coordinator, None)
        == most_that_can_be_sent(coordinator, 50_000)
        < 10_000
    )
    patient = [story.submit() for _ in range(8)]
    story.settle()
    story.market(20, blocks=6)
    story.market(120, blocks=3)
    assert story.state(held) == "confirmed"
    assert sum(coordinator.status(tx.txid).paid for tx in patient) <= 10_000


def test_each_hold_is_cleared_on_its_own(story, coordinator, chain):
    story.fund(150_000)
    story.mine(7)
    coordinator.pause()
    chain.reorg(7)
    story.settle()
    assert coordinator.resume() == ["deep_reorg"] and coordinator.funding().paused
    Alarm.objects.create(code="funding_moved", message="")
    with pytest.raises(WrongState, match="deep_reorg, funding_moved"):
        coordinator.resume()
    with pytest.raises(InvalidInput, match="no hold"):
        coordinator.resume("funding_low")
    assert coordinator.resume(" DEEP_REORG ") == ["funding_moved"]
    assert not coordinator.funding().paused and coordinator.resume() == []


def test_a_withdrawal_that_waits_for_our_own_change_is_not_called_short(story, coordinator):
    story.fund(150_000)
    coordinator.withdraw(random_address(), 20_000, key="first")
    story.settle()
    coordinator.withdraw(random_address(), 20_000, key="second")
    story.settle()

    assert coordinator.withdrawal("second").obstacle == "chain_limit"
    assert "funding_short" not in [note.kind for note in coordinator.pending("books")]
    story.mine()
    assert coordinator.withdrawal("second").state == "in_mempool"


def test_a_speedup_is_never_booked_twice(story, chain):
    story.fund(100_000)
    story.market(20)
    tx = story.submit(deadline=chain.height + 1)
    story.settle()
    LedgerEntry.objects.create(
        kind="fee", amount=-1, reference=story.child_of(tx)["txid"], txid=tx.txid, height=1
    )
    chain.mine()
    with pytest.raises(IntegrityError, match="in the ledger already"):
        story.coordinator.tick()
    assert LedgerEntry.objects.filter(kind="fee").count() == 1
