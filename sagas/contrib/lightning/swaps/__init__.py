"""Submarine swaps: forward from the chain to Lightning, and reverse."""

from sagas.contrib.lightning.swaps.forward_provider import ProvideForward, forward_provider
from sagas.contrib.lightning.swaps.forward_user import Forward, forward_swap
from sagas.contrib.lightning.swaps.messages import ForwardRequest, Offer, ReverseRequest
from sagas.contrib.lightning.swaps.providers import LocalProvider, ProviderRefused, SwapProvider
from sagas.contrib.lightning.swaps.reverse_provider import ProvideReverse, reverse_provider
from sagas.contrib.lightning.swaps.reverse_user import Reverse, reverse_swap

__all__ = [
    "Forward",
    "ForwardRequest",
    "LocalProvider",
    "Offer",
    "ProvideForward",
    "ProvideReverse",
    "ProviderRefused",
    "Reverse",
    "ReverseRequest",
    "SwapProvider",
    "forward_provider",
    "forward_swap",
    "reverse_provider",
    "reverse_swap",
]
