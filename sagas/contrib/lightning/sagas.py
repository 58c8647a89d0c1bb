"""Declares the Lightning sagas, when the engine discovers this module."""

from sagas.contrib.lightning import payments, swaps

__all__ = ["payments", "swaps"]
