"""The shark semi-analytic model: galaxies and their star formation histories."""

from sfhdask.sources.readers.shark.reader import READER

__all__ = ["READER"]
