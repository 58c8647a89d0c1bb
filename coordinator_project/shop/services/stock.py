from django.db import connections, transaction

from coordinator_project.shop.models import Item, Reservation
from coordinator_project.shop.order import Order
from coordinator_project.shop.services.ledger import Ledger

ledger = Ledger("stock", Reservation)


def reserve(order: Order, key: str) -> bool:
    with transaction.atomic("stock"):
        taken = _adjust(order.item, -order.quantity)
        state = "reserved" if taken else "refused"
        if ledger.enter(order, key, state, item=order.item, quantity=order.quantity):
            return taken
        if taken:  # a repeat: the first call has had its share
            _adjust(order.item, order.quantity)
        return ledger.state(key) in ("reserved", "sold")


def release(order: Order, key: str) -> None:
    with transaction.atomic("stock"):
        # The item's lock comes before the reservation's, as in `reserve`, so they cannot deadlock.
        Item.objects.select_for_update().filter(name=order.item).first()
        if ledger.undo(order, key, "reserved", "released", item=order.item, quantity=0):
            _adjust(order.item, order.quantity)


def sell(order: Order, key: str) -> None:
    ledger.move(order, key, "reserved", "sold")


def _adjust(item: str, change: int) -> bool:
    with connections["stock"].cursor() as cursor:
        cursor.execute(
            "UPDATE shop_item SET available = available + %(change)s"
            " WHERE name = %(item)s AND available + %(change)s >= 0",
            {"item": item, "change": change},
        )
        return bool(cursor.rowcount)
