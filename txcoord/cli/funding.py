import shutil
import tempfile
from collections.abc import Sequence
from typing import IO

import click
from django.db import transaction

from txcoord.cli.output import json_option, print_fields, print_json, progress
from txcoord.cli.reading import read_words
from txcoord.cli.transactions import readable
from txcoord.coordinator import Coordinator
from txcoord.rawtx import Outpoint


@click.command(short_help="Show the funding, or add coins to it.")
@click.argument("outpoints", metavar="[TXID:VOUT]...", nargs=-1)
@json_option
def fund(outpoints: Sequence[str], as_json: bool) -> None:
    """Add coins that pay the funding address (`-` reads them from standard input), all or none.

    Then show the funding and its address. A coin counts once a pass has seen it confirmed.
    """
    coordinator = Coordinator.from_settings()
    coins = [str(Outpoint.parse(word)) for word in read_words(outpoints)]
    with transaction.atomic():
        for number, coin in enumerate(coins, 1):
            progress(f"Checking {coin} ({number} of {len(coins)}).")
            coordinator.add_funding(coin)
    if coins:
        progress("Added. A coin counts once a pass has seen it confirmed.")
    funding = coordinator.funding()
    print_json(funding) if as_json else print_fields(readable(funding))


@click.command(short_help="Export the books as CSV.")
@click.argument("file", type=click.File("w", encoding="utf-8", lazy=True), default="-")
def ledger(file: IO[str]) -> None:
    """Write every deposit, anchor, fee and withdrawal to FILE, or to standard output."""
    # FILE is opened on the first write, so an export that fails leaves the old one whole.
    with tempfile.TemporaryFile("w+", encoding="utf-8", newline="") as books:
        Coordinator.from_settings().export_ledger(books)
        books.seek(0)
        shutil.copyfileobj(books, file)
