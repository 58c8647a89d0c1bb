"""Our sagas and the bare chain. They share the project's Celery settings."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from celery import chain, shared_task
from django.db import connection

from benchmarks.saga_contenders.work import STEPS, Contender, work
from sagas import Context, NotYet, Saga, Sleep, State, Step
from sagas.models import Run
from sagas.schedule import BEAT_SCHEDULE
from txcoord.testing import Fleet

SERVICE_SECONDS = 0.05
PAYMENT_SECONDS = 3
TAKE_ONE = "UPDATE bench_stock SET units = units - 1"


def _work(ctx: Context[Any]) -> str:
    return work(ctx.id, ctx.step)


def _call_a_service(ctx: Context[Any]) -> str:
    time.sleep(SERVICE_SECONDS)
    return _work(ctx)


def _take_one(ctx: Context[Any]) -> str:
    with connection.cursor() as cursor:
        cursor.execute(TAKE_ONE)
    return _work(ctx)


def _pay(ctx: Context[Any]) -> str:
    if ctx.waited < PAYMENT_SECONDS:
        raise NotYet("The gateway is working", seconds=PAYMENT_SECONDS - ctx.waited)
    return _work(ctx)


def _step(name: str, action: Callable[[Context[Any]], str], atomic: bool = False) -> Step[Any]:
    return Step(name, action, compensate=_work, atomic=atomic)


chained = Saga("bench_chained", steps=[_step(name, _work) for name in STEPS])
fused = Saga("bench_fused", fused=True, steps=[_step(name, _work) for name in STEPS])
calling = Saga("bench_calling", steps=[_step(name, _call_a_service) for name in STEPS])
sleeping = Saga("bench_sleeping", steps=[Sleep("pause", 14 * 24 * 3600)])
hot_item = Saga(
    "bench_hot_item",
    fused=True,
    steps=[_step("reserve", _take_one, atomic=True), _step("charge", _pay), _step("book", _work)],
)


@shared_task(name="bench.step")
def bare_step(job: str, step: str) -> str:
    return work(job, step)


@shared_task(name="bench.committing_step")
def committing_step(job: str, step: str) -> str:
    """The least that a claim and a record can cost: two commits of one small row each."""
    with connection.cursor() as cursor:
        cursor.execute("INSERT INTO bench_commits VALUES (%s)", [job])
        work(job, step)
        cursor.execute("INSERT INTO bench_commits VALUES (%s)", [job])
    return step


@shared_task(name="bench.undo")
def bare_undo(job: str) -> None:
    work(job, "undo")


def of_saga(saga: Saga[Any], trace: Path) -> Contender:
    def all_recorded(jobs: Sequence[str]) -> bool:
        runs = Run.objects.filter(saga=saga.name, run_id__in=jobs, state=State.COMPLETED)
        return runs.count() == len(jobs)

    return Contender(trace, lambda job: saga.start(job, {"job": job}), all_recorded)


def bare(trace: Path, task: Any = bare_step) -> Contender:
    def enqueue(job: str) -> None:
        steps = chain(*(task.si(job, step) for step in STEPS))
        steps.apply_async(link_error=bare_undo.si(job))

    return Contender(trace, enqueue, lambda jobs: True)  # it keeps no record


@contextmanager
def workers(trace: Path) -> Iterator[Fleet]:
    """One worker of two processes, and beat with the sagas' own entries."""
    with Fleet.temporary() as fleet:
        fleet.imports.append(__name__)
        fleet.env["BENCH_TRACE"] = str(trace)
        fleet.settings["CELERY_BEAT_SCHEDULE"] = BEAT_SCHEDULE
        fleet.beat(wait=False)
        fleet.worker(concurrency=2)
        fleet.processes[0].start()
        yield fleet
