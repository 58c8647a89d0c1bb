import json
import threading

import pytest
import redis

from sagas import tasks
from sagas.engine import bundles, dispatch, sweeper
from sagas.testing import Driver
from tests.saga_engine.services import row
from txcoord.testing import wait_until


@pytest.fixture
def messages(redis_server, settings):
    """Takes the headers of the waiting messages, oldest first."""
    settings.SAGAS = {"RESEND_AFTER": 0}
    with redis.Redis.from_url(redis_server.url) as client:
        yield lambda: [json.loads(sent)["headers"] for sent in client.rpop("celery", 100) or ()]


def test_a_backlog_gets_a_marker_and_is_not_sent_twice(declare, driver, services, messages):
    saga = declare(services.step("a"))
    served, lost = saga.start("served"), saga.start("lost", {"card": "4242"})
    tasks.probe()
    assert [message["task"] for message in messages()] == ["sagas.resend"]

    [(queue, sent_before)] = sweeper.overdue_queues().items()
    driver.deliver(dispatch.ticket_of(row(served))[0])
    saga.start("behind-the-marker")
    tasks.resend(queue, sent_before)
    tasks.resend(queue, sent_before)
    assert [message["argsrepr"] for message in messages()] == [f"({lost.pk}, 'job', 1, 'a', False)"]


def test_a_timer_is_sent_once_when_it_is_due(declare, db, services, messages):
    services.before["a"] = [OSError()]
    with Driver() as driver:
        run = declare(services.step("a")).start(1)
        driver.deliver(dispatch.ticket_of(row(run))[0])
    wait_until(lambda: tasks.sweep() or run.status().state == "queued")
    tasks.sweep()
    assert len(messages()) == 1


def test_the_caller_does_not_wait_for_the_broker(declare, transactional_db, services, monkeypatch):
    returned, sent = threading.Event(), []
    monkeypatch.setattr(dispatch, "send", lambda due, app: sent.append(returned.wait(60)))
    declare(services.step("a")).start(1)
    returned.set()
    assert all(wait_until(lambda: sent))


def test_only_runs_of_a_fused_saga_share_a_message(declare, driver, services, messages):
    for saga in (
        declare(services.step("a"), fused=True),
        declare(services.step("a"), name="plain"),
    ):
        dispatch.send([dispatch.ticket_of(row(saga.start(number))) for number in range(17)])
    assert [message["task"] for message in messages()] == ["sagas.bundle", *["sagas.step"] * 18]


@pytest.mark.parametrize(("quick", "served", "handed_back"), [(60, 4, 2), (0, 2, 4)])
def test_a_bundle_is_served_in_one_task_only_once_its_step_has_proved_quick(
    declare, driver, services, messages, monkeypatch, quick, served, handed_back
):
    monkeypatch.setattr(bundles, "QUICK", quick)
    saga = declare(services.step("a"), fused=True, name=f"quick_{quick}")
    tickets = [dispatch.ticket_of(row(saga.start(number)))[0] for number in range(6)]
    tasks.bundle(tickets[:3], "")
    tasks.bundle(tickets[3:], "")
    assert (len(services.calls), len(messages())) == (served, handed_back)
