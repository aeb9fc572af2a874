"""Lists of halos from consistent-trees and Rockstar, as a catalogue to populate."""

from sfhdask.sources.readers.hlist.reader import READER

__all__ = ["READER"]
