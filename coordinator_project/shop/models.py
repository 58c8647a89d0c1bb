from django.db import models


class Placement(models.Model):
    """The storefront's record of an order."""

    id = models.BigIntegerField(primary_key=True)
    details = models.JSONField()
    outcome = models.TextField(default="")  # of a choreographed order; a saga knows its own


class Item(models.Model):
    name = models.TextField(primary_key=True)
    available = models.PositiveIntegerField()


class Entry(models.Model):
    """A service's answer to one idempotency key.

    Besides each service's own states there is `refused`, and `void`: the undo came first, so
    that the call itself, should it still arrive, does nothing.
    """

    key = models.TextField(primary_key=True)
    order_id = models.BigIntegerField()
    state = models.TextField()

    class Meta:
        abstract = True


class Reservation(Entry):
    """`reserved`, then `sold` or `released`."""

    item = models.TextField()
    quantity = models.PositiveIntegerField()


class Charge(Entry):
    """`charged`, and perhaps `refunded`."""

    amount = models.PositiveBigIntegerField()


class Booking(Entry):
    """`booked`, and perhaps `cancelled`."""


class Text(Entry):
    """`sent`."""
