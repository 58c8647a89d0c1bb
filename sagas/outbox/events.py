"""Writing events and reading them back. Neither needs the broker."""

import json
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any
from uuid import UUID, uuid4

from django.db import DEFAULT_DB_ALIAS, connections

from sagas import conf
from sagas.errors import InvalidInput, NotAllowed
from sagas.outbox.subscribers import Message, checked_dotted
from sagas.values import RunId, checked_id, storable

if TYPE_CHECKING:
    from sagas.models import Event


def publish(topic: str, key: RunId, payload: Any = None, *, using: str = DEFAULT_DB_ALIAS) -> UUID:
    """Add an event to the open transaction on `using`. The `key` says what it is about."""
    outboxes = conf.get().outboxes
    if using not in outboxes:
        raise InvalidInput(
            f"The database {using!r} has no outbox that is relayed. Add it to "
            f"SAGAS['OUTBOXES'], which is {list(outboxes)}."
        )
    if not connections[using].in_atomic_block:
        raise NotAllowed(
            f"The event {topic!r:.80} is published outside a transaction, so a crash could part it "
            f"from the change that it reports. Put both in transaction.atomic({using!r})."
        )
    uid = uuid4()
    topic, key = checked_dotted(topic, "topic", InvalidInput), checked_id(key, "event key")
    with connections[using].cursor() as cursor:
        cursor.execute(
            "INSERT INTO sagas_event (uid, topic, key, payload) VALUES (%s, %s, %s, %s)",
            [uid, topic, key, json.dumps(storable(payload, f"The payload of {topic!r}"))],
        )
    return uid


def history(key: RunId, outboxes: Sequence[str] = ()) -> list[Message]:
    """The events about one key in all outboxes, oldest first by their databases' clocks."""
    from sagas.models import Event  # models load only after Django's setup

    events = Event.objects.filter(key=checked_id(key, "event key")).order_by("id")
    outboxes = outboxes or conf.get().outboxes
    found = [message(event, alias) for alias in outboxes for event in events.using(alias)]
    return sorted(found, key=lambda event: event.created_at)


def message(event: "Event", database: str) -> Message:
    return Message(event.uid, event.topic, event.key, event.payload, database, event.created_at)
