from collections import Counter
from fractions import Fraction
from itertools import count

import pytest

from coordinator_project.shop import audit, customers, storefront
from coordinator_project.shop.models import Item
from coordinator_project.shop.orchestration import SAGAS
from coordinator_project.shop.order import Order
from coordinator_project.shop.services import delivery, payment, stock
from sagas.outbox import history
from sagas.outbox.testing import deliver_all
from sagas.testing import World, verify
from tests.shop.databases import all_databases

pytestmark = all_databases

FULFILLED = {"stock": "sold", "payment": "charged", "delivery": "booked", "sms": "sent"}


@pytest.fixture(autouse=True)
def kettles(db):
    Item.objects.create(name="kettle", available=100)


def available():
    return Item.objects.get().available


@pytest.mark.parametrize("choreographed", [False, True])
@pytest.mark.parametrize(
    ("design", "details", "events"),
    [
        ("a", {}, "stock.reserved payment.charged delivery.booked stock.sold sms.sent"),
        ("b", {}, "stock.reserved delivery.booked payment.charged stock.sold sms.sent"),
        ("a", {"quantity": 101}, "stock.refused"),
        ("b", {"item": "unknown"}, "stock.refused"),
        ("a", {"card": "declined"}, "stock.reserved payment.refused stock.released"),
        ("b", {"address": "unreachable"}, "stock.reserved delivery.refused stock.released"),
        (
            "a",
            {"address": "unreachable"},
            "stock.reserved payment.charged delivery.refused payment.refunded stock.released",
        ),
        (
            "b",
            {"card": "declined"},
            "stock.reserved delivery.booked payment.refused delivery.cancelled stock.released",
        ),
    ],
)
def test_both_styles_take_an_order_the_same_way(driver, choreographed, design, details, events):
    order = Order(id=981, price=800, design=design, choreographed=choreographed, **details)
    storefront.place(order)
    assert storefront.state_of(981) == "pending"

    driver.drain()
    deliver_all()

    topics = [event.topic for event in history("order-981")]
    assert topics == ["order.placed"] * choreographed + events.split()
    assert audit.books(981) == dict(topic.split(".") for topic in events.split())
    assert storefront.state_of(981) == ("cancelled" if details else "confirmed")
    assert choreographed or SAGAS[design].get(981).status().label == storefront.state_of(981)
    assert available() == (100 if details else 99)


def test_a_payment_that_times_out_after_charging_is_charged_once_and_keeps_its_stock(
    driver, monkeypatch
):
    def no_answer(seconds):
        raise TimeoutError

    monkeypatch.setattr(payment.time, "sleep", no_answer)
    storefront.place(Order(id=1, price=800, design="a", card="slow"))

    driver.drain()
    assert audit.books(1) == {"stock": "reserved", "payment": "charged"}
    assert storefront.state_of(1) == "pending"

    driver.skip(1)
    assert audit.books(1) == FULFILLED
    assert available() == 99


def test_a_call_that_arrives_after_its_undo_does_nothing():
    order = Order(id=1, price=800)
    for undo in (stock.release, payment.refund, delivery.cancel):
        undo(order, "key")

    assert [call(order, "key") for call in (stock.reserve, payment.charge, delivery.book)] == [
        False
    ] * 3
    assert available() == 100
    assert audit.undone(range(1, 2)) == {"compensations": 0, "refunds": 0, "refunded": 0}


def test_a_repeat_of_the_reservation_that_took_the_last_item_still_succeeds():
    order = Order(id=1, price=800, quantity=100)

    assert [stock.reserve(order, key) for key in ("first", "first", "other")] == [True, True, False]
    assert available() == 0


@pytest.mark.parametrize("design", "ab")
def test_the_kit_finds_no_fault_in_the_shop(design):
    ids = count(1)
    standing = {"reserved", "sold", "charged", "booked", "sent"}

    def world(run_id):
        order = Order(id=next(ids), price=800, design=design)

        def observe():
            books = audit.books(order.id)
            return {"available": available()} | {
                service: sum(word in standing for word in books.get(service, "").split())
                for service in FULFILLED
            }

        return World(input=order, observe=observe)

    verify(SAGAS[design], world).raise_for_problems()


@pytest.mark.parametrize(("design", "declined", "unreachable"), [("a", 300, 97), ("b", 297, 100)])
def test_failures_are_exact_shares_of_the_orders_that_reach_the_step(design, declined, unreachable):
    like = Order(id=1, price=800, design=design)
    orders = customers.orders(range(1, 10_001), like, Fraction(3, 100), Fraction(1, 100))

    assert Counter((order.card, order.address) for order in orders) == {
        ("declined", "good"): declined,
        ("good", "unreachable"): unreachable,
        ("good", "good"): 10_000 - declined - unreachable,
    }
