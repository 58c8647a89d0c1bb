from coordinator_project.shop.models import Booking
from coordinator_project.shop.order import Order
from coordinator_project.shop.services.ledger import Ledger

ledger = Ledger("delivery", Booking)


def book(order: Order, key: str) -> bool:
    state = "refused" if order.address == "unreachable" else "booked"
    return (state if ledger.enter(order, key, state) else ledger.state(key)) == "booked"


def cancel(order: Order, key: str) -> None:
    ledger.undo(order, key, "booked", "cancelled")
