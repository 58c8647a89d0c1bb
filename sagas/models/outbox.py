"""The tables of choreography. Each database that publishes or subscribes has its own three."""

from django.db import models
from django.db.models.functions import Now


class Event(models.Model):
    """A fact that a service committed together with its own change."""

    # Row ids repeat between databases and after a restore; an inbox needs one that never does.
    uid = models.UUIDField()
    topic = models.TextField()
    key = models.TextField()
    payload = models.JSONField()
    # A flag for each row and no cursor: a row that commits late has an id below those relayed.
    relayed = models.BooleanField(db_default=False)
    created_at = models.DateTimeField(db_default=Now())

    class Meta:
        default_permissions = ("view",)
        indexes = [
            models.Index(fields=["key"], name="sagas_event_key"),
            models.Index(fields=["created_at"], name="sagas_event_age"),
            models.Index(fields=["id"], condition=models.Q(relayed=False), name="sagas_event_new"),
        ]

    def __str__(self) -> str:
        return f"{self.topic} of {self.key}"


class Delivery(models.Model):
    """An event that one subscriber has yet to handle. The row goes once it has."""

    event = models.ForeignKey(Event, models.DO_NOTHING, related_name="deliveries")
    subscriber = models.TextField()
    key = models.TextField()
    sends = models.PositiveIntegerField(db_default=0)
    failures = models.PositiveIntegerField(db_default=0)
    error = models.TextField(db_default="")
    due_at = models.DateTimeField(db_default=Now())

    class Meta:
        default_permissions = ()
        indexes = [
            models.Index(fields=["due_at"], name="sagas_delivery_due"),
            models.Index(fields=["key", "subscriber", "event"], name="sagas_delivery_order"),
        ]


class Receipt(models.Model):
    """The inbox: proof, committed with a subscriber's writes, that it has handled an event."""

    subscriber = models.TextField()
    event_uid = models.UUIDField()
    created_at = models.DateTimeField(db_default=Now())

    class Meta:
        default_permissions = ()
        constraints = [
            models.UniqueConstraint(fields=["event_uid", "subscriber"], name="sagas_receipt_once")
        ]
        indexes = [models.Index(fields=["created_at"], name="sagas_receipt_age")]
