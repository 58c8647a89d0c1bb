"""Named points before and after each commit and each call to the node, and faults to put there."""

import sys
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from django.db import connection

from txcoord import engine
from txcoord.engine.lease import Lease
from txcoord.models import ChainState
from txcoord.node import Rpc

ENGINE = str(Path(engine.__file__).parent)
PLUMBING = ("context.py", "lease.py")
WRITES = ("INSERT", "UPDATE", "DELETE")
SENDS = ("sendrawtransaction", "submitpackage")


class Crash(BaseException):
    """The worker is dead: no handler catches this, and nothing more of its pass has any effect."""


@dataclass(frozen=True, order=True)
class Point:
    where: str
    when: str
    what: str

    def __str__(self):
        return f"{self.when} {self.what} in {self.where}"

    @property
    def is_call(self):
        return self.what not in ("commit", "acquire", "release")

    @property
    def holds_locks(self):
        return (self.when, self.what) == ("before", "commit")


@dataclass
class Worker:
    at_point: object
    dead: bool = False
    fenced: bool = False


def crash():
    raise Crash


def expire_lease():
    ChainState.objects.filter(lease_expires_at__isnull=False).update(
        lease_expires_at="2000-01-01T00:00Z"
    )


class Injector:
    """`on_send(hexes)` is told of all bytes just before the node gets them."""

    def __init__(self, patch, on_send):
        self._worker = None
        post, write, acquire, release = Rpc._post, Lease.write, Lease.acquire, Lease.release

        def posting(rpc, request):
            where, method = _caller(), request[0]["method"]
            self._reach(Point(where, "before", method))
            for call in request:
                if call["method"] in SENDS:
                    raw = call["params"][0]
                    with self._as(None):
                        on_send([raw] if isinstance(raw, str) else raw)
            reply = post(rpc, request)
            self._reach(Point(where, "after", method))
            return reply

        @contextmanager
        def writing(lease):
            where = _caller()
            with self._fence(), write(lease):
                yield
                self._reach(Point(where, "before", "commit"))
            self._reach(Point(where, "after", "commit"))

        def acquiring(seconds):
            with self._fence():
                lease = acquire(seconds)
            self._reach(Point(_caller(), "after", "acquire"))
            return lease

        def releasing(lease, **findings):
            self._reach(Point(_caller(), "before", "release"))
            with self._fence():
                release(lease, **findings)

        patch.setattr(Rpc, "_post", posting)
        patch.setattr(Lease, "write", writing)
        patch.setattr(Lease, "acquire", acquiring)
        patch.setattr(Lease, "release", releasing)

    def tick(self, coordinator, at_point):
        """One pass that calls `at_point(point)`. True if it has more to do, or has crashed."""
        try:
            with self._as(Worker(at_point)), connection.execute_wrapper(self._execute):
                return coordinator.tick()
        except Crash:
            expire_lease()
            return True

    def _reach(self, point):
        worker = self._worker
        if worker is None:
            return
        if worker.dead:
            raise Crash
        try:
            with self._as(None):
                worker.at_point(point)
        except Crash:
            worker.dead = True
            raise

    def _execute(self, execute, sql, *rest):
        if worker := self._worker:
            if worker.dead:
                raise Crash
            is_write = sql.lstrip().startswith(WRITES)
            assert worker.fenced or not is_write, f"a write that no lease guards: {sql[:80]}"
        return execute(sql, *rest)

    @contextmanager
    def _as(self, worker):
        outer, self._worker = self._worker, worker
        try:
            yield
        finally:
            self._worker = outer

    @contextmanager
    def _fence(self):
        worker = self._worker or Worker(None)
        worker.fenced = True
        try:
            yield
        finally:
            worker.fenced = False


def _caller():
    """The innermost engine function on the stack, as "speedups.send._broadcast"."""
    frame = sys._getframe()
    while frame := frame.f_back:
        path = frame.f_code.co_filename
        if path.startswith(ENGINE) and not path.endswith(PLUMBING):
            module = path[len(ENGINE) + 1 : -len(".py")].replace("/", ".")
            return f"{module}.{frame.f_code.co_name}"
    return ""
