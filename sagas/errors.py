"""What a caller of the engine may catch."""


class SagaError(Exception):
    """The base of every error that the engine raises."""


class InvalidPlan(SagaError):
    """A declaration cannot be run."""


class InvalidInput(SagaError):
    """An id, input, payload or result is refused. Nothing was stored."""


class TooLarge(InvalidInput):
    """A value is past a limit of size, nesting or number."""


class InputConflict(SagaError):
    """The id or key was used before with another value."""


class UnknownSaga(SagaError):
    """No saga of this name is declared."""


class UnknownRun(SagaError):
    """The saga has no run with this id."""


class NotAllowed(SagaError):
    """The run's state does not allow the request."""


class WaitTimeout(SagaError):
    """The caller's patience ran out. The run goes on."""


class RunFailed(SagaError):
    """The run has no result: it was compensated or resolved."""
