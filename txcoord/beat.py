"""A beat scheduler that outlasts a fleet or a database that is down."""

import logging
import time
from typing import Any

from django import db
from django_celery_beat.schedulers import DatabaseScheduler

log = logging.getLogger(__name__)

# These look in the database for whatever is due, so one message does the work of any number.
INTERCHANGEABLE = ("txcoord.", "sagas.")
LOOK_SECONDS = 5


class Scheduler(DatabaseScheduler):  # type: ignore[misc]
    def __init__(self, *args: Any, **options: Any) -> None:
        self._sent_behind: dict[str, bytes | None] = {}
        self._look_at = 0.0
        super().__init__(*args, **options)

    def apply_async(self, entry: Any, producer: Any = None, **options: Any) -> Any:
        """Skip an entry while its last message waits in a queue that has not moved since.

        Celery's `expires` would not do: only a worker discards a message that has expired.
        """
        oldest = self._oldest_ahead_of(entry)
        if oldest is not None and self._sent_behind.get(entry.name) == oldest:
            return None
        result = super().apply_async(entry, producer, **options)
        self._sent_behind[entry.name] = oldest
        return result

    def tick(self, *args: Any, **options: Any) -> float:
        try:
            return float(super().tick(*args, **options))
        except db.Error as error:  # reading the schedule anew; the one in hand stays good
            log.warning("Beat could not read its schedule (%s)", type(error).__name__)
            return 1

    def schedule_changed(self) -> bool:
        """The base class would ask the database several times for every message."""
        if time.monotonic() < self._look_at:
            return False
        changed = bool(super().schedule_changed())
        self._look_at = time.monotonic() + LOOK_SECONDS
        return changed

    def _oldest_ahead_of(self, entry: Any) -> bytes | None:
        if not entry.task.startswith(INTERCHANGEABLE):
            return None
        if self.connection.transport.driver_type != "redis":
            return None
        queue = self.app.amqp.router.route(dict(entry.options), entry.task)["queue"].name
        channel = self.connection.default_channel
        with channel.conn_or_acquire() as client:
            oldest: bytes | None = client.lindex(channel.global_keyprefix + queue, -1)
        return oldest
