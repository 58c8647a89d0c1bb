"""The same order with no orchestrator: each service reacts to the events of the others."""

from collections.abc import Callable

from coordinator_project.shop.models import Placement
from coordinator_project.shop.order import Design, Order
from coordinator_project.shop.services import delivery, payment, sms, stock
from sagas.outbox import Message, subscribe


def _on(
    design: Design, topics: str, service: str, call: Callable[[Order, str], object], step: str
) -> None:
    @subscribe(
        *topics.split(),
        name=f"{service}.{call.__name__}.{design}",
        using=service,
        where={"choreographed": True, "design": design},
    )
    def react(message: Message) -> None:
        call(Order.model_validate(message.payload), f"{message.key}-{step}")


_on("a", "order.placed", "stock", stock.reserve, "reserve")
_on("a", "stock.reserved", "payment", payment.charge, "charge")
_on("a", "payment.charged", "delivery", delivery.book, "book")
_on("a", "delivery.booked", "stock", stock.sell, "reserve")
_on("a", "stock.sold", "sms", sms.send, "notify")
_on("a", "delivery.refused", "payment", payment.refund, "charge")
_on("a", "payment.refused payment.refunded", "stock", stock.release, "reserve")

_on("b", "order.placed", "stock", stock.reserve, "reserve")
_on("b", "stock.reserved", "delivery", delivery.book, "book")
_on("b", "delivery.booked", "payment", payment.charge, "charge")
_on("b", "payment.charged", "stock", stock.sell, "reserve")
_on("b", "stock.sold", "sms", sms.send, "notify")
_on("b", "payment.refused", "delivery", delivery.cancel, "book")
_on("b", "delivery.refused delivery.cancelled", "stock", stock.release, "reserve")


@subscribe(
    "stock.sold",
    "stock.refused",
    "stock.released",
    name="storefront.close",
    where={"choreographed": True},
)
def close(message: Message) -> None:
    outcome = "confirmed" if message.topic == "stock.sold" else "cancelled"
    Placement.objects.filter(id=message.payload["id"]).update(outcome=outcome)
