"""Histories in the conventions of the codes that make spectra, with their mass conserved.

Our rates are means over steps. bagpipes and dsps join points by straight lines, so each step
needs points at both of its edges: taking one rate for each point would lose or invent mass.
"""

import functools
from typing import Any

import numpy as np
import xarray as xr

from sfhdask.catalog.schema import GALAXY_ID, Galaxies, as_dataset
from sfhdask.catalog.time_grid import YEARS_PER_GYR, TimeGrid, rates
from sfhdask.compute.mapping import map_galaxies
from sfhdask.compute.reduction import Chunk
from sfhdask.errors import SfhdaskError
from sfhdask.variables import GALAXY, Schema, Variable

_RAMP = 1e-6  # of the shortest step: how far inside its edges a step's outer points lie
_PROSPECTOR_SHORTEST = 1e6  # yr
_DSPS_EARLIEST = 0.01  # Gyr
_DSPS_POINTS = 5  # in each step, since dsps interpolates the formed mass in logarithms

BAGPIPES = Schema(
    GALAXY_ID,
    Variable("history", "1", "look-back time in yr, and SFR in Msun/yr", (GALAXY, "point", "pair")),
    Variable("massformed", "dex(Msun)", "log10 of the formed mass"),
)
PROSPECTOR = Schema(
    GALAXY_ID,
    Variable("agebins", "dex(yr)", "log10 look-back times of a bin's edges", ("bin", "edge")),
    Variable("mass", "Msun", "mass formed in the bin", (GALAXY, "bin")),
)
DSPS = Schema(
    GALAXY_ID,
    Variable("gal_t_table", "Gyr", "cosmic age", ("point",)),
    Variable("gal_sfr_table", "Msun/yr", "star formation rate", (GALAXY, "point")),
    Variable("t_obs", "Gyr", "cosmic age at the end of the histories", ()),
)


def to_bagpipes(histories: Galaxies, *, history: str = "full") -> xr.Dataset:
    """``history`` and ``massformed`` of a bagpipes ``custom`` component, for each galaxy.

    Parameters
    ----------
    histories, history
        As in ``fit_lognormal``. The result is lazy if they are, and NaN for an invalid history.

    Examples
    --------
    >>> one = sfhdask.to_bagpipes(sfhdask.select_galaxies(histories, 5)).isel(galaxy=0)
    >>> custom = {"history": one["history"].values, "massformed": float(one["massformed"])}
    >>> custom["history"].shape
    (96, 2)
    """
    histories, edges = _with_edges(histories)
    look_back = (edges[-1] - edges[::-1]) * YEARS_PER_GYR
    convert = functools.partial(_for_bagpipes, look_back)
    return _converted(histories, history, convert, BAGPIPES, point=2 * len(edges) - 2, pair=2)


def _for_bagpipes(look_back: np.ndarray, mass: np.ndarray) -> dict[str, np.ndarray]:
    sfr = np.repeat(mass[:, ::-1] / np.diff(look_back), 2, axis=1)
    with np.errstate(divide="ignore"):
        total = np.log10(mass.sum(axis=1))
    pairs = np.broadcast_arrays(_points(look_back, 2), sfr)
    return {"history": np.stack(pairs, axis=-1), "massformed": total}


def to_prospector(histories: Galaxies, *, history: str = "full") -> xr.Dataset:
    """``agebins`` and each galaxy's ``mass`` for Prospector's ``FastStepBasis``, youngest first.

    Parameters
    ----------
    histories, history
        As in ``fit_lognormal``. The result is lazy if they are, and NaN for an invalid history.

    Examples
    --------
    >>> bins = sfhdask.to_prospector(histories)
    >>> bins["agebins"].shape, bins["mass"].dims
    ((48, 2), ('galaxy', 'bin'))
    """
    histories, edges = _with_edges(histories)
    # The youngest bin starts at one year, as in Prospector's own templates.
    look_back = np.maximum((edges[-1] - edges[::-1]) * YEARS_PER_GYR, 1)
    if (shortest := np.diff(look_back).min()) < _PROSPECTOR_SHORTEST:
        raise SfhdaskError(
            f"Prospector needs bins of over 1 Myr, and a step here lasts {shortest / 1e6:.2g} Myr. "
            "Join steps with sfhdask.regrid first."
        )
    agebins = np.log10(np.column_stack([look_back[:-1], look_back[1:]]))
    masses = _converted(histories, history, _for_prospector, PROSPECTOR, bin=len(agebins))
    return masses.assign(agebins=PROSPECTOR["agebins"].wrap(agebins))


