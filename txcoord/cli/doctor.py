from collections.abc import Iterator

import click

from txcoord.cli import probes
from txcoord.cli.output import Exit, json_option, print_json, printable
from txcoord.coordinator import Coordinator
from txcoord.errors import CoordinatorError
from txcoord.monitoring.health import Check, Level, report, worst

_COLOURS = {Level.OK: "green", Level.WARNING: "yellow", Level.FAILING: "red"}


@click.command(short_help="Check the installation, and say how to fix it.")
@json_option
def doctor(as_json: bool) -> None:
    """Check database, broker, beat, node, network, signer, funding and push.

    Exits 1 if any check fails. A warning alone does not change the exit code.
    """
    checks = []
    for check in _checks():
        checks.append(check)
        if not as_json:
            _print(check)
    if as_json:
        print_json({"level": worst(checks), "checks": checks})
    if worst(checks) is Level.FAILING:
        raise click.exceptions.Exit(Exit.NO)


def _checks() -> Iterator[Check]:
    """What the database has on record, and what the services answer now."""
    recorded = {check.name: check for check in report()}
    database = recorded.pop("database")
    yield database
    yield probes.broker()
    yield probes.secret_key()
    try:
        coordinator = Coordinator.from_settings()
    except CoordinatorError as error:
        yield Check("settings", Level.FAILING, str(error), "Correct it and restart.")
        return
    usable = database.level is not Level.FAILING
    for live in (*probes.node(coordinator, database_usable=usable), probes.signer(coordinator)):
        known = recorded.pop(live.name, live)
        yield live if live.level is worst([live, known]) else known
    yield from recorded.values()


def _print(check: Check) -> None:
    level = click.style(f"{check.level:8}", fg=_COLOURS[check.level])
    click.echo(f"{level} {check.name:10} {printable(check.summary)}")
    if check.fix:
        click.echo(f"{'':19} Fix: {printable(check.fix)}")
