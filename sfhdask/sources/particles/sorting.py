"""Bring each galaxy's particles together, from rows in any order and in bounded memory.

Each block of rows is sorted by galaxy and spilled. A range of IDs is then one range of rows in
each block, so a galaxy of any size is added up a block at a time.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from sfhdask.errors import SfhdaskError
from sfhdask.sources.ingest.source import history_rows, row_ranges
from sfhdask.sources.particles.binning import Binning, StarSums
from sfhdask.store.pieces import Columns, Piece, read_piece
from sfhdask.store.scratch import Spill, concatenate

PART_WORK = 2**24
"""What one task adds up, counting a particle as 1 and a galaxy's run as ``_RUN_WORK``."""

_OF_STARS = "birth", "birth_mass", "metallicity"
_RUN_WORK = 16
_FENCES = 64
_START, _STOP, _MASS = "<start>", "<stop>", "mass"


class Block(NamedTuple):
    """Some particles in the order of their galaxies, and a row for each of those galaxies' runs."""

    stars: Piece
    runs: Piece
    fences: list[list[int]]
    """Of a few runs, the last among them: the position, the galaxy's ID and the work up to it."""


@dataclass(frozen=True)
class Share:
    """The galaxies with IDs above ``low`` and up to ``high``, and the runs that may hold them."""

    low: int
    high: int
    runs: list[tuple[Piece, Piece, slice]]


def spill_sorted(rows: Columns, where: str, spill: Spill) -> Block:
    """Columns other than the particles' own must be the same throughout a galaxy."""
    ids, galaxy = _numbered(rows["galaxy_id"])
    counts = np.bincount(galaxy)
    stops = np.cumsum(counts)
    runs = {"galaxy_id": ids, _START: stops - counts, _STOP: stops}
    for name in [name for name in rows if name not in ("galaxy_id", _MASS, *_OF_STARS)]:
        runs[name] = _shared(name, rows[name], galaxy, ids, where)
    if _MASS in rows:
        runs[_MASS] = np.bincount(galaxy, np.where(rows["birth"] > 0, rows[_MASS], 0))
    stars = {name: rows[name] for name in _OF_STARS if name in rows}
    if np.any(galaxy[1:] < galaxy[:-1]):
        from sfhdask.kernels.particles import order_by_galaxy

        order_by_galaxy(galaxy, stops - counts, order := np.empty(len(galaxy), np.int64))
        stars = {name: values.take(order) for name, values in stars.items()}
    work = stops + _RUN_WORK * np.arange(1, len(ids) + 1)
    some = np.unique(np.searchsorted(work, np.linspace(0, work[-1], _FENCES)))
    fences = [column.tolist() for column in (some, ids[some], work[some])]
    return Block(spill.write(stars), spill.write(runs), fences)


def _numbered(ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct IDs in order, and each row's position among them."""
    galaxy, distinct = pd.factorize(ids, sort=True)
    return distinct, galaxy.astype(np.int64, copy=False)


def _shared(
    name: str, values: np.ndarray, galaxy: np.ndarray, ids: np.ndarray, where: str
) -> np.ndarray:
    own = np.empty((len(ids), *values.shape[1:]), values.dtype)
    own[galaxy] = values
    spread = own[galaxy]
    if len(differing := np.nonzero((spread != values) & ~(pd.isna(spread) & pd.isna(values)))[0]):
        raise SfhdaskError(
            f"In {where}, {name} differs between the particles of galaxy "
            f"{ids[galaxy[differing[0]]]}. It is stored for the galaxy, so give each particle its "
            "galaxy's value, or leave the column out."
        )
    return own


def shares(blocks: Sequence[Sequence[Any]]) -> list[Share]:
    """Cut the IDs into rising ranges of about equal work."""
    fenced = [(stars, runs, np.array(fences, np.int64)) for stars, runs, fences in blocks]
    ids = np.concatenate([fences[1] for *_, fences in fenced])
    work = np.concatenate([np.diff(fences[2], prepend=0) for *_, fences in fenced])
    order = np.argsort(ids)
    ends = np.flatnonzero(np.diff(np.cumsum(work[order]) // PART_WORK))
    found = []
    for low, high in pairwise(np.unique([-1, *ids[order[ends]], ids.max()]).tolist()):
        near = []
        for stars, runs, (positions, own, _) in fenced:
            if own[0] <= high and own[-1] > low:
                first = max(np.searchsorted(own, low, "right") - 1, 0)
                last = min(np.searchsorted(own, high), len(own) - 1)
                near.append((stars, runs, slice(int(positions[first]), int(positions[last]) + 1)))
        found.append(Share(low, high, near))
    return found


def summed(share: Share, binning: Binning, where: str) -> Iterator[Columns]:
    """The histories and properties of a share's galaxies, in the order of their IDs."""
    blocks = [(stars, read_piece(runs, rows)) for stars, runs, rows in share.runs]
    every = np.unique(np.concatenate([runs["galaxy_id"] for _, runs in blocks]))
    every = every[(every > share.low) & (every <= share.high)]
    for first, last in row_ranges(len(every), history_rows(binning.n_steps)):
        ids, sums, seen = every[first:last], StarSums(last - first, binning), []
        for stars, runs in blocks:
            low, high = np.searchsorted(runs["galaxy_id"], [ids[0] - 1, ids[-1]], "right")
            if low < high:
                own = {name: values[low:high] for name, values in runs.items()}
                own["galaxy_id"] = np.searchsorted(ids, own["galaxy_id"])
                starts, stops = own.pop(_START), own.pop(_STOP)
                rows = read_piece(stars, slice(int(starts[0]), int(stops[-1])))
                sums.add(own["galaxy_id"], starts - starts[0], stops - starts[0], rows)
                seen.append(own)
        yield _properties(concatenate(seen), ids, where) | sums.histories()


def _properties(runs: Columns, ids: np.ndarray, where: str) -> Columns:
    galaxy, columns = runs.pop("galaxy_id"), {"galaxy_id": ids}
    if _MASS in runs:
        columns["stellar_mass"] = np.bincount(galaxy, runs.pop(_MASS))
    return columns | {name: _shared(name, v, galaxy, ids, where) for name, v in runs.items()}
