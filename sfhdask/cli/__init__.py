"""The command line. Commands import what is heavy when they run, so that help is instant."""

from sfhdask.cli.app import main

__all__ = ["main"]
