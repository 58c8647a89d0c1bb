"""Finds the runs that this code could not carry on."""

from django.db.models import Count, Q

from sagas import registry
from sagas.models import Run
from sagas.status import State

NAMED = 10


def stranded() -> list[str]:
    """One message for each version that runs still need and this code lacks."""
    # A completed child is needed too: its parent may yet have it compensated.
    needed = Run.objects.filter(branch="").filter(
        Q(finished_at=None) | Q(state=State.COMPLETED, parent__isnull=False, pruned_at=None)
    )
    messages = []
    for saga, version, shape in needed.values_list("saga", "version", "shape").distinct():
        if registry.find(saga, version, shape):
            continue
        runs = needed.filter(saga=saga, version=version, shape=shape).filter(
            Q(finished_at=None) | Q(root__finished_at=None)
        )
        if not (count := runs.aggregate(count=Count("pk"))["count"]):
            continue
        ids = ", ".join(runs.order_by("pk").values_list("run_id", flat=True)[:NAMED])
        fault = "has other steps now" if registry.find(saga, version) else "is not declared"
        messages.append(
            f"Saga {saga!r} version {version} {fault}, and {count} run(s) need it: {ids}"
            f"{', …' if count > NAMED else ''}. Keep the old declaration until they finish, "
            "and give the new one a higher version."
        )
    return sorted(messages)
