"""Loads a command when it is asked for, and turns errors into messages and exit codes."""

from typing import Any

import click
import django
from django.apps import apps
from django.core.exceptions import ImproperlyConfigured
from django.db import InterfaceError, OperationalError, ProgrammingError
from django.utils.module_loading import import_string

from txcoord import errors
from txcoord.cli.output import Exit, Failed
from txcoord.wire import error_code

# These import models, so Django is set up before they are.
_DJANGO_COMMANDS = {
    "abandon": "transactions",
    "cancel": "transactions",
    "consumer": "events",
    "doctor": "doctor",
    "events": "events",
    "fund": "funding",
    "ledger": "funding",
    "push": "push",
    "status": "transactions",
    "submit": "submit",
    "token": "token",
}


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted({*super().list_commands(ctx), *_DJANGO_COMMANDS})

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _DJANGO_COMMANDS:
            return super().get_command(ctx, cmd_name)
        _set_up_django()
        command: click.Command = import_string(
            f"txcoord.cli.{_DJANGO_COMMANDS[cmd_name]}.{cmd_name}"
        )
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except errors.CoordinatorError as error:
            raise Failed(_exit_for(error), error_code(error), str(error)) from None
        except ImproperlyConfigured as error:
            raise Failed(Exit.SERVICE, "invalid_settings", str(error)) from None
        except (OperationalError, InterfaceError, ProgrammingError) as error:
            cause = str(error).partition("\n")[0]
            message = f"The database cannot be used ({cause}). Run `txcoord doctor`."
            raise Failed(Exit.SERVICE, "database_unavailable", message) from None


def _set_up_django() -> None:
    try:
        if not apps.ready:
            django.setup()
    except (ImproperlyConfigured, ImportError, ValueError) as error:
        message = f"The Django settings cannot be loaded: {error}"
        raise Failed(Exit.SERVICE, "invalid_settings", message) from None


def _exit_for(error: errors.CoordinatorError) -> Exit:
    match error:
        case errors.WrongState():
            return Exit.NO
        case errors.InvalidInput():
            return Exit.BAD_INPUT
        case errors.NotFound():
            return Exit.NOT_FOUND
    return Exit.SERVICE
