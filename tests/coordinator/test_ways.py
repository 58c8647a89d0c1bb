"""Every way to pay but the anchor, through the engine, with a real wallet."""

from itertools import count

import pytest

from tests.signing.wallets import PAYEE, Wallet, with_wallets
from txcoord import AlreadyRegistered, InvalidInput, WrongState
from txcoord.models import Alarm, LedgerEntry, Transaction, Version
from txcoord.rawtx import Outpoint, TxIn, TxOut, build, decode
from txcoord.testing.wallet import REPLACEABLE, SIGNATURE_SIZE

pytestmark = with_wallets
CHANGE = {"change": 1, "signer": "hot"}
SINGLE, ALL = "SINGLE|ANYONECANPAY", "ALL|ANYONECANPAY"


class Payer:
    """A wallet with ten coins of 100,000 sat. Each payment has its change at 1."""

    def __init__(self, chain):
        self.wallet = Wallet(chain)
        self.script = self.wallet.scripts("segwit")[0]
        deposit = chain.build(outputs=[(self.script, 100_000)] * 10)
        chain.mine_only(deposit)
        self.coins = [Outpoint(deposit.txid, vout) for vout in range(1, 11)]

    def pay(self, fee=150, coin=None, held=100_000, sighash="DEFAULT", version=2, more=()):
        change = held - 20_000 - fee - sum(output.amount for output in more)
        outputs = [TxOut(20_000, PAYEE), TxOut(change, self.script), *more]
        coin = coin or self.coins.pop()
        spent = {
            **coin._asdict(),
            "scriptPubKey": self.script.hex(),
            "amount": f"{held / 10**8:.8f}",
        }
        # About one signature in 128 is a byte short, which would change the size and every rate.
        for sequence in count(REPLACEABLE, -1):
            unsigned = build([TxIn(coin, sequence=sequence)], outputs, version).raw.hex()
            reply = self.wallet.call("signrawtransactionwithwallet", unsigned, [spent], sighash)
            assert reply["complete"], reply
            tx = decode(bytes.fromhex(reply["hex"]))
            if len(tx.inputs[0].witness[0]) == SIGNATURE_SIZE + 1:
                return tx

    def again(self, tx, fee):
        return self.pay(fee, tx.inputs[0].outpoint)

    def sweep(self, fee, sighash=SINGLE):
        unsigned = build([TxIn(self.coins.pop())], [TxOut(100_000 - fee, PAYEE)])
        return self.wallet.sign(unsigned, sighash)


@pytest.fixture
def payer(story, chain, configure):
    payer = Payer(chain)
    story.coordinator = configure(SIGNERS={"hot": payer.wallet.url})
    story.market(20, blocks=2)
    return payer


def hand_over(story, tx, blocks=2, **options):
    txid = story.coordinator.dispatch(tx.raw, deadline=story.chain.height + blocks, **options)
    story.settle()
    return story.coordinator.status(txid)


def status(story, tx):
    return story.coordinator.status(tx.txid)


def on_node(chain, txid):
    return decode(bytes.fromhex(chain.transaction(txid)["hex"]))


# Signing again


@pytest.mark.parametrize("fee", [150, 0], ids=["in the mempool", "under the floor"])
def test_only_the_change_shrinks_and_the_books_say_who_paid(story, chain, payer, fee):
    tx = payer.pay(fee)
    sped = hand_over(story, tx, **CHANGE)
    assert chain.mempool() == {sped.current_txid} != {tx.txid}
    new = on_node(chain, sped.current_txid)
    assert new.outputs == (tx.outputs[0], TxOut(80_000 - 20 * 141, payer.script))

    story.market(20)
    mined = story.coordinator.status(new.txid)
    assert (mined.txid, mined.state, mined.fee + mined.paid) == (tx.txid, "confirmed", 20 * 141)
    assert story.kinds(tx) == ["in_mempool", "sped_up", "confirmed"]
    assert story.notes("confirmed")[0].data["current_txid"] == new.txid
    assert dict(LedgerEntry.objects.values_list("kind", "amount")) == {
        "contribution": mined.paid,
        "fee": -mined.paid,
    }
    assert story.coordinator.raw(new.txid) == new.raw and not Alarm.objects.exists()


