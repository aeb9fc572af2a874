"""Lognormal fits to mean histories: the stars in the paper's figures."""

from typing import Any

import numpy as np
import xarray as xr

from sfhdask.catalog.schema import Galaxies
from sfhdask.catalog.time_grid import YEARS_PER_GYR, TimeGrid
from sfhdask.compute.jackknife import spread_of
from sfhdask.compute.passes import Passes
from sfhdask.histories.lognormal import fit_lognormal
from sfhdask.histories.pca import PCA, fit_pca
from sfhdask.variables import GALAXY


def fit_mean_histories(shares: np.ndarray, grid: TimeGrid) -> dict[str, np.ndarray]:
    """A, T0, tau, t_peak and sigma_t for each S(t) on (..., time): NaN where it is."""
    steps = np.diff(shares, prepend=0).clip(0).reshape(-1, len(grid.time))
    sfr = xr.DataArray(steps / (grid.dt * YEARS_PER_GYR), dims=(GALAXY, "time"))
    fits = fit_lognormal(
        xr.Dataset({"sfr_full": sfr}, {"time": grid.time, "dt": ("time", grid.dt)})
    )
    names = "A", "T0", "tau", "t_peak", "sigma_t"
    return {name: fits[name].to_numpy().reshape(shares.shape[:-1]) for name in names}


def pca_with_mean_peak(histories: Galaxies, **options: Any) -> Passes[xr.Dataset]:
    """``fit_pca``, with the peak time of the lognormal fit to its mean history."""
    pca = yield from fit_pca.passes(histories, **options)
    return pca.assign(PCA.dataset(mean_peak(pca)))


def mean_peak(pca: xr.Dataset) -> dict[str, float]:
    """That peak time, and its uncertainty if the PCA has replicates."""
    shares = np.vstack([pca["mean_history"], pca.get("mean_replicates", np.nan * pca["time"])])
    t_peak = fit_mean_histories(shares, TimeGrid.of(pca))["t_peak"].astype(float)
    return {"mean_t_peak": t_peak[0], "mean_t_peak_uncertainty": spread_of(t_peak[1:])}
