"""Calls the user's code once, and says how that ended."""

import asyncio
import logging
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from sagas import logs
from sagas.definition import hooks
from sagas.definition.context import Context
from sagas.definition.coroutines import completed
from sagas.definition.nested import Nested
from sagas.definition.outcomes import Abandon, Finish, Hold, NotYet, Refused
from sagas.definition.values import clipped
from sagas.engine import tracing
from sagas.engine.family import Family
from sagas.engine.lease import Lease
from sagas.engine.progress import SETTLED, CancelMode, Ending, Outcome
from sagas.engine.timeouts import time_limit
from sagas.errors import InvalidInput

# A step that awaits a cancelled task gets a CancelledError, which is no Exception.
_FAULTS = (Exception, asyncio.CancelledError)


def known_outcome(lease: Lease) -> Outcome | None:
    """Return the outcome where it needs no call."""
    now, step = lease.progress, lease.step
    if now.lost:
        return Outcome(Ending.UNKNOWN, "The worker died or did not answer before its lease ended")
    if now.verdict is True:
        return Outcome(Ending.DONE, SETTLED, now.results.get(step.name))
    if now.verdict is False:
        return Outcome(Ending.REFUSED, "An operator found that it did not happen", code="settled")
    if lease.cancelled and (not now.begun or step.blocks_late_effect or step.name in now.results):
        return Outcome(Ending.CANCELLED, lease.claim.cancel or "")
    return None


def call(lease: Lease) -> Outcome:
    try:
        with time_limit(lease.step) as lease.extend_time_limit:
            return _call(lease)
    except Finish as finish:
        return _done(lease, Ending.FINISHED, finish.result)
    except Refused as refusal:
        ending = Ending.ABANDONED if isinstance(refusal, Abandon) else Ending.REFUSED
        return Outcome(ending, lease.redactor.message(refusal), code=clipped(refusal.code))
    except NotYet as wait:
        return Outcome(Ending.WAITING, lease.redactor.message(wait), seconds=wait.seconds)
    except Hold as hold:
        return Outcome(Ending.HELD, lease.redactor.message(hold))
    except _FAULTS as error:
        return unknown(lease, error)
    except SystemExit as error:
        if error.code is None or isinstance(error.code, int):  # Celery ends a worker in this way.
            raise
        return unknown(lease, error)  # Python would print its message, which may quote the input.


def unknown(lease: Lease, error: BaseException) -> Outcome:
    """A network fault is a warning. Anything else may be a bug, and is logged as an error."""
    redactor, now = lease.redactor, lease.progress
    detail, safe = redactor.error(error), redactor.for_log(error)
    if not (now.failures and f"{type(error).__name__}: " in now.detail):  # Log a repeat only once.
        level = logging.WARNING if isinstance(error, OSError) else logging.ERROR
        if level == logging.ERROR:
            tracing.report_bug(lease, safe)
        logs.logger.log(level, "Step %s of %s raised", now.step, lease.saga.name, exc_info=safe)
    return Outcome(Ending.UNKNOWN, detail, error=safe)


def _call(lease: Lease) -> Outcome:
    now, step = lease.progress, lease.step
    ctx = lease.context()
    action, compensate = step.action, step.compensate
    if isinstance(step, Nested):
        action, compensate = Family(lease).follow, lambda ctx: Family(lease).undo()
    if now.compensating:
        if compensate is None:
            raise Hold(f"Step {step.name!r} has lost its compensation; declare it again.")
        _effect(compensate, ctx)
        return Outcome(Ending.DONE)
    try:
        if step.when and not completed(step.when(ctx)):
            return Outcome(Ending.SKIPPED)
    except (Finish, Refused, NotYet, Hold):
        raise
    except _FAULTS as error:
        return replace(unknown(lease, error), called=False)
    may_call = _may_call(lease)
    if step.lookup and (now.outcome_unknown or not may_call):
        if (found := completed(step.lookup(ctx))) is not None:
            return _done(lease, Ending.DONE, found, "Found by its lookup")
        if may_call and now.failures >= step.retry.attempts:
            return Outcome(Ending.UNKNOWN, "Its lookup finds no trace, but a call may yet land")
    if not may_call and not step.cancel_needs_outcome:
        return Outcome(Ending.CANCELLED, lease.claim.cancel or "")
    if not may_call:
        known = (
            "Its lookup finds no trace, but a call may yet land"
            if step.lookup
            else "It has no lookup"
        )
        return Outcome(
            Ending.HELD,
            f"The cancel waits until it is known whether step {step.name!r} happened. {known}. "
            "State the outcome, or retry to have the step called again.",
        )
    return _done(lease, Ending.DONE, _effect(action, ctx))


def _may_call(lease: Lease) -> bool:
    """A call could cause the very effect that a cancel is meant to prevent."""
    now, step = lease.progress, lease.step
    if step.handles_cancel or lease.cancel_mode is CancelMode.RETRY:
        return True
    # A step that waits is polled for something under way, and reads `ctx.cancelled` itself.
    waits = not now.failures and not (now.outcome_unknown and step.lookup)
    return waits and lease.cancel_mode is CancelMode.LOOK_UP


def _effect(effect: Callable[[Context[Any]], Any], ctx: Context[Any]) -> Any:
    harness = hooks.harness.get()
    return (
        harness.call(lambda ctx: completed(effect(ctx)), ctx) if harness else completed(effect(ctx))
    )


def _done(lease: Lease, ending: Ending, result: Any, detail: str = "") -> Outcome:
    step = lease.step
    if lease.progress.compensating:
        return Outcome(ending, detail)
    try:
        result = step.store_result(result)
    except InvalidInput as error:
        if step.atomic:
            return Outcome(Ending.HELD, clipped(f"The step was rolled back. {error}"))
        return Outcome(Ending.UNSTORABLE, clipped(f"The step happened. {error}"))
    if step.ends_cancelling and lease.cancel_mode is CancelMode.STAY_HELD:
        too_late = (
            f"The cancel came too late: step {step.name!r} had happened, and there is no way back "
            "from it. Retry to let the run go on, or put it right and mark it resolved."
        )
        return Outcome(Ending.TOO_LATE, too_late, result)
    return Outcome(ending, detail, result)
