"""The cells into which bins of several columns divide a sample."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from sfhdask.catalog.schema import scalar_column
from sfhdask.compute.bins import bin_numbers, checked_edges, rows_by_bin
from sfhdask.compute.reduction import Chunk
from sfhdask.errors import SfhdaskError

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
        """The cell of each of the sample's galaxies, or -1."""
        rows: Any = slice(None) if chunk.in_sample is None else chunk.chosen
        cells = None
        for (name, edges), size in zip(self.edges.items(), self.shape, strict=True):
            values = chunk[name][rows]
            bins = values.astype(np.int64) if edges is None else bin_numbers(values, edges)
            cells = bins if cells is None else np.where((cells | bins) < 0, -1, cells * size + bins)
        return np.zeros(len(chunk.chosen), np.int64) if cells is None else cells

    def members(self, chunk: Chunk) -> dict[int, np.ndarray]:
        """The positions of the sample's galaxies in each cell that has any."""
        return {
            cell: own if chunk.in_sample is None else chunk.chosen[own]
            for cell, own in enumerate(rows_by_bin(self.numbers(chunk), self.size))
            if len(own)
        }
