"""Calls the user's code once, and says how that ended."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

from sagas import logs
from sagas.context import Context
from sagas.engine import hooks
from sagas.engine.lease import Lease
from sagas.engine.progress import Ending, Outcome
from sagas.errors import InvalidInput
from sagas.outcomes import Abandon, Finish, Hold, NotYet, Refused
from sagas.values import clipped, has_run, storable


class StepTimeout(BaseException):
    """Not an Exception, so that a step cannot take it for a refusal."""


def foregone(lease: Lease) -> Outcome | None:
    """The outcome, where it needs no call."""
    now, step = lease.progress, lease.step
    if now.lost:
        return Outcome(Ending.UNKNOWN, "The worker died or did not answer before its lease ended")
    if now.verdict is True:
        return Outcome(Ending.DONE, "Settled without a call", now.results.get(step.name))
    if now.verdict is False:
        return Outcome(Ending.REFUSED, "An operator found that it did not happen", code="settled")
    if lease.cancelled and (not now.begun or step.blocks_late_effect or step.name in now.results):
        return Outcome(Ending.CANCELLED, lease.claim.cancel or "")
    return None


def call(lease: Lease) -> Outcome:
    try:
        with _time_limit(lease.step.timeout):
            return _call(lease)
    except Finish as finish:
        return _done(lease, Ending.FINISHED, finish.result)
    except Refused as refusal:
        ending = Ending.ABANDONED if isinstance(refusal, Abandon) else Ending.REFUSED
        return Outcome(ending, clipped(refusal), code=clipped(refusal.code))
    except NotYet as wait:
        return Outcome(Ending.WAITING, clipped(wait), seconds=wait.seconds)
    except Hold as hold:
        return Outcome(Ending.HELD, clipped(hold))
    except Exception as error:
        return unknown(lease, error)


def unknown(lease: Lease, error: Exception) -> Outcome:
    if not lease.progress.failures:  # one traceback for a row of failures
        logs.logger.warning("Step %s raised", lease.step.name, exc_info=error)
    return Outcome(Ending.UNKNOWN, clipped(f"{type(error).__name__}: {error}"))


def _call(lease: Lease) -> Outcome:
    now, step = lease.progress, lease.step
    ctx: Context[Any] = Context(lease)
    if now.compensating:
        if step.compensate is None:
            raise Hold(f"Step {step.name!r} has lost its compensation; declare it again.")
        _effect(step.compensate, ctx)
        return Outcome(Ending.DONE)
    if step.when and not has_run(step.when(ctx)):
        return Outcome(Ending.SKIPPED)
    if step.lookup and now.doubt:
        if (found := has_run(step.lookup(ctx))) is not None:
            return _done(lease, Ending.DONE, found, "Found by its lookup")
        if now.failures >= step.retry.attempts:
            return Outcome(Ending.UNKNOWN, "Its lookup finds no trace, but a call may yet land")
    return _done(lease, Ending.DONE, _effect(step.action, ctx))


def _effect(effect: Callable[[Context[Any]], Any], ctx: Context[Any]) -> Any:
    harness = hooks.harness.get()
    return has_run(harness.call(effect, ctx) if harness else effect(ctx))


def _done(lease: Lease, ending: Ending, result: Any, detail: str = "") -> Outcome:
    step = lease.step
    if step.branches or lease.progress.compensating:  # checked by each branch, or not kept
        return Outcome(ending, detail, result)
    try:
        return Outcome(ending, detail, storable(result, "Its result"))
    except InvalidInput as error:
        if step.atomic:
            return Outcome(Ending.HELD, clipped(f"The step was rolled back. {error}"))
        return Outcome(Ending.UNSTORABLE, clipped(f"The step happened. {error}"))


@contextmanager
def _time_limit(seconds: float) -> Iterator[None]:
    """Only a main thread can be interrupted. Elsewhere the lease's end is the limit."""
    if threading.current_thread() is not threading.main_thread() or hooks.harness.get():
        yield
        return
    previous = signal.signal(signal.SIGALRM, _interrupt)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)


def _interrupt(number: int, frame: FrameType | None) -> None:
    raise StepTimeout
