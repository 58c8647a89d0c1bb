"""The `txcoord` command: the app's commands and the demos, on this project's settings."""

from coordinator_project.launch import demo
from txcoord.cli import main

__all__ = ["main"]

main.add_command(demo)
