"""Histories from the star particles of a whole snapshot.

The particles are in the order of the group catalogue: by group, and within one by subhalo. Each
group ends with those that are bound to none of its subhalos.
"""

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count, pairwise, takewhile
from pathlib import Path
from typing import Any

import numpy as np

from sfhdask.catalog.halo_counts import HaloCounts
from sfhdask.errors import SfhdaskError
from sfhdask.sources.ingest.files import listing
from sfhdask.sources.ingest.source import (
    LEAVE_OUT,
    Batch,
    Part,
    find_columns,
    history_rows,
    row_ranges,
)
from sfhdask.sources.particles.binning import Binning, StarSums
from sfhdask.sources.readers.hdf5 import open_hdf5
from sfhdask.sources.readers.tng.files import Chunks
from sfhdask.sources.readers.tng.groups import ChunkedTable, GroupCatalog, read_subhalos
from sfhdask.sources.readers.tng.headers import Header
from sfhdask.sources.readers.tng.subhalos import STARS, Subhalos
from sfhdask.store.pieces import Columns, Piece, read_piece
from sfhdask.store.scratch import Scratch, Spill, select

TABLE = "PartType4"
NEEDED = {"birth": "GFM_StellarFormationTime", "birth_mass": "GFM_InitialMass"}
FIELDS = NEEDED | {"metallicity": "GFM_Metallicity"}
NO_STARS = LEAVE_OUT + "without star particles"

BLOCK_PARTICLES = 2**20
"""How many particles are held at once."""

_BLOCKS_PER_PART = 16


@dataclass(frozen=True)
class Snapshot:
    """``stars`` ends before the first missing chunk."""

    catalog: GroupCatalog
    stars: ChunkedTable
    is_whole: bool

    def parts(self, subhalos: Subhalos, binning: Binning, scratch: Scratch) -> list[Part]:
        """They hold the snapshot's population too."""
        locate = functools.partial(_locate, history_rows(binning.n_steps))
        [blocks] = scratch.map("offsets", locate, [self])
        read = functools.partial(self._read, subhalos, binning)
        return [
            Part(self.stars.paths[0], functools.partial(read, piece, first, slice(*rows)))
            for piece, first, cuts in blocks
            for rows in pairwise(cuts)
        ]

    def _read(
        self, subhalos: Subhalos, binning: Binning, places: Piece, first: int, rows: slice
    ) -> Iterator[Batch]:
        galaxies = read_subhalos(self.catalog, subhalos, first + rows.start, first + rows.stop)
        starts, stops = read_piece(places, rows).values()
        is_empty = starts == stops
        is_cut = ~is_empty & (stops > self.stars.rows)
        is_light = galaxies["stellar_mass"] < np.float32(subhalos.options.min_stellar_mass or 0)
        is_read = ~(is_empty | is_cut | is_light)
        # Most subhalos have no stars. They are counted without a history being made for them.
        reasons = {NO_STARS: is_empty, LEAVE_OUT + "with stars in a missing chunk": is_cut}
        halos = None if self.is_whole else HaloCounts()  # without which there is no volume
        yield Batch(galaxies)
        yield Batch(histories=select(galaxies | reasons, ~is_read), halos=halos)
        if is_read.any():
            tracks = self._sums(starts[is_read], stops[is_read], binning).histories(
                subhalos.to_msun
            )
            tracks[NO_STARS] = tracks["particle_count"] == 0  # it has only wind
            yield Batch(histories=select(galaxies, is_read) | tracks, halos=halos)

    def _sums(self, starts: np.ndarray, stops: np.ndarray, binning: Binning) -> StarSums:
        sums, position = StarSums(len(starts), binning), 0
        fields = {name: field for name, field in FIELDS.items() if field in self.stars.fields}
        while (first := np.searchsorted(stops, position, "right")) < len(stops):
            start = max(position, int(starts[first]))
            runs = np.arange(first, np.searchsorted(starts, start + BLOCK_PARTICLES))
            position = min(start + BLOCK_PARTICLES, int(stops[runs[-1]]))
            block = self.stars.read(fields.values(), start, position)
            stars = {name: block[field] for name, field in fields.items()}
            sums.add(runs, starts[runs] - start, stops[runs] - start, stars)
        return sums


