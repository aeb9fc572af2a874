"""Formation times, ages, recent rates, quenching, rejuvenation and burstiness, without a model."""

import functools
from enum import IntEnum
from typing import Annotated

import numpy as np
import xarray as xr
from pydantic import Field

from sfhdask.catalog.description import Description
from sfhdask.catalog.schema import GALAXY_ID, Galaxies, as_dataset
from sfhdask.catalog.time_grid import YEARS_PER_GYR, TimeGrid, rates
from sfhdask.compute.mapping import map_galaxies
from sfhdask.compute.passes import Passes
from sfhdask.compute.reduction import Chunk
from sfhdask.cosmology import Cosmology
from sfhdask.errors import SfhdaskError
from sfhdask.histories.fitting import FitStatus, summarise_statuses
from sfhdask.histories.quenching import star_forming_years
from sfhdask.kernels.formed import as_float32
from sfhdask.kernels.measures import ROWS, measure
from sfhdask.kernels.simd import LANES, aligned_zeros
from sfhdask.options import Option, checking_options
from sfhdask.variables import GALAXY, Schema, Variable

RECYCLED_FRACTION = 0.43  # as L-Galaxies and SAGE take it, for a Chabrier IMF
_WINDOWS = {"sfr_10myr": 0.01, "sfr_100myr": 0.1, "sfr_1gyr": 1.0}  # Gyr


class MeasureStatus(IntEnum):
    """What could be measured of a history. The last two are as in ``FitStatus``."""

    MEASURED = 0
    INVALID_STELLAR_MASS = 1
    NO_STAR_FORMATION = FitStatus.NO_STAR_FORMATION
    INVALID_INPUT = FitStatus.INVALID_INPUT


_measure = functools.partial(Variable, dtype="float32")

_OF_ANY_HISTORY = Schema(
    *(
        _measure(f"t{share}", "Gyr", f"cosmic age by which {share}% of the formed mass had formed")
        for share in (10, 50, 90)
    ),
    _measure("mass_weighted_age", "Gyr", "mean age of the stars, weighted by formed mass"),
    Variable("formed_mass", "Msun", "mass formed by the last time"),
    *(
        _measure(name, "Msun/yr", f"mean SFR over the last {1000 * window:,g} Myr")
        for name, window in _WINDOWS.items()
    ),
    _measure("ssfr", "1/yr", "SFR over the last step, over the stellar mass"),
    _measure("burstiness", "dex", "scatter of log10 SFR about the galaxy's smooth history"),
    Variable("status", "1", "what could be measured", dtype="uint8", flags=MeasureStatus),
)
_WITH_COSMOLOGY = _OF_ANY_HISTORY.extended(
    Variable("is_quiescent", "1", "the last step's sSFR is not above 1 / (3 t_H)", dtype="bool"),
    _measure("t_quench_first", "Gyr", "time of the first fall below sSFR = 1 / (3 t_H)"),
    _measure("t_quench_last", "Gyr", "time of the last such fall, if the galaxy stayed below"),
    _measure("quenching_duration", "Gyr", "length of the last fall from 1 / t_H to 1 / (20 t_H)"),
    Variable(
        "n_rejuvenations", "1", "returns above 1 / (3 t_H) from below 1 / (20 t_H)", dtype="int16"
    ),
    _measure("rejuvenated_mass", "Msun", "mass formed while above 1 / (3 t_H) after such returns"),
)
MEASURES = _WITH_COSMOLOGY.extended(GALAXY_ID)


