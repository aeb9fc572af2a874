"""SAGE output, binary or HDF5."""

from sfhdask.sources.readers.sage.reader import READER

__all__ = ["READER"]
