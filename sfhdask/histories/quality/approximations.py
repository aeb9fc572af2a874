"""The two approximations of a history, behind one interface."""

from typing import Protocol

import numpy as np
import xarray as xr

from sfhdask.catalog.schema import require
from sfhdask.catalog.time_grid import TimeGrid
from sfhdask.compute.reduction import Chunk
from sfhdask.kernels.residuals import in_blocks, lognormal_curves, lognormal_last_rise, pca_curves


class Approximation(Protocol):
    def __init__(self, fits: xr.Dataset, grid: TimeGrid) -> None: ...

    @staticmethod
    def columns(fits: xr.Dataset) -> dict[str, xr.DataArray]:
        """The per-galaxy variables that the other methods read from a chunk."""

    def parameters(self, galaxies: Chunk) -> np.ndarray:
        """On (block, row, lane). The first row is not finite for a galaxy without a fit."""

    def fill(self, parameters: np.ndarray, curves: np.ndarray) -> None:
        """Write the fitted S(t) of some blocks."""

    def last_mass(self, galaxies: Chunk, parameters: np.ndarray, formed: np.ndarray) -> np.ndarray:
        """The mass that the fit forms in the last step, given the true final formed mass."""


class Lognormal:
    def __init__(self, fits: xr.Dataset, grid: TimeGrid) -> None:
        self._log_time = np.log(grid.time).astype(np.float32)

    @staticmethod
    def columns(fits: xr.Dataset) -> dict[str, xr.DataArray]:
        names = "A", "T0", "tau", "formed_mass"
        require(fits, names, "The quality of a lognormal fit")
        return {name: fits[name] for name in names}

    def parameters(self, galaxies: Chunk) -> np.ndarray:
        with np.errstate(invalid="ignore", divide="ignore"):
            amplitude = galaxies["A"] / galaxies["formed_mass"]
            return in_blocks(amplitude, galaxies["T0"], 1 / galaxies["tau"])

    def fill(self, parameters: np.ndarray, curves: np.ndarray) -> None:
        lognormal_curves(parameters, self._log_time, curves)

    def last_mass(self, galaxies: Chunk, parameters: np.ndarray, formed: np.ndarray) -> np.ndarray:
        rise = np.empty_like(parameters[:, 0])
        lognormal_last_rise(parameters, self._log_time, rise)
        return rise.ravel()[: len(formed)] * galaxies["formed_mass"]


class Pca:
    """Its curves end at the true formed mass, unless the fits carry a ``formed_mass``."""

    def __init__(self, fits: xr.Dataset, grid: TimeGrid) -> None:
        self._mean = fits["mean_history"].to_numpy()
        self._components = fits["components"].transpose("component", "time").to_numpy()
        self._basis = [np.ascontiguousarray(v, np.float32) for v in (self._mean, self._components)]

    @staticmethod
    def columns(fits: xr.Dataset) -> dict[str, xr.DataArray]:
        require(fits, ["mean_history", "components", "coefficients"], "The quality of a PCA")
        own_mass = {"pca_formed_mass": fits["formed_mass"]} if "formed_mass" in fits else {}
        return {"coefficients": fits["coefficients"]} | own_mass

    def parameters(self, galaxies: Chunk) -> np.ndarray:
        return in_blocks(*galaxies["coefficients"].T)

    def fill(self, parameters: np.ndarray, curves: np.ndarray) -> None:
        pca_curves(parameters, *self._basis, curves)

    def last_mass(self, galaxies: Chunk, parameters: np.ndarray, formed: np.ndarray) -> np.ndarray:
        rise = galaxies["coefficients"] @ (self._components[:, -1] - self._components[:, -2])
        return (self._mean[-1] - self._mean[-2] + rise) * galaxies.get("pca_formed_mass", formed)


APPROXIMATIONS: dict[str, type[Approximation]] = {"lognormal": Lognormal, "pca": Pca}
