"""IllustrisTNG, Illustris and CAMELS: catalogues, trees, star particles and the H2 supplement."""

from sfhdask.sources.readers.tng.reader import READER

__all__ = ["READER"]
