"""Random plans under random faults end with all of their effects standing, or none."""

import contextlib
import itertools
import random

import pytest

from sagas import Child, Hold, NotYet, Parallel, Refused, Retry, State, operations
from sagas.errors import NotAllowed
from sagas.models import Run
from sagas.testing.driver import Crash


class Story:
    def __init__(self, seed, declare, services):
        self.random = random.Random(seed)
        self.declare, self.services = declare, services
        self.names = (f"s{number}" for number in itertools.count())
        self.effects = []
        self.run = self.saga(depth=2).start(1)

    def saga(self, depth):
        steps = [self.entry(depth) for _ in range(self.random.randint(1, 3))]
        return self.declare(*steps, name=next(self.names), fused=self.random.random() < 0.5)

    def entry(self, depth, in_group=False):
        draw = self.random.random()
        if depth and draw < 0.2:
            return Child(next(self.names), self.saga(depth - 1), input=lambda ctx: {})
        if depth and draw < 0.4 and not in_group:
            return Parallel(next(self.names), *(self.entry(depth - 1, True) for _ in range(2)))
        return self.step()

    def step(self):
        name, services, choose = next(self.names), self.services, self.random.choice
        self.effects.append(name)
        anywhere = [TimeoutError(), Crash(), self.cancel, self.nothing, self.nothing, self.nothing]
        only_before = [NotYet(seconds=60), Hold(), Refused(), *[self.nothing] * 6]
        for call in (name, f"undo {name}"):
            services.before[call] = self.random.choices(anywhere + only_before, k=2)
            services.after[call] = self.random.choices(anywhere[:2] + anywhere[3:], k=2)
        return services.step(
            name,
            retry=Retry(attempts=choose([1, 3])),
            lookup=choose([None, services.find]),
            blocks_late_effect=choose([False, False, True]),
            recovery=choose(["backward", "backward", "forward"]),
        )

    def nothing(self, ctx):
        pass

    def cancel(self, ctx):
        with contextlib.suppress(NotAllowed):
            self.run.cancel()

    def answer_holds(self, status):
        for held in Run.objects.filter(state=State.HELD):
            operations.retry(held, actor="ada")


@pytest.mark.parametrize("seed", range(40))
def test_a_run_ends_with_all_of_its_effects_or_none(declare, driver, services, seed):
    story = Story(seed, declare, services)
    while not (status := driver.finish(story.run, story.answer_holds)).finished:
        pass
    standing = sorted(key.rsplit("-", 1)[1] for key in services.standing)
    assert standing == (sorted(story.effects) if status.state is State.COMPLETED else [])
    assert not Run.objects.filter(finished_at=None).exists()
    assert not Run.objects.filter(alarms__isnull=False, alarms__cleared_at=None).exists()
