"""A real worker and beat for as long as a `with` lasts, and the worker's peak memory."""

import resource
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from celery import shared_task

from txcoord.testing import Fleet, wait_until

PER_MEGABYTE = 2**20 if sys.platform == "darwin" else 2**10


@shared_task(name="bench.write_peak_memory")
def write_peak_memory(path: str) -> None:
    Path(path).write_text(str(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / PER_MEGABYTE))


@contextmanager
def running() -> Iterator[Fleet]:
    """The pool has one process, so that this one makes every pass."""
    with Fleet.temporary() as fleet:
        fleet.imports.append(__name__)
        [worker] = fleet.start(workers=1, beat=True)
        yield fleet
        worker.stop()  # killed in a pass, it would leave its lease behind


def peak_megabytes(fleet: Fleet) -> float:
    file = fleet.folder / "peak"
    file.write_text("")
    write_peak_memory.delay(str(file))
    return float(wait_until(file.read_text, "the worker's peak memory"))