def open_snapshot(
    chunks: Chunks, catalog: GroupCatalog, allow_partial: bool, scratch: Scratch
) -> Snapshot | None:
    """None if it has no stars with birth times and masses, like that of a SIMBA run."""
    paths = list(chunks.values())
    runs = [paths[a:b] for a, b in row_ranges(len(paths), 64)]
    survey = functools.partial(_survey, catalog)
    found = [chunk for run in scratch.map("snapshot", survey, runs) for chunk in run]
    surveys, n_files = dict(zip(chunks, found, strict=True)), found[0]["n_files"]
    missing = [number for number in range(n_files) if number not in chunks]
    fields = next((chunk["fields"] for chunk in found if chunk["rows"]), None)
    if fields is not None and not set(NEEDED.values()) <= set(fields):
        return None
    if missing and not (allow_partial and missing[0] > 0):
        raise SfhdaskError(
            f"Found {n_files - len(missing)} of the {n_files} files of particles of snapshot "
            f"{catalog.snapshot} in {paths[0].parent}. Fetch chunk {listing(missing)}, "
            + ("read the galaxies before it with --allow-partial, " if missing[0] else "")
            + "or leave out the histories with --only population."
        )
    leading = list(takewhile(chunks.__contains__, count()))
    starts = np.cumsum([0, *(surveys[number]["rows"] for number in leading)]).tolist()
    if fields is None:
        return None
    stars = ChunkedTable(TABLE, [str(chunks[number]) for number in leading], starts, fields)
    return Snapshot(catalog, stars, not missing)


def _survey(catalog: GroupCatalog, paths: list[Path], spill: Spill) -> list[dict[str, Any]]:
    surveys = []
    for path in paths:
        with open_hdf5(path) as file:
            header, attrs, own = Header.of(file), file["Header"].attrs, catalog.header
            pairs = zip(
                [header.time, *header.run.values()], [own.time, *own.run.values()], strict=True
            )
            if any(a and b and not math.isclose(a, b, rel_tol=1e-5) for a, b in pairs):
                raise SfhdaskError(
                    f"{path} and {catalog.path} differ in their time, cosmology or box. Give the "
                    "files of one run only."
                )
            surveys.append(
                {
                    "n_files": int(attrs["NumFilesPerSnapshot"]),
                    "rows": int(attrs["NumPart_ThisFile"][STARS]),
                    "fields": [name for name in FIELDS.values() if name in file.get(TABLE, ())],
                }
            )
    return surveys


def _locate(most_galaxies: int, snapshot: Snapshot, spill: Spill) -> list[Any]:
    """Spill each block of subhalos' ranges of stars. Gives its first row, and cuts into parts."""
    blocks = []
    for first, places in _star_ranges(snapshot.catalog):
        if snapshot.is_whole and places["stop"].max() > snapshot.stars.rows:
            raise SfhdaskError(
                f"The subhalos in {snapshot.catalog.path} hold more stars than the "
                f"{snapshot.stars.rows:,} in {snapshot.stars.paths[0]} and its fellow chunks. Give "
                "the whole snapshot that this catalogue was made from."
            )
        lengths = places["stop"] - places["start"]
        part = np.cumsum(lengths > 0) // most_galaxies
        part += np.cumsum(lengths) // (_BLOCKS_PER_PART * BLOCK_PARTICLES)
        cuts = [0, *(np.flatnonzero(np.diff(part)) + 1).tolist(), len(part)]
        blocks.append([spill.write(places), first, cuts])
    return blocks


def _star_ranges(catalog: GroupCatalog) -> Iterator[tuple[int, Columns]]:
    """Where each subhalo's stars start and stop. One whose group is not at hand gets none."""
    if catalog.subhalos.rows:
        find_columns(["SubhaloLenType"], catalog.subhalos.fields, catalog.path)
    # The latest group: its number, its first star, and the star after its last subhalo so far.
    latest, latest_start, latest_stop = 0, 0, 0
    for first, last in row_ranges(catalog.subhalos.rows):
        rows = catalog.subhalos.read(["SubhaloLenType", "SubhaloGrNr"], first, last)
        is_found = rows["SubhaloGrNr"] < catalog.groups.rows
        lengths = rows["SubhaloLenType"][:, STARS].astype(np.int64) * is_found
        group = np.minimum(rows["SubhaloGrNr"].astype(np.int64), catalog.groups.rows - 1) - latest
        if np.any(np.diff(group, prepend=0) < 0):
            raise _disordered(catalog)
        sizes = catalog.groups.read(["GroupLenType"], latest, latest + int(group[-1]) + 1)
        sizes = sizes["GroupLenType"][:, STARS].astype(np.int64)
        group_stops = latest_start + np.cumsum(sizes)
        bases = np.append(latest_stop, group_stops[:-1])
        bound = np.bincount(group, lengths, len(sizes)).astype(np.int64)
        stops = np.cumsum(lengths) + (bases - np.cumsum(bound) + bound)[group]
        if np.any(stops > group_stops[group]):
            raise _disordered(catalog)
        latest += int(group[-1])
        latest_start, latest_stop = int(group_stops[-1] - sizes[-1]), int(stops[-1])
        yield first, {"start": stops - lengths, "stop": stops}


def _disordered(catalog: GroupCatalog) -> SfhdaskError:
    return SfhdaskError(
        f"The subhalos in {catalog.path} and its fellow chunks do not fit their groups, so their "
        "stars cannot be found. The files are damaged or were filtered, so fetch them again."
    )
