"""Each stored variable is declared once. The declaration gives its type, attributes and docs."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import DTypeLike

from sfhdask.attributes import abridged
from sfhdask.row_index import GALAXY as GALAXY
from sfhdask.row_index import with_row_index

NOT_COMPUTED = 255


@dataclass(frozen=True)
class Variable:
    """One variable. ``units`` is a string that astropy parses, and "1" for a pure number."""

    name: str
    units: str
    long_name: str
    dims: tuple[str, ...] = (GALAXY,)
    dtype: DTypeLike = "float64"
    flags: type[IntEnum] | None = None
    is_coordinate: bool = False
    is_count: bool = False
    """It counts galaxies by their weights, and so is float64 unless every count is whole."""

    @property
    def attrs(self) -> dict[str, Any]:
        attrs: dict[str, Any] = {"units": self.units, "long_name": self.long_name}
        if self.flags:
            attrs["flag_values"] = [flag.value for flag in self.flags]
            attrs["flag_meanings"] = " ".join(flag.name.lower() for flag in self.flags)
        return attrs

    def wrap(self, values: Any) -> xr.Variable:
        """Label NumPy or Dask values, which stay lazy."""
        if isinstance(values, xr.DataArray | xr.Variable):
            values = values.transpose(*self.dims).data
        if not hasattr(values, "chunks"):
            values = np.asarray(values)
        if self.dtype is str:  # Zarr 3 specifies only variable-length strings
            values = values.astype(str).astype(object)
        elif self.is_count and np.any(values % 1):
            values = values.astype(np.float64)
        elif values.dtype != self.dtype:
            values = values.astype(self.dtype)
        return xr.Variable(self.dims, values, self.attrs)


class Schema(Mapping[str, Variable]):
    """The variables that one kind of dataset may hold."""

    def __init__(self, *variables: Variable) -> None:
        self._variables = {variable.name: variable for variable in variables}

    def __getitem__(self, name: str) -> Variable:
        return self._variables[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._variables)

    def __len__(self) -> int:
        return len(self._variables)

    def extended(self, *variables: Variable) -> Schema:
        return Schema(*self.values(), *variables)

    def dataset(
        self, values: Mapping[str, Any], attrs: Mapping[str, Any] | None = None
    ) -> xr.Dataset:
        """Label arrays by name. A value of None leaves its variable out."""
        wrapped = {name: self[name].wrap(v) for name, v in values.items() if v is not None}
        coordinates = [name for name in wrapped if self[name].is_coordinate]
        dataset = xr.Dataset(wrapped, attrs=abridged(attrs or {}))
        return with_row_index(dataset.set_coords(coordinates))
