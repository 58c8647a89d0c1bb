"""What beat and the workers do with a backlog, and with nobody at the other end."""

import json
from collections import Counter

import pytest
import redis
from celery import current_app
from django.db import OperationalError
from django_celery_beat.models import IntervalSchedule, PeriodicTask

from tests.stack.fleet_tasks import make_group
from txcoord import tasks
from txcoord.beat import Scheduler
from txcoord.models import Heartbeat
from txcoord.testing import wait_until


@pytest.fixture
def broker(redis_server):
    with redis.Redis.from_url(redis_server.url) as client:
        yield client


@pytest.fixture
def beat(transactional_db, redis_server):
    PeriodicTask.objects.create(
        name="theirs",
        task=make_group.name,
        args='["x"]',
        interval=IntervalSchedule.objects.create(every=1, period="seconds"),
    )
    scheduler = Scheduler(current_app)
    yield scheduler
    scheduler._finalize.cancel()
    scheduler.connection.release()


def waiting(broker, queue):
    return Counter(json.loads(each)["headers"]["task"] for each in broker.lrange(queue, 0, -1))


def fire(beat, times):
    for _ in range(times):
        for name in ("txcoord.poll", "sagas.sweep", "theirs"):
            beat.apply_entry(beat.schedule[name], beat.producer)


def test_a_poll_overtakes_a_backlog_of_other_work(coordinator, fleet, broker):
    for _ in range(100):
        current_app.send_task("tests.assumptions.slow")
    tasks.poll.delay()
    fleet.imports.append("tests.assumptions.slow_task")
    fleet.start()
    wait_until(Heartbeat.objects.exists, "the poll", timeout=60)
    assert broker.llen("celery") > 0


def test_polls_do_not_pile_up_while_no_worker_runs_and_other_entries_are_all_sent(beat, broker):
    fire(beat, 20)
    assert waiting(broker, "txcoord") == {"txcoord.poll": 2}
    assert waiting(broker, "celery") == {"sagas.sweep": 2, make_group.name: 20}


@pytest.mark.parametrize(("command", "left"), [("rpop", 1), ("delete", 0)])
def test_polls_go_on_once_their_queue_moves_or_is_lost(beat, broker, command, left):
    fire(beat, 5)
    getattr(broker, command)("txcoord")
    fire(beat, 1)
    assert broker.llen("txcoord") == left + 1


def test_beat_outlasts_a_database_that_is_down_when_it_reads_its_schedule(beat, monkeypatch):
    def down():
        raise OperationalError("The database is down.")

    monkeypatch.setattr(beat, "schedule_changed", lambda: True)
    monkeypatch.setattr(beat, "all_as_schedule", down)
    assert beat.tick() == 1
