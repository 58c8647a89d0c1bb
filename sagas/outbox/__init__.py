"""Choreography: services that publish events through an outbox, and react to those of others."""

from sagas.outbox.events import history, publish
from sagas.outbox.subscribers import Message, subscribe

__all__ = ["Message", "history", "publish", "subscribe"]
