"""Run one pass: follow the chain, judge, send, decide and report."""

import gc
import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta

from django.db import DatabaseError
from django.db.models.functions import Now
from django.utils import timezone

from txcoord.engine import housekeeping, intake, notifications
from txcoord.engine.agenda import Agenda, PendingCleanup
from txcoord.engine.alarms import raise_alarm
from txcoord.engine.bumping.build import build_speedups
from txcoord.engine.bumping.review import review_speedups
from txcoord.engine.bumping.send import broadcast_speedups
from txcoord.engine.chain import lookback, market, mempool_watches, nodes, sync, watches
from txcoord.engine.context import Pass
from txcoord.engine.lease import Lease, LeaseLost
from txcoord.engine.notifications import Notes
from txcoord.engine.services import Services
from txcoord.engine.transactions import deadlines, rebroadcast, revisions
from txcoord.engine.transactions.broadcast import broadcast_transactions
from txcoord.engine.transactions.review import review_transactions
from txcoord.errors import NodeError, WrongNetwork
from txcoord.models import ChainState
from txcoord.node import ChainMoved
from txcoord.policy.states import AlarmCode

log = logging.getLogger(__name__)

REVIEW_SECONDS = 60
"""Limits and settings change with time alone, so a whole pass runs at least this often."""
POLLS_PER_PASS = 10
FAILURES_BEFORE_ALARM = 3
OBJECTS_PER_COLLECTION = 200_000
MAY_BE_A_RESTORE = timedelta(minutes=1)


def run_steps(run: Pass) -> None:
    """Run the steps in order. What is built goes out in the next pass, unless it is urgent."""
    was_at_rest = _is_at_rest(run)
    if not synchronize(run):
        return
    review_transactions(run)
    review_speedups(run)
    broadcast_transactions(run)
    broadcast_speedups(run)
    if was_at_rest:
        intake.keep_up(run)
    intake.serve_urgent(run)
    if not build_speedups(run) and run.unseen_due is not None:
        intake.serve_urgent(run)  # The next pass would first take in more of the burst.
    report(run)


def synchronize(run: Pass) -> bool:
    """Advance the view. True if it has reached the node's tip and there is something to decide."""
    revisions.take_in(run)
    lookback.index_new(run)
    # After a block the node takes long over a large mempool, and can do that while this one reads.
    asks_ahead = (
        run.state.height == run.height - 1 and run.status.mempool_size > market.SMALL_MEMPOOL
    )
    if asks_ahead:
        run.mempool.expect(run.count_unconfirmed())
    if not sync.advance(run):
        return False
    if asks_ahead:
        market.ask_ahead(run)
    if _fingerprint(run) == run.state.fingerprint and not run.agenda.has_work:
        return False
    run.state.fingerprint = ""
    lookback.look_back(run)
    return True


def report(run: Pass) -> None:
    ends = PendingCleanup.read(run.height, run.settings.retention_blocks)
    if ends.deadlines:
        deadlines.warn(run)
    if ends.depths:
        watches.report_depths(run)
    if ends.watches:
        mempool_watches.follow(run)
    tidied_before = run.state.tidied_hash
    housekeeping.tidy(run, ends)
    if run.state.tidied_hash != tidied_before:
        rebroadcast.remind_peers(run)
    if not (run.more or run.retry_soon):
        # A mempool that loses what this pass has sent looks just as it did before the pass.
        run.state.fingerprint = _fingerprint(run) + (" and more" if run.has_sent else "")


def _is_at_rest(run: Pass) -> bool:
    """Whether the last pass has left nothing undone, and no block or change has come since."""
    state = run.state
    return bool(state.fingerprint) and state.block_hash == run.tip and not run.agenda.revisions


def _fingerprint(run: Pass) -> str:
    status = run.status
    mempool = (status.mempool_size, status.mempool_vsize, status.mempool_fee, status.relay.floor)
    period = int(time.time()) // REVIEW_SECONDS
    return f"{status.tip} {mempool} {run.may_spend} {period} {run.settings.digest}"


def is_due(services: Services) -> bool:
    """Return whether a pass is worth its lease. This is the cheap poll."""
    state = ChainState.current()
    pause = timedelta(seconds=POLLS_PER_PASS * services.settings.poll_seconds)
    if (
        not state.fingerprint
        or not state.last_pass_at
        or state.last_pass_at < timezone.now() - pause
    ):
        return True
    try:
        return services.node.best_hash() != state.block_hash or Agenda.read().has_work
    except NodeError:
        return True


def run_pass(services: Services) -> bool:
    """Run a pass unless another worker is in one. Return whether the next has work at once."""
    lease = Lease.acquire(services.settings.lease_seconds)
    if lease is None:
        return False
    state = ChainState.current()
    findings: dict[str, object] = {"fingerprint": ""}
    try:
        if state.last_pass_at and state.last_pass_at < timezone.now() - MAY_BE_A_RESTORE:
            with lease.write():
                notifications.skip_ids_that_may_be_used()
        with _few_collections(), nodes.begin_pass(services, lease, state) as run:
            run_steps(run)
            run.set_alarm(AlarmCode.PASS_FAILING, None)
        findings = {name: getattr(state, name) for name in sync.FINDINGS}
        findings |= {"last_pass_at": Now(), "failed_passes": 0}
    except ChainMoved:
        return True
    except LeaseLost:
        log.warning("The pass was overtaken by another worker's")
        return False
    except WrongNetwork as error:
        _stop(lease, state, AlarmCode.WRONG_CHAIN, str(error))
        raise
    except NodeError as error:
        _stop(lease, state, AlarmCode.NODE_UNREACHABLE, f"{error} Work resumes when it answers.")
        return False
    except Exception as error:
        findings["failed_passes"] = state.failed_passes + 1
        if state.failed_passes + 1 >= FAILURES_BEFORE_ALARM:
            # The error's text may hold anything, so only the log gets it.
            message = (
                f"Passes keep failing with {type(error).__name__}, so nothing is sent or sped up. "
                "The coordinator's worker logs the cause."
            )
            with suppress(DatabaseError):
                _stop(lease, state, AlarmCode.PASS_FAILING, message)
        raise
    finally:
        lease.release(**findings)
    return run.more or (state.synced and Agenda.read().has_work)


@contextmanager
def _few_collections() -> Iterator[None]:
    """A block makes so many objects that Python's collector would take a sixth of the pass."""
    before = gc.get_threshold()
    gc.set_threshold(OBJECTS_PER_COLLECTION)
    try:
        yield
    finally:
        gc.set_threshold(*before)


def _stop(lease: Lease, state: ChainState, code: AlarmCode, message: str) -> None:
    notes = Notes(state.height, state.block_hash)
    try:
        with lease.write():
            ChainState.objects.update(synced=False)
            raise_alarm(notes, code, message)
            notes.store()
    except LeaseLost:
        log.warning("%s", message)
