"""A map that may give each row any number of rows, such as a halo its galaxies."""

import uuid
from collections.abc import Callable, Mapping
from itertools import pairwise
from typing import Any

import dask.array as da
import numpy as np
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Task, TaskRef

from sfhdask.compute.columns import pick_column
from sfhdask.compute.reduction import Chunk
from sfhdask.variables import Schema


def expand_rows(
    function: Callable[[Chunk], Mapping[str, np.ndarray]],
    columns: Mapping[str, Any],
    lengths: tuple[int, ...],
    new_lengths: tuple[int, ...],
    outputs: Schema,
    label: str,
) -> dict[str, da.Array]:
    """Lazy columns. ``function`` turns each chunk of ``lengths`` into one of ``new_lengths``."""
    lazy = {name: da.asarray(column).rechunk((lengths,)) for name, column in columns.items()}
    source, tasks = f"{label}-{uuid.uuid4().hex}", dict[Any, Any]()
    for index, span in enumerate(pairwise(np.cumsum([0, *lengths]).tolist())):
        blocks = (TaskRef((column.name, index)) for column in lazy.values())
        tasks[source, index] = Task((source, index), _call, function, tuple(lazy), *span, *blocks)
    graph = HighLevelGraph.from_collections(source, tasks, list(lazy.values()))
    return {n: pick_column(graph, source, n, v.dtype, new_lengths) for n, v in outputs.items()}


def _call(function: Any, names: tuple[str, ...], start: int, stop: int, *blocks: Any) -> Any:
    return function(Chunk(dict(zip(names, blocks, strict=True)), np.arange(start, stop)))
