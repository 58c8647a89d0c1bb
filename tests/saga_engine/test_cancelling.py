import pytest

from sagas import NotYet, Refused, State, WaitForSignal
from sagas.errors import NotAllowed


def test_a_run_cancelled_before_it_began_calls_nothing(declare, driver, services):
    run = declare(services.step("a")).start(1)
    run.cancel("Changed my mind")
    run.cancel("Again")
    status = driver.finish(run)
    assert (status.state, status.reason, services.calls) == ("compensated", "Changed my mind", [])


@pytest.mark.parametrize("fused", [False, True])
@pytest.mark.parametrize(("during", "calls"), [("a", "a,undo a"), ("b", "a,b,undo b,undo a")])
def test_a_step_in_flight_finishes_and_is_undone(declare, driver, services, fused, during, calls):
    services.before[during] = [lambda ctx: run.cancel()]
    run = declare(*map(services.step, "ab"), fused=fused).start(1)
    assert driver.finish(run).state is State.COMPENSATED
    assert services.calls == calls.split(",")


def test_an_unknown_outcome_is_settled_before_anything_is_undone(declare, driver, services):
    services.after["b"] = [TimeoutError()]
    run = declare(services.step("a"), services.step("b", lookup=services.find)).start(1)
    driver.drain()
    run.cancel()
    driver.drain()
    assert services.calls == ["a", "b", "find b", "undo b", "undo a"]


def test_a_waiting_step_decides_when_a_cancel_is_safe(declare, driver, services):
    def gives_way(ctx):
        assert ctx.cancelled
        raise Refused

    services.before["b"] = [NotYet(), NotYet("Still in flight", seconds=60), gives_way]
    run = declare(services.step("a"), services.step("b", recovery="forward")).start(1)
    driver.drain()
    run.cancel()
    driver.drain()
    assert (run.status().state, run.status().cancel_requested) == (State.WAITING, True)
    assert driver.finish(run).code == "cancelled"
    assert services.calls == ["a", "b", "b", "b", "undo a"]


def test_a_wait_for_a_signal_gives_way_at_once(declare, driver, services):
    run = declare(services.step("a"), WaitForSignal("never")).start(1)
    driver.drain()
    run.cancel()
    driver.drain()
    assert (run.status().state, services.standing) == (State.COMPENSATED, set())


@pytest.mark.parametrize("option", [{"pivot": True}, {"irreversible": "It is sent"}])
def test_a_cancel_is_refused_past_the_point_of_no_return(declare, driver, services, option):
    run = declare(services.step("a", **option), WaitForSignal("never")).start(1)
    driver.drain()
    with pytest.raises(NotAllowed, match="step 'a' is done"):
        run.cancel()


def test_a_cancel_loses_against_a_pivot_in_flight(declare, driver, services):
    services.before["a"] = [lambda ctx: run.cancel()]
    run = declare(services.step("a", pivot=True), services.step("b")).start(1)
    assert driver.finish(run).state is State.COMPLETED
    assert services.calls == ["a", "b"]
