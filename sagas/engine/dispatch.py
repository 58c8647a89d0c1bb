"""Turns what is due into Celery chains. Sending is best effort: the probe makes up for a loss."""

import atexit
import os
import queue
import threading
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from typing import Any

from celery import Celery, current_app
from django.db import transaction

from sagas import logs, registry
from sagas.engine import hooks
from sagas.engine.progress import Ticket
from sagas.models import Run

STEP_TASK = "sagas.step"
_ERRBACK = [{"task": "sagas.wake", "args": [], "kwargs": {}, "options": {}, "immutable": False}]
_BACKLOG = 10_000
_EXIT_PATIENCE = 2  # seconds

Due = tuple[Ticket, str]  # with its queue; "" leaves that to Celery's routing


def ticket_of(run: Run) -> Due:
    return Ticket(run.pk, run.saga, run.version, run.step, run.compensating), run.queue


def send(due: Sequence[Due], app: Celery | None = None) -> None:
    """Send each step with the rest of its chain. For workers: this waits for the broker."""
    try:
        for ticket, queue_name in due:
            # Message protocol 2 keeps a chain's remaining links last first. Built as plain
            # data, they cost a fraction of what `celery.chain` spends to produce the same.
            rest = [_link(*following) for following in _following(ticket, queue_name)][::-1]
            (app or current_app).send_task(
                STEP_TASK,
                tuple(ticket),
                chain=rest,
                ignore_result=True,
                add_to_parent=False,
                **_options(queue_name),
            )
    except Exception as error:
        logs.logger.warning("The broker took no message (%r); it will be sent again", error)


def on_commit(due: Sequence[Due]) -> None:
    """Send once the caller's transaction commits, without making the caller wait."""
    if due and not hooks.harness.get():
        app = current_app._get_current_object()  # type: ignore[attr-defined]
        transaction.on_commit(lambda: _courier(os.getpid()).take(due, app), robust=True)


def _following(ticket: Ticket, queue_name: str) -> Iterator[Due]:
    saga = registry.find(ticket.saga, ticket.version)
    if saga is None or (plan := saga.plans.get(ticket.step)) is None:
        return  # a worker that has the version builds the rest
    for step in plan.undoable(ticket.step) if ticket.compensating else plan.after(ticket.step):
        if not plan.fused or plan.queue_of(step) != queue_name:
            queue_name = plan.queue_of(step)
            yield ticket._replace(step=step.name), queue_name


def _link(ticket: Ticket, queue_name: str) -> dict[str, Any]:
    options = _options(queue_name)
    return {"task": STEP_TASK, "args": ticket, "kwargs": {}, "options": options, "immutable": True}


def _options(queue_name: str) -> dict[str, Any]:
    return {"link_error": _ERRBACK, "queue": queue_name} if queue_name else {"link_error": _ERRBACK}


class _Courier:
    """A thread that does the waiting, so that a silent broker never holds up a web request."""

    def __init__(self) -> None:
        self._pid = os.getpid()
        self._parcels: queue.Queue[tuple[Sequence[Due], Celery] | None] = queue.Queue(_BACKLOG)
        self._thread = threading.Thread(target=self._deliver, name="sagas-courier", daemon=True)
        self._thread.start()
        atexit.register(self._finish)

    def take(self, due: Sequence[Due], app: Celery) -> None:
        with suppress(queue.Full):
            self._parcels.put_nowait((due, app))

    def _deliver(self) -> None:
        while parcel := self._parcels.get():
            send(*parcel)

    def _finish(self) -> None:
        """Give a short script's messages a moment to leave."""
        if self._pid == os.getpid():
            with suppress(queue.Full):
                self._parcels.put_nowait(None)
            self._thread.join(_EXIT_PATIENCE)


@cache
def _courier(pid: int) -> _Courier:
    """One for each process, since a fork leaves the thread behind."""
    return _Courier()
