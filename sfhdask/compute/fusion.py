"""Make one task of all that a pass does with a chunk.

Given separate tasks, a scheduler may take one reduction through the whole catalogue before it
starts the next, and keep every chunk for the second meanwhile. Fused, a chunk is read, used and
dropped in one place: memory follows the chunk, and no chunk travels between workers. The merges
of the same chunks are fused too, so the scheduler's work does not grow with the analyses.

Only this module looks inside other libraries' graphs. ``tests/compute/test_fusion.py`` fails if a
release of Dask or xarray builds them so that a read is left outside its chunk's task.
"""

import functools
import operator
import re
import uuid
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any, cast

import dask.core
from dask.task_spec import GraphNode, Task, TaskRef
from dask.typing import Key

from sfhdask.compute.packing import Packer

Graph = Mapping[Key, Any]
Span = tuple[int, int]

_ROWS = "rows"
_FEW_CHUNKS = 4  # these fit in memory together, and their tasks are better shared among workers


def chunk_key(index: int, start: int, stop: int) -> tuple[Any, ...]:
    """The end of the key of a task that reduces some rows. Fusion knows such tasks by it alone."""
    return index, _ROWS, start, stop


def merge_key(index: int, first: Any, last: Any) -> tuple[Any, ...]:
    """The end of the key of a task that merges the results from one key to another."""
    return chunk_key(index, first[-2], last[-1]) if _is_on_chunk(first) else (index,)


def fuse_chunks(graph: Graph, *, for_cluster: bool = False) -> Graph:
    """An equivalent graph, in which the tasks that serve only one chunk run as one."""
    rows_of: dict[Any, Any] = {key: cast(tuple, key)[3:] for key in graph if _is_on_chunk(key)}
    if len(set(rows_of.values())) <= _FEW_CHUNKS:
        return graph
    needs = {key: _dependencies(graph, key) for key in graph}
    members: dict[Span, list[Key]] = defaultdict(list)
    for key, rows in _owners(graph, needs, rows_of).items():
        members[rows].append(key)

    fused, token, pack = dict(graph), uuid.uuid4().hex, Packer()
    picks: dict[Key, Task] = {}
    # Fewer rows first, so that the results which a merge needs already have their tasks.
    for number, rows in enumerate(sorted(members, key=lambda rows: (rows[1] - rows[0], rows))):
        keys = members[rows]
        tasks = {key: fused.pop(key) for key in keys}
        needed = set().union(*(needs[key] for key in keys)).difference(keys)
        tasks |= {key: picks[key] for key in needed if key in picks}
        inputs = list(set().union(*(picks[k].dependencies if k in picks else [k] for k in needed)))
        outputs = [key for key in keys if key in rows_of]
        whole = (f"{label(sorted(outputs))}-{token}", number)
        run = functools.partial(_run, tasks, inputs, outputs)
        fused[whole] = Task(whole, pack(run) if for_cluster else run, *map(TaskRef, inputs))
        for i, key in enumerate(outputs):
            picks[key] = Task(key, operator.getitem, TaskRef(whole), i)
    unfused = needs.keys() & fused.keys()
    return fused | {k: picks[k] for key in unfused for k in needs[key] if k in picks}


def label(keys: Iterable[Key]) -> str:
    """What some tasks do, for people."""
    names = (str(key[0] if isinstance(key, tuple) else key) for key in keys)
    bare = (re.sub(r"(-finalize)?-[0-9a-f-]{32,}$", "", name) for name in names)
    return ", ".join(dict.fromkeys(filter(None, bare)))


def _is_on_chunk(key: Key) -> bool:
    return isinstance(key, tuple) and key[2:3] == (_ROWS,)


def _dependencies(graph: Graph, key: Key) -> set[Key]:
    task = graph[key]
    if isinstance(task, GraphNode):
        return set(task.dependencies)
    return set() if isinstance(task, TaskRef) else dask.core.get_dependencies(graph, key)


def _owners(
    graph: Graph, needs: Mapping[Key, set[Key]], rows_of: Mapping[Key, Span]
) -> dict[Key, Span]:
    """The chunk of each task whose result no other chunk needs. Futures are already computed."""
    owners, users = dict(rows_of), dask.core.reverse_dict(needs)
    waiting = [needed for key in rows_of for needed in needs[key]]
    while waiting:
        key = waiting.pop()
        if key in owners or key not in graph or isinstance(graph[key], TaskRef):
            continue
        first = owners.get(next(iter(users[key])))
        if first and all(owners.get(user) == first for user in users[key]):
            owners[key] = first
            waiting += needs[key]
    return owners


def _run(tasks: Graph, inputs: list[Key], outputs: list[Key], *values: Any) -> tuple[Any, ...]:
    return dask.core.get(tasks, outputs, dict(zip(inputs, values, strict=True)))
