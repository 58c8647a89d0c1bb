"""Log records that say which run they are about."""

import logging
from contextvars import ContextVar

logger = logging.getLogger("sagas")
current: ContextVar[tuple[str, str, str] | None] = ContextVar("sagas.logs", default=None)


def fields(saga: str, run_id: str, step: str) -> dict[str, str]:
    return {"saga": saga, "saga_id": run_id, "saga_step": step}


class SagaFilter(logging.Filter):
    """Adds `saga`, `saga_id` and `saga_step` to the records that are made while a step runs."""

    def filter(self, record: logging.LogRecord) -> bool:
        if running := current.get():
            for name, value in fields(*running).items():
                record.__dict__.setdefault(name, value)
        return True


logger.addFilter(SagaFilter())
