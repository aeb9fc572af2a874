"""Give each row the values of another row, which it names by a key, without a shuffle.

A first pass finds each chunk's range of keys. A chunk then needs only the chunks whose range
overlaps its own: its neighbours in a simulation's own order, and at worst all of its snapshot.
"""

import uuid
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any, cast

import dask.array as da
import numpy as np
import pandas as pd
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import List, Task, TaskRef

from sfhdask.compute.bins import rows_by_bin
from sfhdask.compute.columns import pick_column
from sfhdask.compute.passes import Passes
from sfhdask.compute.reduction import Chunk, Reduction, add, chunk_lengths, galaxies_first

FOUND = "<found>"

_KEY, _WANTED, _SNAPSHOT, _OFFERED = "<key>", "<wanted>", "<snapshot>", "<offered>"
_MOST_SNAPSHOTS = 1000
_USUAL_SNAPSHOTS = 64  # pandas would size its table for every row, which is much slower

_Ranges = dict[float, tuple[int, int]]
_Offers = dict[float, dict[str, np.ndarray]]
"""For each snapshot, its rows in the order of their keys."""


def look_up(
    values: Mapping[str, Any], *, key: Any, wanted: Any, offered: Any, snapshot: Any
) -> Passes[dict[str, Any]]:
    """For each row, the ``values`` of the ``offered`` row of its snapshot whose key it wants.

    ``FOUND`` marks the rows that have one. The others keep their own values. The arrays are lazy
    if any input is. An offered row gets its own values. In a light cone, keys alone count.
    """
    links = galaxies_first({_KEY: key, _WANTED: wanted, _OFFERED: offered, _SNAPSHOT: snapshot})
    ranges = yield Reduction(_ranges, add, name="key-ranges").over_galaxies(links)
    if None in ranges:
        return (
            yield from look_up(
                values,
                key=key,
                wanted=wanted,
                offered=offered,
                snapshot=np.zeros_like(links[_SNAPSHOT]),
            )
        )
    columns = links | galaxies_first(values)
    if not any(isinstance(column, da.Array) for column in columns.values()):
        return _answer(columns, [_offer(columns)])

    lengths, token = chunk_lengths(columns), uuid.uuid4().hex
    lazy = {name: da.asarray(column).rechunk((lengths,)) for name, column in columns.items()}
    source, tasks = f"look-up-{token}", {}
    for index, needed in enumerate(_overlaps(ranges)):
        blocks = [TaskRef((column.name, index)) for column in lazy.values()]
        own = Task(None, _named, tuple(lazy), *blocks)
        offers = List(*(TaskRef((f"offer-{token}", other)) for other in needed))
        tasks[f"offer-{token}", index] = Task((f"offer-{token}", index), _offer, own)
        tasks[source, index] = Task((source, index), _answer, own, offers)
    graph = HighLevelGraph.from_collections(source, cast(Any, tasks), list(lazy.values()))
    dtypes = {name: lazy[name].dtype for name in values} | {FOUND: bool}
    return {
        name: pick_column(graph, source, name, dtype, lengths) for name, dtype in dtypes.items()
    }


def _named(names: tuple[str, ...], *blocks: np.ndarray) -> dict[str, np.ndarray]:
    return dict(zip(names, blocks, strict=True))


def _by_snapshot(columns: Mapping[str, np.ndarray], mask: np.ndarray) -> dict[float, np.ndarray]:
    rows = np.flatnonzero(mask)
    number, snapshots = pd.factorize(columns[_SNAPSHOT][rows], size_hint=_USUAL_SNAPSHOTS)
    members = rows_by_bin(number, len(snapshots))
    return {z: rows[own] for z, own in zip(snapshots.tolist(), members, strict=True)}


def _ranges(chunk: Chunk) -> list[tuple[_Ranges, _Ranges] | None]:
    """The keys that a chunk offers and those that it wants, or None for a light cone."""
    if len(pd.factorize(chunk[_SNAPSHOT], size_hint=_USUAL_SNAPSHOTS)[1]) > _MOST_SNAPSHOTS:
        return [None]

    def spans(name: str, mask: np.ndarray) -> _Ranges:
        keys = {z: chunk[name][rows] for z, rows in _by_snapshot(chunk, mask).items()}
        return {z: (int(own.min()), int(own.max())) for z, own in keys.items()}

    return [(spans(_KEY, chunk[_OFFERED]), spans(_WANTED, _is_asking(chunk)))]


def _is_asking(columns: Mapping[str, np.ndarray]) -> np.ndarray:
    return ~columns[_OFFERED] & (columns[_WANTED] >= 0)


def _overlaps(ranges: list[tuple[_Ranges, _Ranges]]) -> Iterator[list[int]]:
    """For each chunk, the chunks that may hold a key which it wants."""
    listed = defaultdict(list)
    for index, (offered, _) in enumerate(ranges):
        for snapshot, span in offered.items():
            listed[snapshot].append((index, *span))
    tables = {snapshot: np.array(rows).T for snapshot, rows in listed.items()}
    for _, wanted in ranges:
        needed: set[int] = set()
        for snapshot in wanted.keys() & tables.keys():
            (low, high), (chunks, first, last) = wanted[snapshot], tables[snapshot]
            needed.update(chunks[(first <= high) & (last >= low)].tolist())
        yield sorted(needed)


def _values(columns: Mapping[str, np.ndarray]) -> list[str]:
    return [name for name in columns if name not in (_KEY, _WANTED, _SNAPSHOT, _OFFERED)]


def _offer(columns: Mapping[str, np.ndarray]) -> _Offers:
    offers = {}
    for snapshot, rows in _by_snapshot(columns, columns[_OFFERED]).items():
        rows = rows[np.argsort(columns[_KEY][rows], kind="stable")]
        offers[snapshot] = {name: columns[name][rows] for name in (_KEY, *_values(columns))}
    return offers


def _answer(columns: Mapping[str, np.ndarray], offers: list[_Offers]) -> dict[str, np.ndarray]:
    answer = {name: columns[name].copy() for name in _values(columns)}
    found = columns[_OFFERED].copy()
    for snapshot, rows in _by_snapshot(columns, _is_asking(columns)).items():
        rows = rows[np.argsort(columns[_WANTED][rows])]
        wanted = columns[_WANTED][rows]
        for table in [offer[snapshot] for offer in offers if snapshot in offer]:
            keys = table[_KEY]
            near = slice(
                np.searchsorted(wanted, keys[0]), np.searchsorted(wanted, keys[-1], "right")
            )
            place = np.searchsorted(keys, wanted[near])
            is_match = keys[place] == wanted[near]
            matched = rows[near][is_match]
            found[matched] = True
            for name, values in answer.items():
                values[matched] = table[name][place[is_match]]
    return answer | {FOUND: found}
