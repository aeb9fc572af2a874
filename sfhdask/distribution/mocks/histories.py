"""Whole star formation histories for drawn galaxies."""

import functools
from collections.abc import Callable, Mapping
from typing import Literal

import numpy as np
import xarray as xr

from sfhdask.catalog.schema import POPULATION
from sfhdask.catalog.time_grid import YEARS_PER_GYR, TimeGrid
from sfhdask.compute.draws import Stream, uniform
from sfhdask.compute.mapping import map_galaxies
from sfhdask.compute.reduction import Chunk
from sfhdask.distribution.mocks.donors import Donors
from sfhdask.errors import MissingVariableError, SfhdaskError
from sfhdask.kernels.lognormal_curve import formed_mass
from sfhdask.variables import GALAXY, Schema, Variable

HistoryShape = Literal["auto", "donors", "pca", "lognormal"] | None

SFR_HISTORY = Variable(
    "sfr_history", "Msun/yr", "mean SFR of the drawn history over the step", (GALAXY, "time"), "f4"
)

_Rates = Callable[[Mapping[str, np.ndarray], np.ndarray], np.ndarray]
"""From some galaxies' columns, and a uniform number for each, to their histories."""

_HALF_WIDTH = np.sqrt(2 * np.log(2))
_BLOCK = 2**13
_MOST_BEND = 3.0
_BEND_TIME = 0.2  # of the final time


def with_histories(galaxies: xr.Dataset, mixtures: xr.Dataset, shape: HistoryShape) -> xr.Dataset:
    """Add ``sfr_history``, whose last step is each galaxy's ``sfr``, drawn already or added here.

    It forms the galaxy's ``formed_mass``, if it has one. "auto" takes donors, or else the PCA
    coefficients, or else the lognormal, or else adds nothing.
    """
    chosen = _choose(galaxies, mixtures, shape)
    if chosen is None:
        return galaxies
    grid = TimeGrid.of(mixtures)
    if chosen == "donors":
        donors = Donors.matching(mixtures, galaxies)
        rates: _Rates = donors.lend
        names = donors.names
    else:
        names = _parameters(galaxies, mixtures)[chosen]
        share: Callable[..., np.ndarray] = functools.partial(_lognormal, grid.time)
        if chosen == "pca":
            basis = mixtures["history_components"].values[[int(name[1:]) for name in names]]
            share = functools.partial(_expanded, mixtures["mean_history"].values, basis)
        rates = functools.partial(_from_shares, share, names, grid.dt)

    optional = [name for name in ("sfr", "formed_mass", "has_galaxy") if name in galaxies]
    outputs = Schema(SFR_HISTORY, *([] if "sfr" in galaxies else [POPULATION["sfr"]]))
    drawn = map_galaxies(
        functools.partial(_draw, rates, grid, galaxies.attrs.get("seed", 0)),
        {name: galaxies[name] for name in (*names, *optional)},
        outputs,
        sizes={"time": len(grid.time)},
        name="draw-histories",
    )
    labelled = galaxies.assign({name: outputs[name].wrap(v) for name, v in drawn.items()})
    steps = {name: mixtures[name].variable for name in ("time", "dt")}
    return labelled.assign_coords(steps).assign_attrs(history_from=chosen)


def _parameters(galaxies: xr.Dataset, mixtures: xr.Dataset) -> dict[str, list[str]]:
    coefficients = (f"a{i}" for i in range(mixtures.sizes.get("coefficient", 0)))
    drawn = [name for name in coefficients if name in galaxies]
    return {"pca": drawn or ["a0"], "lognormal": ["t_peak", "sigma_t"]}


