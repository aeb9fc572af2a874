"""Turn native files into a catalogue store.

A reader plans bounded parts (``source``). Each part is read once and spilled (``scratch``). The
row counts then fix the chunk grid, and the store is written from the spills (``engine``).
"""

from sfhdask.sources.ingest.engine import ingest

__all__ = ["ingest"]
