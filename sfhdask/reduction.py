"""For an analysis of your own: a small answer from every chunk of a catalogue."""

from sfhdask.compute.reduction import Reduction, add

__all__ = ["Reduction", "add"]
