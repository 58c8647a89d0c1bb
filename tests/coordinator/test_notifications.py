"""Each consumer sees every notification, in order, until it acknowledges it."""

from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from threading import Event

import pytest
from django.db import connection, transaction
from django.utils import timezone

from txcoord.engine.notifications import Notes
from txcoord.models import ChainState, Consumer, Notification


def ack_all(coordinator, consumer):
    notes = coordinator.pending(consumer)
    for note in notes:
        coordinator.ack(note.id, consumer)
    return [(note.kind, note.txid) for note in notes]


def test_each_consumer_has_its_own_pending_list(story, coordinator):
    story.submit(rate=50)
    story.settle()
    story.mine()
    first, second = coordinator.pending("billing")
    coordinator.ack(second.id, "billing")
    coordinator.ack(second.id, " Billing ")
    story.mine()
    assert coordinator.pending("billing") == [first] and coordinator.backlog("billing") == 1
    assert coordinator.pending("audit") == [first, second]


def test_an_acknowledged_one_can_be_redelivered(story, coordinator):
    story.submit(rate=50)
    story.settle()
    [note] = coordinator.pending()
    coordinator.ack(note.id)
    story.mine()
    assert Consumer.objects.get().floor == note.id
    coordinator.redeliver(note.id)
    assert [each.kind for each in coordinator.pending()] == ["in_mempool", "confirmed"]


def test_one_that_commits_late_is_not_passed_over(story, coordinator):
    slow = story.submit(not_before=10_000)
    story.settle()
    cancelled, may_commit = Event(), Event()

    def cancel_slowly():
        with transaction.atomic():
            coordinator.cancel(slow.txid)
            cancelled.set()
            may_commit.wait(120)
        connection.close()

    with ThreadPoolExecutor() as pool:
        late = pool.submit(cancel_slowly)
        cancelled.wait(120)
        try:
            quick = story.submit(rate=50)
            story.settle()
            assert ack_all(coordinator, "billing") == [("in_mempool", quick.txid)]
            story.mine()
        finally:
            may_commit.set()
    late.result()
    assert ack_all(coordinator, "billing") == [("failed", slow.txid), ("confirmed", quick.txid)]


def test_a_change_of_state_does_not_commit_without_its_notification(story, chain, monkeypatch):
    def fail(notes):
        raise ZeroDivisionError

    tx = story.submit(rate=50)
    story.settle()
    chain.mine()
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Notes, "about", lambda notes, *_, **__: patch.setattr(Notes, "store", fail))
        story.coordinator.tick()
    assert story.state(tx) == "in_mempool"
    story.settle()
    assert story.kinds(tx) == ["in_mempool", "confirmed"]


def test_a_condition_is_told_once_for_each_block_hash(story, coordinator, chain):
    tx = story.submit(rate=50)
    story.settle()
    chain.mine_only()
    story.settle()
    coordinator.cancel(tx.txid), coordinator.cancel(tx.txid)
    chain.rpc("invalidateblock", chain.rpc("getbestblockhash"))
    chain.mine_only()
    story.settle()
    coordinator.cancel(tx.txid)
    assert [note.height for note in story.notes("cancel_refused")] == [chain.height] * 2


@pytest.mark.txcoord(RETENTION_BLOCKS=2)
def test_old_ones_are_removed_only_when_every_consumer_has_acknowledged(story, coordinator):
    coordinator.cancel(story.submit().txid)
    story.settle()
    story.mine(3)
    coordinator.pending("slow")
    assert len(ack_all(coordinator, "quick")) == 2
    story.mine(3)
    [_, last] = coordinator.pending("slow")
    ack_all(coordinator, "slow")
    story.mine(3)
    assert not Notification.objects.exists()
    coordinator.ack(last.id, "slow")


def test_a_restored_database_does_not_draw_an_id_again(story, coordinator):
    story.submit(rate=50)
    story.settle()
    [kept] = coordinator.pending()
    story.submit(rate=50)
    story.settle()
    [_, lost] = coordinator.pending()

    Notification.objects.filter(id=lost.id).delete()
    ChainState.objects.update(last_pass_at=timezone.now() - timedelta(hours=1))
    with connection.cursor() as cursor:
        cursor.execute("SELECT setval('txcoord_notification_id_seq', %s)", [kept.id])
    story.mine()
    assert min(note.id for note in story.notes("confirmed")) > lost.id
