"""Real beat and real workers."""

import pytest

from txcoord import tasks
from txcoord.models import Heartbeat, Speedup
from txcoord.testing import wait_until

pytestmark = pytest.mark.txcoord(LEASE_SECONDS=3, FINALITY_DEPTH=2)


def test_workers_killed_in_mid_pass_build_no_speedup_twice_and_lose_no_notification(
    story, coordinator, chain, fleet, tmp_path
):
    story.fund(150_000)
    story.market(20)
    fleet.imports.append("tests.coordinator.fleet_faults")
    fleet.env["DIED_AT"] = str(tmp_path)
    parents = [story.anchored() for _ in range(3)]
    coordinator.dispatch_graph(
        [{"raw_tx": tx.hex, "anchor": 1, "deadline": chain.height + 2} for tx in parents]
    )
    workers = [fleet.worker(wait=False) for _ in range(2)]
    fleet.beat()
    wait_until(lambda: not any(worker.running for worker in workers), "both workers to die")
    assert {path.name for path in tmp_path.iterdir()} == {"save", "_entered"}
    for worker in workers:
        worker.start()

    wait_until(lambda: len(story.notes("sped_up")) == 3, "the speedup to be told of")
    assert chain.mempool() == {Speedup.objects.get().txid, *(tx.txid for tx in parents)}
    chain.mine_at(20, blocks=2)
    wait_until(lambda: len(story.notes("finalized")) == 3, "finality")
    for tx in parents:
        assert story.kinds(tx) == ["in_mempool", "sped_up", "confirmed", "finalized"]
    assert Speedup.objects.count() == 1 and Heartbeat.objects.exists()

    # A web app that has only the broker can hand work over too.
    tx = chain.build(rate=50)
    tasks.dispatch.delay(tx.hex, context="from a task")
    wait_until(lambda: story.kinds(tx) == ["in_mempool"], "the task's transaction")
