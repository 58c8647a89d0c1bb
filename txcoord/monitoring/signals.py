"""How another app adds to the metrics without txcoord importing it."""

from django.dispatch import Signal

collecting_metrics = Signal()
"""Sent on each scrape. A receiver returns a list of `prometheus_client` metric families."""
