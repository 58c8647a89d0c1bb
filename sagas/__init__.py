"""Durable sagas on Celery chains. Importing this package needs no Django setup."""

from sagas.context import Context
from sagas.errors import SagaError
from sagas.nested import Child, Parallel
from sagas.outcomes import Abandon, Finish, Hold, NotYet, Refused
from sagas.saga import Saga
from sagas.status import State, Status
from sagas.steps import Retry, Step
from sagas.waits import Sleep, WaitForSignal

__all__ = [
    "Abandon",
    "Child",
    "Context",
    "Finish",
    "Hold",
    "NotYet",
    "Parallel",
    "Refused",
    "Retry",
    "Saga",
    "SagaError",
    "Sleep",
    "State",
    "Status",
    "Step",
    "WaitForSignal",
]
