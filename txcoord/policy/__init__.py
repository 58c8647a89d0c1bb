"""Decisions, as pure functions: no Django and no I/O."""
