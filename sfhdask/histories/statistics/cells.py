"""The cells into which bins of several columns divide a sample, and a draw from each."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from sfhdask.catalog.schema import scalar_column
from sfhdask.compute.bins import bin_numbers, checked_edges, rows_by_bin
from sfhdask.compute.draws import Stream, joined, stream_key, uniform
from sfhdask.compute.reduction import Chunk
from sfhdask.errors import SfhdaskError
from sfhdask.kernels.cells import IN_NO_CELL, NOT_IN_SAMPLE, draw_from_cells

_CELL = "<cell>"

By = Mapping[str, ArrayLike | None]
"""For each column, edges in its own units, or None for a boolean."""


@dataclass(frozen=True)
class Cells:
    edges: dict[str, np.ndarray | None]

    @classmethod
    def of(cls, galaxies: xr.Dataset, by: By) -> Cells:
        if not isinstance(by, Mapping):
            raise SfhdaskError(
                f"by is {by!r}. Give each column with its edges, or with None if it is boolean, "
                'as in {"stellar_mass": [1e9, 1e10, 1e11], "is_central": None}.'
            )
        for name, edges in by.items():
            if scalar_column(galaxies, name, "Binning").dtype != bool and edges is None:
                raise SfhdaskError(f"{name} is not boolean, so give its edges in place of None.")
        return cls({name: None if e is None else checked_edges(e) for name, e in by.items()})

    @property
    def dims(self) -> tuple[str, ...]:
        return tuple(f"{name}_bin" for name in self.edges)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(2 if edges is None else len(edges) - 1 for edges in self.edges.values())

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def coords(self, galaxies: xr.Dataset) -> dict[str, Any]:
        coords: dict[str, Any] = {}
        for dim, (name, edges) in zip(self.dims, self.edges.items(), strict=True):
            units = {"units": galaxies[name].attrs.get("units", "1")}
            if edges is None:
                coords[dim] = dim, [False, True], units | {"long_name": name}
            else:
                coords[dim] = dim, edges[:-1], units | {"long_name": f"lowest {name} in the bin"}
                coords[f"{dim}_high"] = dim, edges[1:], units | {"long_name": "end of the bin"}
        return coords

    def numbers(self, chunk: Chunk) -> np.ndarray:
        """The cell of each row, or ``IN_NO_CELL``, or ``NOT_IN_SAMPLE``."""
        cells = None
        for (name, edges), size in zip(self.edges.items(), self.shape, strict=True):
            values = chunk[name]
            bins = values.astype(np.int64) if edges is None else bin_numbers(values, edges)
            if cells is not None:
                bins = np.where((cells | bins) < 0, IN_NO_CELL, cells * size + bins)
            cells = bins
        cells = np.zeros(len(chunk.rows), np.int64) if cells is None else cells
        return cells if chunk.in_sample is None else np.where(chunk.in_sample, cells, NOT_IN_SAMPLE)


@dataclass(frozen=True)
class CellDraw:
    """About ``size`` galaxies of each cell, or all where it has no more. Merges with ``+``.

    A galaxy is kept while its random number is below ``size`` over its cell's count. That limit
    only falls as chunks are merged, so the draw needs no sorting and ignores the chunking.
    """

    size: int
    n_rows: np.ndarray
    """In each cell, drawn or not."""
    galaxies: Chunk

    @classmethod
    def of(cls, cells: Cells, size: int, names: Sequence[str], chunk: Chunk) -> CellDraw:
        numbers, counts = cells.numbers(chunk), np.zeros(cells.size + 2, np.int64)
        kept = np.empty(len(numbers), np.int64)
        key = stream_key(0, Stream.PERCENTILES)
        kept = kept[: draw_from_cells(key, chunk.rows, numbers, size, counts, kept)]
        columns = {name: chunk[name] for name in names} | {_CELL: numbers}
        return cls(size, counts[2:], Chunk(columns, chunk.rows, chunk.weights).take(kept))

    def __add__(self, other: CellDraw) -> CellDraw:
        n_rows = self.n_rows + other.n_rows
        kept = (
            part.select(uniform(0, part.rows, Stream.PERCENTILES) * n_rows[part[_CELL]] < self.size)
            for part in (self.galaxies, other.galaxies)
        )
        return CellDraw(self.size, n_rows, joined(*kept))

    @property
    def occupied(self) -> np.ndarray:
        return np.flatnonzero(self.n_rows)

    def members(self) -> list[np.ndarray]:
        """The positions among ``galaxies`` of each occupied cell's."""
        return members(self.galaxies[_CELL], self.occupied)


def members(numbers: np.ndarray, cells: np.ndarray) -> list[np.ndarray]:
    """The positions of the rows in each of some cells, which are in order."""
    rows = rows_by_bin(numbers, cells[-1] + 1)
    return [rows[cell] for cell in cells]
