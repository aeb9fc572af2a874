"""The numbers that galaxies are split by, or described with, and where each comes from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import xarray as xr

from sfhdask.catalog.schema import HISTORIES, scalar_column
from sfhdask.errors import MissingVariableError, suggest
from sfhdask.histories.quenching import quenching_time

QUIESCENT_SSFR = 1e-12  # per year

DEFAULT_PARAMETERS = (
    "a0",
    "t_peak",
    "t_half",
    "t_quench",
    "ssfr",
    "stellar_mass",
    "quiescent_stellar_mass",
)

_DERIVED_UNITS = {"ssfr": "1/yr", "quiescent_stellar_mass": "Msun"}


@dataclass(frozen=True)
class Parameter:
    """A number for each galaxy, which is NaN where it is undefined."""

    name: str
    units: str
    component: int | None = None
    steps: np.ndarray | None = None
    """The only values that it can take, if those are known without reading it."""

    def __call__(self, chunk: Mapping[str, np.ndarray]) -> np.ndarray:
        if self.component is not None:
            return chunk["coefficients"][:, self.component]
        if self.name not in _DERIVED_UNITS:
            return chunk[self.name]
        mass = chunk["stellar_mass"]
        with np.errstate(all="ignore"):
            ssfr = np.where((mass > 0) & (chunk["sfr"] >= 0), chunk["sfr"] / mass, np.nan)
        return ssfr if self.name == "ssfr" else np.where(ssfr < QUIESCENT_SSFR, mass, np.nan)


@dataclass
class ParameterFinder:
    """Finds parameters among the catalogue and its fits, and notes the columns that they read."""

    histories: xr.Dataset
    fits: xr.Dataset
    pca: xr.Dataset
    quenching: xr.Dataset | None
    columns: dict[str, xr.DataArray] = field(default_factory=dict)

    def find(self, name: str) -> Parameter:
        purpose = f"A split by {name}"
        if name in _DERIVED_UNITS:
            needed = ("sfr", "stellar_mass")
            self.columns |= {n: scalar_column(self.histories, n, purpose) for n in needed}
            return Parameter(name, _DERIVED_UNITS[name])
        if name in [f"a{i}" for i in range(self.pca.sizes.get("component", 0))]:
            self.columns["coefficients"] = self.pca["coefficients"]
            return Parameter(name, self.pca["coefficients"].attrs.get("units", "1"), int(name[1:]))
        source = self.fits if name in self.fits else self.histories
        if name == "t_quench" and name not in source:
            self.quenching = self.quenching or quenching_time(self.histories)
            self.columns[name] = scalar_column(self.quenching, name, purpose)
            return Parameter(name, "Gyr", steps=self.histories["time"].to_numpy())
        if name not in source and name not in HISTORIES:
            known = [*DEFAULT_PARAMETERS, *self.fits.data_vars, *self.histories.data_vars]
            raise MissingVariableError(
                f"There is no parameter {name!r}. {suggest(name, map(str, known))}"
            )
        self.columns[name] = scalar_column(source, name, purpose)
        return Parameter(name, source[name].attrs.get("units", "1"))

    def available(self, names: Sequence[str]) -> tuple[dict[str, Parameter], dict[str, str]]:
        """Those parameters that can be had, and for the others why not."""
        found, missing = {}, {}
        for name in names:
            try:
                found[name] = self.find(name)
            except MissingVariableError as error:
                missing[name] = str(error)
        return found, missing
