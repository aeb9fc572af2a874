"""The columns that a mixture is fitted to, and which of them are taken as logarithms."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import numpy as np
import xarray as xr

from sfhdask.catalog.schema import POPULATION, require
from sfhdask.compute.bins import log10, rows_by_bin
from sfhdask.errors import MissingVariableError, SfhdaskError
from sfhdask.variables import GALAXY

MOST_PROPERTIES = 16

_PAPERS = ("stellar_mass", "h2_mass", "radius", "gas_metallicity", "sfr")
_LOGNORMAL_PARAMETERS = {"A", "T0", "tau", "t_peak", "sigma_t", "t_half", "sfr_peak"}
_COEFFICIENT = re.compile(r"a(\d+)")


class State(IntEnum):
    PRESENT = 0
    ZERO = 1
    UNDEFINED = 2
    """NaN, such as the metallicity of no gas; or infinite, or negative and without a logarithm."""


def patterns(values: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Each distinct set of states among fitted values on (variable, row), with its rows."""
    states = np.isneginf(values) * np.uint8(State.ZERO) + np.isnan(values) * np.uint8(
        State.UNDEFINED
    )
    codes, number = np.unique(len(State) ** np.arange(len(states)) @ states, return_inverse=True)
    for rows in rows_by_bin(number, len(codes)):
        yield states[:, rows[0]], rows


@dataclass(frozen=True)
class Properties:
    names: tuple[str, ...]
    units: tuple[str, ...]
    """Of the values before any logarithm."""
    long_names: tuple[str, ...]
    logged: tuple[bool, ...]

    @classmethod
    def choose(
        cls, galaxies: xr.Dataset, names: Sequence[str] | None, linear: Collection[str] = ()
    ) -> Properties:
        """These properties of a dataset, by default those of Zhang et al. that it has.

        "a0", "a1", ... are the PCA coefficients of histories. They, "T0" and the ``linear`` ones
        are fitted as they are, and all others as log10.
        """
        names = _default_names(galaxies) if names is None else _listed(names)
        if not 0 < len(set(names)) == len(names) <= MOST_PROPERTIES:
            raise SfhdaskError(
                f"properties is {names}. Name from 1 to {MOST_PROPERTIES} columns, each once."
            )
        if strangers := set(_listed(linear)).difference(names):
            raise SfhdaskError(f"linear names {sorted(strangers)}. Add them to properties.")
        labels = [
            (POPULATION[name].attrs if name in POPULATION else {}) | column(galaxies, name).attrs
            for name in names
        ]
        signed = {"T0", *_listed(linear), *filter(_COEFFICIENT.fullmatch, names)}
        return cls(
            tuple(names),
            tuple(label.get("units", "1") for label in labels),
            tuple(label.get("long_name", n) for n, label in zip(names, labels, strict=True)),
            tuple(name not in signed for name in names),
        )

    @classmethod
    def of(cls, mixtures: xr.Dataset) -> Properties:
        """The properties of fitted mixtures."""
        stored = "property", "property_units", "property_long_name", "is_logged"
        return cls(*(tuple(mixtures[name].values.tolist()) for name in stored))

    @property
    def coords(self) -> dict[str, Any]:
        return {
            "property": self.names,
            "property2": self.names,
            "property_units": self.units,
            "property_long_name": self.long_names,
            "is_logged": self.logged,
        }

    def is_logged(self, name: str) -> bool:
        return self.logged[self.names.index(name)]

    def fitted(self, name: str, values: np.ndarray) -> np.ndarray:
        """In the fitted space, where a zero is -inf and an undefined value is NaN."""
        values = values.astype(np.promote_types(values.dtype, np.float32), copy=False)
        if self.is_logged(name):
            return log10(np.where(values < np.inf, values, np.nan))
        return np.where(abs(values) < np.finfo(np.float32).max, values, np.nan)

    def counted(self, name: str, values: np.ndarray) -> np.ndarray:
        """What these add to a sum that skips what is not finite: nothing, if undefined."""
        return np.maximum(values, 0) if self.is_logged(name) else values

    @property
    def has_coefficients(self) -> bool:
        return any(map(_COEFFICIENT.fullmatch, self.names))

    @property
    def has_lognormal_parameters(self) -> bool:
        """If so, only galaxies whose fits are usable are fitted."""
        return not _LOGNORMAL_PARAMETERS.isdisjoint(self.names)


def column(galaxies: xr.Dataset, name: str) -> xr.DataArray:
    """One number for each galaxy: a variable, a constant, or a PCA coefficient such as "a0"."""
    coefficient = _COEFFICIENT.fullmatch(name)
    if coefficient and name not in galaxies.variables and "coefficients" in galaxies:
        if int(coefficient[1]) >= galaxies.sizes["component"]:
            raise MissingVariableError(f"{name} needs a PCA with more components than this one.")
        values = galaxies["coefficients"].isel(component=int(coefficient[1]), drop=True)
        return values.assign_attrs(units="1", long_name=f"PCA coefficient {name}")
    require(galaxies, [name], "A mixture")
    values = galaxies[name]
    if not values.dims and GALAXY in galaxies.dims:
        return xr.DataArray(values.variable.set_dims({GALAXY: galaxies.sizes[GALAXY]}))
    if values.dims != (GALAXY,) or values.dtype.kind not in "fiub":
        raise SfhdaskError(
            f"{name} holds {values.dtype} on {values.dims}. A mixture needs one number for each "
            "galaxy, on the dimension 'galaxy'."
        )
    return values


def _listed(names: Collection[str]) -> list[str]:
    return [names] if isinstance(names, str) else [str(name) for name in names]


def _default_names(galaxies: xr.Dataset) -> list[str]:
    gas = "h2_mass" if "h2_mass" in galaxies else "cold_gas_mass"
    wanted = [gas if name == "h2_mass" else name for name in _PAPERS]
    if names := [name for name in wanted if name in galaxies]:
        return names
    raise MissingVariableError(f"The dataset has none of {wanted}. Name the properties to fit.")
