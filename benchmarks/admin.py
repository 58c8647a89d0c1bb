"""`./dev bench admin`: how long each page takes to render over many rows."""

import hashlib
import statistics
import time

import click
from django.contrib.auth.models import User
from django.db import connection, transaction
from django.test import Client

from coordinator_project.local.stack import Stack
from txcoord import Coordinator
from txcoord.engine import bulk
from txcoord.models import (
    AuditEntry,
    Input,
    LedgerEntry,
    Notification,
    Share,
    Speedup,
    Transaction,
    Version,
)

BATCH = 5000


def _txid(number: int) -> str:
    return hashlib.sha256(str(number).encode()).hexdigest()


def _fill(numbers: range) -> None:
    """Of ten transactions, one is unconfirmed and stuck, and nine are final after a speedup."""
    rows = [
        Transaction(
            id=n,
            intent_id=n,
            txid=_txid(n),
            base_txid=_txid(n),
            current_txid=_txid(n),
            registered=[{"deadline": 100 + n % 1000}],
            spends=[f"{_txid(n - 1)}:0"],
            vsize=150,
            version=2,
            context={"order": f"order-{n}"},
            attempted=True,
            deadline=100 + n % 1000,
            **(
                {"state": "finalized", "height": 90}
                if n % 10
                else {"state": "in_mempool", "obstacle": "budget"}
            ),
        )
        for n in numbers
    ]
    for row in rows:
        version = Version(txid=row.txid, witnesses=[row.txid * 7], spends=row.spends, vsize=150)
        bulk.insert_requests([(row, [version])])
    speedups = Speedup.objects.bulk_create(
        Speedup(
            txid=_txid(-n),
            raw=bytes(250),
            purpose="cpfp",
            state="finalized",
            attempted=True,
            vsize=180,
            fee=3000,
            rate=10_000,
            market_rate=10_000,
            funding=[[f"{_txid(1 - n)}:0", 100_000]],
            anchors=[[f"{_txid(n)}:1", 330]],
            change=[],
            built_height=89,
            height=90,
        )
        for n in numbers
    )
    Share.objects.bulk_create(
        Share(speedup=speedup, txid=speedup.parent_txids[0], amount=3000) for speedup in speedups
    )
    Input.objects.bulk_create(
        Input(txid=_txid(n), outpoint=f"{_txid(n - 1)}:0", parent_txid=_txid(n - 1))
        for n in numbers
    )
    Notification.objects.bulk_create(
        Notification(kind="confirmed", txid=_txid(n), context={"order": n}) for n in numbers
    )
    LedgerEntry.objects.bulk_create(
        LedgerEntry(kind="fee", amount=-3000, reference=_txid(-n), txid=_txid(n), height=90)
        for n in numbers
    )
    AuditEntry.objects.bulk_create(
        AuditEntry(actor="operator", action="submit", subject=_txid(n)) for n in numbers
    )


def _pages(rows: int) -> dict[str, str]:
    lists, txid = "/admin/txcoord", _txid(rows // 2)
    return {
        "dashboard": "/admin/",
        "transactions": f"{lists}/transaction/",
        "transactions, last page": f"{lists}/transaction/?p={rows // 50}",
        "transactions, in trouble": f"{lists}/transaction/?trouble=any",
        "transactions, by txid": f"{lists}/transaction/?q={txid}",
        "transactions, by context": f"{lists}/transaction/?q=order-{rows // 2}",
        "one transaction": f"{lists}/transaction/{txid}/change/",
        "speedups": f"{lists}/speedup/",
        "speedups, by parent": f"{lists}/speedup/?q={txid}",
        "shares": f"{lists}/share/",
        "notifications": f"{lists}/notification/",
        "notifications, by txid": f"{lists}/notification/?q={txid}",
        "ledger": f"{lists}/ledgerentry/",
        "audit entries, by txid": f"{lists}/auditentry/?q={txid}",
        "metrics": "/metrics",
    }


@click.command()
@click.option("--rows", default=100_000, type=click.IntRange(100, 10**7), help="In each table.")
@click.option("--repeats", default=7, type=click.IntRange(1, 1000))
def bench(rows: int, repeats: int) -> None:
    """Times whole requests in this process, from the middleware to the rendered page."""
    with Stack():
        Coordinator.from_settings().settle()
        for start in range(1, rows + 1, BATCH):
            with transaction.atomic():
                _fill(range(start, min(start + BATCH, rows + 1)))
        with connection.cursor() as cursor:
            cursor.execute("VACUUM ANALYZE")
        client = Client(headers={"Host": "localhost"})
        client.force_login(User.objects.create_superuser("operator"))
        click.echo(f"{'page':28}{'median ms':>12}{'slowest ms':>12}")
        for name, url in _pages(rows).items():
            times = [_time(client, url) for _ in range(repeats)]
            click.echo(f"{name:28}{statistics.median(times):12.0f}{max(times):12.0f}")


def _time(client: Client, url: str) -> float:
    began = time.perf_counter()
    if (status := client.get(url, secure=True).status_code) != 200:
        raise click.ClickException(f"{url} answered {status}.")
    return (time.perf_counter() - began) * 1000


def main(argv: list[str]) -> int:
    return int(bench(argv, prog_name="./dev bench admin"))
