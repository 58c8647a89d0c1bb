import time

from coordinator_project.shop.models import Charge
from coordinator_project.shop.order import Order
from coordinator_project.shop.services.ledger import Ledger

ledger = Ledger("payment", Charge)

SLOW_ANSWER_SECONDS = 15


def charge(order: Order, key: str) -> bool:
    state = "refused" if order.card == "declined" else "charged"
    if not ledger.enter(order, key, state, amount=order.price):
        return is_charged(key)
    if order.card == "slow":
        time.sleep(SLOW_ANSWER_SECONDS)
    return state == "charged"


def is_charged(key: str) -> bool:
    return ledger.state(key) == "charged"


def refund(order: Order, key: str) -> None:
    ledger.undo(order, key, "charged", "refunded", amount=0)
