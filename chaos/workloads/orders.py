"""Shop orders in both designs, orchestrated and choreographed."""

import random
from collections.abc import Iterator

from django.db import IntegrityError

from chaos.workloads.application import Application
from coordinator_project.shop import audit, storefront
from coordinator_project.shop.models import Charge, Item, Placement
from coordinator_project.shop.order import Order

STOCK = 1_000_000
SOLD = {"stock": "sold", "payment": "charged", "delivery": "booked", "sms": "sent"}
UNDONE = {
    ("a", "declined"): {"stock": "released", "payment": "refused"},
    ("a", "unreachable"): {"stock": "released", "payment": "refunded", "delivery": "refused"},
    ("b", "declined"): {"stock": "released", "delivery": "cancelled", "payment": "refused"},
    ("b", "unreachable"): {"stock": "released", "delivery": "refused"},
}
FAULTS: tuple[dict[str, str], ...] = ({}, {"card": "declined"}, {"address": "unreachable"})


class Orders:
    def __init__(self, app: Application, rng: random.Random) -> None:
        self._app, self._rng = app, rng
        self.orders: list[Order] = []
        self._ended: set[int] = set()
        Item.objects.create(name="kettle", available=STOCK)

    def offer(self) -> None:
        order = Order(
            id=len(self.orders) + 1,
            price=self._rng.randint(100, 900),
            quantity=self._rng.randint(1, 3),
            design=self._rng.choice(["a", "b"]),
            choreographed=self._rng.random() < 0.3,
        ).model_copy(update=self._rng.choices(FAULTS, [4, 1, 1])[0])
        self.orders.append(order)
        self._app.ask(lambda: _place(order))

    def is_done(self) -> bool:
        for order in self.orders:
            if order.id not in self._ended and next(_problems(order), None):
                return False
            self._ended.add(order.id)
        return True

    def audit(self) -> Iterator[str]:
        for order in self.orders:
            for problem in _problems(order):
                yield f"Order {order.id} {problem}."
        sold = [order for order in self.orders if _books_due(order) is SOLD]
        left, due = Item.objects.get().available, STOCK - sum(order.quantity for order in sold)
        if left != due:
            yield f"{left} kettles are in stock, and {due} should be."
        taken = sum(Charge.objects.filter(state="charged").values_list("amount", flat=True))
        if taken != (due := sum(order.price for order in sold)):
            yield f"Customers were charged {taken}, and owe {due}."


def _place(order: Order) -> None:
    try:
        storefront.place(order)
    except IntegrityError:
        if not Placement.objects.filter(id=order.id).exists():  # else only the reply was lost
            raise


def _books_due(order: Order) -> dict[str, str]:
    """Faults may delay an order. Only its card and its address decide how it ends."""
    flaw = order.card if order.card != "good" else order.address
    return UNDONE.get((order.design, flaw), SOLD)


def _problems(order: Order) -> Iterator[str]:
    due = _books_due(order)
    if (books := audit.books(order.id)) != due:
        yield f"stands in the services as {books}, and should as {due}"
    if not Placement.objects.filter(id=order.id).exists():
        yield "was accepted and then lost"
    elif (shown := storefront.state_of(order.id)) != ("confirmed" if due is SOLD else "cancelled"):
        yield f"is shown as {shown}"
