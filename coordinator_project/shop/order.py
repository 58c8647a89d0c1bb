"""What a customer asks for."""

from typing import Annotated, Literal

from pydantic import BaseModel, Field

Design = Literal["a", "b"]
Amount = Annotated[int, Field(gt=0, lt=2**31)]


class Order(BaseModel, frozen=True, extra="forbid"):
    id: Amount
    price: Amount
    item: str = "kettle"
    quantity: Amount = 1
    # Design a takes the payment before it books the delivery, and design b after.
    design: Design = "b"
    choreographed: bool = False
    # Like a gateway's test cards, these choose the answers. A slow card is charged, and the
    # first answer never comes.
    card: Literal["good", "declined", "slow"] = "good"
    address: Literal["good", "unreachable"] = "good"

    @property
    def key(self) -> str:
        return f"order-{self.id}"
