"""IllustrisTNG, Illustris and CAMELS: group catalogues, SubLink trees and the H2 supplement."""

from sfhdask.sources.readers.tng.reader import READER

__all__ = ["READER"]
