"""The admin pages. They show no input, result, memo or payload, since those may be secret."""

from sagas.admin import alarms, events, runs

__all__ = ["alarms", "events", "runs"]