def test_whichever_version_is_mined_confirms_it_through_a_reorg(story, chain, payer):
    tx = payer.pay()
    second = on_node(chain, hand_over(story, tx, **CHANGE).current_txid)
    story.market(40)
    assert len(status(story, tx).versions) == 3
    chain.mine_only(second.raw.hex())
    story.settle()
    assert (status(story, tx).current_txid, status(story, tx).paid) == (second.txid, 20 * 141 - 150)

    chain.reorg(1, with_=[tx.raw.hex()])
    story.mine(6)
    final = status(story, tx)
    assert (final.state, final.current_txid, final.paid, final.offered) == (
        "finalized",
        tx.txid,
        0,
        0,
    )
    assert not {"conflict", "failed"} & set(story.kinds(tx))


def test_an_evicted_version_is_sent_again(story, chain, payer):
    current = hand_over(story, payer.pay(), **CHANGE).current_txid
    chain.evict(current)
    story.settle()
    assert chain.mempool() == {current}


def test_the_budget_and_the_dust_limit_bind(story, chain, payer):
    capped = hand_over(story, payer.pay(), budget=1000, **CHANGE)
    assert (capped.obstacle, capped.offered) == ("budget", 1000)
    poor = payer.pay(more=[TxOut(78_500, PAYEE)])
    capped = hand_over(story, poor, **CHANGE)
    assert capped.obstacle == "change" and "needs_fee" in story.kinds(poor)
    assert on_node(chain, capped.current_txid).outputs[1].amount == 294


def test_a_signer_is_not_asked_for_a_forgery_or_for_the_payees_output(story, chain, payer):
    honest = payer.pay(0)
    forged = honest.altered(outputs=[TxOut(99_000, PAYEE), TxOut(1000, payer.script)])
    assert hand_over(story, forged, **CHANGE).obstacle == "signer"
    tx = payer.pay()
    refused = hand_over(story, tx, change=0, signer="hot")
    assert refused.obstacle == "signer" and "does not belong" in refused.detail
    assert chain.mempool() == {tx.txid} and Version.objects.count() == 2


def test_the_operator_may_let_a_signer_shrink_the_payees_output(story, chain, payer, configure):
    hot = {"signer": payer.wallet.url, "shrink_foreign_outputs": True}
    story.coordinator = configure(SIGNERS={"hot": hot})
    sped = hand_over(story, payer.pay(), change=0, signer="hot")
    assert on_node(chain, sped.current_txid).outputs[0].amount == 20_000 - sped.offered


def test_a_wallet_that_is_away_raises_an_alarm_and_serves_when_it_is_back(story, chain, payer):
    tx = payer.pay()
    chain.rpc("unloadwallet", "hot")
    assert hand_over(story, tx, **CHANGE).obstacle == "signer"
    assert Alarm.objects.get().code == "signer_unavailable"
    chain.rpc("loadwallet", "hot")
    story.settle()
    assert status(story, tx).current_txid != tx.txid and not Alarm.objects.exists()


# A child on the change


@pytest.mark.parametrize("shape", [{}, {"fee": 0, "version": 3}], ids=["ordinary", "TRUC"])
def test_a_child_on_the_change_keeps_the_txid_and_returns_the_rest(story, chain, payer, shape):
    tx = payer.pay(**shape)
    hand_over(story, tx, keep_txid=True, **CHANGE)
    story.market(30)
    child = on_node(chain, chain.spender(f"{tx.txid}:1"))
    assert chain.mempool() == {tx.txid, child.txid}
    story.market(30)
    mined = status(story, tx)
    assert (mined.state, mined.current_txid) == ("confirmed", tx.txid)
    assert child.outputs == (TxOut(tx.outputs[1].amount - mined.paid, payer.script),)


@pytest.mark.parametrize("managed", [False, True])
def test_the_wallets_next_payment_is_not_lost_but_lifted(story, chain, payer, managed):
    first = payer.pay()
    second = payer.pay(coin=Outpoint(first.txid, 1), held=first.outputs[1].amount)
    chain.send(first.raw.hex()), chain.send(second.raw.hex())
    if managed:
        story.coordinator.dispatch(second.raw)
    hand_over(story, first, **CHANGE)
    story.market(20)
    assert chain.confirmations(first.txid) == chain.confirmations(second.txid) == 1


def test_a_held_child_keeps_its_parent_from_being_signed_again(story, chain, payer):
    first = payer.pay()
    second = payer.pay(coin=Outpoint(first.txid, 1), held=first.outputs[1].amount)
    story.coordinator.dispatch(second.raw, not_before=chain.height + 50)
    assert hand_over(story, first, **CHANGE).obstacle == "descendant"
    assert chain.mempool() == {first.txid}


