"""What the user's two sagas share."""

from pydantic import Field, StrictInt

from sagas import Refused
from sagas.contrib.lightning.inputs import MAX_SAT, Input
from sagas.contrib.lightning.nodes import get_node
from sagas.contrib.lightning.swaps import rules
from sagas.contrib.lightning.swaps.conf import load_terms
from sagas.contrib.lightning.swaps.messages import Sat
from sagas.contrib.lightning.swaps.providers import get_provider
from txcoord import InvalidInput
from txcoord.conf import load_settings
from txcoord.rawtx import script_of


class SwapOrder(Input):
    amount_sat: Sat
    max_fee_sat: StrictInt = Field(ge=0, le=MAX_SAT)
    destination: str | None = Field(default=None, min_length=1)  # default: the node's wallet
    provider: str = "default"
    node: str = "default"


def validate(order: SwapOrder) -> None:
    terms = load_terms()
    terms.seeds()
    get_node(order.node)
    get_provider(order.provider)
    try:
        rules.check_amount(terms, order.amount_sat)
        if order.destination:
            script_of(order.destination, load_settings().network)
    except (Refused, InvalidInput) as error:
        raise ValueError(str(error)) from None
