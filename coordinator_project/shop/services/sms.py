from coordinator_project.shop.models import Text
from coordinator_project.shop.order import Order
from coordinator_project.shop.services.ledger import Ledger

ledger = Ledger("sms", Text)


def send(order: Order, key: str) -> None:
    ledger.enter(order, key, "sent")
