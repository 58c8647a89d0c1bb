"""How much of some work is spent in calls to the node and to the database."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

from django.db import connection

from txcoord.node import Rpc


@contextmanager
def waits() -> Iterator[dict[str, float]]:
    """Milliseconds by service. The node's include decoding its replies, and may overlap."""
    waited = {"node": 0.0, "database": 0.0}

    def timed(service: str, call: Callable[..., Any]) -> Callable[..., Any]:
        def wrapper(*args: Any) -> Any:
            start = time.perf_counter()
            try:
                return call(*args)
            finally:
                waited[service] += (time.perf_counter() - start) * 1000

        return wrapper

    with (
        patch.object(Rpc, "try_batch", timed("node", Rpc.try_batch)),
        connection.execute_wrapper(timed("database", lambda execute, *args: execute(*args))),
    ):
        yield waited
