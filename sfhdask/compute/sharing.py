"""Arrange the passes of many analyses so that large arrays are read as seldom as may be.

Work that nobody waits for can wait itself, until a pass reads its large arrays anyway. And an
analysis can begin on another's lazy result, in the pass that stores it; later passes then read
what was stored. Neither changes an answer.
"""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

import dask
import dask.array as da
from dask.delayed import Delayed
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Alias


class SharedReads:
    def __init__(self, large: Iterable[da.Array]) -> None:
        self._large = {array.name for array in large}
        self._shortcuts: dict[str, HighLevelGraph] = {}

    def note_stored(self, lazy: da.Array, stored: da.Array) -> None:
        """From now on, work that needs the first array reads the second, which equals it."""
        assert lazy.chunks == stored.chunks
        keys = dask.core.flatten(lazy.__dask_keys__())
        layer = {key: Alias(key, (stored.name, *key[1:])) for key in keys}
        self._shortcuts[lazy.name] = HighLevelGraph.from_collections(lazy.name, layer, [stored])

    def choose[Key](self, waiting: Mapping[Key, Any], awaited: Collection[Key]) -> dict[Key, Any]:
        """The work for the next pass: the ``awaited``, and all that reads no other large array.

        If nothing is awaited, all the work goes ahead.
        """
        work, reads = {}, {}
        for key, own in waiting.items():
            parts, repack = dask.base.unpack_collections(own)
            parts = [self._shortened(part) if isinstance(part, Delayed) else part for part in parts]
            (work[key],) = repack(parts)
            reads[key] = {name for p in parts for name in p.__dask_graph__().layers} & self._large
        read_anyway = set().union(*(reads[key] for key in awaited or waiting))
        return {key: own for key, own in work.items() if reads[key] <= read_anyway}

    def _shortened(self, part: Delayed) -> Delayed:
        (last,) = part.__dask_layers__()
        graph = part.dask.cull_layers([last])
        shortcuts = [self._shortcuts[name] for name in graph.layers if name in self._shortcuts]
        graph = HighLevelGraph.merge(graph, *shortcuts).cull_layers([last])
        return Delayed(part.key, graph, layer=last)