def _choose(galaxies: xr.Dataset, mixtures: xr.Dataset, shape: HistoryShape) -> str | None:
    needs = _parameters(galaxies, mixtures)
    possible = ["donors"] if "donor_sfr" in mixtures else []
    if "dt" in mixtures.variables:
        possible += [k for k, names in needs.items() if {"formed_mass", *names} <= set(galaxies)]
    if shape == "auto":
        return next(iter(possible), None)
    if shape is None or shape in possible:
        return shape
    if shape == "donors":
        raise MissingVariableError(
            "The model holds no real histories to draw from. Fit it to a catalogue's histories."
        )
    if shape in needs:
        raise MissingVariableError(
            f"A {shape} history needs formed_mass and {', '.join(needs[shape])} among the "
            "model's properties. Fit the mixtures to histories with them."
        )
    raise SfhdaskError(
        f"history_from is {shape!r}. Choose 'auto', 'donors', 'pca', 'lognormal' or None."
    )


def _draw(rates: _Rates, grid: TimeGrid, seed: int, chunk: Chunk) -> dict[str, np.ndarray]:
    sfr = np.empty((len(chunk.rows), len(grid.dt)), np.float32)
    luck = uniform(seed, chunk.rows, Stream.DONOR_CHOICE)
    for start in range(0, len(sfr), _BLOCK):
        block = slice(start, start + _BLOCK)
        galaxies = {name: values[block] for name, values in chunk.items()}
        sfr[block] = rates(galaxies, luck[block])
        if "sfr" in galaxies:
            _end_at(sfr[block], galaxies["sfr"], galaxies.get("formed_mass"), grid)
    if "has_galaxy" in chunk:
        sfr[~chunk["has_galaxy"]] = np.nan
    return {"sfr_history": sfr, "sfr": sfr[:, -1].copy()}


def _end_at(sfr: np.ndarray, last: np.ndarray, formed: np.ndarray | None, grid: TimeGrid) -> None:
    """Bend the late part of each history to end at the rate ``last``, and keep its formed mass.

    Only a last step that alone forms more than that mass can add to it.
    """
    years = (grid.dt * YEARS_PER_GYR).astype(np.float32)
    formed = np.vecdot(sfr, years) if formed is None else formed
    ratio = np.divide(last, sfr[:, -1], out=np.ones(len(sfr), np.float32), where=sfr[:, -1] > 0)
    taper = np.exp((grid.time / grid.time[-1] - 1) / _BEND_TIME).astype(np.float32)
    sfr *= 1 + (ratio.clip(1 / _MOST_BEND, _MOST_BEND) - 1)[:, None] * taper
    sfr[:, -1] = 0
    if len(years) > 1:
        sfr[~sfr.any(axis=1), -2] = 1  # so that there is a step to hold the rest of the mass
        sfr *= (np.maximum(formed - last * years[-1], 0) / np.vecdot(sfr, years))[:, None]
    sfr[:, -1] = last


def _from_shares(
    formed_share: Callable[..., np.ndarray],
    names: list[str],
    dt: np.ndarray,
    galaxies: Mapping[str, np.ndarray],
    luck: np.ndarray,
) -> np.ndarray:
    share = formed_share(*(galaxies[name].astype(float) for name in names))
    share *= galaxies["formed_mass"][:, None] / share[:, -1:]
    return np.diff(share, prepend=0) / (dt * YEARS_PER_GYR)


def _lognormal(time: np.ndarray, t_peak: np.ndarray, sigma_t: np.ndarray) -> np.ndarray:
    tau = np.arcsinh(sigma_t / (2 * t_peak)) / _HALF_WIDTH
    # A narrow peak far in the future would underflow. Its mass forms in the last steps either way.
    centre = np.minimum(np.log(t_peak) + tau**2, np.log(time[-1]) + 30 * tau)
    return formed_mass(1, centre, tau, time)


def _expanded(mean: np.ndarray, basis: np.ndarray, *coefficients: np.ndarray) -> np.ndarray:
    share = mean + sum(a[:, None] * row for a, row in zip(coefficients, basis, strict=True))
    # A few components can overshoot and turn back, but no galaxy unforms stars.
    return np.maximum.accumulate(share.clip(0, 1), axis=1)
