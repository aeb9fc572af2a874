"""The one tree reduction: chunk, merge, finalize."""

import functools
import uuid
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr
from dask.delayed import Delayed
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import DataNode, List, Task, TaskRef

from sfhdask.compute.fusion import chunk_key, merge_key
from sfhdask.errors import SfhdaskError

CHUNK_ROWS = 2**18
FAN_IN = 8

LazyColumns = Mapping[str, Any] | xr.Dataset
"""Per-galaxy arrays by name: xarray, Dask or NumPy, the last two with galaxies first."""

_MASK, _WEIGHT = "<in sample>", "<weight>"


@dataclass(frozen=True)
class Rows:
    """The rows that a statistic uses, and their weights. None stands for all, and for once each."""

    mask: Any = None
    weight: Any = None

    @property
    def columns(self) -> dict[str, Any]:
        pair = {_MASK: self.mask, _WEIGHT: self.weight}
        return {name: column for name, column in pair.items() if column is not None}


class Chunk(dict[str, np.ndarray]):
    """Some galaxies' columns as NumPy arrays, which must not be modified.

    ``rows`` holds each galaxy's position in the whole dataset. ``weights`` is None if each counts
    once, and ``in_sample`` is None if all are in the sample.
    """

    def __init__(
        self,
        columns: Mapping[str, np.ndarray],
        rows: np.ndarray,
        weights: np.ndarray | None = None,
        in_sample: np.ndarray | None = None,
    ) -> None:
        super().__init__(columns)
        self.rows, self.weights, self.in_sample = rows, weights, in_sample

    @functools.cached_property
    def chosen(self) -> np.ndarray:
        """The positions in this chunk of the sample's galaxies."""
        if self.in_sample is None:
            return np.arange(len(self.rows))
        return np.flatnonzero(self.in_sample)

    def weights_at(self, positions: np.ndarray) -> np.ndarray | None:
        return None if self.weights is None else self.weights[positions]

    def select(self, mask: np.ndarray) -> Chunk:
        """Some rows, which are then the whole sample."""
        return (
            Chunk(self, self.rows, self.weights) if mask.all() else self.take(np.flatnonzero(mask))
        )

    def take(self, positions: np.ndarray) -> Chunk:
        # take is faster, but would first copy the whole of a column that is broadcast or strided.
        columns = {
            name: values.take(positions, axis=0) if values.flags.contiguous else values[positions]
            for name, values in self.items()
        }
        return Chunk(columns, self.rows[positions], self.weights_at(positions))

    def count(self, mask: np.ndarray) -> float:
        """How many galaxies a mask marks, each with its weight."""
        return count_marked(mask, self.weights)


def count_marked(mask: np.ndarray, weights: np.ndarray | None) -> float:
    return int(np.count_nonzero(mask)) if weights is None else float(weights @ mask)


def _unchanged(value: Any) -> Any:
    return value