def test_a_child_of_a_version_that_lost_fails_with_the_winner(story, chain, payer):
    first = payer.pay()
    winner = hand_over(story, first, **CHANGE).current_txid
    late = payer.pay(coin=Outpoint(first.txid, 1), held=first.outputs[1].amount)
    story.coordinator.dispatch(late.raw)
    story.mine(6)
    assert (status(story, late).failure, status(story, late).reason) == ("parent_conflict", winner)


# A ladder


def test_a_dearer_rung_leaves_only_when_it_is_needed(story, chain, payer):
    tx = payer.pay()
    rungs = {fee: payer.again(tx, fee) for fee in range(200, 10_200, 100)}
    ladder = [each.raw for each in rungs.values()]
    sped = hand_over(story, tx, replacements=ladder)
    assert chain.mempool() == {rungs[2900].txid} and len(sped.versions) == 2
    stored = str(list(Version.objects.values_list("witnesses")))
    assert rungs[3000].raw.hex() not in stored and story.coordinator.raw(rungs[3000].txid) is None
    assert (
        story.coordinator.dispatch(tx.raw, deadline=sped.deadline, replacements=ladder) == tx.txid
    )

    story.market(30)
    story.market(30)
    mined = status(story, tx)
    assert mined.state == "confirmed" and mined.current_txid == rungs[mined.paid + 150].txid


def test_a_badly_signed_rung_is_passed_over(story, chain, payer):
    tx = payer.pay()
    bad = tx.altered(outputs=payer.again(tx, 2900).outputs)
    good = payer.again(tx, 3200)
    assert hand_over(story, tx, replacements=[bad.raw, good.raw]).current_txid == good.txid


def test_a_rung_that_the_caller_sends_itself_confirms_the_request(story, chain, payer):
    tx = payer.pay()
    rung = payer.again(tx, 5000)
    hand_over(story, tx, blocks=100, replacements=[rung.raw])
    chain.mine_only(rung.raw.hex())
    story.settle()
    assert (story.state(tx), status(story, tx).paid) == ("confirmed", 4850)


# A fee input


def test_single_signatures_share_a_fee_input_and_survive_a_lost_member(story, chain, payer):
    story.fund(150_000)
    story.market(20)
    lost, *others = txs = [payer.sweep(fee) for fee in (150, 150, 0)]
    for tx in txs:
        story.coordinator.dispatch(tx.raw, add_fee_input=True, deadline=chain.height + 2)
    story.settle()
    [merged] = chain.mempool()
    assert len(on_node(chain, merged).inputs) == 4

    chain.send(payer.again(lost, 30_000).raw.hex())
    story.settle()
    story.market(30)
    story.market(30)
    mined = [status(story, tx) for tx in others]
    assert [each.state for each in mined] == ["confirmed"] * 2
    [txid] = {each.current_txid for each in mined}
    assert sum(each.fee + each.paid for each in mined) == chain.transaction(txid)["fee"]
    assert set(on_node(chain, txid).outputs) > {tx.outputs[0] for tx in others}
    story.assert_books_balance()


def test_a_coin_is_cut_to_size_where_no_change_can_be_added(story, chain, payer):
    story.fund(150_000)
    story.market(20)
    tx = payer.pay(sighash=ALL)
    hand_over(story, tx, blocks=4, add_fee_input=True)
    story.market(20, blocks=4)
    mined = status(story, tx)
    assert mined.state == "confirmed" and mined.height <= mined.deadline
    assert on_node(chain, mined.current_txid).outputs == tx.outputs
    assert mined.paid == 150_000 - story.coordinator.funding().held < 15_000
    story.assert_books_balance()


# The caller's own replacement


def test_the_callers_replacement_joins_the_request_and_is_sped_up_in_turn(story, chain, payer):
    tx = payer.pay()
    hand_over(story, tx, **CHANGE)
    outputs = [TxOut(69_000, payer.script), TxOut(30_000, PAYEE)]
    corrected = payer.wallet.sign(build([TxIn(tx.inputs[0].outpoint)], outputs))
    for _ in range(2):
        assert story.coordinator.dispatch(corrected.raw, replaces=tx.txid) == tx.txid
        story.settle()
    [txid] = chain.mempool()
    assert on_node(chain, txid).outputs[1] == outputs[1]
    story.market(20)
    mined = status(story, tx)
    assert (mined.state, mined.fee + mined.paid) == ("confirmed", chain.transaction(txid)["fee"])


