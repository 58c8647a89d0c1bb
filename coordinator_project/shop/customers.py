"""Orders whose failures are spread evenly, so that every count is exact."""

from collections.abc import Iterator
from fractions import Fraction
from itertools import count

from coordinator_project.shop.order import Order


def orders(ids: range, like: Order, declined: Fraction, unreachable: Fraction) -> Iterator[Order]:
    """Each share is of the orders that reach that step."""
    gates = [
        (_evenly(declined), {"card": "declined"}),
        (_evenly(unreachable), {"address": "unreachable"}),
    ]
    if like.design == "b":
        gates.reverse()
    for number in ids:
        fault = next((fault for fails, fault in gates if next(fails)), {})
        yield like.model_copy(update={"id": number, **fault})


def _evenly(share: Fraction) -> Iterator[bool]:
    """Of the first n, exactly floor(n * share) are true."""
    top, bottom = share.as_integer_ratio()
    return ((n + 1) * top // bottom > n * top // bottom for n in count())
