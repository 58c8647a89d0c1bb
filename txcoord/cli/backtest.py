"""`txcoord backtest`: needs no services, unless the history is to come from the node."""

import io
import sys
from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from pkgutil import resolve_name
from typing import BinaryIO, TypeVar

import click

from txcoord.backtest import DEADLINES, POLICIES, Block, read_history, replay, report, write_history
from txcoord.backtest.node import latest_blocks
from txcoord.backtest.replay import MIN_BLOCKS
from txcoord.cli.output import json_option, print_json
from txcoord.conf import load_settings
from txcoord.errors import InvalidInput, InvalidSettings
from txcoord.node import BitcoinCore, Rpc
from txcoord.policy.fees import FeePolicy

T = TypeVar("T")
MAX_NODE_BLOCKS = 1_000_000
_OUTPUT = click.Path(dir_okay=False, path_type=Path)


@click.command()
@click.argument("file", type=click.File("rb"), required=False)
@click.option(
    "--from-node",
    type=click.IntRange(MIN_BLOCKS, MAX_NODE_BLOCKS),
    metavar="BLOCKS",
    help="Use the node's latest blocks in place of FILE.",
)
@click.option("--save", type=_OUTPUT, help="Write the history to this new CSV file.")
@click.option("--chart", type=_OUTPUT, help="Draw the costs in this SVG file.")
@click.option("--policy", "paths", multiple=True, metavar="DOTTED.PATH", help="Score a class too.")
@json_option
def backtest(
    file: BinaryIO | None,
    from_node: int | None,
    save: Path | None,
    chart: Path | None,
    paths: tuple[str, ...],
    as_json: bool,
) -> None:
    """Replay the fee policies over past blocks.

    FILE is CSV with the columns height and clearing_sat_per_kvb.
    """
    if (file is None) == (from_node is None):
        raise click.UsageError("Give either a history FILE or --from-node BLOCKS.")
    if chart and chart.suffix.lower() != ".svg":
        raise InvalidInput(f"The chart is drawn as SVG: name it {chart.stem}.svg.")
    if save and save.exists():
        raise InvalidInput(f"{save} exists already: give --save a new name.")
    policies = {**POLICIES, **{path: _load_policy(path) for path in paths}}

    blocks = read_history(file) if file else _fetch(from_node or 0)
    if save:
        text = io.StringIO()
        write_history(blocks, text)
        _write(save, text.getvalue())
    rates = [block.rate for block in blocks]
    with _progress(policies.items(), len(policies), "Replaying") as each:
        scores = {name: {d: replay(rates, policy, d) for d in DEADLINES} for name, policy in each}

    if chart:
        _write(chart, report.to_svg(scores))
    if as_json:
        print_json(report.to_json(scores))
    else:
        click.echo(report.to_table(scores))


def _load_policy(path: str) -> FeePolicy:
    try:
        policy: FeePolicy = resolve_name(path)()
        _ = policy.offer
    except (ImportError, AttributeError, TypeError, ValueError) as error:
        raise InvalidInput(
            f"--policy {path} cannot be used ({error}). Name a class on PYTHONPATH that takes no "
            "arguments and has the method offer."
        ) from None
    return policy


def _fetch(count: int) -> list[Block]:
    settings = load_settings()
    if settings.rpc_url is None:
        raise InvalidSettings("--from-node needs a node: set BITCOIN_RPC_URL.")
    url = settings.rpc_url.get_secret_value()
    node = BitcoinCore(Rpc(url, settings.rpc_cookie_file, settings.rpc_timeout_seconds))
    with _progress(latest_blocks(node, count), count, "Reading blocks") as blocks:
        return list(blocks)


def _progress(items: Iterable[T], length: int, label: str) -> AbstractContextManager[Iterable[T]]:
    if not sys.stderr.isatty():
        return nullcontext(items)
    return click.progressbar(items, length, label, file=sys.stderr)


def _write(path: Path, text: str) -> None:
    try:
        path.write_text(text, encoding="utf-8")
    except OSError as error:
        raise InvalidInput(f"{path} cannot be written: {error.strerror}.") from None