@dataclass(frozen=True)
class Reduction:
    """A small answer from many chunks.

    ``chunk`` turns a chunk, which may be empty, into a partial result of bounded size. ``merge``
    joins two partial results, the earlier rows first, and modifies neither. ``finalize`` turns
    the last one into the answer.

    A chunk holds only the sample's rows. To save that copy, one that ``picks_rows`` gets them
    all, and must use just those in ``Chunk.chosen``.
    """

    chunk: Callable[[Any], Any]
    merge: Callable[[Any, Any], Any]
    finalize: Callable[[Any], Any] = _unchanged
    name: str = "reduce"
    picks_rows: bool = False

    def over_galaxies(
        self, columns: LazyColumns, *, sample: Any = None, only: Collection[int] | None = None
    ) -> Delayed:
        """Lazily reduce the :class:`Chunk` s of ``columns``.

        ``sample`` is ``Rows`` or a plain mask, and ``only`` lists the chunk numbers to visit.
        """
        sample = sample if isinstance(sample, Rows) else Rows(sample)
        arrays = galaxies_first(columns) | galaxies_first(sample.columns)
        lengths = chunk_lengths(arrays)
        lazy = {
            name: array.rechunk((lengths, *array.shape[1:]))
            for name, array in arrays.items()
            if isinstance(array, da.Array)
        }

        # Asking a Dask array for its name is slow enough to count, once for each chunk.
        keys = {name: (array.name, (0,) * (array.ndim - 1)) for name, array in lazy.items()}

        def block(name: str, index: int, rows: slice) -> TaskRef | DataNode:
            if name in keys:
                return TaskRef((keys[name][0], index, *keys[name][1]))
            return DataNode(None, arrays[name][rows])

        visit = functools.partial(_visit, self.chunk, self.picks_rows, tuple(arrays))
        calls = {
            chunk_key(index, start, stop): (
                visit,
                start,
                stop,
                *(block(name, index, slice(start, stop)) for name in arrays),
            )
            for index, (start, stop) in enumerate(pairwise(np.cumsum([0, *lengths]).tolist()))
            if only is None or index in only
        }
        return self._tree(calls, list(lazy.values()))

    def over_items(self, items: Sequence[Any]) -> Delayed:
        """Lazily reduce one or more plain values, Delayed objects or futures, a task for each."""

        def argument(item: Any) -> Any:
            if isinstance(item, Delayed):
                return TaskRef(item.key)
            return item if isinstance(item, TaskRef) else DataNode(None, item)

        calls = {(index,): (self.chunk, argument(item)) for index, item in enumerate(items)}
        return self._tree(calls, [item for item in items if isinstance(item, Delayed)])

    def _tree(self, calls: Mapping[Any, tuple[Any, ...]], dependencies: list[Any]) -> Delayed:
        token = uuid.uuid4().hex
        tasks = [Task((f"{self.name}-{token}", *key), *call) for key, call in calls.items()]
        level = list(tasks)
        while len(level) > FAN_IN:
            groups = [level[start : start + FAN_IN] for start in range(0, len(level), FAN_IN)]
            level = []
            for index, group in enumerate(groups, len(tasks)):
                key = f"{self.name}-merge-{token}", *merge_key(index, group[0].key, group[-1].key)
                level.append(self._merge_task(key, _unchanged, group))
            tasks += level
        answer = f"{self.name}-finalize-{token}"
        tasks.append(self._merge_task(answer, self.finalize, level))
        layer = {task.key: task for task in tasks}
        return Delayed(answer, HighLevelGraph.from_collections(answer, layer, dependencies))

    def _merge_task(self, key: Any, then: Callable[[Any], Any], parts: list[Task]) -> Task:
        return Task(key, _merge_all, self.merge, then, List(*(TaskRef(p.key) for p in parts)))


def add(first: Any, second: Any) -> Any:
    """Merge partial results with ``+``, looking inside dicts and tuples.

    A key that only one side has is kept, so a dict can hold just the bins that a chunk saw.
    """
    if isinstance(first, dict):
        return first | {k: add(first[k], v) if k in first else v for k, v in second.items()}
    if type(first) is tuple:
        return tuple(add(a, b) for a, b in zip(first, second, strict=True))
    return first + second


def chunk_lengths(columns: LazyColumns) -> tuple[int, ...]:
    """Rows in each chunk: as the largest lazy column has them, or else the default."""
    arrays = galaxies_first(columns)
    sizes = {name: len(array) for name, array in arrays.items()}
    if len(set(sizes.values())) != 1:
        raise SfhdaskError(
            f"These arrays have different numbers of galaxies: {sizes}. Fits and samples join "
            "a catalogue by position, so make them all from the same rows."
        )
    lazy = [array for array in arrays.values() if isinstance(array, da.Array)]
    if lazy:
        return max(lazy, key=lambda array: array.size).chunks[0]
    return da.core.normalize_chunks(CHUNK_ROWS, (max(sizes.values()),))[0]


def galaxies_first(columns: LazyColumns) -> dict[str, Any]:
    return {
        str(name): column.transpose("galaxy", ...).data if hasattr(column, "dims") else column
        for name, column in columns.items()
    }


def _visit(
    function: Callable[[Chunk], Any],
    picks_rows: bool,
    names: tuple[str, ...],
    start: int,
    stop: int,
    *blocks: Any,
) -> Any:
    columns = dict(zip(names, blocks, strict=True))
    mask, weights = columns.pop(_MASK, None), columns.pop(_WEIGHT, None)
    if weights is not None:
        is_usable = (weights > 0) & (weights < np.finfo(np.float32).max)
        weights = np.where(is_usable, weights, 0).astype(np.float64)
        mask = is_usable if mask is None else mask & is_usable
    chunk = Chunk(columns, np.arange(start, stop), weights, mask)
    return function(chunk if picks_rows or mask is None else chunk.select(mask))


def _merge_all(
    merge: Callable[[Any, Any], Any], then: Callable[[Any], Any], parts: list[Any]
) -> Any:
    return then(functools.reduce(merge, parts))
