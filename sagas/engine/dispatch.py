"""Turns what is due into Celery chains. Sending is best effort: the probe makes up for a loss."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from celery import Celery, current_app

from sagas import logs, registry
from sagas.engine.progress import Ticket
from sagas.models import Run

STEP_TASK = "sagas.step"
BUNDLE_TASK = "sagas.bundle"
BUNDLE = 16
_ERRBACK = [{"task": "sagas.wake", "args": [], "kwargs": {}, "options": {}, "immutable": False}]

Due = tuple[Ticket, str]  # with its queue; "" leaves that to Celery's routing


def ticket_of(run: Run) -> Due:
    return Ticket(run.pk, run.saga, run.version, run.step, run.compensating), run.queue


def send(due: Sequence[Due], app: Celery | None = None, bundle: int = BUNDLE) -> None:
    """Send each step with the rest of its chain. This waits for the broker."""
    try:
        for tickets, queue_name in _bundled(due, bundle):
            if len(tickets) > 1:
                send_along(queue_name, BUNDLE_TASK, (tickets, queue_name), app)
                continue
            # Message protocol 2 keeps a chain's remaining links last first. Built as plain
            # data, they cost a fraction of what `celery.chain` spends to produce the same.
            rest = [_link(*following) for following in _following(tickets[0], queue_name)][::-1]
            send_along(
                queue_name, STEP_TASK, tuple(tickets[0]), app, chain=rest, link_error=_ERRBACK
            )
    except Exception as error:
        logs.logger.warning("The broker took no message (%r); it will be sent again", error)


def send_along(
    queue_name: str, task: str, args: tuple[Any, ...], app: Celery | None = None, **options: Any
) -> None:
    """Send a task down the queue that the steps of `queue_name` take."""
    options |= {"queue": queue_name} if queue_name else {"route_name": STEP_TASK}
    (app or current_app).send_task(task, args, ignore_result=True, add_to_parent=False, **options)


def _bundled(due: Sequence[Due], most: int) -> Iterator[tuple[list[Ticket], str]]:
    alike = defaultdict(list)
    for ticket, queue_name in due:
        alike[ticket._replace(pk=0), queue_name].append(ticket)
    for (kind, queue_name), tickets in alike.items():
        saga = registry.find(kind.saga, kind.version)
        size = most if saga and saga.fused else 1
        for start in range(0, len(tickets), size):
            yield tickets[start : start + size], queue_name


def _following(ticket: Ticket, queue_name: str) -> Iterator[Due]:
    saga = registry.find(ticket.saga, ticket.version)
    if saga is None or (plan := saga.plans.get(ticket.step)) is None:
        return  # a worker that has the version builds the rest
    for step in plan.undoable(ticket.step) if ticket.compensating else plan.after(ticket.step):
        if not plan.fused or plan.queue_of(step) != queue_name:
            queue_name = plan.queue_of(step)
            yield ticket._replace(step=step.name), queue_name


def _link(ticket: Ticket, queue_name: str) -> dict[str, Any]:
    options = {"link_error": _ERRBACK, **({"queue": queue_name} if queue_name else {})}
    return {"task": STEP_TASK, "args": ticket, "kwargs": {}, "options": options, "immutable": True}
