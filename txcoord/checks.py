"""Django system checks: `manage.py check`, and `check --database default` for the network."""

from typing import Any

from django.core.checks import CheckMessage, Error

from txcoord.errors import InvalidSettings


def check_settings(**_: Any) -> list[CheckMessage]:
    from txcoord.conf import load_settings

    try:
        load_settings()
    except InvalidSettings as error:
        return [Error(str(error), id="txcoord.E001")]
    return []


def check_database(**_: Any) -> list[CheckMessage]:
    return []


def check_network(**_: Any) -> list[CheckMessage]:
    return []
