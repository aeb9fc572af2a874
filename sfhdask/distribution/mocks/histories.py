"""Whole star formation histories for galaxies that were drawn with history properties."""

import functools
from typing import Any, Literal

import numpy as np
import xarray as xr

from sfhdask.catalog.time_grid import YEARS_PER_GYR
from sfhdask.compute.mapping import map_galaxies
from sfhdask.compute.reduction import Chunk
from sfhdask.errors import MissingVariableError, SfhdaskError
from sfhdask.kernels.lognormal_curve import formed_mass
from sfhdask.variables import GALAXY, Schema, Variable

HistoryShape = Literal["auto", "pca", "lognormal"] | None

SFR_HISTORY = Variable(
    "sfr_history", "Msun/yr", "mean SFR of the drawn history over the step", (GALAXY, "time"), "f4"
)

_HALF_WIDTH = np.sqrt(2 * np.log(2))
_BLOCK = 2**11


def with_histories(galaxies: xr.Dataset, mixtures: xr.Dataset, shape: HistoryShape) -> xr.Dataset:
    """Add ``sfr_history``, which forms each galaxy's ``formed_mass``.

    "auto" takes the PCA coefficients, or else the lognormal, or else adds nothing.
    """
    n_coefficients = mixtures.sizes.get("coefficient", 0)
    coefficients = {f"a{i}": i for i in range(n_coefficients) if f"a{i}" in galaxies}
    needs = {"pca": list(coefficients) or ["a0"], "lognormal": ["t_peak", "sigma_t"]}
    possible = [
        name
        for name, names in needs.items()
        if "dt" in mixtures.variables and {"formed_mass", *names} <= set(galaxies)
    ]
    if shape is None or (shape == "auto" and not possible):
        return galaxies
    if shape not in ("auto", *needs):
        raise SfhdaskError(f"history_from is {shape!r}. Choose 'auto', 'pca', 'lognormal' or None.")
    chosen = possible[0] if shape == "auto" else shape
    if chosen not in possible:
        raise MissingVariableError(
            f"A {chosen} history needs formed_mass and {', '.join(needs[chosen])} among the "
            "model's properties. Fit the mixtures to histories with them."
        )

    time, dt = mixtures["time"].values, mixtures["dt"].values
    formed = functools.partial(_lognormal, time)
    if chosen == "pca":
        basis = mixtures["history_components"].values[list(coefficients.values())]
        formed = functools.partial(_expanded, mixtures["mean_history"].values, basis)
    rates = map_galaxies(
        functools.partial(_rates, formed, needs[chosen], dt),
        {name: galaxies[name] for name in ("formed_mass", *needs[chosen])},
        Schema(SFR_HISTORY),
        sizes={"time": len(time)},
        name="draw-histories",
    )
    labelled = galaxies.assign(sfr_history=SFR_HISTORY.wrap(rates["sfr_history"]))
    grid = {name: mixtures[name].variable for name in ("time", "dt")}
    return labelled.assign_coords(grid).assign_attrs(history_from=chosen)


def _rates(formed: Any, names: list[str], dt: np.ndarray, chunk: Chunk) -> dict[str, np.ndarray]:
    sfr = np.empty((len(chunk.rows), len(dt)), np.float32)
    for start in range(0, len(sfr), _BLOCK):
        block = slice(start, start + _BLOCK)
        share = formed(*(chunk[name][block].astype(float) for name in names))
        share *= chunk["formed_mass"][block, None] / share[:, -1:]
        sfr[block] = np.diff(share, prepend=0) / (dt * YEARS_PER_GYR)
    return {"sfr_history": sfr}


def _lognormal(time: np.ndarray, t_peak: np.ndarray, sigma_t: np.ndarray) -> np.ndarray:
    tau = np.arcsinh(sigma_t / (2 * t_peak)) / _HALF_WIDTH
    # A narrow peak far in the future would underflow. Its mass forms in the last steps either way.
    centre = np.minimum(np.log(t_peak) + tau**2, np.log(time[-1]) + 30 * tau)
    return formed_mass(1, centre, tau, time)


def _expanded(mean: np.ndarray, basis: np.ndarray, *coefficients: np.ndarray) -> np.ndarray:
    share = mean + sum(a[:, None] * row for a, row in zip(coefficients, basis, strict=True))
    # A few components can overshoot and turn back, but no galaxy unforms stars.
    return np.maximum.accumulate(share.clip(0, 1), axis=1)
