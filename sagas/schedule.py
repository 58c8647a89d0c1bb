"""The entries that a project adds to its beat schedule. Settings may import this."""

from typing import Any

BEAT_SCHEDULE: dict[str, dict[str, Any]] = {
    "sagas.sweep": {"task": "sagas.sweep", "schedule": 1.0},
    "sagas.probe": {"task": "sagas.probe", "schedule": 5.0},
    "sagas.prune": {"task": "sagas.prune", "schedule": 600.0},
    "sagas.relay": {"task": "sagas.relay", "schedule": 1.0},
    "sagas.prune_events": {"task": "sagas.prune_events", "schedule": 600.0},
}
