"""Transactions that wait for one another, for locks and for gates."""

import time

import pytest

from tests.coordinator.story import FREE
from txcoord import AlreadyRegistered, InvalidTransaction
from txcoord.models import Transaction
from txcoord.testing.wallet import Coin, Key

SECONDS = 1 << 22


def test_parents_go_first_whatever_the_order_of_registration(story, coordinator, chain):
    line = [chain.build()]
    for _ in range(4):
        line.append(chain.build(inputs=[line[-1].change]))
    for tx in reversed(line):
        coordinator.dispatch(tx.hex)
    coordinator.tick()
    assert [(note.kind, note.txid) for note in coordinator.pending()] == [
        ("in_mempool", tx.txid) for tx in line
    ]


def test_a_child_of_a_held_parent_is_not_attempted(story, coordinator, chain):
    parent = story.submit(not_before=chain.height + 2)
    child = story.submit(shape={"inputs": [parent.change]})
    story.mine()
    status = coordinator.status(child.txid)
    assert (status.waiting, status.attempted) == ("parent", False) and chain.mempool() == set()
    story.mine()
    assert chain.mempool() == {parent.txid, child.txid}


def test_a_graph_is_registered_whole_or_not_at_all(coordinator, chain):
    good = {"raw_tx": chain.build().hex}
    with pytest.raises(InvalidTransaction, match="Transaction 2 of the graph"):
        coordinator.dispatch_graph([good, {"raw_tx": "zz"}])
    assert not Transaction.objects.exists()
    other = {"raw_tx": chain.build().hex, "deadline": 500}
    assert len(coordinator.dispatch_graph([good, other])) == Transaction.objects.count() == 2


def first_sent_at(story, tx, step):
    """The height at which it enters, having checked that the node would not take it sooner."""
    for _ in range(20):
        story.settle()
        if tx.txid in story.chain.mempool():
            return story.chain.height
        assert not story.chain.rpc("testmempoolaccept", [tx.hex])[0]["allowed"]
        assert not story.coordinator.status(tx.txid).attempted
        step()
    raise AssertionError("it was never sent")


def test_a_height_lock_ends_for_the_first_block_that_can_take_it(story, chain):
    locktime = chain.height + 3
    tx = story.submit(shape={"locktime": locktime})
    assert first_sent_at(story, tx, chain.mine) == locktime


def test_a_relative_height_lock_counts_from_the_parents_block(story, chain):
    parent = story.submit()
    tx = story.submit(shape={"inputs": [parent.change], "sequence": 4})
    assert first_sent_at(story, tx, chain.mine) == story.coordinator.status(parent.txid).height + 3


@pytest.mark.parametrize("lock", ["absolute", "relative"])
def test_a_lock_by_time_ends_with_the_median_time(story, chain, lock):
    now = [int(time.time()) + 600]

    def ten_minutes():
        now[0] += 600
        chain.set_clock(now[0])
        chain.mine()

    for _ in range(11):
        ten_minutes()
    parent = chain.build()
    chain.send(parent)
    ten_minutes()
    shape = {"locktime": now[0]} if lock == "absolute" else {"sequence": SECONDS | 4}
    start = chain.height
    tx = story.submit(shape={"inputs": [parent.change], **shape})
    assert first_sent_at(story, tx, ten_minutes) >= start + 3


def test_a_gate_holds_one_until_another_is_deep_enough(story, chain):
    first = story.submit()
    second = story.submit(after={first.txid: 3})
    story.settle()
    story.mine(2)
    assert story.coordinator.status(second.txid).waiting == "gate"
    chain.reorg(2)
    story.mine()
    assert second.txid not in chain.mempool()
    story.mine(2)
    assert chain.mempool() == {second.txid}
    assert not [kind for kind in story.kinds() if kind.startswith("watch")]


@pytest.mark.parametrize("when", ["before", "after"])
def test_a_gate_holds_one_until_an_output_is_spent(story, chain, when):
    stranger = chain.build()
    chain.mine_only(stranger)
    spender = chain.build(inputs=[stranger.change])
    if when == "before":
        chain.mine_only(spender)
    story.settle()
    tx = story.submit(after_spent=[stranger.outpoint(0)])
    if when == "after":
        story.mine(2)
        assert chain.mempool() == set()
        chain.mine_only(spender)
    story.settle()
    assert chain.mempool() == {tx.txid}


