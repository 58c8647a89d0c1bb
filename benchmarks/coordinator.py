"""The coordinator on a real node, with 100, 1,000 and 10,000 transactions waiting in its mempool.

Strangers keep 50,000 more there, and fill each block to mainnet's size. A figure is the median
of its rounds. The names of the figures are those of the full size, whatever --size is.
"""

import argparse
import gc
import logging
from collections.abc import Iterator
from contextlib import contextmanager

from benchmarks._report import Ratios, Samples, positive
from benchmarks.coordinator_rig.bursts import Bursts
from benchmarks.coordinator_rig.rig import OURS_IN_A_BLOCK, ROUNDS, Rig
from coordinator_project.local.stack import Stack
from txcoord.testing import Chain

FULL_SIZE, SMALLEST_SIZE = 10_000, 200

BURST_RATIOS = {
    "bumping_pass_10x": ("bumping_pass_cpu_ms_10k", "bumping_pass_cpu_ms_1k", "at most 12"),
    "bumping_pass_vs_polling": ("bumping_pass_ms_1k", "burst_polling_ms_1k", "at most 2"),
    "urgent_under_load_vs_idle": ("urgent_under_load_ms", "urgent_when_idle_ms", "at most 3"),
}
RATIOS = {
    **BURST_RATIOS,
    "block_pass_vs_polling": ("block_pass_ms_10k", "polling_ms_10k", "at most 0.1"),
    "idle_pass_10k_vs_100": ("idle_pass_ms_10k", "idle_pass_ms_100", "at most 2"),
    "churned_pass_10k_vs_100": ("churned_pass_ms_10k", "churned_pass_ms_100", "at most 2"),
    "broadcast_vs_bare": ("dispatches_per_s", "bare_sends_per_s", "at least 0.5"),
    "batched_broadcast_vs_bare": ("batched_dispatches_per_s", "bare_sends_per_s", ""),
    "worker_memory_10k_vs_100": ("worker_mb_10k", "worker_mb_100", "at most 1.5"),
}


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser("./dev bench coordinator", description=__doc__)
    parser.add_argument(
        "--size",
        type=positive,
        default=FULL_SIZE,
        help="the most that are tracked; less scales the whole load down, for a quick trial",
    )
    parser.add_argument("--bursts", action="store_true", help="measure only the bursts")
    parser.add_argument(
        "--mempool", type=positive, help="measure only the passes, beside this many strangers"
    )
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args(argv)
    if not SMALLEST_SIZE <= options.size <= FULL_SIZE:
        parser.error(f"--size is {options.size}, but must be from {SMALLEST_SIZE} to {FULL_SIZE}")
    size, samples = options.size, Samples()
    if options.mempool:
        with _own_chain() as chain:
            Rig(chain, samples, size, options.mempool).passes(size // 10, "1k")
        ratios: Ratios = {}
    else:
        with _own_chain() as chain:
            Bursts(chain, samples, size).run()
        if not options.bursts:
            _measure_passes(samples, size)
        ratios = BURST_RATIOS if options.bursts else RATIOS
    samples.show(ratios, as_json=options.json)
    return 0


def _measure_passes(samples: Samples, large: int) -> None:
    small, medium = max(large // 100, OURS_IN_A_BLOCK), large // 10
    with _own_chain() as chain:
        rig = Rig(chain, samples, large)
        rig.with_worker(small, "100", ROUNDS)
        rig.passes(small, "100")
        rig.passes(medium, "1k")
        rig.with_worker(large, "10k", ROUNDS)
        rig.passes(large, "10k")
        rig.broadcasts()
        rig.catch_up()


@contextmanager
def _own_chain() -> Iterator[Chain]:
    """Each part has its own node and database, since it leaves rows that would slow the next."""
    with Stack(block_weight=4_000_000, private=True) as stack:
        logging.getLogger("txcoord").setLevel(logging.WARNING)  # workers log as they always do
        gc.freeze()  # as a worker does
        yield stack.chain
