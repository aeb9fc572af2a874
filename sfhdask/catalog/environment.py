"""The mass of the other halos around each halo, for a box of any size.

Halos are sorted into columns of the box through working files, with copies of those just beyond
each column's faces. A column is then worked out alone, and each chunk collects its own rows.
"""

import contextlib
import functools
import math
import tempfile
import uuid
import warnings
import weakref
from dataclasses import dataclass
from typing import Any

import dask
import dask.array as da
import numpy as np
import xarray as xr

from sfhdask.catalog.description import Description
from sfhdask.catalog.halo_counts import HaloCounts
from sfhdask.catalog.hosts import redshifts
from sfhdask.catalog.row_counts import RowCounts
from sfhdask.catalog.schema import POSITIONS, scalar_column
from sfhdask.compute.bins import rows_by_bin
from sfhdask.compute.passes import Passes
from sfhdask.compute.reduction import Chunk, Reduction, add, chunk_lengths
from sfhdask.errors import SfhdaskWarning
from sfhdask.kernels.neighbours import add_mass_nearby, sort_by_cell
from sfhdask.store.location import PathLike, locate
from sfhdask.store.pieces import Columns, Piece, read_piece
from sfhdask.store.scratch import Scratch, concatenate, select

REACH = 3 * (35 / 8) ** (1 / 3)
"""Comoving Mpc. Weights that taper to zero here enclose the volume of a sphere of 3 Mpc."""

_TILE_ROWS = 2**20
_STARTS = "#starts"
_LEAST_SHARE = 0.7


def environment(halos: xr.Dataset, mass: str, scratch: PathLike | None = None) -> Passes[Any]:
    """For each host, the mass in Msun of the other hosts nearby. It is NaN for other rows."""
    columns: dict[str, Any] = {
        name: scalar_column(halos, name, "The environment") for name in POSITIONS
    }
    columns |= {"mass": halos[mass], "redshift": redshifts(halos)}
    if "is_central" in halos.variables:
        columns["is_central"] = halos["is_central"]
    survey = yield Reduction(_Survey.of, add, name="survey-halos").over_galaxies(columns)
    tiling = _Tiling.of(survey, halos)
    if not any(column.chunks for column in columns.values()):
        size = len(columns["mass"])
        whole = Chunk({name: np.asarray(v) for name, v in columns.items()}, np.arange(size))
        tiles = [tiling.solve(tile) for tile in tiling.split(whole)]
        return _in_row_order(tiles, 0, size)

    folder = _Folder(scratch)
    spread = Reduction(functools.partial(_spread, folder, tiling), add, name="tile-halos")
    pieces = yield spread.over_galaxies(columns)
    lengths = chunk_lengths(columns)
    edges = np.cumsum([0, *lengths])
    solve = functools.partial(_solve, folder, tiling, pieces, edges)
    solved = yield Reduction(solve, add, name="environment").over_items(range(tiling.n**2))
    return da.map_blocks(
        _Collector(folder, solved, edges),
        chunks=(lengths,),
        meta=np.empty(0, np.float32),
        name=f"environment-{uuid.uuid4().hex}",
    )


def _hosts(chunk: Chunk) -> Chunk:
    usable = np.isfinite(sum(chunk[name] for name in (*POSITIONS, "mass", "redshift")))
    return chunk.select(usable & (chunk["mass"] >= 0) & (chunk.get("is_central", 1) != 0))


