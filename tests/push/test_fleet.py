import os
import sys

from tests.push.receiver import silence
from txcoord.models import Subscriber
from txcoord.push import subscribers
from txcoord.push.tasks import push
from txcoord.testing import Process, wait_until


def test_a_silent_receiver_delays_neither_another_nor_the_only_worker(
    receiver, notify, fleet, coordinator, chain
):
    dead, live = receiver(silence), receiver()
    subscribers.add_webhook("dead", dead.url, actor="test", timeout=3600)
    subscribers.add_webhook("live", live.url, actor="test")
    notify()
    fleet.start(workers=1, beat=True)
    wait_until(lambda: dead.requests, "the silent receiver to be called")

    txid = coordinator.dispatch(chain.build(rate=5).hex)

    wait_until(lambda: txid in live.txids, "the other receiver to hear of the broadcast")
    assert len(dead.requests) == 1


def test_a_task_of_another_app_gets_each_event_in_order_through_a_failure_and_a_lost_message(
    notify, fleet, coordinator, redis_server, tmp_path
):
    subscribers.add_task("billing", "billing.record", queue="billing", actor="test", timeout=600)
    first, *rest = notify(3)
    push()
    redis_server.flush()
    Subscriber.objects.update(due_at=Subscriber.objects.get().created_at)  # its lease runs out
    assert coordinator.backlog("billing") == 3
    journal = tmp_path / "journal"
    worker = Process(
        [sys.executable, "-m", "celery", "-A", "tests.push.user_app", "worker", "--pool=solo"],
        tmp_path / "worker.log",
        env={
            "JOURNAL": str(journal),
            "PYTHONPATH": os.pathsep.join(sys.path),
            "DJANGO_SETTINGS_MODULE": "",
        },
        ready=lambda: True,
    )

    try:
        worker.start()
        fleet.start(beat=True)
        wait_until(lambda: journal.exists() and rest[-1] in journal.read_text(), "the last event")
        wait_until(lambda: coordinator.backlog("billing") == 0, "the acknowledgements")
    finally:
        worker.kill()

    assert journal.read_text().split() == [first, first, *rest]
