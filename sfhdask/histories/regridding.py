"""Put histories on other time steps, because fits and variances depend on the steps."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from sfhdask.catalog.schema import HISTORIES, Galaxies, as_dataset
from sfhdask.catalog.time_grid import TimeGrid
from sfhdask.compute.mapping import map_galaxies
from sfhdask.compute.reduction import Chunk
from sfhdask.errors import SfhdaskError
from sfhdask.variables import GALAXY, Schema

_ROUNDING = 1e-6  # relative; times that were once float32 still count as equal
_MOST_THINNED = 100
_SLIVER = 0.25  # of a step


def same_steps(first: TimeGrid, second: TimeGrid) -> bool:
    return len(first.time) == len(second.time) and np.allclose(first.time, second.time, _ROUNDING)


def common_grid(grids: Sequence[TimeGrid]) -> TimeGrid:
    """The steps of the grid that has fewest, up to the earliest final time."""
    end = min(grid.time[-1] for grid in grids)
    coarsest = min(grids, key=lambda grid: np.count_nonzero(grid.time < end * (1 - _ROUNDING)))
    if coarsest.time[-1] <= end * (1 + _ROUNDING):
        return coarsest
    # A time just before the end would count the end twice over in every fit.
    next_step = np.diff(coarsest.time, append=np.inf)
    return TimeGrid.from_times([*coarsest.time[coarsest.time + _SLIVER * next_step < end], end])


def thinned(n_steps: int, most: int = _MOST_THINNED) -> np.ndarray:
    """Every so many steps up to the last, so that many covariances at once stay small."""
    return np.arange(n_steps)[:: -math.ceil(n_steps / most)][::-1]


def regrid(histories: Galaxies, time: ArrayLike) -> xr.Dataset:
    """The same galaxies with their histories on steps that end at ``time`` Gyr, lazily.

    Rates keep the mass formed by each time, masses are interpolated linearly, and a galaxy is a
    satellite in a step if it was one in any that overlaps it. A history with a negative or
    non-finite value becomes NaN. Variables without a time keep their final values, and
    those with one that are not in a catalogue's schema are dropped.

    Parameters
    ----------
    histories
        The catalogue.
    time
        Increasing cosmic ages in Gyr, up to the histories' last.

    Examples
    --------
    >>> sfhdask.regrid(histories, [3, 6, 9, 12])["dt"].values
    array([3., 3., 3., 3.])
    """
    histories = as_dataset(histories, "histories")
    old, new = TimeGrid.of(histories), TimeGrid.from_times(time)
    if new.time[-1] > old.time[-1] * (1 + _ROUNDING):
        raise SfhdaskError(
            f"The histories end at {old.time[-1]:.6g} Gyr, before the last new time, "
            f"{new.time[-1]:.6g} Gyr. Leave out the later times."
        )
    values: dict[str, Any] = {}
    for name, weights in _weights(old, new).items():
        if name in histories:
            values |= map_galaxies(
                functools.partial(_combine, name, weights),
                {name: histories[name].transpose(GALAXY, "time")},
                Schema(HISTORIES[name]),
                sizes={"time": len(new.time)},
                name="regrid",
            )
    regridded = HISTORIES.dataset(values | new.coords)
    return histories.drop_dims("time").assign(regridded.data_vars).assign_coords(regridded.coords)


def _weights(old: TimeGrid, new: TimeGrid) -> dict[str, np.ndarray]:
    """For each variable, the weights on (old step, new step) that make its new values."""
    width = np.minimum(old.dt, np.diff(old.time, prepend=0))
    elapsed = ((new.time - (old.time - width)[:, None]) / width[:, None]).clip(0, 1)
    share = np.diff(elapsed, prepend=0)  # of each old step that lies in each new one
    rates = share * old.dt[:, None] / new.dt
    steps = np.arange(len(width))
    masses = np.array([np.interp(new.time, old.time, steps == step, left=0) for step in steps])
    return {
        "sfr_main": rates,
        "sfr_full": rates,
        "halo_mass_history": masses,
        "peak_halo_mass_history": masses,
        "stellar_mass_history": masses,
        "satellite_history": share > 1e-3,
    }


def _combine(name: str, weights: np.ndarray, chunk: Chunk) -> dict[str, np.ndarray]:
    values = chunk[name]
    with np.errstate(invalid="ignore"):
        combined = values.astype(np.float32, copy=False) @ weights.astype(np.float32)
    if HISTORIES[name].dtype == "bool":
        return {name: combined > 0}
    if not (values.min(initial=0) >= 0 and values.max(initial=0) < np.inf):
        combined[~((values >= 0) & (values < np.inf)).all(axis=1)] = np.nan
    return {name: combined}
