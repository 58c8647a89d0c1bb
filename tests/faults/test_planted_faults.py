"""The checks can fail: the oracle catches each of these faults, planted in the coordinator."""

from contextlib import suppress
from dataclasses import replace

import pytest

from tests.faults import wallet
from tests.faults.dashboard import Operator
from tests.faults.injection import crash
from tests.faults.lives import full_life, funded, live, short_life
from tests.faults.wallet import CHANGE
from txcoord import InvalidInput
from txcoord.admin import actions, transactions
from txcoord.api.events import Kind
from txcoord.engine import lease, notifications
from txcoord.engine.bumping import reader, send
from txcoord.engine.bumping.ways import change, fee_input
from txcoord.engine.funding import balances, ledger
from txcoord.engine.requests import changes, replacements
from txcoord.engine.transactions import broadcast, review
from txcoord.engine.transactions.transitions import move
from txcoord.models import Consumer, Speedup, Transaction
from txcoord.monitoring import trouble
from txcoord.node import BitcoinCore
from txcoord.policy.bumping import demand, limits, pricing, wallet_operations
from txcoord.policy.bumping.strategies.cpfp.reclaim import Reclaimer
from txcoord.policy.bumping.strategies.presigned import Presigned
from txcoord.policy.bumping.strategies.replacing import ReplacingStrategy
from txcoord.policy.fees import DeadlinePolicy
from txcoord.policy.mempool import Graph
from txcoord.policy.states import Failure, State
from txcoord.rawtx import TxOut
from txcoord.testing import P2A

# Stories


def contested(world):
    tx = world.submit()
    rival = world.build(inputs=tx.inputs, rate=50)
    world.chain.send(rival)
    yield "a rival is in the mempool"
    world.mine_all()
    yield "the rival is mined"
    world.reorg(1, lambda: world.mine_with_ancestors(tx.txid))
    yield "the rival has lost"


def limited(world):
    world.configure(DAILY_LIMIT=20_000)
    funded(world, rate=30)
    for budget in (2000, 30_000, 30_000, 30_000):
        world.submit(deadline=world.chain.height + 1, budget=budget)
        yield "registered"


def over_the_ceiling(world):
    world.configure(MAX_RATE=20)
    funded(world, rate=30)
    world.submit(deadline=world.chain.height + 1)
    yield "registered"


def undone(world):
    world.fund(50_000)
    tx = world.submit(shape={"rate": 50})
    yield "registered"
    world.evict(tx.txid)
    yield "evicted"
    world.reorg(1)
    yield "the deposit is undone"


def mined_before_the_send(world):
    funded(world)
    tx = world.submit(deadline=world.chain.height + 1)
    world.tick()
    world.mine_with_ancestors(tx.txid)
    yield "mined"


def frozen_after_the_send(world):
    def freeze(point):
        if (point.when, point.what) == ("after", "sendrawtransaction"):
            world.overtake(world.mine_all)

    world.submit()
    world.at_point = freeze
    world.tick()
    yield "woken"


def cancelled_after_a_crash(world):
    tx = world.submit()
    world.at_point = lambda p: (p.when, p.what) == ("after", "sendrawtransaction") and crash()
    world.tick()
    world.at_point = lambda point: None
    world.cancel(tx)
    yield "cancelled"


def anchor_wanted(world):
    funded(world)
    parent = world.build(anchor=P2A, anchor_value=240)
    height = world.chain.height
    world.register(
        (parent, {"anchor": 1, "deadline": height + 1}),
        (world.child_on_anchor(parent, rate=1), {"not_before": height + 1}),
    )
    yield "registered"


def withdrawal_bumped(world):
    world.configure(DEFAULT_TARGET=1)
    funded(world)
    yield "funded"
    world.withdraw(20_000)
    yield "asked for"
    world.market(30)
    yield "the market rose"


def outbid(world):
    world.configure(DEFAULT_TARGET=1)
    funded(world, rate=2)
    world.submit()
    yield "registered"
    world.calm()


def signed_again(world):
    world.market(10, 2)
    tx = world.pay(blocks=2, budget=2500, **CHANGE)
    yield "registered"
    world.market(30)
    yield "the market rose"
    world.mine_with_ancestors(tx.txid)
    yield "the first version is mined"


def laddered(world):
    world.market(10, 2)
    tx = world.payment()
    rungs = [world.again(tx, fee) for fee in (1500, 3500, 5000)]
    world.register((tx, {"deadline": world.chain.height + 2, "replacements": rungs}))
    yield "registered"
    world.mine_all()
    yield "mined"


def built_on(world):
    world.market(10, 2)
    tx = world.pay(**CHANGE)
    world.chain.send(tx)
    world.pin(tx.change, 1)
    yield "the wallet has spent the change"


def replaced_on_other_coins(world):
    tx = world.pay(blocks=50)
    yield "registered"
    other = replace(tx, inputs=tuple(world.chain.coins.take(20_000)))
    with suppress(InvalidInput):
        world.replace(tx, world.again(other, 500))
    yield "replaced"


def with_a_fee_input(world):
    funded(world)
    world.pay({"sighash": wallet.SINGLE}, add_fee_input=True)
    yield "registered"


