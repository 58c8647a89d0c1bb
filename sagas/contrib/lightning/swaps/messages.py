"""What a user and a provider tell each other. Neither believes any of it."""

from typing import Annotated

from pydantic import AfterValidator, Field, StrictInt, StringConstraints

from sagas.contrib.lightning.inputs import MAX_SAT, Bolt11, Input
from txcoord.signing import crypto

LAST_HEIGHT = 499_999_999  # A lock time above this is a date.


def _on_the_curve(key: str) -> str:
    if not crypto.is_public_key(bytes.fromhex(key)):
        raise ValueError("is not a point on the curve")
    return key


Hash = Annotated[str, StringConstraints(to_lower=True, pattern="^[0-9a-fA-F]{64}$")]
PublicKey = Annotated[
    str,
    StringConstraints(to_lower=True, pattern="^0[23][0-9a-fA-F]{64}$"),
    AfterValidator(_on_the_curve),
]
Sat = Annotated[StrictInt, Field(gt=0, le=MAX_SAT)]
Height = Annotated[StrictInt, Field(gt=0, le=LAST_HEIGHT)]


class ForwardRequest(Input):
    """Pay my invoice, and I will lock coins for you."""

    invoice: Bolt11
    refund_key: PublicKey


class ReverseRequest(Input):
    """Lock this amount for me, and I will pay your invoice."""

    payment_hash: Hash
    claim_key: PublicKey
    amount_sat: Sat


class Offer(Input):
    key: PublicKey  # the provider's
    script: Annotated[str, StringConstraints(to_lower=True, max_length=1000)]
    amount_sat: Sat  # exactly what the lockup pays
    lock_by: Height  # the last block that the lockup may be in
    timeout: Height
    invoice: Bolt11 | None = None  # of a reverse swap
