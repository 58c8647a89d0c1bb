"""What a project adds to its Celery settings. Settings may import this."""

from typing import Any

# Passes have a queue of their own, or a backlog of other work would make deadlines slip. A worker
# takes from each of its queues in turn.
QUEUES: dict[str, dict[str, str]] = {"txcoord": {"exchange": "txcoord", "routing_key": "txcoord"}}
ROUTES = {task: {"queue": "txcoord"} for task in ("txcoord.poll", "txcoord.tick")}


def beat_schedule(poll_seconds: float = 1.0) -> dict[str, dict[str, Any]]:
    """The poll is one call to the node. It starts a pass when a block or new work has come."""
    return {
        "txcoord.poll": {"task": "txcoord.poll", "schedule": poll_seconds},
        "txcoord.push": {"task": "txcoord.push", "schedule": poll_seconds},
    }
