"""Declares the Lightning sagas, when the engine discovers this module."""

from sagas.contrib.lightning import channels, payments, swaps

__all__ = ["channels", "payments", "swaps"]
