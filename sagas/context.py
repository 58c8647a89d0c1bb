"""What a step, a lookup or a compensation is called with."""

import logging
from copy import deepcopy
from functools import cached_property
from typing import TYPE_CHECKING, Any, Generic, TypeVar, cast

from sagas import logs
from sagas.values import MAX_FACTS_BYTES, checked_name, clipped, storable

if TYPE_CHECKING:
    from sagas.engine.lease import Lease

T = TypeVar("T")


class Context(Generic[T]):
    def __init__(self, lease: "Lease") -> None:
        self.lease = lease  # for the engine's own steps
        now = lease.progress
        self.saga: str = lease.saga.name
        self.id: str = lease.run_id
        self.step: str = now.step
        self.compensating: bool = now.compensating
        self.step_key = f"{self.saga}-{self.id}-{self.step}"
        self.key = f"{self.step_key}.undo" if now.compensating else self.step_key
        self.attempt: int = now.failures + 1
        self.waited: float = lease.waited
        self.word: str | None = now.word
        self.cancelled: bool = lease.cancelled
        self.reason: str = now.reason
        self.code: str = now.code

    @cached_property
    def input(self) -> T:
        return cast(T, self.lease.saga.codec.decode(self.lease.input))

    @cached_property
    def results(self) -> dict[str, Any]:
        """The results of the finished steps, by name."""
        return deepcopy(self.lease.progress.results)

    @property
    def memo(self) -> dict[str, Any]:
        """All that this run has asked to remember."""
        return deepcopy(self.lease.memo)

    @property
    def log(self) -> "logging.LoggerAdapter[logging.Logger]":
        return logging.LoggerAdapter(logs.logger, logs.fields(self.saga, self.id, self.step))

    def remember(self, **values: Any) -> None:
        """Commit an intent before its effect. Ends the attempt if its lease has gone."""
        self.lease.remember(storable(self.lease.memo | values, "The run's memo"))

    def signals(self, name: str) -> list[Any]:
        """The payloads of the run's signals of this name, oldest first."""
        return self.lease.signals(name)

    def show(self, label: str | None = None, **facts: Any) -> None:
        """Set the run's public label and facts, with this attempt's record. None removes one."""
        shown = self.lease.shown
        merged = shown.get("facts", self.lease.progress.facts) | facts
        kept = {name: fact for name, fact in merged.items() if fact is not None}
        shown["facts"] = storable(kept, "The run's facts", MAX_FACTS_BYTES)
        if label is not None:
            shown["label"] = clipped(label)

    def alarm(self, kind: str, message: str) -> None:
        """Call a person, with this attempt's record, and carry on."""
        self.lease.alarms[checked_name(kind, "alarm")] = message
