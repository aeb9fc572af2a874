"""The Santa Cruz semi-analytic model: text files, HDF5 subvolumes, and the histories of both."""

from sfhdask.sources.readers.santacruz.reader import READER

__all__ = ["READER"]
