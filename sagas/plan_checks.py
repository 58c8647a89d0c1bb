"""System checks of the declared plans and subscribers."""

from collections.abc import Iterator
from typing import Any

from django.core import checks
from django.db import connections

from sagas import conf, planning, registry
from sagas.outbox import subscribers
from sagas.saga import Saga


@checks.register("sagas")
def plans_can_be_undone(**_: Any) -> list[checks.CheckMessage]:
    return [fault for saga in registry.declared() for fault in faults(saga)]


def faults(saga: Saga[Any]) -> Iterator[checks.CheckMessage]:
    where = f"{saga.name} version {saga.version}"
    for entry in saga.steps:
        for step in entry.branches or [entry]:
            if not (step.compensate or step.nothing_to_undo or step.irreversible):
                yield checks.Error(
                    f"Step {step.name!r} has no compensation and gives no reason.",
                    hint="Add compensate=, nothing_to_undo='why' or irreversible='why'.",
                    obj=where,
                    id="sagas.E001",
                )
    for step, refused in planning.stranded(saga):
        yield checks.Error(
            f"Step {step.name!r} cannot be undone ({step.irreversible}), yet {refused.name!r} "
            "may be refused once it is done.",
            hint=f"Move {step.name!r} after {refused.name!r}, make it a pivot, or give "
            f"{refused.name!r} recovery='forward'.",
            obj=where,
            id="sagas.E002",
        )


@checks.register("sagas")
def outboxes_and_inboxes_have_databases(**_: Any) -> list[checks.CheckMessage]:
    users = [("SAGAS['OUTBOXES']", alias) for alias in conf.get().outboxes]
    users += [(f"Subscriber {s.name!r}", s.using) for s in subscribers.declared.values()]
    return [
        checks.Error(
            f"{user} names {alias!r}, which is no PostgreSQL database in DATABASES.",
            hint=f"The aliases are {', '.join(connections)}.",
            id="sagas.E003",
        )
        for user, alias in users
        if alias not in connections or connections[alias].vendor != "postgresql"
    ]
