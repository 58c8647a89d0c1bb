"""Pays a BOLT 11 invoice from a balance of the application's."""

from sagas.contrib.lightning.payments.ledger import Ledger
from sagas.contrib.lightning.payments.saga import Pay, payment

__all__ = ["Ledger", "Pay", "payment"]