@dataclass(frozen=True)
class _Survey:
    rows: RowCounts
    mass: dict[float, float]
    """Of the hosts at each redshift, unless they are a light cone."""
    lowest: float
    highest: float

    @classmethod
    def of(cls, chunk: Chunk) -> _Survey:
        hosts = _hosts(chunk)
        rows, redshift = RowCounts.of(hosts["redshift"]), hosts["redshift"].astype(np.float32)
        mass = {
            z: hosts["mass"].sum(dtype=float, where=redshift == z) for z in rows.by_redshift or ()
        }
        lowest = min(hosts[name].astype(float).min(initial=np.inf) for name in POSITIONS)
        highest = max(hosts[name].astype(float).max(initial=-np.inf) for name in POSITIONS)
        return cls(rows, mass, lowest, highest)

    def __add__(self, other: _Survey) -> _Survey:
        rows = self.rows + other.rows
        return _Survey(
            rows,
            add(self.mass, other.mass) if rows.by_redshift else {},
            min(self.lowest, other.lowest),
            max(self.highest, other.highest),
        )


@dataclass(frozen=True)
class _Tiling:
    """A periodic cube, cut along x and y into ``n`` by ``n`` tiles."""

    side: float
    n: int
    is_light_cone: bool

    @classmethod
    def of(cls, survey: _Survey, halos: xr.Dataset) -> _Tiling:
        side = Description.from_attrs(halos.attrs).box_size
        is_light_cone = survey.rows.by_redshift is None
        _warn_of_missing_halos(survey, halos)
        if side is None or is_light_cone:  # a cube so wide that nothing reaches round it
            side = max(survey.highest - survey.lowest, 0) + 2 * REACH
        n = min(math.ceil(math.sqrt(survey.rows.total / _TILE_ROWS)), int(side / (2 * REACH)))
        return cls(side, max(n, 1), is_light_cone)

    def split(self, chunk: Chunk) -> list[Columns]:
        """Each tile's hosts, placed from its corner. A copy from beyond a face has the row -1."""
        hosts = _hosts(chunk)
        points: Columns = {"row": hosts.rows, "tile": np.zeros(len(hosts.rows), np.int32)}
        points |= {name: hosts[name].astype(np.float32) for name in ("mass", "redshift")}
        points |= {name: hosts[name].astype(float) % self.side for name in POSITIONS}
        for name, n, stride in zip(POSITIONS, (self.n, self.n, 1), (self.n, 1, 0), strict=True):
            points = self._along(points, name, n, stride)
        members = rows_by_bin(points.pop("tile"), self.n**2)
        return [{name: values[rows] for name, values in points.items()} for rows in members]

    def _along(self, points: Columns, axis: str, n: int, stride: int) -> Columns:
        width = self.side / n
        place = np.minimum(points[axis] / width, n - 1).astype(np.int32)
        offset, parts = points[axis] - place * width, []
        for step, is_near in (
            (0, offset < np.inf),
            (-1, offset < REACH),
            (1, offset > width - REACH),
        ):
            part = select(points | {"place": place, axis: offset}, is_near)
            part["tile"] = part["tile"] + (part.pop("place") + step) % n * stride
            if step:
                part[axis] = part[axis] - step * width
                part["row"] = np.full_like(part["row"], -1)
            parts.append(part)
        return concatenate(parts)

    def solve(self, tile: Columns) -> Columns:
        """The rows of a tile's own hosts, and their environments."""
        snapshots = tile["redshift"] * (not self.is_light_cone)
        total = np.empty(len(snapshots), np.float32)
        for redshift in np.unique(snapshots):
            own = snapshots == redshift
            total[own] = _mass_nearby(np.stack([tile[name][own] for name in (*POSITIONS, "mass")]))
        return select({"row": tile["row"], "total": total}, tile["row"] >= 0)


def _warn_of_missing_halos(survey: _Survey, halos: xr.Dataset) -> None:
    description = Description.from_attrs(halos.attrs)
    counts = HaloCounts.from_attrs(halos.attrs) or HaloCounts()
    shares = [
        survey.mass[float(np.float32(z))] / counts.total_mass(z)
        for z in counts.by_redshift
        if float(np.float32(z)) in survey.mass and counts.total_mass(z)
    ]
    if min(shares, default=1) < _LEAST_SHARE:
        cause = f"The rows hold only {min(shares):.0%} of the catalogue's halo mass"
        remedy = "Call sfhdask.add_halo_properties before dropping rows."
    elif description.source_format and description.box_size and not description.volume:
        cause, remedy = "The catalogue may hold only a part of its box", "Ingest all of its files."
    else:
        return
    message = f"{cause}, and the environment lacks the other halos. {remedy}"
    warnings.warn(message, SfhdaskWarning, stacklevel=2)