def _for_prospector(mass: np.ndarray) -> dict[str, np.ndarray]:
    return {"mass": mass[:, ::-1]}


def to_dsps(histories: Galaxies, *, history: str = "full") -> xr.Dataset:
    """``gal_t_table``, each galaxy's ``gal_sfr_table``, and ``t_obs``, for dsps.

    Its tables begin at 10 Myr, so any stars that formed earlier go in the first step after that.

    Parameters
    ----------
    histories, history
        As in ``fit_lognormal``. The result is lazy if they are, and NaN for an invalid history.

    Examples
    --------
    >>> sfhdask.to_dsps(histories)["gal_sfr_table"].dims
    ('galaxy', 'point')
    """
    histories, edges = _with_edges(histories)
    start = max(edges[0], _DSPS_EARLIEST)
    edges = np.append(start, edges[edges > start])
    if len(edges) < 2:
        raise SfhdaskError("These histories end before 10 Myr, where the tables of dsps begin.")
    time = np.concatenate([edges[:1], _points(edges, _DSPS_POINTS)[:-1], edges[-1:]])
    convert = functools.partial(_for_dsps, np.diff(edges) * YEARS_PER_GYR)
    tables = _converted(histories, history, convert, DSPS, point=len(time))
    return tables.assign(DSPS.dataset({"gal_t_table": time, "t_obs": time[-1]}))


def _for_dsps(years: np.ndarray, mass: np.ndarray) -> dict[str, np.ndarray]:
    first = mass.shape[1] - len(years)
    mass[:, first] += mass[:, :first].sum(axis=1)
    sfr = np.repeat(mass[:, first:] / years, _DSPS_POINTS, axis=1)
    # dsps ramps up to the first point from the Big Bang, which would add mass unless that is 0.
    return {"gal_sfr_table": np.hstack([0 * sfr[:, :1], sfr])}


def _with_edges(histories: Galaxies) -> tuple[xr.Dataset, np.ndarray]:
    """None of the codes has gaps, so a step that follows one runs back to the step before."""
    histories = as_dataset(histories, "histories")
    grid = TimeGrid.of(histories)
    return histories, np.append(max(grid.time[0] - grid.dt[0], 0), grid.time)


def _points(edges: np.ndarray, per_step: int) -> np.ndarray:
    inset = _RAMP * np.diff(edges).min()
    return np.linspace(edges[:-1] + inset, edges[1:] - inset, per_step, axis=1).ravel()


def _converted(
    histories: xr.Dataset, history: str, convert: Any, schema: Schema, **sizes: int
) -> xr.Dataset:
    outputs = Schema(*(v for v in schema.values() if GALAXY in v.dims and not v.is_coordinate))
    of_chunk = functools.partial(_convert_chunk, convert, TimeGrid.of(histories).dt * YEARS_PER_GYR)
    columns = {"sfr": rates(histories, history)}
    values = map_galaxies(of_chunk, columns, outputs, sizes=sizes, name="for-sed-code")
    return schema.dataset(values | {"galaxy_id": histories.get("galaxy_id")}, {"history": history})


def _convert_chunk(convert: Any, years: np.ndarray, chunk: Chunk) -> dict[str, np.ndarray]:
    mass = chunk["sfr"] * years
    mass[~((mass >= 0) & (mass < np.inf)).all(axis=1)] = np.nan
    return convert(mass)
