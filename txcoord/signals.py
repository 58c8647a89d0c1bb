"""Django signals. A process can die before it sends one, so use them only to act sooner."""

from django.dispatch import Signal

notified = Signal()
"""Sent after a commit that stored notifications, with those rows as `notifications`."""