def test_one_past_not_after_is_never_sent_and_stays_encrypted(story, coordinator, chain):
    story.settle()
    tx = story.submit(not_after=chain.height + 1)
    assert tx.hex[-100:] not in str(Transaction.objects.values().get())
    story.mine(2)
    assert chain.mempool() == set() and story.kinds(tx) == ["expired"]
    assert coordinator.raw(tx.txid) is None
    story.mine(5)
    assert coordinator.status(tx.txid).reason == "expired"


def test_one_sent_in_time_is_resent_after_not_after(story, chain):
    tx = story.submit(not_after=chain.height)
    story.settle()
    chain.mine_only()
    chain.evict(tx)
    story.settle()
    assert chain.mempool() == {tx.txid}


def test_one_that_the_node_never_took_in_time_stays_unsent(story, coordinator, chain):
    tx = story.submit(not_after=chain.height)
    rival = chain.double_spend(tx)
    chain.send(rival)
    story.settle()
    chain.mine_only()
    chain.evict(rival)
    story.mine(8)
    status = coordinator.status(tx.txid)
    assert (status.state, status.waiting) == ("to_dispatch", "too_late")
    assert chain.confirmations(tx) == 0


def test_sealed_bytes_survive_a_rotation_of_the_secret_key(story, chain, settings):
    tx = story.submit(not_after=chain.height + 5)
    old, settings.SECRET_KEY = settings.SECRET_KEY, "another"
    story.settle()
    assert "SECRET_KEY_FALLBACKS" in story.notes("unrelayable")[0].data["detail"]
    settings.SECRET_KEY_FALLBACKS = [old]
    story.mine()
    assert chain.mempool() == {tx.txid}


class Dispute:
    """A claim can be challenged; unchallenged for three blocks, it times out to the claimant."""

    def __init__(self, story):
        self.story, chain = story, story.chain
        self.claim = chain.build()
        self.challenge = chain.build(inputs=[self.claim.change], rate=50)
        self.payout = chain.build(inputs=[self.challenge.change])
        self.timeout = chain.build(inputs=[self.claim.change], sequence=3)
        self.evidence = chain.build()
        story.coordinator.dispatch_graph(
            [
                {"raw_tx": self.payout.hex},
                {"raw_tx": self.timeout.hex},
                {"raw_tx": self.challenge.hex, "after": {self.evidence.txid: 1}},
                {"raw_tx": self.claim.hex},
            ]
        )
        story.settle()
        story.mine()

    def ends(self):
        statuses = map(self.story.coordinator.status, (t.txid for t in self.branches))
        return [(status.state, status.reason) for status in statuses]

    @property
    def branches(self):
        return self.timeout, self.challenge, self.payout


def test_an_unchallenged_claim_times_out(story):
    dispute = Dispute(story)
    for _ in range(9):
        story.mine()
    lost = ("failed", dispute.timeout.txid)
    assert dispute.ends() == [("finalized", None), lost, lost]


def test_a_challenged_claim_never_times_out(story, chain):
    dispute = Dispute(story)
    chain.mine_only(dispute.evidence)
    story.settle()
    for _ in range(7):
        story.mine()
    assert dispute.ends() == [("failed", dispute.challenge.txid), *[("finalized", None)] * 2]
    assert not story.coordinator.status(dispute.timeout.txid).attempted


def test_a_reorg_from_the_timeout_to_the_challenge_ends_with_the_challenge(story, chain):
    dispute = Dispute(story)
    for _ in range(4):
        story.mine()
    assert story.state(dispute.timeout) == "confirmed"
    chain.reorg(2, with_=[dispute.evidence, dispute.challenge])
    story.settle()
    for _ in range(7):
        story.mine()
    assert dispute.ends() == [("failed", dispute.challenge.txid), *[("finalized", None)] * 2]
    assert "failed" not in story.kinds(dispute.challenge) + story.kinds(dispute.payout)


def test_a_dry_run_gives_the_verdict_and_the_cost_and_stores_nothing(story, coordinator, chain):
    story.fund(100_000)
    story.market(20)
    tx = story.anchored(rate=2)
    report = coordinator.dry_run(tx.hex, anchor=1, deadline=chain.height + 2)
    assert (report.accepted, report.fee, report.offer_rate) == (True, tx.fee, 20_000)
    locked = coordinator.dry_run(story.anchored(locktime=chain.height + 9).hex, budget=1)
    assert (locked.accepted, locked.waiting, locked.within_budget) == (False, "time_lock", False)
    assert not Transaction.objects.exists() and chain.mempool() == set()

    coordinator.dispatch(tx.hex, anchor=1, deadline=chain.height + 2)
    story.settle()
    assert abs(story.child_of(tx)["fee"] - report.expected_cost) <= 20 * 5