@pytest.mark.parametrize("blocks", [0, 1, 6])
def test_a_wallets_own_fee_bump_is_told_as_paying_the_same_and_can_be_joined(
    story, chain, payer, blocks
):
    tx = payer.pay()
    story.coordinator.dispatch(tx.raw)
    story.settle()
    bumped = payer.again(tx, 5000)
    chain.send(bumped.raw.hex())
    story.mine(blocks)
    assert status(story, tx).also_paid == (0,)
    assert story.notes("failed" if blocks == 6 else "conflict")[-1].data["also_paid"] == [0]
    assert "do not pay again" in status(story, tx).explanation

    story.coordinator.dispatch(bumped.raw, replaces=tx.txid)
    story.mine(6)
    final = status(story, tx)
    assert (final.state, final.current_txid, final.paid) == ("finalized", bumped.txid, 4850)


def test_what_cannot_work_is_refused_by_name_with_nothing_stored(story, payer):
    coordinator, tx, other = story.coordinator, payer.pay(), payer.pay()
    dusty = payer.pay(more=[TxOut(79_556, PAYEE)])
    for raw, options, cause in [
        (tx.raw, {"replacements": [other.raw]}, "one common input"),
        (tx.raw, {"replacements": [tx.raw]}, "itself"),
        (tx.raw, {"replacements": [other.raw] * 501}, "500"),
        (dusty.raw, CHANGE, "dust"),
        (tx.raw, {"change": 5, "signer": "hot"}, "does not exist"),
        (tx.raw, {"change": 1, "signer": "cold"}, "no signer 'cold'"),
        (tx.raw, {"change": 1}, "go together"),
        (tx.raw, {"keep_txid": True}, "needs change"),
        (tx.raw, {"add_fee_input": True}, "SIGHASH_ALL, which forbids"),
    ]:
        with pytest.raises(InvalidInput, match=cause):
            coordinator.dispatch(raw, **options)
    assert not Transaction.objects.exists() and not Version.objects.exists()

    coordinator.dispatch(tx.raw)
    with pytest.raises(InvalidInput, match="one common input"):
        coordinator.dispatch(other.raw, replaces=tx.txid)
    coordinator.dispatch((rival := payer.again(tx, 900)).raw)
    with pytest.raises(AlreadyRegistered, match="on its own"):
        coordinator.dispatch(rival.raw, replaces=tx.txid)
    assert coordinator.cancel(tx.txid)
    with pytest.raises(WrongState, match="cancelled"):
        coordinator.dispatch(payer.again(tx, 800).raw, replaces=tx.txid)
    assert Version.objects.count() == 2


def test_a_dry_run_prices_the_way_that_the_pass_takes(story, chain, payer):
    tx = payer.pay()
    report = story.coordinator.dry_run(tx.raw, deadline=chain.height + 2, **CHANGE)
    assert (report.way, report.obstacle) == ("signed_again", None)
    assert story.coordinator.dry_run(tx.raw).obstacle == "no_anchor"
    assert story.coordinator.dry_run(tx.raw, budget=100, **CHANGE).obstacle == "budget"
    assert hand_over(story, tx, **CHANGE).offered == report.expected_cost


def test_a_dry_run_of_a_replacement_is_checked_and_priced_as_part_of_its_request(story, payer):
    coordinator, tx = story.coordinator, payer.pay()
    coordinator.dispatch(tx.raw, **CHANGE)

    report = coordinator.dry_run(payer.again(tx, 300).raw, replaces=tx.txid)

    assert (report.way, report.obstacle) == ("signed_again", None)
    with pytest.raises(InvalidInput, match="one common input"):
        coordinator.dry_run(payer.pay().raw, replaces=tx.txid)
    assert Version.objects.count() == 1


def test_a_mined_replacement_that_is_cheaper_costs_only_its_own_fee(story, chain, payer):
    tx = payer.pay(fee=3000)
    cheaper = payer.again(tx, 400)
    story.coordinator.dispatch(tx.raw)
    story.settle()
    story.coordinator.dispatch(cheaper.raw, replaces=tx.txid)
    chain.mine_only(cheaper.raw.hex())
    story.settle()

    mined = status(story, tx)
    assert (mined.current_txid, mined.fee, mined.paid) == (cheaper.txid, 400, 0)


def test_one_that_waits_for_its_fee_coin_says_so(story, chain, payer):
    story.fund(150_000)
    story.market(20)
    tx = payer.sweep(150, ALL)
    story.coordinator.dispatch(tx.raw, add_fee_input=True, deadline=chain.height + 2, budget=20_000)
    story.settle()

    assert "is being cut" in status(story, tx).explanation
