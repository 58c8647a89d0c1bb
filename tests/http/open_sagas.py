from contextlib import contextmanager

from pydantic import BaseModel

from sagas import Saga, Step, WaitForSignal, registry


class Parcel(BaseModel):
    weight: int
    password: str = ""


@contextmanager
def parcels():
    """The saga `parcel`, which is open to HTTP, and `vault`, which is not."""
    steps = [
        Step("pack", lambda ctx: {"preimage": "private"}, nothing_to_undo="It is only a box"),
        WaitForSignal("collected"),
    ]
    declared = [
        Saga("parcel", input=Parcel, http=True, steps=steps, output=lambda r: r["collected"]),
        Saga("vault", input=Parcel, steps=steps),
    ]
    try:
        yield declared
    finally:
        for saga in declared:
            registry.unregister(saga)
