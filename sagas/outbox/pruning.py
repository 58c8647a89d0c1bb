"""Deletes old events and receipts, but none that a delivery still needs."""

from datetime import timedelta
from typing import Any

from django.db.models import Exists, OuterRef, QuerySet
from django.db.models.functions import Now

from sagas import conf
from sagas.models import Delivery, Event, Receipt
from sagas.outbox import subscribers

BATCH = 5000


def prune() -> None:
    settings = conf.get()
    if settings.retention is None:
        return
    cutoff = Now() - timedelta(seconds=settings.retention)
    owed = Delivery.objects.filter(event=OuterRef("pk"))
    for database in settings.outboxes:
        old = Event.objects.using(database).filter(created_at__lt=cutoff)
        _delete(old.filter(~Exists(owed), relayed=True))
    for database in {subscriber.using for subscriber in subscribers.declared.values()}:
        receipts = Receipt.objects.using(database).filter(created_at__lt=cutoff)
        _prune_receipts(receipts, settings.outboxes)


def _prune_receipts(receipts: QuerySet[Receipt], outboxes: tuple[str, ...]) -> None:
    last = 0
    while batch := list(receipts.filter(pk__gt=last).order_by("pk")[:BATCH]):
        last = batch[-1].pk
        # A worker may have died between a receipt's commit and the delivery's deletion.
        owed = Delivery.objects.filter(event__uid__in=[receipt.event_uid for receipt in batch])
        uids = owed.values_list("event__uid", flat=True)
        needed = {uid for database in outboxes for uid in uids.using(database)}
        spent = [receipt.pk for receipt in batch if receipt.event_uid not in needed]
        receipts.filter(pk__in=spent).delete()


def _delete(rows: QuerySet[Any]) -> None:
    while rows.filter(pk__in=rows.values("pk")[:BATCH]).delete()[0] == BATCH:
        pass
