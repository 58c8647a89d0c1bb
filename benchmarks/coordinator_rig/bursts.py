"""Bursts of transactions that all need a speedup, on one deposit and with default settings."""

import random
import time
from collections import Counter
from collections.abc import Sequence
from datetime import timedelta

from django.db.models import F

from benchmarks._report import Samples
from benchmarks.coordinator_rig import worker
from benchmarks.coordinator_rig.crowd import Crowd
from txcoord import Coordinator
from txcoord.models import LedgerEntry, Speedup, Transaction
from txcoord.policy.states import CHILDREN
from txcoord.testing import Chain, wait_until
from txcoord.testing.wallet import random_address

MARKET = 2  # sat/vB, which the daily limit covers for the largest burst
OWN_FEE = 30  # about 0.2 sat/vB
DEPOSIT = 100_000_000
DUE_IN = 6
GRAPH = 250
URGENT_ROUNDS = 5


class Bursts:
    def __init__(self, chain: Chain, samples: Samples, size: int) -> None:
        self.chain, self.note, self.size = chain, samples.note, size
        self.coordinator = Coordinator.from_settings()
        self.crowd = Crowd(chain, 2 * size + 100)

    def run(self) -> None:
        size = self.size
        on_time, fee_vs_market = self._due_in_six(size * 3 // 10, OWN_FEE, version=2)
        self.note("burst_on_time", on_time)
        self.note("burst_fee_vs_market", fee_vs_market)
        on_time, fee_vs_market = self._due_in_six(size // 20, 0, version=3)
        self.note("truc_burst_on_time", on_time)
        self.note("truc_burst_fee_vs_market", fee_vs_market)
        self._worst_pass(size // 10, "1k")
        self._worst_pass(size, "10k")
        self._urgent(size * 3 // 10)
        self._start_over(0)

    def _start_over(self, deposit: int = DEPOSIT) -> None:
        """Leave one coin, a steady market, and a day on which nothing has been spent."""
        chain, coordinator = self.chain, self.coordinator
        if coordinator.funding().held:
            self._mine(coordinator.settings.finality_depth)
            coordinator.withdraw(random_address(), None)
            coordinator.settle()
            chain.mine()
        if deposit:
            chain.pay(coordinator.funding_address(), deposit)
        chain.mine_at(MARKET, coordinator.settings.finality_depth)
        LedgerEntry.objects.update(booked_at=F("booked_at") - timedelta(days=2))

    def _dispatch(self, count: int, due_in: int, fee: int = OWN_FEE, version: int = 2) -> list[str]:
        terms = {"anchor": 1, "deadline": self.chain.height + due_in}
        members = [{"raw_tx": self.crowd.anchored(fee, version).raw, **terms} for _ in range(count)]
        graphs = (members[start : start + GRAPH] for start in range(0, count, GRAPH))
        return [txid for graph in graphs for txid in self.coordinator.dispatch_graph(graph)]

    def _mine(self, blocks: int) -> list[tuple[float, float]]:
        """Return the CPU time and the wall time of each pass, in milliseconds."""
        passes = []
        for block in range(blocks + 1):
            if block:
                self.chain.mine_at(MARKET)
            more = True
            while more:
                cpu, wall = time.process_time(), time.perf_counter()
                more = self.coordinator.tick()
                passes.append(
                    ((time.process_time() - cpu) * 1000, (time.perf_counter() - wall) * 1000)
                )
        return passes

    def _due_in_six(self, count: int, fee: int, version: int) -> tuple[float, float]:
        """Return the share on time, and all fees over the market's for parents and children."""
        self._start_over()
        start = self.chain.height
        rows = Transaction.objects.filter(txid__in=self._dispatch(count, DUE_IN, fee, version))
        self._mine(DUE_IN)
        mined = Speedup.objects.filter(height__gt=start)
        paid = count * fee + sum(mined.values_list("fee", flat=True))  # Splits count too.
        vsize = sum(rows.values_list("vsize", flat=True))
        vsize += sum(mined.filter(purpose__in=CHILDREN).values_list("vsize", flat=True))
        return rows.filter(height__lte=F("deadline")).count() / count, paid / (MARKET * vsize)

    def _worst_pass(self, count: int, label: str) -> None:
        """The pass that first sends them is left out, since it builds no child."""
        self._start_over()
        txids = self._dispatch(count, DUE_IN)
        self._mine(0)
        self._poll(txids, label)
        passes = self._mine(DUE_IN)
        left = Transaction.objects.filter(txid__in=txids, height=None)
        if reasons := Counter(left.values_list("obstacle", flat=True)):
            raise AssertionError(f"Not all of the burst was mined: {dict(reasons)}")
        self.note(f"bumping_pass_cpu_ms_{label}", max(cpu for cpu, _ in passes))
        self.note(f"bumping_pass_ms_{label}", max(wall for _, wall in passes))

    def _poll(self, txids: Sequence[str], label: str) -> None:
        start = time.perf_counter()
        with self.coordinator.node.rpc.session() as rpc:
            for txid in txids:
                rpc.call("getmempoolentry", txid)
        self.note(f"burst_polling_ms_{label}", (time.perf_counter() - start) * 1000)

    def _urgent(self, count: int) -> None:
        self._start_over()
        self._mine(0)
        pauses = random.Random(0)
        with worker.running():
            for _ in range(URGENT_ROUNDS):
                self._time_urgent("urgent_when_idle_ms")
                self._next_block()
            burst = Transaction.objects.filter(txid__in=self._dispatch(count, DUE_IN), height=None)
            while burst.exists():
                for _ in range(URGENT_ROUNDS):
                    self._time_urgent("urgent_under_load_ms")
                    time.sleep(pauses.random())  # So that the next comes anywhere in a pass.
                    if not self.coordinator.is_due():
                        break
                self._next_block()

    def _next_block(self) -> None:
        wait_until(lambda: not self.coordinator.is_due(), "the worker to rest", timeout=300)
        self.chain.mine_at(MARKET)
        wait_until(self.coordinator.is_ready, "the worker to see the block")

    def _time_urgent(self, name: str) -> None:
        start = time.perf_counter()
        [txid] = self._dispatch(1, 1)
        wait_until(lambda: self.chain.spender(f"{txid}:1"), "its child", timeout=300, every=0.01)
        self.note(name, (time.perf_counter() - start) * 1000)
