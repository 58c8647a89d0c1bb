import json
import ssl
import subprocess
import threading
from datetime import timedelta

import pytest
from django.db.models import F
from django.utils import timezone
from standardwebhooks import WebhookVerificationError

from sagas import Hold, Saga, Step, registry
from sagas.testing import Driver
from tests.pages import blocks
from tests.push.receiver import silence, trickle
from txcoord.errors import InvalidInput
from txcoord.models import AuditEntry, Consumer, Subscriber
from txcoord.monitoring.health import report
from txcoord.push import attempts, subscribers
from txcoord.push.tasks import push

pytestmark = pytest.mark.usefixtures("coordinator")


def subscribe(server, name="shop", **options):
    return subscribers.add_webhook(name, server.url, actor="test", **options)[1]


def deliver():
    push()
    for thread in threading.enumerate():
        if thread.name.startswith("push-"):
            thread.join()


def skip_the_wait():
    Subscriber.objects.update(due_at=F("due_at") - timedelta(hours=1))


def verify(secret, request):
    """With the page's own code, which uses the Standard Webhooks library."""
    page = {}
    exec(blocks("how-to/push.md", "python")[0], page)
    return page["receive"](secret, *request)


def test_events_arrive_in_order_signed_and_once(receiver, notify, coordinator):
    server = receiver()
    secret = subscribe(server)
    txids = notify(5, context={"name": "Zoë <script>"})

    deliver()
    deliver()

    assert server.txids == txids
    events = [verify(secret, request) for request in server.requests]
    assert events[0]["type"] == "notification.failed"
    assert events[0]["data"]["context"] == {"name": "Zoë <script>"}
    assert coordinator.backlog("shop") == 0
    example = json.loads(blocks("how-to/push.md", "json")[0])
    assert (set(events[0]), set(events[0]["data"])) == (set(example), set(example["data"]))
    body, headers = server.requests[0]
    with pytest.raises(WebhookVerificationError):
        verify(secret, (body.replace(b"failed", b"finalized"), headers))


def test_a_refused_event_comes_again_with_its_id_before_any_other(receiver, notify):
    server = receiver(500, lambda handler: handler.answer(429, Retry_After=300))
    subscribe(server)
    first, second = notify(2)

    deliver()
    skip_the_wait()
    deliver()
    deliver()
    failing = Subscriber.objects.get()
    assert (server.txids, failing.failures) == ([first, first], 2)
    assert failing.due_at > timezone.now() + timedelta(seconds=200)

    subscribers.resume("shop", actor="test")
    deliver()
    assert server.txids == [first, first, first, second]
    assert len({headers["webhook-id"] for _, headers in server.requests[:3]}) == 1
    assert Subscriber.objects.get().failures == 0


def test_the_backoff_doubles_up_to_ten_minutes():
    assert [attempts.backoff(n) for n in (1, 2, 3, 10, 11, 10**6)] == [1, 2, 4, 512, 600, 600]
    assert attempts.backoff(1, retry_after=10**8) == 600


@pytest.mark.parametrize("status", [302, 307])
def test_a_redirect_is_not_followed(receiver, notify, coordinator, status):
    elsewhere = receiver()
    subscribe(receiver(lambda handler: handler.answer(status, Location=elsewhere.url)))
    notify()

    deliver()

    assert elsewhere.requests == []
    assert "redirects are not followed" in Subscriber.objects.get().last_error
    assert coordinator.backlog("shop") == 1


@pytest.mark.parametrize("answer", [silence, trickle])
def test_an_answer_that_never_ends_is_a_failure(receiver, notify, coordinator, answer):
    subscribe(receiver(answer), timeout=1)
    notify()

    deliver()

    assert Subscriber.objects.get().last_error == "No answer came within 1 s."
    assert coordinator.backlog("shop") == 1


def test_https_needs_a_trusted_certificate(receiver, notify, tmp_path, monkeypatch):
    self_signed = (
        "openssl req -x509 -newkey ed25519 -nodes -keyout key -out cert -subj /CN=test "
        "-addext subjectAltName=IP:127.0.0.1"
    )
    subprocess.run(self_signed.split(), cwd=tmp_path, check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "cert", tmp_path / "key")
    server = receiver(tls=tls)
    subscribe(server)
    txids = notify()

    deliver()
    assert "certificate verify failed" in Subscriber.objects.get().last_error
    assert server.requests == []

    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "cert"))
    skip_the_wait()
    deliver()
    assert server.txids == txids


