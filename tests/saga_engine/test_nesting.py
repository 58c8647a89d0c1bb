import pytest

from sagas import Child, Hold, Parallel, Refused, Retry, State, Step, WaitForSignal, operations
from sagas.errors import NotAllowed
from sagas.models import Run
from tests.saga_engine.services import row


@pytest.fixture
def with_child(declare, services):
    def build(*inner, **options):
        child = declare(*inner, name="ship", output=lambda results: sorted(results), **options)
        middle = Child("shipping", child, input=lambda ctx: {"for": ctx.id})
        return declare(services.step("a"), middle, services.step("z", retry=Retry(1))).start(1)

    return build


def test_a_childs_output_is_its_steps_result(with_child, driver, services):
    status = driver.finish(with_child(*map(services.step, "bc")))
    assert (status.state, status.results["shipping"]) == (State.COMPLETED, ["b", "c"])
    assert "ship-job~1~shipping-b" in services.standing


@pytest.mark.parametrize(
    ("refused", "calls"),
    [("c", "a,b,c,undo b,undo a"), ("z", "a,b,c,z,undo c,undo b,undo a")],
)
def test_a_child_is_undone_in_its_place(with_child, driver, services, refused, calls):
    services.before[refused] = [Refused("No")]
    status = driver.finish(with_child(*map(services.step, "bc")))
    assert (status.state, status.reason) == (State.COMPENSATED, "No")
    assert services.calls == calls.split(",")


def test_a_cancel_reaches_the_child(with_child, driver, services):
    run = with_child(services.step("b"), WaitForSignal("never"))
    driver.drain()
    run.cancel()
    assert driver.finish(run).state is State.COMPENSATED
    assert services.calls == ["a", "b", "undo b", "undo a"]


def test_a_childs_pivot_binds_its_parent(with_child, driver, services):
    services.before["z"] = [Refused()]
    assert driver.finish(with_child(services.step("b", pivot=True))).state is State.HELD
    assert services.calls == ["a", "b", "z"]


def test_a_child_that_refuses_its_input_compensates_the_parent(with_child, driver, services):
    status = driver.finish(with_child(services.step("b"), validate=lambda input: int("x")))
    assert (status.code, services.calls) == ("invalid_input", ["a", "undo a"])


def test_a_resolved_child_holds_its_parent_for_a_person(with_child, driver, services):
    services.before["b"] = [Hold("Look")]
    run = with_child(services.step("b"))
    driver.drain()
    with pytest.raises(NotAllowed):
        operations.resolve(row(run), actor="ada", note="The child is still going")
    operations.resolve(Run.objects.get(saga="ship"), actor="ada", note="Shipped by hand")
    assert driver.finish(run).state is State.HELD
    operations.settle(row(run), actor="ada", happened=True)
    assert driver.finish(run).state is State.COMPLETED


def test_branches_share_the_runs_input_results_signals_and_keys(declare, driver, services):
    sees = Step("sees", lambda ctx: [ctx.input, ctx.results["a"]])
    group = Parallel("group", WaitForSignal("go"), services.step("b"), sees)
    run = declare(services.step("a"), group, services.step("z")).start(1, {"n": 1})
    driver.drain()
    assert services.standing == {"job-1-a", "job-1-b"}
    run.signal("go", 5)
    results = driver.finish(run).results
    assert (results["go"], results["sees"]) == (5, [{"n": 1}, "a result"])
    assert Run.objects.listed().count() == 1


def test_a_refused_branch_undoes_whichever_finished_once_all_are_settled(declare, driver, services):
    services.after["slow"] = [TimeoutError()]
    services.before["bad"] = [Refused("No", code="no")]
    group = Parallel("group", WaitForSignal("never"), *map(services.step, ["good", "slow", "bad"]))
    status = driver.finish(declare(services.step("a"), group).start(1))
    assert (status.state, status.reason, status.code) == (State.COMPENSATED, "No", "no")
    assert (services.standing, services.calls[-1]) == (set(), "undo a")
    assert "undo bad" not in services.calls


def test_a_later_refusal_undoes_the_whole_group(declare, driver, services):
    services.before["z"] = [Refused()]
    child = declare(services.step("inner"), name="ship")
    group = Parallel("group", services.step("b"), Child("c", child, input=lambda ctx: {}))
    assert driver.finish(declare(group, services.step("z")).start(1)).state is State.COMPENSATED
    assert services.standing == set()


def test_branches_after_a_pivot_recover_forward(declare, driver, services):
    services.before["c"] = [Refused()]
    saga = declare(services.step("a", pivot=True), Parallel("group", *map(services.step, "bc")))
    assert driver.finish(saga.start(1)).state is State.COMPLETED
    assert len(services.standing) == 3


@pytest.mark.parametrize(("happened", "standing"), [(True, {"job-1-b"}), (False, set())])
def test_a_group_with_a_resolved_branch_is_settled_whole(
    declare, driver, services, happened, standing
):
    services.before["c"] = [Hold("Look")]
    run = declare(Parallel("group", *map(services.step, "bc"))).start(1)
    driver.drain()
    operations.resolve(Run.objects.listed().get(branch="c"), actor="ada", note="Done by hand")
    driver.drain()
    operations.settle(row(run), actor="ada", happened=happened)
    assert (driver.finish(run).results["b"], services.standing) == ("b result", standing)
