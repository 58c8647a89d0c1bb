"""What an operator can do to a run. Each commits with its audit entry; the caller checks rights."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from django.db import transaction
from django.db.models import F
from django.db.models.functions import Now

from sagas.engine import requests
from sagas.errors import InvalidInput, NotAllowed
from sagas.handle import cancel_obstacle
from sagas.models import Alarm, Run
from sagas.status import FINAL, State
from sagas.values import clipped, storable


def available(run: Run) -> set[str]:
    """The operations that the run's state allows."""
    held = run.state == State.HELD
    idle = run.state not in (State.RUNNING, *FINAL)
    alone = idle and not run.children.filter(finished_at=None).exists()
    forward = not (run.state in FINAL or run.compensating or run.cancel_requested)
    allowed = {
        "retry": held or run.state in (State.RETRYING, State.WAITING),
        "resume": held,
        "settle": alone and (held or (run.compensating and run.state == State.RETRYING)),
        "resolve": alone,
        "cancel": forward and not cancel_obstacle(run),
    }
    return {operation for operation, possible in allowed.items() if possible}


def retry(run: Run, *, actor: object, note: str = "") -> None:
    """Call the step now. A held step gets a fresh set of attempts."""
    with _audited(run, "retry", actor, note) as run:
        requests.requeue(run, failures=0 if run.state == State.HELD else run.failures)


def resume(run: Run, *, actor: object, word: str = "", note: str = "") -> None:
    """Call a held step again, with the operator's word in `ctx.word`."""
    word = clipped(word).strip()
    with _audited(run, "resume", actor, f"Word: {word}. {note}" if word else note) as run:
        requests.requeue(run, failures=0, word=word)


def settle(run: Run, *, actor: object, happened: bool, result: Any = None, note: str = "") -> None:
    """State the outcome of a held step, or of a compensation, as found by a person."""
    result = storable(result, "The result")
    finding = "It happened." if happened else "It did not happen."
    with _audited(run, "settle", actor, f"{finding} {note}") as run:
        members = list(run.children.filter(parent_step=run.step))
        results = run.results
        if not run.compensating:
            results.pop(run.step, None)
            for member in members:
                if member.branch in member.results:
                    results[member.branch] = member.results[member.branch]
            results |= {run.step: result} if happened else {}
        doubt = run.doubt or bool(members)  # those that did finish are still to be undone
        requests.requeue(run, failures=0, verdict=happened, results=results, doubt=doubt)


def resolve(run: Run, *, actor: object, note: str) -> None:
    """End a run that a person has put right. No further step or compensation is called."""
    if not note.strip():
        raise InvalidInput("The note is empty. Say what was done to put the run right.")
    with _audited(run, "resolve", actor, note) as run:
        Run.objects.filter(pk=run.pk).update(
            state=State.RESOLVED,
            compensating=False,
            detail=clipped(note),
            epoch=F("epoch") + 1,
            due_at=None,
            updated_at=Now(),
            finished_at=Now(),
        )
        run.alarms.filter(cleared_at=None).update(cleared_at=Now())
        if run.parent_id:
            requests.poke(run.parent_id)


def cancel(run: Run, *, actor: object, note: str = "") -> None:
    with _audited(run, "cancel", actor, note) as run:
        requests.cancel(run, "Cancelled by an operator")


def dismiss(alarm: Alarm, *, actor: object, note: str = "") -> None:
    """Close an alarm that no progress of its run will close, such as a late effect."""
    with transaction.atomic():
        run = requests.locked(alarm.run_id)
        if not Alarm.objects.filter(pk=alarm.pk, cleared_at=None).update(cleared_at=Now()):
            raise NotAllowed(f"Alarm {alarm.pk} is already closed.")
        _audit(run, "dismiss", actor, f"Alarm {alarm.kind} at step {alarm.step}. {note}")


@contextmanager
def _audited(seen: Run, action: str, actor: object, note: str) -> Iterator[Run]:
    with transaction.atomic():
        if seen.parent_id:
            requests.locked(seen.parent_id)
        run = requests.locked(seen.pk)
        if action not in (allowed := available(run)):
            obstacle = cancel_obstacle(run) if action == "cancel" else None
            raise NotAllowed(
                f"Cannot {action} {run}: {obstacle or f'it is {run.state}'}. "
                f"Possible now: {', '.join(sorted(allowed)) or 'nothing'}."
            )
        moved = (run.step, run.compensating) != (seen.step, seen.compensating)
        if moved and action in ("resume", "settle"):  # the answer was meant for another step
            raise NotAllowed(f"{run} has moved on to step {run.step!r}. Look at it again.")
        yield run
        _audit(run, action, actor, note)


def _audit(run: Run, action: str, actor: object, note: str) -> None:
    run.audit.create(action=action, actor=clipped(actor), note=clipped(note).strip())
