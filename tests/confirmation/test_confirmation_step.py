from unittest.mock import Mock

import pytest

from sagas import Saga, State, Step, registry
from sagas.contrib.confirmation import confirmation_step
from sagas.testing import Driver, World, verify
from txcoord.coordinator import Coordinator
from txcoord.models import Transaction
from txcoord.signals import notified

pytestmark = pytest.mark.txcoord(FINALITY_DEPTH=3)


@pytest.fixture
def undone():
    return []


@pytest.fixture
def payout(coordinator, undone):
    saga = Saga(
        "payout",
        steps=[
            Step("reserve", lambda ctx: None, compensate=lambda ctx: undone.append(ctx.id)),
            confirmation_step("confirm", lambda ctx: ctx.input, depth=2),
        ],
        output=lambda results: results["confirm"],
    )
    yield saga
    registry.unregister(saga)


@pytest.fixture
def driver(coordinator):
    with Driver() as driver:
        yield driver


@pytest.fixture
def settle(coordinator, driver):
    """No time passes for the runs, so only a notification can move one that waits."""

    def settle():
        driver.drain()
        coordinator.settle()
        driver.drain()

    return settle


def test_notifications_wake_the_step_and_it_ends_at_its_depth(payout, chain, settle):
    tx = chain.build()
    run = payout.start(1, {"raw_tx": tx.hex, "context": {"order": 981}})
    settle()
    [block] = chain.mine()
    settle()
    assert (run.status().state, run.status().facts["confirmations"]) == (State.WAITING, 1)
    chain.mine()
    settle()
    assert run.status().result == {"txid": tx.txid, "height": 102, "block_hash": block}
    assert Transaction.objects.get().context["order"] == 981


def test_the_timer_ends_the_step_if_every_wake_is_lost(payout, chain, settle, driver, monkeypatch):
    monkeypatch.setattr(notified, "receivers", [])
    run = payout.start(1, {"raw_tx": chain.build().hex})
    settle()
    chain.mine(2)
    settle()
    assert run.status().state is State.WAITING
    driver.skip(60)
    assert run.status().state is State.COMPLETED


def test_a_conflict_refuses_the_step_only_once_it_is_final(payout, chain, settle, undone):
    tx = chain.build()
    run = payout.start(1, {"raw_tx": tx.hex})
    settle()
    chain.mine_only(chain.double_spend(tx))
    chain.mine()
    settle()
    assert (run.status().state, undone) == (State.WAITING, [])
    chain.mine()
    settle()
    assert (run.status().state, run.status().code, undone) == (State.COMPENSATED, "conflict", ["1"])


def test_a_cancel_withdraws_a_transaction_that_was_never_sent(payout, chain, settle):
    run = payout.start(1, {"raw_tx": chain.build().hex, "not_before": 103})
    settle()
    run.cancel()
    settle()
    chain.mine(3)
    settle()
    assert (run.status().state, run.status().code) == (State.COMPENSATED, "cancelled")
    assert chain.mempool() == set()


def test_a_cancel_after_a_failed_attempt_dispatches_nothing(payout, chain, driver, monkeypatch):
    run = payout.start(1, {"raw_tx": chain.build().hex})
    with monkeypatch.context() as patch:
        patch.setattr(Coordinator, "dispatch", Mock(side_effect=ConnectionError))
        driver.drain()
    run.cancel()
    assert (driver.finish(run).code, Transaction.objects.count()) == ("cancelled", 0)


def test_a_cancel_after_the_first_send_undoes_nothing(payout, chain, settle, undone):
    run = payout.start(1, {"raw_tx": chain.build().hex})
    settle()
    run.cancel()
    settle()
    chain.mine(2)
    settle()
    assert (run.status().state, undone) == (State.COMPLETED, [])


def test_bytes_that_are_no_transaction_refuse_the_step(payout, settle):
    run = payout.start(1, {"raw_tx": "zz"})
    settle()
    assert (run.status().state, run.status().code) == (State.COMPENSATED, "invalid")
    assert "hex" in run.status().reason


def test_a_transaction_that_another_run_has_dispatched_calls_a_person(
    payout, chain, settle, undone
):
    order = {"raw_tx": chain.build().hex}
    first, second = payout.start(1, order), payout.start(2, order)
    settle()
    assert (first.status().state, second.status().state, undone) == (State.WAITING, State.HELD, [])


def test_no_crash_dispatches_twice_though_each_attempt_signs_anew(coordinator, chain):
    step = confirmation_step("confirm", lambda ctx: {"raw_tx": chain.build().hex})
    saga = Saga("signs_anew", steps=[step])

    def advance(status):
        coordinator.settle()
        chain.mine()
        coordinator.settle()

    def observe():
        return {"live": Transaction.objects.exclude(state="failed").count()}

    try:
        verify(saga, lambda _: World(observe=observe, advance=advance)).raise_for_problems()
    finally:
        registry.unregister(saga)