def test_a_dry_run_does_not_call_a_patient_transaction_free_in_a_surge(story, coordinator, chain):
    story.market(10, blocks=18)
    chain.fill_mempool(rate=50, blocks=2)
    tx = story.anchored()
    report = coordinator.dry_run(tx.hex, anchor=1, deadline=chain.height + 6)
    assert 9 * (tx.vsize + 170) < report.expected_cost < 11 * (tx.vsize + 170)
    assert report.next_block_cost > 50 * (tx.vsize + 170)


@pytest.mark.parametrize("fans_out", [True, False])
def test_descendants_leave_their_ancestor_a_place_for_its_speedup(story, chain, fans_out):
    story.fund(150_000)
    key, limit = Key(), 64 if chain.has_clusters else 25
    outputs = [(key.script, 5000)] * (limit + 1)
    last = root = story.submit(shape={"outputs": outputs}, deadline=chain.height + 3)
    for vout in range(2, limit + 3):
        last = chain.build(inputs=[Coin(root.txid, vout, 5000, key) if fans_out else last.change])
        story.coordinator.dispatch(last.hex)
    story.settle()
    assert len(chain.mempool()) == limit - 1
    story.market(20, blocks=3)
    assert story.state(root) == "confirmed"
    for _ in range(3 if chain.has_clusters else 2):
        story.mine()
    assert story.state(last) == "confirmed"


@pytest.mark.parametrize(
    ("shape", "blocks"),
    [
        pytest.param(FREE, 3, id="version 3"),
        pytest.param({"sequence": 2}, 5, id="relative locks"),
    ],
)
def test_ancestors_confirm_in_time_for_the_deadline_of_the_last(story, chain, shape, blocks):
    story.fund(150_000, 150_000)
    story.market(2, blocks=12)
    story.market(20)
    first = story.submit(shape=shape)
    second = story.submit(shape=shape | {"inputs": [first.change]}, deadline=chain.height + 100)
    last = story.submit(shape=shape | {"inputs": [second.change]}, deadline=chain.height + blocks)
    story.settle()
    story.market(20, blocks)
    assert story.state(last) == "confirmed" and "deadline_missed" not in story.kinds()


def test_a_parent_is_sped_up_for_the_deadline_of_a_child_with_no_anchor(story, coordinator, chain):
    story.fund(150_000)
    story.market(2, blocks=12)
    story.market(20)
    parent = story.submit(deadline=chain.height + 100)
    child = chain.build(inputs=[parent.change], rate=25)
    coordinator.dispatch(child.hex, deadline=chain.height + 1)
    story.settle()
    story.market(20)
    assert story.state(child) == "confirmed"


def test_the_far_deadline_of_a_child_does_not_slow_its_parent(story, chain):
    story.fund(150_000)
    story.market(2, blocks=12)
    story.market(20)
    parent = story.submit()
    story.submit(shape={"inputs": [parent.change], "sequence": 10}, deadline=chain.height + 100)
    story.settle()
    story.market(20, blocks=6)
    assert story.state(parent) == "confirmed"


@pytest.mark.parametrize("child_pays", ["itself", "through a speedup"])
def test_a_parent_shows_the_rate_that_its_child_lifts_it_to(story, coordinator, chain, child_pays):
    story.fund(150_000)
    story.market(20, blocks=3)
    parent = chain.build(rate=1)
    coordinator.dispatch(parent.hex)
    rate = 60 if child_pays == "itself" else 1
    story.submit(rate, shape={"inputs": [parent.change]}, deadline=chain.height + 2)
    story.settle()
    status = coordinator.status(parent.txid)
    assert status.rate >= 20_000 and "should confirm soon" in status.explanation


def test_a_graph_whose_members_share_a_replacement_is_refused_by_their_numbers(coordinator, chain):
    coins = chain.coins.take(10_000)
    one, other, shared = (chain.build(inputs=coins, rate=rate) for rate in (1, 2, 9))
    members = [{"raw_tx": tx.hex, "replacements": [shared.hex]} for tx in (one, other)]
    with pytest.raises(AlreadyRegistered, match=f"1 and 2 of the graph both have {shared.txid}"):
        coordinator.dispatch_graph(members)
    assert not Transaction.objects.exists()
