"""Choreography: services that publish events through an outbox, and react to those of others."""

from sagas.outbox.events import change_and_publish, history, publish
from sagas.outbox.subscribers import Message, subscribe

__all__ = ["Message", "change_and_publish", "history", "publish", "subscribe"]
