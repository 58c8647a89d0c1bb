from typing import Any

from django.core.management.base import BaseCommand, CommandError

from sagas import versions


class Command(BaseCommand):
    help = "Fails, naming the runs, if unfinished runs need a saga version that this code lacks."

    def handle(self, *args: Any, **options: Any) -> None:
        if stranded := versions.stranded():
            raise CommandError("\n".join(stranded))
        self.stdout.write("Every unfinished run has its version.")
