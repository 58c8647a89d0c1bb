"""The Celery tasks of choreography. Each may run twice, late or never."""

from celery import shared_task

from sagas import conf
from sagas.outbox import inbox, pruning, subscribers
from sagas.outbox.relay import Parcel, relay, sparing


@shared_task(name="sagas.relay", ignore_result=True)
def relay_all() -> None:
    for database in conf.get().outboxes:
        _send(database)


@shared_task(name="sagas.deliver", ignore_result=True)
def deliver(database: str, delivery: int, subscriber: str) -> None:
    if key := inbox.deliver(Parcel(database, delivery, subscriber)):
        # What the subscriber published, and what waited behind this event, need not wait for beat.
        for outbox in {database, subscribers.declared[subscriber].using}:
            if outbox in conf.get().outboxes:
                _send(outbox, key)


@shared_task(name="sagas.prune_events", ignore_result=True)
def prune_events() -> None:
    pruning.prune()


def _send(database: str, key: str | None = None) -> None:
    with sparing(f"The relay of database {database!r}"):
        for parcel in relay(database, key):
            subscriber = subscribers.declared.get(parcel.subscriber)
            deliver.apply_async(parcel, queue=subscriber.queue if subscriber else None)
