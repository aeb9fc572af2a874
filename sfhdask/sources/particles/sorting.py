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
from sfhdask.sources.particles.binning import OF_STARS, Binning, StarSums
from sfhdask.store.pieces import Columns, Piece, read_piece
from sfhdask.store.scratch import Spill, concatenate

PART_WORK = 2**24
"""What one task adds up, counting a particle as 1 and a galaxy's run as ``_RUN_WORK``."""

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


def spill_sorted(batches: Sequence[Columns], binning: Binning, where: str, spill: Spill) -> Block:
    """Columns other than the particles' own must be the same throughout a galaxy."""
    from sfhdask.kernels.particles import pack_stars

    rows = concatenate([{n: v for n, v in stars.items() if n not in OF_STARS} for stars in batches])
    # A table that starts small stays in the cache, and makes this three times as fast.
    galaxy, ids = pd.factorize(rows.pop("galaxy_id"), size_hint=1024)
    runs = {name: _shared(name, v, galaxy, ids, where) for name, v in rows.items() if name != _MASS}
    if _MASS in rows:
        is_star = np.concatenate([stars["birth"] > 0 for stars in batches])
        runs[_MASS] = np.bincount(galaxy, np.where(is_star, rows[_MASS], 0))
    order = np.argsort(ids)
    ids, counts = ids[order], np.bincount(galaxy)[order]
    stops, places = np.cumsum(counts), np.empty(len(ids), np.int64)
    places[order] = starts = stops - counts
    runs = {name: values[order] for name, values in runs.items()}
    runs |= {"galaxy_id": ids, _START: starts, _STOP: stops}

    packed = np.empty((len(galaxy), len(batches[0].keys() & OF_STARS)), np.float32)
    ends = np.cumsum([len(stars["birth"]) for stars in batches])
    for stars, own in zip(batches, np.split(galaxy, ends[:-1]), strict=True):
        steps, mass, *metals = binning.binned(stars)
        pack_stars(own, steps, mass, metals[0] if metals else mass[:0], places, packed)
    work = stops + _RUN_WORK * np.arange(1, len(ids) + 1)
    some = np.unique(np.searchsorted(work, np.linspace(0, work[-1], _FENCES)))
    fences = [column.tolist() for column in (some, ids[some], work[some])]
    return Block(spill.write({"packed": packed}), spill.write(runs), fences)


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
                packed = read_piece(stars, slice(int(starts[0]), int(stops[-1])))["packed"]
                sums.add_binned(own["galaxy_id"], starts - starts[0], stops - starts[0], packed.T)
                seen.append(own)
        yield _properties(concatenate(seen), ids, where) | sums.histories()


def _properties(runs: Columns, ids: np.ndarray, where: str) -> Columns:
    galaxy, columns = runs.pop("galaxy_id"), {"galaxy_id": ids}
    if _MASS in runs:
        columns["stellar_mass"] = np.bincount(galaxy, runs.pop(_MASS))
    return columns | {name: _shared(name, v, galaxy, ids, where) for name, v in runs.items()}