def only_coin_is_idle(world):
    world.configure(LANES=1)
    world.fund(150_000)
    world.market(10, 2)
    terms = {"anchor": 1, "deadline": world.chain.height + 1}
    world.register((world.build(version=3, anchor=P2A, anchor_value=240), terms | {"budget": 900}))
    yield "one is out of budget"
    world.register((world.build(version=3, anchor=P2A, anchor_value=240), terms))
    yield "another is due"


def pinned(world):
    funded(world)
    tx = world.submit(deadline=world.chain.height + 1)
    world.chain.send(tx)
    world.pin(tx.change, 24)
    yield "pinned"


def lifted_by_another(world):
    funded(world)
    tx = world.submit(deadline=world.chain.height + 1)
    world.chain.send(tx)
    world.chain.send(world.build(inputs=[tx.change], rate=100))
    yield "lifted"


def after_a_spike(world):
    funded(world, rate=60)
    world.market(2, 6)
    world.submit(deadline=world.chain.height + 1)
    yield "registered"


def out_of_budget(world):
    funded(world, rate=30)
    world.submit(deadline=world.chain.height + 1, budget=900)
    yield "registered"
    Operator(world).follow_remedies(lambda offers: offers[0])
    yield "the operator has acted"


# Faults. Each is an attribute, and what takes its place, given the original.


def without_a_commit(_, run, candidates):
    return [each for each in candidates if not each.hold]


def forget_the_replaced(entered, run, *given, evicted):
    entered(run, *given, evicted=evicted)
    with run.write():
        Speedup.objects.filter(txid__in=evicted).delete()


def fail_on_a_rival(hold, run, notes, candidate):
    hold(run, notes, candidate)
    if candidate.rival:
        move(candidate.row, State.FAILED, notes, failure=Failure.CONFLICT)


def cancel_regardless(cancel, txid):
    Transaction.objects.update(attempted=False)
    return cancel(txid)


def flip_a_witness_bit(send_all, node, raws):
    return send_all(node, [raw[:-5] + bytes([raw[-5] ^ 1]) + raw[-4:] for raw in raws])


def tell_no_reorg(about, notes, row, event, *once):
    if event.kind != Kind.REORGED:
        about(notes, row, event, *once)


def bump_only_once(set_offer, wanted, speedup, *rest):
    paying = set_offer(wanted, speedup, *rest)
    wanted.may_bump &= speedup is None
    return paying


def shrink_the_payee(sign_again, signer, tx, prevouts, index, amount):
    taken = tx.outputs[index].amount - amount
    return sign_again(signer, tx, prevouts, 1, tx.outputs[1].amount - taken)


def divert_the_change(add_fee_inputs, signer, signed, spends, change):
    return add_fee_inputs(signer, signed, spends, TxOut(change.amount, b"\x00\x14" + bytes(20)))


def only_the_dearest_rung(quote, strategy, wanted, rate):
    wanted.details = replace(wanted.details, rungs=[max(wanted.details.rungs, key=lambda r: r.fee)])
    return quote(strategy, wanted, rate)


def ignore_the_budget(read, *given):
    return replace(read(*given), budget=10**6)


def nothing(*_, **__):
    return None


