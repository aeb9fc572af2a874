"""For an analysis of your own: a generator that yields lazy work and receives its answer."""

from sfhdask.compute.passes import in_passes

__all__ = ["in_passes"]
