from collections import Counter

import pytest

from sagas import Child, NotYet, Parallel, Step, WaitForSignal
from sagas.handle import Handle
from sagas.testing import World, crash_point, verify

pytestmark = pytest.mark.django_db


@pytest.fixture
def world(services):
    def observe():
        return Counter(key.rsplit("-", 1)[1] for key in services.standing)

    return lambda run_id: World(observe=observe)


def problems(saga, observe):
    report = verify(saga, lambda run_id: World(observe=observe))
    return [str(problem) for problem in report.problems]


@pytest.mark.parametrize("fused", [False, True])
def test_a_sound_saga_passes_every_trial(declare, services, world, fused):
    sms = services.step("sms", irreversible="It is sent")
    saga = declare(services.step("a"), services.step("b", pivot=True), sms, fused=fused)
    report = verify(saga, world)
    report.raise_for_problems()
    assert {
        "every message twice",
        "a crash before job.a",
        "a crash after job.sms",
        "a refusal at job.sms",
        "a crash after the undo of job.a and a refusal at job.b",
        "a cancel during job.b",
    } <= set(report.trials)


def test_children_and_branches_are_tried_too(declare, services, world):
    child = Child("c", declare(services.step("inner"), name="ship"), input=lambda ctx: {})
    report = verify(declare(Parallel("group", services.step("a"), child)), world)
    report.raise_for_problems()
    assert "a crash after ship.inner" in report.trials


def test_it_catches_a_step_that_ignores_its_key(declare):
    charges = []
    saga = declare(Step("charge", lambda ctx: charges.append(800), irreversible="No refunds"))
    assert problems(saga, lambda: {"charged": sum(charges)}) == [
        "With a crash after job.charge: 'charged' changed by 1600, not 800: "
        "an effect happened twice or was lost."
    ]


def test_it_catches_a_compensation_that_is_unsafe_for_a_step_that_never_ran(declare):
    taken, returned = set(), set()
    step = Step(
        "take", lambda ctx: taken.add(ctx.key), compensate=lambda ctx: returned.add(ctx.key)
    )
    [found] = problems(declare(step), lambda: {"stock": len(returned) - len(taken)})
    assert found.startswith("With a crash before job.take and a refusal at job.take: 'stock'")


def test_it_catches_a_compensation_that_needs_the_steps_result(declare):
    step = Step("a", lambda ctx: 1, compensate=lambda ctx: ctx.results["a"])
    [found] = problems(declare(step), dict)
    assert "does not end. It is retrying at the undo of 'a': KeyError" in found


def test_it_catches_an_effect_that_is_not_undone(declare, services, world):
    saga = declare(services.step("a", nothing_to_undo="Wrongly so"), services.step("b"))
    with pytest.raises(AssertionError, match=r"With a refusal at job\.b: 'a' changed by 1, not 0"):
        verify(saga, world).raise_for_problems()


def test_it_crashes_between_two_effects_of_one_step(declare):
    debited, credited = set(), set()

    def transfer(ctx):
        if ctx.key not in debited:
            debited.add(ctx.key)
            crash_point("the debit")
            credited.add(ctx.key)

    saga = declare(Step("transfer", transfer, irreversible="It is final"))
    [found] = problems(saga, lambda: {"credited": len(credited)})
    assert found.startswith("With a crash at the debit")


def test_it_moves_a_world_that_the_saga_waits_for(declare):
    chain, ends = [], []

    def confirmed(ctx):
        if len(chain) < 3:
            raise NotYet("Not deep enough", seconds=600)

    def world(run_id):
        def advance(status):
            chain.append("block")
            if status.step == "accepted":
                Handle.get("job", run_id).signal("accepted")

        chain.clear()
        return World(advance=advance, check=lambda status: ends.append((status.state, len(chain))))

    saga = declare(Step("confirmed", confirmed), WaitForSignal("accepted", within=60))
    verify(saga, world).raise_for_problems()
    assert ends[0] == ("completed", 4)