FAULTS = {
    "send before commit": (
        (broadcast, "_commit_intent", without_a_commit),
        (short_life, "invariant 1"),
    ),
    "send a speedup before commit": (
        (Speedup, "save", lambda save, row, **how: how.get("update_fields") or save(row, **how)),
        (short_life, "invariant 1"),
    ),
    "alter a witness": ((BitcoinCore, "send", flip_a_witness_bit), (short_life, "invariant 2")),
    "no lease": (
        (lease, "_RENEW", "SELECT %(epoch)s"),
        (frozen_after_the_send, "invariant 7: T0 was told"),
    ),
    "fail on a mempool conflict": (
        (broadcast, "_hold", fail_on_a_rival),
        (contested, "invariant 3"),
    ),
    "fail on a shallow conflict": (
        (
            review,
            "judge",
            lambda judge, facts, tip, n: judge(facts, tip, 1 if facts.conflict else n),
        ),
        (contested, "invariant 3"),
    ),
    "finalize a block early": (
        (review, "judge", lambda judge, facts, tip, depth: judge(facts, tip, depth - 1)),
        (short_life, "invariant 3"),
    ),
    "cancel after a send": (
        (changes, "cancel", cancel_regardless),
        (cancelled_after_a_crash, "invariant 3"),
    ),
    "ignore the budget": (
        (reader.Reader, "request", ignore_the_budget),
        (limited, "invariant 4: T0 can cost"),
    ),
    "ignore the ceiling": (
        (demand, "market_cap", lambda *_: 10**6),
        (over_the_ceiling, "invariant 4: paid"),
    ),
    "count no open speedup against the day": (
        (limits, "Exposure", lambda exposure, speedups: exposure(())),
        (limited, "invariant 4: the day"),
    ),
    "forget a replaced speedup": (
        (send, "_entered", forget_the_replaced),
        (full_life, "invariant 5"),
    ),
    "keep the books through a reorg": ((ledger, "rewind", nothing), (undone, "invariant 5")),
    "lose a satoshi of change": (
        (pricing, "split_evenly", lambda split, amount, count: split(amount - 1, count)),
        (short_life, "the shares are not the fee"),
    ),
    "take an anchor that another spends": (
        (balances, "claimed", lambda *_: set()),
        (anchor_wanted, "invariant 6"),
    ),
    "change a state in silence": (
        (notifications.Notes, "about", tell_no_reorg),
        (full_life, "invariant 7"),
    ),
    "treat an acknowledgement as a cursor": (
        (
            notifications,
            "acknowledge",
            lambda _, ids, *name: Consumer.objects.update(floor=max(ids)),
        ),
        (full_life, "invariant 7"),
    ),
    "speed up a mined parent": (
        (send, "_why_not", nothing),
        (mined_before_the_send, "wasted a fee"),
    ),
    "bump a withdrawal on other coins": (
        (
            wallet_operations,
            "WalletOperation",
            lambda make, purpose, coins, *more, **rest: make(purpose, (), *more, **rest),
        ),
        (withdrawal_bumped, "paid twice"),
    ),
    "overlook an eviction": (
        (review, "_compare_with_mempool", nothing),
        (undone, "should be to_dispatch"),
    ),
    "bump only once": ((demand, "_set_offer", bump_only_once), (outbid, "never sped up enough")),
    "build what is never sent": (
        (send, "_why_not", lambda *_: "No."),
        (short_life, "never came to rest"),
    ),
    # Versions
    "take the fee from the payee": (
        (change, "sign_again", shrink_the_payee),
        (signed_again, "invariant 2"),
    ),
    "give a fee input's change away": (
        (fee_input, "add_fee_inputs", divert_the_change),
        (with_a_fee_input, "invariant 2"),
    ),
    "count no version against the budget": (
        (reader.Reader, "request", ignore_the_budget),
        (signed_again, "invariant 4: T0 can cost"),
    ),
    "book no fee that the caller's coins paid": (
        (ledger, "_contribution", lambda *_: ()),
        (laddered, "invariant 5"),
    ),
    "join a replacement on other coins": (
        (replacements, "_check", nothing),
        (replaced_on_other_coins, "invariant 8"),
    ),
    "overlook an older version that is mined": (
        (review, "of_any_version", lambda _, versions: min(versions, key=lambda v: bool(v.mined))),
        (signed_again, "T0 is"),
    ),
    "replace what the wallet has built on": (
        (ReplacingStrategy, "obstacle", nothing),
        (built_on, "a descendant of T0 was lost"),
    ),
    # Lateness
    "offer half of the price": (
        (DeadlinePolicy, "offer", lambda offer, *given: offer(*given) // 2),
        (short_life, "invariant 9"),
    ),
    "never raise a child": ((demand, "_set_offer", bump_only_once), (short_life, "invariant 9")),
    "take no coin back": (
        (Reclaimer, "idle_lanes", lambda *_: []),
        (only_coin_is_idle, "invariant 9"),
    ),
    "ignore the carve-out": (
        (Graph, "admits", lambda admits, *given, carve_out=False, **how: admits(*given, **how)),
        (pinned, "invariant 9"),
    ),
    # Waste
    "overlook a stranger's child": (
        (Graph, "mining_rate", lambda _, graph, txid: graph.unaided_rate(txid)),
        (lifted_by_another, "invariant 10: .* lifted already"),
    ),
    "pay a market that has gone": (
        (DeadlinePolicy, "offer", lambda _, policy, market, need: max(market.recent)),
        (after_a_spike, "invariant 10: .* nothing shows a price"),
    ),
    "send the dearest rung": (
        (Presigned, "quote", only_the_dearest_rung),
        (laddered, "invariant 10"),
    ),
    # The dashboard
    "hide what is stuck": (
        (trouble, "conditions", lambda find, height: find(height) | {"any": find(height)["lost"]}),
        (out_of_budget, "invariant 11: T0 is stuck"),
    ),
    "offer a bump to one that is out of budget": (
        (transactions, "REMEDIES", {"budget": actions.Bump}),
        (out_of_budget, "invariant 11: Bump now did nothing"),
    ),
}
STORIES = {story.__name__: story for _, (story, _) in FAULTS.values()}


@pytest.mark.parametrize("name", FAULTS)
def test_a_planted_fault_is_caught(world, monkeypatch, name):
    if name == "ignore the carve-out" and not world.network.has_carve_out:
        pytest.skip("Bitcoin Core 31 has no carve-out.")
    (owner, attribute, fault), (story, complaint) = FAULTS[name]
    original = getattr(owner, attribute)
    planted = (lambda *a, **k: fault(original, *a, **k)) if callable(fault) else fault
    monkeypatch.setattr(owner, attribute, planted)
    with pytest.raises(AssertionError, match=complaint):
        live(world, story, most_passes=8)


@pytest.mark.parametrize("name", STORIES)
def test_without_a_fault_the_same_story_ends_well(world, name):
    live(world, STORIES[name], most_passes=8)
    assert {request.state for request in world.requests.values()} <= {"finalized"}
