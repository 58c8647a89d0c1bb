"""Takes orders and shows their state. It needs none of the services to be up."""

from django.db import transaction

from coordinator_project.shop.models import Placement
from coordinator_project.shop.orchestration import SAGAS
from coordinator_project.shop.order import Order
from sagas import State
from sagas.outbox import publish


@transaction.atomic
def place(*orders: Order) -> None:
    """Store new orders and start their work, as one commit."""
    Placement.objects.bulk_create(
        Placement(id=order.id, details=order.model_dump()) for order in orders
    )
    for order in orders:
        if order.choreographed:
            publish("order.placed", order.key, order.model_dump())
        else:
            SAGAS[order.design].start(order.id, order)


def state_of(order_id: int) -> str:
    """`pending`, `confirmed` or `cancelled`; or `resolved` where a person closed the run."""
    placement = Placement.objects.get(id=order_id)
    order = Order.model_validate(placement.details)
    if order.choreographed:
        return placement.outcome or "pending"
    status = SAGAS[order.design].get(order.id).status()
    final = {
        State.COMPLETED: "confirmed",
        State.COMPENSATED: "cancelled",
        State.RESOLVED: "resolved",
    }
    return final.get(status.state) or status.label or "pending"
