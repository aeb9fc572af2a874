"""Galaxy tables from the Millennium database, as CSV dumps in any row order."""

from sfhdask.sources.readers.millennium.reader import READER

__all__ = ["READER"]
