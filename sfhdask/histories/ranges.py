"""The peak times and widths of the lognormals that fit each history nearly as well as the best."""

import functools
from typing import Annotated

import numpy as np
import xarray as xr
from pydantic import Field

from sfhdask.catalog.schema import GALAXY_ID, Galaxies, History, as_dataset, require
from sfhdask.catalog.time_grid import TimeGrid, rates
from sfhdask.compute.mapping import map_galaxies
from sfhdask.compute.reduction import Chunk
from sfhdask.histories.joining import joined_fits
from sfhdask.histories.lognormal import EARLIEST_FINAL_Z, NARROWEST, WIDEST, fit_lognormal
from sfhdask.kernels.formed import as_float32
from sfhdask.kernels.ranges import near_fits
from sfhdask.kernels.simd import LANES, aligned_zeros
from sfhdask.options import Option, checking_options
from sfhdask.variables import GALAXY, Schema, Variable

_EXTREMES = Schema(
    *(
        Variable(f"{name}_{end}", "Gyr", f"{end}est {name} of a fit that is nearly as good")
        for name in ("t_peak", "sigma_t")
        for end in ("low", "high")
    )
)
RANGES = _EXTREMES.extended(GALAXY_ID)


@checking_options
def lognormal_ranges(
    histories: Galaxies,
    lognormal: Galaxies | None = None,
    *,
    history: History | None = None,
    tolerance: Option[Annotated[float, Field(gt=0, le=10)]] = 0.5,
) -> xr.Dataset:
    """The range of ``t_peak`` and of ``sigma_t`` among lognormals that fit nearly as well.

    A history has no measurement errors, so these show how firmly it fixes the parameters, and are
    not confidence intervals. They cover the fits around the given one, within the bounds.

    Parameters
    ----------
    histories, lognormal
        The catalogue and its fits, which are made here if left out.
    history
        "full" or "main", by default that of the fits.
    tolerance
        A lognormal counts if its sum of squares exceeds the fit's by no more than this share.

    Returns
    -------
    ``t_peak_low``, ``t_peak_high``, ``sigma_t_low`` and ``sigma_t_high``, lazy if the input is.

    Examples
    --------
    >>> ranges = sfhdask.lognormal_ranges(histories)
    >>> bool((ranges["t_peak_low"] > ranges["t_peak_high"]).any())
    False
    """
    histories = as_dataset(histories, "histories")
    given, history = joined_fits(histories, history, lognormal=lognormal)
    fits = given["lognormal"] if given else fit_lognormal(histories, history=history)
    require(fits, ["T0", "tau", "t_peak", "sigma_t"], "The range of a lognormal")
    grid = TimeGrid.of(histories)
    weight = grid.dt / grid.dt.mean() if fits.attrs.get("weighted") else np.ones(len(grid.dt))
    steps = np.array([grid.dt, np.log(grid.time / grid.time[-1]), np.sqrt(weight)], np.float32)
    columns = {name: fits[name] for name in ("T0", "tau", "t_peak", "sigma_t")}
    columns["sfr"] = rates(histories, history)
    of_chunk = functools.partial(_of_chunk, steps, grid.time[-1], tolerance)
    values = map_galaxies(of_chunk, columns, _EXTREMES, name="ranges")
    attrs = {"history": history, "tolerance": tolerance}
    return RANGES.dataset(values | {"galaxy_id": histories.get("galaxy_id")}, attrs)


def _of_chunk(
    steps: np.ndarray, final_time: float, tolerance: float, chunk: Chunk
) -> dict[str, np.ndarray]:
    n_rows = len(chunk.rows)
    best, logs = np.ones((2, n_rows + LANES), "f4"), np.empty((4, n_rows + LANES), "f4")
    best[:, :n_rows] = (np.log(final_time) - chunk["T0"]) / chunk["tau"], 1 / chunk["tau"]
    bounds = np.array([EARLIEST_FINAL_Z, 1 / WIDEST, 1 / NARROWEST], np.float32)
    blocks = aligned_zeros(3, steps.shape[1], LANES)
    near_fits(as_float32(chunk["sfr"])[0], best, steps, bounds, tolerance, blocks, logs)
    found = dict(zip(_EXTREMES, final_time * np.exp(logs[:, :n_rows], dtype=float), strict=True))
    for name in "t_peak", "sigma_t":  # so that rounding never leaves the fit itself outside
        found[f"{name}_low"] = np.minimum(found[f"{name}_low"], chunk[name])
        found[f"{name}_high"] = np.maximum(found[f"{name}_high"], chunk[name])
    return found


def summarise(ranges: xr.Dataset) -> str:
    return (
        f"{ranges.sizes[GALAXY]:,} galaxies: t_peak and sigma_t of the fits within "
        f"{ranges.attrs['tolerance']:.0%} of the best one's sum of squares"
    )
