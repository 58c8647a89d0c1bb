"""What the services' own tables say, whatever the sagas believe."""

from django.db.models import Count, Sum

from coordinator_project.shop.models import Booking, Charge, Reservation, Text


def undone(orders: range) -> dict[str, int]:
    """How many effects were taken back for the orders with these ids, and how much money."""
    among = {"order_id__gte": orders.start, "order_id__lt": orders.stop}
    refunds = Charge.objects.filter(state="refunded", **among).aggregate(
        refunds=Count("*"), refunded=Sum("amount", default=0)
    )
    released = Reservation.objects.filter(state="released", **among).count()
    cancelled = Booking.objects.filter(state="cancelled", **among).count()
    return {"compensations": released + cancelled + refunds["refunds"], **refunds}


def books(order_id: int) -> dict[str, str]:
    """Each service's record of one order."""
    tables = {"stock": Reservation, "payment": Charge, "delivery": Booking, "sms": Text}
    records = {
        service: table._default_manager.filter(order_id=order_id).values_list("state", flat=True)
        for service, table in tables.items()
    }
    return {service: " and ".join(states) for service, states in records.items() if states}
