"""The entries that a project adds to its beat schedule. Settings may import this."""

from typing import Any


def beat_schedule(poll_seconds: float = 1.0) -> dict[str, dict[str, Any]]:
    """The poll is one call to the node. It starts a pass when a block or new work has come."""
    return {
        "txcoord.poll": {"task": "txcoord.poll", "schedule": poll_seconds},
        "txcoord.push": {"task": "txcoord.push", "schedule": poll_seconds},
    }
