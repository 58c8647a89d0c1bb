"""Ask a node without waiting for its answer."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")


def in_background(question: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> Future[T]:
    """Only for a question that changes nothing, since its answer may never be looked at."""
    pool = ThreadPoolExecutor(1)
    answer = pool.submit(question, *args, **kwargs)
    pool.shutdown(wait=False)
    return answer
