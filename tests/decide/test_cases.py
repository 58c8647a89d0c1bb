"""A table of snapshots, each with the decision that it must give. No service runs.

A plain request has 200 vB and pays 200 sat. A child on one anchor has 168 vB. At the market's
20 sat/vB, the two together need 7,360 sat, of which the child pays 7,160.
"""

from dataclasses import replace

import pytest

from tests.decide.snapshots import DUST, OUTPUT_WEIGHT, TIP, GoingRate, Scene, txid
from txcoord.policy.bumping.decide import decide
from txcoord.policy.bumping.snapshot import (
    Allowance,
    ChangeOutput,
    Commitment,
    OpenInputs,
    Request,
    Resigning,
    Rung,
    Snapshot,
    Withdrawal,
)
from txcoord.policy.relay import Relay

RESIGNING = {
    "resigning": Resigning(200, 200, 50_000),
    "change": ChangeOutput(f"{txid('a')}:0", 50_000, 110),
}
FROM_CHANGE = {"ways": ("signed_again", "change_child"), "details": RESIGNING}
LADDER = {"rungs": tuple(Rung(txid(f"rung {fee}"), fee, 200) for fee in (9000, 3000, 4400, 4800))}
LOW_LADDER = {"rungs": (Rung(txid("rung 220"), 220, 200),)}
CLUSTERS = Relay(310_000, 1000, 1000, 1000)
SINGLE = {"ways": ("fee_input",), "details": {"open_inputs": OpenInputs(200, 200, "one key")}}
ALL = {"ways": ("fee_coin",), "details": {"open_inputs": OpenInputs(200, 200)}}
FREE = {"fee": 0, "truc": True, "needs_package": True}
INPUT_OF_A = f"{txid('in a')}:0"


def funded(*amounts, **more):
    return Scene().funding(*(amounts or [150_000]), **more)


def many(scene, count, **terms):
    for number in range(count):
        scene.request(f"p{number:03}", **terms)
    return scene


def pinned(scene, descendants=24):
    scene.request("a").stranger("s0", 100, 100, ["a"])
    for number in range(1, descendants):
        scene.stranger(f"s{number}", 100, 100, [f"s{number - 1}"])
    return scene


def unread(scene):
    """The last block was full and left transactions behind, and less than a block waits now."""
    market = replace(scene.snapshot.market, mempool=None, last_block_full=True)
    scene.snapshot = replace(scene.snapshot, market=market)
    return scene


def payout(amount):
    return Withdrawal("w", amount, OUTPUT_WEIGHT, DUST)


