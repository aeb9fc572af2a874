"""Fit one model to every galaxy's formed mass against time."""

import functools
from collections.abc import Mapping
from enum import IntEnum
from typing import Protocol

import numpy as np
import xarray as xr

from sfhdask.catalog.peaks import IS_USABLE, PeakLimits
from sfhdask.catalog.schema import DT, GALAXY_ID, TIME, Galaxies, as_dataset
from sfhdask.catalog.time_grid import YEARS_PER_GYR, TimeGrid, rates
from sfhdask.compute.mapping import map_galaxies
from sfhdask.compute.moments import count_flags
from sfhdask.compute.passes import Passes
from sfhdask.compute.reduction import Chunk
from sfhdask.histories.search import Curves, Problem, Search
from sfhdask.histories.templates import choose_templates
from sfhdask.kernels import solver
from sfhdask.kernels.formed import as_float32
from sfhdask.variables import GALAXY, Schema, Variable

# A batch is small enough for the working arrays of its search to stay in cache.
_BATCH_GALAXIES = 2**14
_BATCH_VALUES = 2**20


class FitStatus(IntEnum):
    """How a galaxy's fit ended. Where several apply, the highest is given.

    The exception is ``UNRESOLVED``, for a fit whose peak or width the time steps cannot show,
    which takes the place of only the first two.
    """

    CONVERGED = 0
    PEAK_EXTRAPOLATED = 1
    AT_BOUND = 2
    NOT_CONVERGED = 3
    NO_STAR_FORMATION = 4
    INVALID_INPUT = 5
    UNRESOLVED = 6


FIT = Schema(
    Variable("t_peak", "Gyr", "time of the fit's peak SFR"),
    Variable("sigma_t", "Gyr", "full width of the fit at half its peak SFR"),
    Variable("t_half", "Gyr", "time after the peak at which the fit's SFR has halved"),
    Variable("sfr_peak", "Msun/yr", "the fit's peak SFR"),
    Variable("formed_mass", "Msun", "mass formed by the last time"),
    Variable("D", "1", "largest residual, over the formed mass", dtype="float32"),
    Variable("d2", "1", "sum of squared residuals, over the formed mass squared", dtype="float32"),
    Variable("status", "1", "how the fit ended", dtype="uint8", flags=FitStatus),
    IS_USABLE,
)


class Model(Protocol):
    """What the search needs of a model. ``theta`` is (parameter, fit), in its own coordinates."""

    def __hash__(self) -> int: ...

    @property
    def name(self) -> str: ...

    @property
    def outputs(self) -> Schema:
        """Its amplitude and parameters, followed by ``FIT``."""

    @property
    def n_templates(self) -> int: ...

    def formed_mass(self, fits: xr.Dataset, time: np.ndarray) -> np.ndarray:
        """The mass in Msun that each fit has formed by increasing times, on (galaxy, time)."""

    def curves(self, time: np.ndarray) -> Curves: ...

    def candidates(self, time: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Possible starts: theta, and the (candidate, time) formed mass of each."""

    def describe(
        self, theta: np.ndarray, amplitude: np.ndarray, time: np.ndarray
    ) -> Mapping[str, np.ndarray]:
        """The parameters, peak and width of fits whose formed mass is amplitude x curve."""


def fit_histories(histories: Galaxies, model: Model, *, history: str, weighted: bool) -> xr.Dataset:
    histories = as_dataset(histories, "histories")
    sfr, grid = rates(histories, history), TimeGrid.of(histories)
    problem = _pose(model, tuple(grid.time), tuple(grid.dt), weighted)
    fit = functools.partial(_fit_chunk, model, problem, grid.time)
    values = map_galaxies(fit, {"sfr": sfr}, model.outputs, name=f"fit-{model.name}")
    # The grid goes in attributes, which leaves a plain table with one row for each galaxy.
    attrs: dict[str, object] = {"model": model.name, "history": history, "weighted": weighted}
    attrs["n_parameters"] = len(model.outputs) - len(FIT)
    attrs |= {TIME.name: grid.time.tolist(), DT.name: grid.dt.tolist()}
    values["galaxy_id"] = histories.get("galaxy_id")
    return model.outputs.extended(GALAXY_ID).dataset(values, attrs)


@functools.lru_cache(maxsize=16)
def _pose(
    model: Model, times: tuple[float, ...], widths: tuple[float, ...], weighted: bool
) -> Problem:
    time, dt = np.array(times), np.array(widths)
    root_weight = np.sqrt(dt / dt.mean()) if weighted else np.ones(len(dt))
    curves = model.curves(time)
    count = model.n_templates * (1 if len(time) <= 64 else 2)  # finer grids tell more curves apart
    templates = choose_templates(*model.candidates(time), root_weight, count)
    return Problem(curves, templates, dt.astype(np.float32), root_weight.astype(np.float32))


def _fit_chunk(
    model: Model, problem: Problem, time: np.ndarray, chunk: Chunk
) -> dict[str, np.ndarray]:
    sfr = chunk["sfr"]
    answer = {name: np.empty(len(sfr), variable.dtype) for name, variable in model.outputs.items()}
    size = min(max(_BATCH_VALUES // len(time), 256), _BATCH_GALAXIES)
    search = Search(problem, min(size, len(sfr)))
    for start in range(0, len(sfr), size):
        scaled, factor = as_float32(sfr[start : start + size])
        fits, formed = search(scaled)
        mass = formed.astype(np.float64) * factor * YEARS_PER_GYR
        for name, values in _interpret(model, problem.curves, time, fits, mass).items():
            answer[name][start : start + size] = values
    return answer


def _interpret(
    model: Model, curves: Curves, time: np.ndarray, fits: np.ndarray, mass: np.ndarray
) -> dict[str, np.ndarray]:
    """Turn the solver's rows into the model's outputs."""
    fits[:, np.flatnonzero(~(mass > 0))] = np.nan
    theta, d2 = fits[solver.PARAMETERS :], fits[solver.D2]
    with np.errstate(over="ignore", under="ignore"):
        values = model.describe(theta.astype(np.float64), fits[solver.AMPLITUDE] * mass, time)

    lower, upper = curves.bounds[:2, :, None]
    conditions = {
        FitStatus.PEAK_EXTRAPOLATED: values["t_peak"] > time[-1],
        FitStatus.AT_BOUND: ((theta <= lower) | (theta >= upper)).any(axis=0),
        FitStatus.NOT_CONVERGED: (fits[solver.TRIALS] >= solver.MAX_TRIALS) | np.isnan(d2),
        FitStatus.NO_STAR_FORMATION: mass == 0,
        FitStatus.INVALID_INPUT: np.isnan(mass),
    }
    status = np.max([applies * np.uint8(flag) for flag, applies in conditions.items()], axis=0)
    limits, shape = PeakLimits(time), (values["t_peak"], values["sigma_t"])
    status[limits.is_unresolved(*shape) & (status < FitStatus.AT_BOUND)] = FitStatus.UNRESOLVED
    outcome = {"status": status, "is_usable": limits.is_usable(*shape)}
    return {**values, "formed_mass": mass, "D": fits[solver.LARGEST], "d2": d2, **outcome}


def summarise_statuses(result: xr.Dataset) -> Passes[str]:
    counts = yield count_flags(result["status"])
    listed = ", ".join(f"{n:,} {meaning.replace('_', ' ')}" for meaning, n in counts.items() if n)
    return f"{result.sizes[GALAXY]:,} galaxies: {listed}"
