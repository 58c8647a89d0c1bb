"""System checks of the project around the engine."""

from collections.abc import Sequence
from typing import Any

from django.core import checks
from django.db import DEFAULT_DB_ALIAS, connection

from sagas import versions
from sagas.models import Run


@checks.register()
def database_is_postgresql(**_: Any) -> list[checks.CheckMessage]:
    if connection.vendor == "postgresql":
        return []
    message = f"The default database is {connection.vendor}, and sagas needs PostgreSQL."
    return [checks.Error(message, hint="Change DATABASES['default'].", id="sagas.E100")]


@checks.register(checks.Tags.database)
def runs_have_their_versions(
    databases: Sequence[str] | None = None, **_: Any
) -> list[checks.CheckMessage]:
    """A warning, since an error would stop `migrate`. `check_saga_versions` fails on it."""
    if DEFAULT_DB_ALIAS not in (databases or ()):
        return []
    if Run._meta.db_table not in connection.introspection.table_names():
        return []
    return [checks.Warning(stranded, id="sagas.W101") for stranded in versions.stranded()]
