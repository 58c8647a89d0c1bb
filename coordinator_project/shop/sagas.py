"""Autodiscovery imports this module, which declares the shop's sagas and subscribers."""

from coordinator_project.shop import choreography, orchestration

__all__ = ["choreography", "orchestration"]