def _mass_nearby(points: np.ndarray) -> np.ndarray:
    """For points as (x y z mass, point), without wrapping."""
    corner, size = points[:3].min(axis=1), points.shape[1]
    extent = points[:3].max(axis=1) - corner + REACH
    # Sparse halos get wider cells, so that the grid is never much larger than their list.
    width = max(REACH, (extent.prod() / size) ** (1 / 3), extent.max() / size)
    shape = (extent / width).astype(int) + 3
    cells = np.zeros(size, np.int64)
    for axis in range(3):
        cells = cells * shape[axis] + ((points[axis] - corner[axis]) / width).astype(np.int64) + 1
    starts, order = np.zeros(shape.prod() + 2, np.int64), np.empty(size, np.int64)
    sort_by_cell(cells, starts, order)
    in_order, total = np.zeros(size), np.empty(size)
    add_mass_nearby(points.take(order, axis=1), starts, shape[1], shape[2], REACH, in_order)
    total[order] = in_order
    return total


class _Folder:
    """Working files, which last as long as the lazy result that reads them."""

    def __init__(self, parent: PathLike | None) -> None:
        parent = parent or dask.config.get("temporary-directory", None) or tempfile.gettempdir()
        self.scratch = Scratch.create(f"{locate(parent)}/sfhdask-environment-{uuid.uuid4().hex}")
        weakref.finalize(self, _remove, self.scratch)

    def __deepcopy__(self, memo: Any) -> _Folder:
        return self

    def write(self, name: str, parts: list[Columns]) -> Piece:
        starts = np.cumsum([0, *(len(part["row"]) for part in parts)])
        with self.scratch.spill(name) as spill:
            return spill.write(concatenate(parts) | {_STARTS: starts})


def _remove(scratch: Scratch) -> None:
    with contextlib.suppress(OSError):  # a run removes its own working folder
        scratch.remove()


def _read_part(piece: Piece, number: int) -> Columns:
    start, stop = read_piece(piece, slice(number, number + 2), [_STARTS])[_STARTS].tolist()
    return read_piece(piece, slice(start, stop))


def _spread(folder: _Folder, tiling: _Tiling, chunk: Chunk) -> list[Piece]:
    name = f"chunk-{chunk.rows[0] if len(chunk.rows) else uuid.uuid4().hex}"
    return [folder.write(name, tiling.split(chunk))]


def _solve(
    folder: _Folder, tiling: _Tiling, pieces: list[Piece], edges: np.ndarray, tile: int
) -> list[Piece]:
    solved = tiling.solve(concatenate([_read_part(piece, tile) for piece in pieces]))
    ends = np.searchsorted(solved["row"], edges)  # the rows have stayed in order
    parts = [
        {name: values[ends[i] : ends[i + 1]] for name, values in solved.items()}
        for i in range(len(edges) - 1)
    ]
    return [folder.write(f"tile-{tile}", parts)]


@dataclass(frozen=True)
class _Collector:
    folder: _Folder
    """Held so that its files last."""
    solved: list[Piece]
    edges: np.ndarray

    def __call__(self, block_id: tuple[int]) -> np.ndarray:
        (chunk,) = block_id
        parts = [_read_part(piece, chunk) for piece in self.solved]
        return _in_row_order(parts, *self.edges[chunk : chunk + 2])


def _in_row_order(parts: list[Columns], start: int, stop: int) -> np.ndarray:
    values = np.full(stop - start, np.nan, np.float32)
    for part in parts:
        values[part["row"] - start] = part["total"]
    return values