def test_a_receiver_that_is_gone_is_paused_and_loses_nothing_by_a_move(receiver, notify):
    old, new = receiver(410), receiver()
    secret = subscribe(old)
    txids = notify(2)
    deliver()
    skip_the_wait()
    deliver()
    assert len(old.requests) == 1
    assert "Pushing fails for shop." in [check.summary for check in report()]

    subscribers.move("shop", new.url, actor="test")
    subscribers.resume("shop", actor="test")
    deliver()

    assert [verify(secret, request)["data"]["txid"] for request in new.requests] == txids


def test_an_event_whose_sender_died_is_sent_again_once_its_lease_is_over(receiver, notify):
    server = receiver()
    subscribe(server)
    txids = notify(2)
    dead = attempts.claim(Subscriber.objects.get().pk)

    deliver()
    assert server.requests == []
    for _ in ("the lease", "the backoff"):
        skip_the_wait()
        deliver()
    attempts.settle(*dead.receipt, attempts.Failure(attempts.GONE))

    assert server.txids == txids
    assert Subscriber.objects.values_list("enabled", "failures").get() == (True, 0)


def test_the_old_secret_signs_for_a_day_after_a_rotation(receiver, notify):
    server = receiver()
    old = subscribe(server)
    _, new = subscribers.rotate("shop", actor="test")
    notify()
    deliver()
    Subscriber.objects.update(rotated_at=F("rotated_at") - timedelta(days=1))
    notify()
    deliver()

    during, after = server.requests
    assert verify(old, during) == verify(new, during)
    assert verify(new, after)
    with pytest.raises(WebhookVerificationError):
        verify(old, after)


def test_a_lost_secret_key_stops_delivery_until_a_rotation(receiver, notify, settings):
    server = receiver()
    subscribe(server)
    notify()
    settings.SECRET_KEY = "another"

    deliver()
    assert "cannot be decrypted" in Subscriber.objects.get().last_error
    _, secret = subscribers.rotate("shop", actor="test")
    skip_the_wait()
    deliver()

    assert [verify(secret, request)["type"] for request in server.requests] == [
        "notification.failed"
    ]


def test_no_secret_is_stored_plainly_or_logged(receiver, notify, caplog):
    caplog.set_level("DEBUG")
    secret = subscribe(receiver(500)).removeprefix("whsec_")
    notify()

    deliver()

    assert "It answered 500" in caplog.text
    assert secret not in str(Subscriber.objects.values().get())
    for record in (caplog.text, str(list(AuditEntry.objects.values()))):
        assert secret not in record and "private-path" not in record


def test_a_saga_alarm_reaches_those_who_take_its_feed(receiver):
    def ask(ctx):
        raise Hold("Call the bank")

    saga = Saga("pushed", steps=[Step("ask", ask, nothing_to_undo="It only asks")])
    pager, billing = receiver(), receiver()
    secret = subscribe(pager, "pager")
    subscribe(billing, "billing", feeds=["notifications"])
    try:
        with Driver() as driver:
            saga.start(7, {})
            driver.drain()
    finally:
        registry.unregister(saga)

    deliver()
    deliver()

    [event] = [verify(secret, request) for request in pager.requests]
    assert (event["type"], event["data"]["run_id"]) == ("saga_alarm.held", "7")
    assert "Call the bank" in event["data"]["message"]
    assert billing.requests == []


def test_retention_waits_for_a_subscriber_until_it_is_removed(receiver):
    subscribe(receiver())
    assert Consumer.objects.get().name == "shop"

    subscribers.remove("shop", actor="test")

    assert not Consumer.objects.exists()


@pytest.mark.parametrize(
    "url",
    [
        "127.0.0.1/hook",
        "ftp://127.0.0.1/",
        "http://",
        "http://127.0.0.1:99999/",
        "http://user:hunter2@127.0.0.1/",
        "http://127.0.0.1/a\r\nHost: b",
    ],
)
def test_an_unusable_url_is_refused_without_being_quoted(url):
    with pytest.raises(InvalidInput) as refusal:
        subscribers.checked_url(url)
    assert "127.0.0.1" not in str(refusal.value)
