from typing import Any

from django.core.management.base import BaseCommand, CommandError, CommandParser

from sagas import SagaError
from sagas.outbox import history


class Command(BaseCommand):
    help = "List the events about one key, such as order-981, from all outboxes."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("key")

    def handle(self, *args: str, key: str, **options: Any) -> str:
        try:
            events = history(key)
        except SagaError as error:
            raise CommandError(error) from None
        if not events:
            raise CommandError(f"No outbox has an event about {key!r}. Old events are pruned.")
        return "\n".join(
            f"{event.created_at.isoformat(' ', 'milliseconds')}  {event.database:12}  {event.topic}"
            for event in events
        )
