"""Runs the real fleet under faults on a private loopback stack, then audits what it did."""
