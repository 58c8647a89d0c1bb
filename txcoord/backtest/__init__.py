"""Replay fee policies over a history of blocks. Needs no Django and no services."""

from txcoord.backtest.history import Block, read_history, write_history
from txcoord.backtest.replay import DEADLINES, POLICIES, Score, replay

__all__ = ["DEADLINES", "POLICIES", "Block", "Score", "read_history", "replay", "write_history"]
