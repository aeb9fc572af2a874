"""An index that keeps ``.sel(galaxy=5)`` from passing off row 5 as the galaxy with that ID.

Where a dimension has no index, xarray takes labels for positions. An index of the IDs would bring
them all to the client, so this one numbers the rows, which takes no memory, and refuses labels.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr
from xarray.indexes import PandasIndex

from sfhdask.errors import SfhdaskError

GALAXY = "galaxy"
ROW_LABELS = {"units": "1", "long_name": "row number"}


class RowIndex(PandasIndex):
    """Rows count from 0 in every subset too, so that datasets go on joining by position."""

    @classmethod
    def _counting(cls, n_rows: int, name: Any = GALAXY) -> Self:
        return cls(pd.RangeIndex(n_rows, name=name), name)

    def sel(self, labels: dict[Any, Any], method: Any = None, tolerance: Any = None) -> Any:
        [label] = labels.values()
        if np.asarray(label).dtype == bool:
            return super().sel(labels)
        raise SfhdaskError(
            f"`{self.dim}` counts rows, and is not the galaxies' ID. Use "
            f"sfhdask.select_galaxies(dataset, IDS) for IDs, or .isel({self.dim}=...) for rows."
        )

    def isel(self, indexers: Mapping[Any, Any]) -> Self | None:
        subset = super().isel(indexers)
        return None if subset is None else self._counting(len(subset.index), self.dim)

    def roll(self, shifts: Mapping[Any, int]) -> Self:
        return self

    @classmethod
    def concat(
        cls, indexes: Sequence[Self], dim: Any, positions: Iterable[Iterable[int]] | None = None
    ) -> Self:
        return cls._counting(sum(len(index.index) for index in indexes), dim)

    def join(self, other: Self, how: str = "inner") -> Self:
        raise self._mismatch(other)

    def reindex_like(self, other: Self, method: Any = None, tolerance: Any = None) -> Any:
        raise self._mismatch(other)

    def _mismatch(self, other: PandasIndex) -> SfhdaskError:
        return SfhdaskError(
            f"These have {len(self.index):,} and {len(other.index):,} galaxies. Results join a "
            "catalogue by position, so take the same rows of both."
        )


def with_row_index(dataset: xr.Dataset) -> xr.Dataset:
    if "galaxy_id" not in dataset or GALAXY not in dataset.dims or GALAXY in dataset.variables:
        return dataset
    index = RowIndex._counting(dataset.sizes[GALAXY])
    rows = index.create_variables()
    rows[GALAXY].attrs = ROW_LABELS
    return dataset.assign_coords(xr.Coordinates(rows, {GALAXY: index}))


def without_row_index(dataset: xr.Dataset) -> xr.Dataset:
    is_ours = isinstance(dataset.xindexes.get(GALAXY), RowIndex)
    return dataset.drop_vars(GALAXY) if is_ours else dataset
