"""What the database can tell callers. Rates are in sat/kvB."""

from txcoord.engine.reports.transactions import Status, find_transaction, status
from txcoord.engine.reports.treasury import (
    Funding,
    Withdrawn,
    export_ledger,
    funding_report,
    withdrawn,
)
from txcoord.engine.reports.watches import Seen, Watched, watched

__all__ = [
    "Funding",
    "Seen",
    "Status",
    "Watched",
    "Withdrawn",
    "export_ledger",
    "find_transaction",
    "funding_report",
    "status",
    "watched",
    "withdrawn",
]
