"""The measurements. Each checks afterwards that the work which it timed was done."""

import time
from collections.abc import Callable, Sequence

from django.db import connection
from django.db.models import Max

from benchmarks._report import Samples
from benchmarks.coordinator_rig import worker
from benchmarks.coordinator_rig.crowd import STRANGER_WEIGHT, Crowd
from benchmarks.coordinator_rig.waits import waits
from txcoord import Coordinator, Kind, State
from txcoord.models import ChainState, Heartbeat, Notification, Transaction
from txcoord.testing import P2A, Chain, wait_until

ROUNDS = 5
OURS_IN_A_BLOCK = 20
FULL_BLOCK = 3_970_000 // STRANGER_WEIGHT  # strangers, beside ours and the coinbase
FULL_BLOCKS_BEHIND = 5
FAR_DEADLINE = 1500
OVER_THE_MARKET = 40  # sat/vB, so that none needs a speedup
GRAPH = 250


def _expect(holds: bool, otherwise: str) -> None:
    if not holds:
        raise AssertionError(otherwise)


def _milliseconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return (time.perf_counter() - start) * 1000


def _await(condition: Callable[[], object], what: str) -> None:
    wait_until(condition, what, timeout=900, every=0.01)  # often enough to time the wait


class Rig:
    def __init__(self, chain: Chain, samples: Samples, size: int, strangers: int = 0) -> None:
        """`size` is the most that will be tracked. The rest of the load is in proportion."""
        self.chain, self.note = chain, samples.note
        self.coordinator = Coordinator.from_settings()
        self.strangers, self.burst = strangers or 5 * size, size // 10
        self.per_block = FULL_BLOCK * min(size, 10_000) // 10_000
        self.behind = min(size // 10, 1000)
        self.waiting: list[str] = []

        blocks = 5 * ROUNDS + FULL_BLOCKS_BEHIND
        everyone = self.strangers + blocks * (self.per_block + OURS_IN_A_BLOCK) + 1000
        self.crowd = Crowd(chain, 2 * everyone + size)
        chain.mint(3 * ROUNDS * self.burst)
        funding = [(self.coordinator.funding_address(), 1_000_000)] * 4
        chain.mine_only(chain.build(outputs=funding))
        self.crowd.arrive(self.strangers)
        self.coordinator.settle()

    def track(self, count: int) -> None:
        """Dispatch until `count` wait in the mempool. A worker, if one runs, sends them."""
        height = self.chain.height
        new = [self.crowd.anchored() for _ in range(count - len(self.waiting))]
        members = [
            {"raw_tx": tx.raw, "anchor": 1, "deadline": height + FAR_DEADLINE + number % 500}
            for number, tx in enumerate(new)
        ]
        for start in range(0, len(members), GRAPH):
            self.waiting += self.coordinator.dispatch_graph(members[start : start + GRAPH])

    def fill_up(self, count: int) -> None:
        self.track(count)
        self.coordinator.settle()
        _expect(self._all_sent(), "Not all transactions reached the mempool.")

    def _all_sent(self) -> bool:
        return not Transaction.objects.filter(state=State.TO_DISPATCH).exists()

    def mine(self, strangers: int, ours: int = OURS_IN_A_BLOCK) -> list[str]:
        mined, self.waiting = self.waiting[:ours], self.waiting[ours:]
        self.crowd.mine(strangers, mined)
        return mined

    def _told(self, txids: Sequence[str]) -> bool:
        told = Notification.objects.filter(kind=Kind.CONFIRMED, txid__in=txids)
        return told.count() == len(txids)

    def _time_passes(self) -> float:
        before = ChainState.current().last_pass_at
        took = _milliseconds(self.coordinator.settle)
        passed = ChainState.current().last_pass_at != before
        _expect(passed and self.coordinator.is_ready(), "The pass did not reach the node's tip.")
        return took

    # In this process

    def passes(self, count: int, label: str) -> None:
        with connection.cursor() as cursor:
            cursor.execute("VACUUM ANALYZE")  # now, or autovacuum would do it in a measurement
        for _ in range(ROUNDS):
            self.crowd.arrive(self.per_block)
            self.fill_up(count)
            self.coordinator.settle()  # what was just sent has changed the mempool
            for _ in range(3):
                self.note(f"idle_pass_ms_{label}", self._time_passes())
            self.crowd.arrive(10)
            self.note(f"churned_pass_ms_{label}", self._time_passes())

            tracked = self.waiting
            mined = self.mine(self.per_block)
            with waits() as waited:
                self.note(f"block_pass_ms_{label}", self._time_passes())
            for service, milliseconds in waited.items():
                self.note(f"block_pass_in_{service}_ms_{label}", milliseconds)
            _expect(self._told(mined), "The pass did not tell of all that its block mined.")
            self._poll(tracked, mined, label)

    def _poll(self, tracked: Sequence[str], mined: Sequence[str], label: str) -> None:
        """The cheapest status call that a node has, on one connection. Nothing is stored."""
        gone = []
        start = time.perf_counter()
        with self.coordinator.node.rpc.session() as rpc:
            for txid in tracked:
                [answer] = rpc.try_batch([("getmempoolentry", txid)])
                if isinstance(answer, Exception):
                    gone.append(txid)
        self.note(f"polling_ms_{label}", (time.perf_counter() - start) * 1000)
        _expect(gone == mined, "The mempool does not hold just the unmined transactions.")

    def catch_up(self) -> None:
        self.crowd.arrive(FULL_BLOCKS_BEHIND * self.per_block)
        self.coordinator.settle()
        mined = [txid for _ in range(FULL_BLOCKS_BEHIND) for txid in self.mine(self.per_block)]
        self.note("catch_up_ms_per_full_block", self._time_passes() / FULL_BLOCKS_BEHIND)
        mined += [txid for _ in range(self.behind) for txid in self.mine(strangers=9, ours=1)]
        self.note("catch_up_1000_small_blocks_ms", self._time_passes())
        self.note("evicted_in_catching_up", Notification.objects.filter(kind=Kind.EVICTED).count())
        _expect(self._told(mined), "Catching up did not tell of all that were mined.")

    # Through beat and a worker

    def with_worker(self, count: int, label: str, blocks: int) -> None:
        with worker.running() as fleet:
            for number in range(blocks):
                self.crowd.arrive(self.per_block)
                self.track(count)
                _await(self._all_sent, "the worker to send")
                self._time_notification(label, phase=(number + 0.5) / blocks)
            self.note(f"worker_mb_{label}", worker.peak_megabytes(fleet))

    def _time_notification(self, label: str, phase: float) -> None:
        """`phase` spreads the blocks evenly over the time between two polls."""
        self._await_rest()
        time.sleep(phase * self.coordinator.settings.poll_seconds)
        mined = self.mine(self.per_block)
        took = _milliseconds(lambda: _await(lambda: self._told(mined), "the notifications"))
        self.note(f"block_to_notification_ms_{label}", took)

    def _await_rest(self) -> None:
        """Until a poll has just run, and no pass is running."""

        def last_poll() -> object:
            return Heartbeat.objects.aggregate(last=Max("seen_at"))["last"]

        _await(lambda: not ChainState.current().lease_expires_at, "the pass to end")
        before = last_poll()
        _await(lambda: last_poll() != before, "a poll")

    def broadcasts(self) -> None:
        with worker.running():
            for _ in range(ROUNDS):
                self._race("bare_sends_per_s", self._send_bare)
                self._race("dispatches_per_s", self._dispatch_each)
                self._race("batched_dispatches_per_s", self._dispatch_graphs)

    def _race(self, name: str, send: Callable[[Sequence[str]], None]) -> None:
        """Really signed, since checking a signature is much of what the node does for a send."""
        signed = [self.chain.build(rate=OVER_THE_MARKET, anchor=P2A) for _ in range(self.burst)]
        self._await_rest()
        took = _milliseconds(lambda: send([tx.hex for tx in signed]))
        self.note(name, len(signed) / took * 1000)
        txids = {tx.txid for tx in signed}
        _expect(txids <= self.chain.mempool(), "Not all transactions reached the mempool.")
        self.chain.mine_only(*txids)
        _await(self.coordinator.is_ready, "the worker to see the block")

    def _send_bare(self, raws: Sequence[str]) -> None:
        with self.coordinator.node.rpc.session() as rpc:
            for raw in raws:
                rpc.call("sendrawtransaction", raw)

    def _dispatch_each(self, raws: Sequence[str]) -> None:
        took = _milliseconds(lambda: [self.coordinator.dispatch(raw, anchor=1) for raw in raws])
        self.note("dispatch_calls_per_s", len(raws) / took * 1000)
        _await(self._all_sent, "the worker to send")

    def _dispatch_graphs(self, raws: Sequence[str]) -> None:
        members = [{"raw_tx": raw, "anchor": 1} for raw in raws]
        for start in range(0, len(members), GRAPH):
            self.coordinator.dispatch_graph(members[start : start + GRAPH])
        _await(self._all_sent, "the worker to send")