@checking_options
def measure_histories(
    histories: Galaxies,
    *,
    history: str = "full",
    recycled_fraction: Option[Annotated[float, Field(ge=0, lt=1)] | None] = None,
    cosmology: Cosmology | None = None,
) -> xr.Dataset:
    """Measure each galaxy's history as it stands, with the SFR constant within each step.

    Parameters
    ----------
    histories, history
        As in ``fit_lognormal``.
    recycled_fraction
        The sSFR divides by the formed mass less this share. By default it divides by
        ``stellar_mass_history`` for a main history that has one, and otherwise the share is 0.43.
        The result's attribute ``ssfr_mass`` says which.
    cosmology
        For t_H = 1 / H(z); by default the catalogue's. Without one, the measures of quenching
        and rejuvenation are absent.

    Returns
    -------
    A row for every galaxy, lazy if the input is: ``t10``, ``t50``, ``t90``,
    ``mass_weighted_age``, ``formed_mass``, ``sfr_10myr``, ``sfr_100myr``, ``sfr_1gyr``, ``ssfr``,
    ``is_quiescent``, ``t_quench_first``, ``t_quench_last``, ``quenching_duration``,
    ``n_rejuvenations``, ``rejuvenated_mass``, ``burstiness`` and ``status`` (see
    ``MeasureStatus``). A recent SFR is NaN if its window is shorter than the last step, or
    longer than the history.

    Examples
    --------
    >>> measures = sfhdask.measure_histories(histories).compute()
    >>> bool(measures["t10"].median() < measures["t50"].median())
    True
    """
    histories = as_dataset(histories, "histories")
    columns, grid = {"sfr": rates(histories, history)}, TimeGrid.of(histories)
    if history == "main" and "stellar_mass_history" in histories and recycled_fraction is None:
        columns["mass"] = histories["stellar_mass_history"]
        if set(columns["mass"].dims) != {GALAXY, "time"}:
            raise SfhdaskError("stellar_mass_history needs the dimensions ('galaxy', 'time').")
        kept, ssfr_mass = 1.0, "stellar_mass_history"
    else:
        recycled = RECYCLED_FRACTION if recycled_fraction is None else recycled_fraction
        kept, ssfr_mass = (1 - recycled) * YEARS_PER_GYR, f"formed mass less {recycled:.0%}"
    cosmology = cosmology or Description.from_attrs(histories.attrs).cosmology
    outputs = _WITH_COSMOLOGY if cosmology else _OF_ANY_HISTORY
    of_chunk = functools.partial(_measure_chunk, _table_of_steps(grid, cosmology), kept)
    values = map_galaxies(of_chunk, columns, outputs, name="measures")
    attrs = {"history": history, "ssfr_mass": ssfr_mass}
    attrs |= {name: steps.tolist() for name, steps in grid.coords.items()}
    return MEASURES.dataset(values | {"galaxy_id": histories.get("galaxy_id")}, attrs)


def _table_of_steps(grid: TimeGrid, cosmology: Cosmology | None) -> np.ndarray:
    """The rows that ``kernels.measures`` names."""
    time, dt = grid.time, grid.dt
    middle = time - dt / 2
    years = star_forming_years(cosmology, time) if cosmology else np.nan * time
    recent = [_share_of_window(grid, window) for window in _WINDOWS.values()]
    return np.array([time, dt, log_times(grid), years, dt * (time[-1] - middle), *recent], "f4")


def log_times(grid: TimeGrid) -> np.ndarray:
    """ln t at the middle of each step, less that at the end, which suits float32."""
    start = np.maximum(grid.time - grid.dt, 0)
    return np.log((start + grid.time) / (2 * grid.time[-1]))


def _share_of_window(grid: TimeGrid, window: float) -> np.ndarray:
    """How much of the last ``window`` Gyr each step covers: NaN if the steps cannot tell."""
    look_back = grid.time[-1] - grid.time
    if not 0.999 * grid.dt[-1] <= window <= 1.001 * (look_back[0] + grid.dt[0]):
        return np.nan * look_back
    return np.clip(window - look_back, 0, grid.dt) / window


def _measure_chunk(steps: np.ndarray, kept: float, chunk: Chunk) -> dict[str, np.ndarray]:
    sfr, factor = as_float32(chunk["sfr"])
    is_scaled = bool(np.any(factor != 1))
    mass = chunk.get("mass", sfr[:0])
    if is_scaled and len(mass):
        mass = mass / np.reshape(factor, (-1, 1))
    rows = np.empty((len(ROWS), len(sfr) + LANES), np.float32)
    blocks = aligned_zeros(2, sfr.shape[1], LANES)
    measure(sfr, np.ascontiguousarray(mass, np.float32), kept, steps, blocks, rows)

    found = dict(zip(ROWS, rows[:, : len(sfr)], strict=True))
    formed, is_quiescent = found["formed_mass"], found["is_quiescent"]
    status = np.isnan(is_quiescent) * np.uint8(MeasureStatus.INVALID_STELLAR_MASS)
    status[formed == 0] = MeasureStatus.NO_STAR_FORMATION
    status[np.isnan(formed)] = MeasureStatus.INVALID_INPUT
    found["rejuvenated_mass"] *= YEARS_PER_GYR
    if is_scaled:
        for name in (*_WINDOWS, "rejuvenated_mass"):
            found[name] = found[name] * factor
    return found | {
        "formed_mass": np.multiply(formed, factor * YEARS_PER_GYR, dtype=np.float64),
        "is_quiescent": is_quiescent == 1,
        "status": status,
    }


def summarise(measures: xr.Dataset) -> Passes[str]:
    return summarise_statuses(measures)