# name: (scene, each plan as (purpose, fee), the obstacles)
CASES = {
    # When, and how much
    "one that pays the market is left alone": (funded().request("a", fee=4000), [], {}),
    "one with time to spare waits": (funded().request("a", due_in=9), [], {}),
    "a bump does not wait": (
        funded().request("a", due_in=9, bump_requested=True),
        [("cpfp", 7160)],
        {},
    ),
    "a child pays the shortfall and its own bytes": (funded().request("a"), [("cpfp", 7160)], {}),
    "two parents share a child": (funded().request("a").request("b"), [("cpfp", 12_120)], {}),
    "a poor ancestor is paid for": (
        funded().stranger("s", 200).request("a", parents=["s"]),
        [("cpfp", 10_960)],
        {},
    ),
    "an ancestor that a stranger lifts is not": (
        funded()
        .stranger("s", 200)
        .stranger("lift", 9000, parents=["s"])
        .request("a", parents=["s"]),
        [("cpfp", 7160)],
        {},
    ),
    "a child that pays too little is replaced": (
        funded().request("a").child("c", ["a"], 3000),
        [("replacement", 7160)],
        {},
    ),
    # Limits
    "the budget binds": (funded().request("a", budget=3000), [("cpfp", 3000)], {"a": "budget"}),
    "the ceiling binds": (
        funded().rules(ceiling=10_000).request("a"),
        [("cpfp", 3460)],
        {"a": "ceiling"},
    ),
    "the daily limit binds": (
        funded(final_fees_today=4_995_000).request("a"),
        [],
        {"a": "daily_limit"},
    ),
    "the funding binds": (funded(5000).request("a"), [], {"a": "funding"}),
    "in its last block, scarce money is offered where the mempool may take it": (
        funded(5000).mempool(5).request("a", due_in=1),
        [("cpfp", 4706)],
        {"a": "funding"},
    ),
    "a limit that is shared is not emptied for less than the market, behind the ceiling": (
        funded(final_fees_today=4_998_000).rules(ceiling=20_000).request("a", due_in=1),
        [],
        {"a": "daily_limit"},
    ),
    "in a market under 1 sat/vB, the cap leaves room for a ladder's first step": (
        Scene()
        .market(0.1)
        .rules(relay=Relay(290_000, floor=100, min_relay=100, increment=100))
        .request("a", fee=0, needs_package=True, ways=("presigned",), details=LOW_LADDER),
        [("presigned", 220)],
        {},
    ),
    "in its last block, a fee input with no change gives up a coin that reaches the market": (
        funded(3000, 6000, 150_000)
        .market(20, 40)
        .rules(ceiling=50_000)
        .request("a", due_in=1, **ALL),
        [("fee_input", 6000)],
        {"a": "funding"},
    ),
    "the last of the daily limit goes to one that is due, with the coin kept for such": (
        funded(150_000, 150_000, final_fees_today=4_986_840)
        .mempool(5)
        .request("p", due_in=1)
        .child("c", ["p"], 7160)
        .request("a", due_in=1, **FREE),
        [("cpfp", 6000)],
        {"a": "daily_limit"},
    ),
    "one that is late keeps nothing from another that is due": (
        funded(4000).market(20, 10).request("a", due_in=-1, fee=2000).request("b", due_in=1),
        [("cpfp", 3480)],
        {},
    ),
    "so does a speedup at the ceiling": (
        funded(150_000, 150_000)
        .rules(ceiling=15_000)
        .request("p", due_in=1)
        .child("c", ["p"], 7160)
        .request("a", due_in=1, **SINGLE),
        [("fee_input", 4270)],
        {"a": "ceiling"},
    ),
    "a pause binds": (funded().rules(may_spend=False).request("a"), [], {"a": "paused"}),
    "it has no way to pay": (funded().request("a", ways=()), [], {"a": "no_anchor"}),
    "the earlier deadline gets scarce money": (
        funded(8000).request("a", due_in=2).request("b", due_in=1, **FREE),
        [("cpfp", 7360)],
        {},
    ),
    "two that are due together share scarce money": (
        funded(final_fees_today=4_990_000).market(10, 20).request("a").request("b"),
        [("cpfp", 10_000)],
        {"a": "daily_limit", "b": "daily_limit"},
    ),
    "an account's limit is kept for its earlier deadline, which can still wait": (
        funded(allowances=(Allowance(10_000, frozenset(map(txid, "ab"))),))
        .request("a", due_in=3)
        .request("b", due_in=9, bump_requested=True),
        [],
        {"b": "daily_limit"},
    ),
    "no deadline leaves the reserve": (
        funded(8500).request("a", due_in=None, bump_requested=True).rules(reserve_percent=80),
        [],
        {"a": "funding"},
    ),
    "no deadline leaves what held deadlines count on": (
        funded(60_000, commitments=(Commitment(200, 55_000, True),)).request(
            "a", due_in=None, bump_requested=True
        ),
        [],
        {"a": "funding"},
    ),
    "a withdrawal is paid": (funded().withdrawals(payout(50_000)), [("withdrawal", 141)], {}),
    "a withdrawal leaves what swaps count on": (
        funded(promised=120_000).withdrawals(payout(50_000)),
        [],
        {"w": "funding"},
    ),
    # Coins and lanes
    "a new parent follows on from a busy coin": (
        funded().request("a").child("c", ["a"], 7160).request("b"),
        [("follow_on", 7160)],
        {},
    ),
    "a batch leaves the last coin to an urgent one while the next block frees another": (
        funded(150_000, 150_000)
        .request("a", **FREE)
        .request("b", due_in=None, broadcast_height=90)
        .request("c", due_in=None, broadcast_height=90),
        [("cpfp", 7360)],
        {},
    ),
    "one that is due takes it": (
        funded(150_000, 150_000)
        .request("a", due_in=1, **FREE)
        .request("b", due_in=1)
        .request("c", due_in=1),
        [("cpfp", 7360), ("cpfp", 12_120)],
        {},
    ),
    "one in its last block takes the coin of a patient one that would have been mined": (
        funded()
        .request("a", due_in=9, truc=True)
        .child("c", ["a"], 7160)
        .request("b", due_in=1, **FREE),
        [("cpfp", 15_755)],  # The package must beat the old child's own rate.
        {},
    ),
    "many that lack a confirmed coin do not stand for one that needs none": (
        many(funded().request("a").child("c", ["a"], 7160), 35, due_in=0, **FREE).request(
            "b", due_in=1
        ),
        [("follow_on", 7160)],
        {f"p{n:03}": "chain_limit" for n in range(35)},
    ),
    "nor do many of an account that is at its limit": (
        many(
            funded(allowances=(Allowance(0, frozenset(txid(f"p{n:03}") for n in range(35))),)),
            35,
            due_in=1,
        ).request("b"),
        [("cpfp", 7160)],
        {f"p{n:03}": "daily_limit" for n in range(35)},
    ),
    "one that no coin would get mined is told of its budget": (
        funded(150_000, 150_000)
        .request("a")
        .child("c", ["a"], 7160)
        .request("b", budget=3000, truc=True),
        [],
        {"b": "budget"},
    ),
    "after a full block, an empty mempool is no reason to offer the last money under the market": (
        unread(funded(5000).mempool(1)).request("a", due_in=1),
        [],
        {"a": "funding"},
    ),
    "a deadline that is held keeps its part of the daily limit": (
        funded(
            final_fees_today=4_990_000,
            held=(Request("h", "h", 200, 200, 100_000, ("cpfp",), TIP + 3),),
        ).request("b", due_in=9, bump_requested=True),
        [],
        {"b": "daily_limit"},
    ),
    "a busy coin is not called short funding": (
        funded().request("a").child("c", ["a"], 7160).request("b", **FREE),
        [],
        {"b": "chain_limit"},
    ),
    "a coin is taken back from an abandoned parent's child": (
        funded().stranger("a", 1000, 1000).child("c", ["a"], 1000).request("b"),
        [("reclaim", 2200)],
        {},
    ),
    "a package replaces a stuck child at once": (
        funded().request("a", budget=900, truc=True).child("c", ["a"], 900).request("b", **FREE),
        [("cpfp", 7360)],
        {},
    ),
    "after a jump, it replaces the child of one that cannot follow": (
        unread(funded().market(2, 60))
        .request("a", budget=3000)
        .child("c", ["a"], 3000)
        .request("b", due_in=1, **FREE),
        [("cpfp", 22_080)],
        {},
    ),
    "one coin is split for many TRUC parents": (
        many(funded(10**8), 40, due_in=6, truc=True),
        [("split", 26_380)],
        {},
    ),
    "a pinned parent gets a child by the carve-out": (pinned(funded()), [("cpfp", 7160)], {}),
    "a node with clusters has room for it without": (
        pinned(funded().rules(relay=CLUSTERS), 62),
        [("cpfp", 7160)],
        {},
    ),
    "until the cluster is full": (
        pinned(funded().rules(relay=CLUSTERS), 63),
        [],
        {"a": "pinned"},
    ),
    # Ways to pay
    "signing again needs no funding": (
        Scene().request("a", **FROM_CHANGE),
        [("signed_again", 3800)],
        {},
    ),
    "signing again beats an anchor": (
        funded().request("a", ways=("signed_again", "cpfp"), details=RESIGNING),
        [("signed_again", 3800)],
        {},
    ),
    "a version on which the wallet has built gets a child": (
        Scene().request(
            "a", ways=FROM_CHANGE["ways"], details={**RESIGNING, "has_descendant": True}
        ),
        [("change_child", 6000)],
        {},
    ),
    "a stranger's child does not pin a version": (
        Scene().request("a", **FROM_CHANGE).stranger("s", 200, parents=["a"]),
        [("signed_again", 3800)],
        {},
    ),
    "a ladder spares a child that may be the caller's": (
        Scene().request("a", ways=("presigned",), details=LADDER).stranger("s", 200, parents=["a"]),
        [],
        {"a": "descendant"},
    ),
    "the change runs out": (
        Scene().request(
            "a", ways=("signed_again",), details={"resigning": Resigning(200, 200, 900)}
        ),
        [("signed_again", 900)],
        {"a": "change"},
    ),
    "an anchor goes further than the change": (
        funded().request(
            "a", ways=("signed_again", "cpfp"), details={"resigning": Resigning(200, 200, 900)}
        ),
        [("cpfp", 7160)],
        {},
    ),
    "a signer that is down is awaited while there is time": (
        funded().request(
            "a",
            due_in=9,
            bump_requested=True,
            ways=("signed_again", "cpfp"),
            details={"blocked": {"signed_again": "signer"}},
        ),
        [],
        {"a": "signer"},
    ),
    "and no longer": (
        funded().request(
            "a", ways=("signed_again", "cpfp"), details={"blocked": {"signed_again": "signer"}}
        ),
        [("cpfp", 7160)],
        {},
    ),
    "the cheapest rung that will do is sent": (
        Scene().request("a", ways=("presigned",), details=LADDER),
        [("presigned", 4200)],
        {},
    ),
    "no rung passes the budget": (
        Scene().request("a", budget=4000, ways=("presigned",), details=LADDER),
        [("presigned", 2800)],
        {"a": "budget"},
    ),
    "the ladder ends": (
        Scene().request("a", ways=("presigned",), details={"rungs": LADDER["rungs"][1:2]}),
        [("presigned", 2800)],
        {"a": "ladder"},
    ),
    "a fee input pays for its own bytes": (
        funded().request("a", **SINGLE),
        [("fee_input", 5780)],
        {},
    ),
    "a fee input that would sit leaves the last coin": (
        funded(150_000, 150_000)
        .request("b")
        .child("c", ["b"], 7160)
        .request("a", budget=3000, **SINGLE),
        [],
        {"a": "budget"},
    ),
    "two share a fee input": (
        funded().request("a", **SINGLE).request("b", **SINGLE),
        [("fee_input", 9380)],
        {},
    ),
    "a coin is cut where no change can be added": (
        funded().request("a", **ALL),
        [("fee_coin", 2820)],
        {},
    ),
    "a coin that fits is used whole": (
        funded(150_000, 5500).request("a", **ALL),
        [("fee_input", 5500)],
        {},
    ),
    "a rival is outbid": (
        Scene()
        .stranger("r", 9000, spends=[INPUT_OF_A])
        .request("a", needs_package=True, **FROM_CHANGE),
        [("signed_again", 9000)],
        {},
    ),
    "a managed rival is not": (
        Scene()
        .request("r", fee=9000, ways=())
        .stranger("r", 9000, spends=[INPUT_OF_A])
        .request("a", needs_package=True, **FROM_CHANGE),
        [],
        {"a": "rival"},
    ),
    # At 5 sat/vB, an input costs 340 sat, an output 155 and the rest of a transaction 55.
    "an old key's coins move, and stay as many lanes": (
        funded(150_000, 150_000, 3000, 150_000).old_key(0, 1, 2).market(5),
        [("move", 1385)],
        {},
    ),
    "they stay while fees are high": (funded().old_key(0).market(11), [], {}),
    "one stays while a transaction may need it": (
        funded(150_000, 150_000, may_be_needed=True).old_key(0, 1).market(5),
        [("move", 550)],
        {},
    ),
    "so does the only one": (funded(may_be_needed=True).old_key(0).market(5), [], {}),
    "it follows once the new key has a coin": (
        funded(150_000, 149_450, may_be_needed=True).old_key(0).market(5),
        [("move", 550)],
        {},
    ),
    "a move of many keeps to the default budget": (
        funded(*[5000] * 50).old_key(*range(50)).market(5).rules(default_budget=2600),
        [("move", 1230)],
        {},
    ),
    "an old coin too small to move holds up no split": (
        funded(500_000, 600).old_key(1).market(5),
        [("split", 705)],
        {},
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_the_decision(name):
    scene, plans, obstacles = CASES[name]
    decision = decide(scene.done(), GoingRate())
    found = decision.obstacles | decision.withdrawal_obstacles
    assert [(plan.purpose, plan.fee) for plan in decision.plans] == plans
    assert {key.rstrip("."): each for key, each in found.items() if each} == obstacles


@pytest.mark.parametrize("name", CASES)
@pytest.mark.filterwarnings("ignore:Pydantic serializer warnings")  # The table spells out enums.
def test_a_snapshot_that_was_saved_as_json_gives_the_same_decision(name):
    snapshot = CASES[name][0].done()
    replayed = Snapshot.from_json(snapshot.to_json())
    assert replayed == snapshot and decide(replayed, GoingRate()) == decide(snapshot, GoingRate())
