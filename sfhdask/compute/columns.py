"""Lazy per-galaxy columns that come several at a time, from one task for each chunk."""

import operator
import uuid
from collections.abc import Callable, Mapping
from typing import Any

import dask.array as da
import numpy as np
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Task, TaskRef

from sfhdask.variables import GALAXY, Schema


def lazy_columns(
    make: Callable[[int, int], Mapping[str, np.ndarray]],
    schema: Schema,
    *,
    n_rows: int,
    chunk_rows: int,
    n_steps: int = 0,
    label: str = "make",
) -> dict[str, da.Array]:
    """The schema's per-galaxy variables, from one call of ``make(start, stop)`` for each chunk."""
    name = f"{label}-{uuid.uuid4().hex}"
    starts = range(0, max(n_rows, 1), chunk_rows)
    lengths = tuple(min(chunk_rows, n_rows - start) for start in starts)
    made: dict[Any, Task] = {
        (name, index): Task((name, index), make, start, start + length)
        for index, (start, length) in enumerate(zip(starts, lengths, strict=True))
    }
    graph = HighLevelGraph({name: made}, {name: set()})
    return {
        key: pick_column(
            graph, name, key, variable.dtype, lengths, *[n_steps for _ in variable.dims[1:]]
        )
        for key, variable in schema.items()
        if variable.dims[:1] == (GALAXY,)
    }


def pick_column(
    graph: HighLevelGraph,
    source: str,
    name: str,
    dtype: Any,
    lengths: tuple[int, ...],
    *widths: int,
) -> da.Array:
    """One column, of the mappings that the tasks ``(source, chunk number)`` return."""
    column = f"{name}-{source}"
    keys = [(column, index) + (0,) * len(widths) for index in range(len(lengths))]
    picks: dict[Any, Task] = {
        key: Task(key, operator.getitem, TaskRef((source, key[1])), name) for key in keys
    }
    whole = HighLevelGraph(
        {**graph.layers, column: picks}, {**graph.dependencies, column: {source}}
    )
    return da.Array(whole, column, (lengths, *((width,) for width in widths)), dtype)
