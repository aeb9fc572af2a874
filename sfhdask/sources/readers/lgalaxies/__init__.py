"""L-Galaxies binary output of the 2015 and 2020 models: merger trees, or snapshots."""

from sfhdask.sources.readers.lgalaxies.reader import READER

__all__ = ["READER"]
