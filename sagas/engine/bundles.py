"""Runs of a fused saga that fall due together share a message, for as long as they are quick."""

import time
from collections.abc import Sequence

from sagas.engine import dispatch, runner
from sagas.engine.progress import Ticket

QUICK = 0.05  # seconds for all that one ticket sets off

_quick: dict[tuple[object, ...], bool] = {}  # as this process last found each step


def serve(tickets: Sequence[Ticket], queue: str) -> None:
    """A run that may be slow first hands the others back, each in a message of its own.

    If a step that was quick hangs, the probe sends the runs behind it again.
    """
    kind = tickets[0][1:]
    left = list(tickets)
    while left:
        ticket = left.pop(0)
        if not _quick.get(kind):
            dispatch.send([(other, queue) for other in left], bundle=1)
            left = []
        start = time.monotonic()
        if due := runner.serve(ticket):
            dispatch.send([due])
        _quick[kind] = time.monotonic() - start < QUICK
