"""How another app adds a panel to the dashboard without txcoord importing it."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from django.dispatch import Signal

collecting_panels = Signal()
"""Sent with `request`. A receiver returns a `Panel`, or None if that user may not see it."""


@dataclass(frozen=True)
class Row:
    title: str
    url: str
    text: str
    since: datetime


@dataclass(frozen=True)
class Panel:
    """Things that need a person: `total` in all, of which `rows` are shown and `url` lists all."""

    title: str
    total: int
    rows: Sequence[Row]
    url: str
    when_empty: str
