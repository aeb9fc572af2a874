"""The command line."""

from sfhdask.cli.commands import app, main

__all__ = ["app", "main"]
