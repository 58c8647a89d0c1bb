"""The order as a saga: the plan stands in one place."""

from dataclasses import replace

from coordinator_project.shop.order import Design, Order
from coordinator_project.shop.services import delivery, payment, sms, stock
from sagas import Context, Refused, Retry, Saga, Step

PATIENT = Retry(attempts=1000, max_delay=15)  # rides out four hours without a service


def reserve_stock(ctx: Context[Order]) -> str:
    if not stock.reserve(ctx.input, ctx.key):
        ctx.show("cancelled")
        raise Refused(f"Too few of {ctx.input.item!r} are in stock.", code="out_of_stock")
    return ctx.key


def release_stock(ctx: Context[Order]) -> None:
    stock.release(ctx.input, ctx.step_key)
    ctx.show("cancelled")


def charge_card(ctx: Context[Order]) -> str:
    if not payment.charge(ctx.input, ctx.key):
        raise Refused("The card was declined.", code="declined")
    return ctx.key


def find_charge(ctx: Context[Order]) -> str | None:
    return ctx.key if payment.is_charged(ctx.key) else None


def book_delivery(ctx: Context[Order]) -> str:
    if not delivery.book(ctx.input, ctx.key):
        raise Refused("No courier serves the address.", code="unreachable")
    return ctx.key


reserve: Step[Order] = Step(
    "reserve",
    reserve_stock,
    compensate=release_stock,
    blocks_late_effect=True,
    retry=PATIENT,
    label="pending",
)
charge: Step[Order] = Step(
    "charge",
    charge_card,
    compensate=lambda ctx: payment.refund(ctx.input, ctx.step_key),
    lookup=find_charge,
    blocks_late_effect=True,
    timeout=5,
    retry=PATIENT,
    failure_rate=0.03,
    undo_cost=800,
)
book: Step[Order] = Step(
    "book",
    book_delivery,
    compensate=lambda ctx: delivery.cancel(ctx.input, ctx.step_key),
    blocks_late_effect=True,
    retry=PATIENT,
    failure_rate=0.01,
)
sell: Step[Order] = Step(
    "sell",
    lambda ctx: stock.sell(ctx.input, ctx.results["reserve"]),
    irreversible="Sold stock leaves the warehouse",
    retry=PATIENT,
    label="confirmed",
)
notify: Step[Order] = Step(
    "notify",
    lambda ctx: sms.send(ctx.input, ctx.key),
    irreversible="An SMS cannot be unsent",
    retry=PATIENT,
)

SAGAS: dict[Design, Saga[Order]] = {
    "a": Saga(
        "order_pay_first",
        input=Order,
        fused=True,
        steps=[reserve, charge, replace(book, pivot=True), sell, notify],
    ),
    # The step that is dearest to undo comes last, so nobody is charged and then refunded.
    "b": Saga(
        "order",
        input=Order,
        fused=True,
        steps=[reserve, book, replace(charge, pivot=True), sell, notify],
    ),
}
