"""History models written as plain NumPy functions: the built-in ones, and any of a user's."""

import functools
import inspect
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np
import xarray as xr

from sfhdask.catalog.peaks import PRESENT
from sfhdask.catalog.time_grid import YEARS_PER_GYR
from sfhdask.errors import SfhdaskError
from sfhdask.histories import tracing
from sfhdask.histories.fitting import FIT
from sfhdask.histories.landmarks import Landmarks, find_landmarks
from sfhdask.histories.quadrature import Quadrature
from sfhdask.histories.search import Curves, Retry
from sfhdask.kernels.solver import PARAMETERS
from sfhdask.kernels.solver_step import MAX_PARAMETERS
from sfhdask.kernels.tape import SMALLEST_CURVE
from sfhdask.variables import Schema, Variable

Bounds = Mapping[str, tuple[float, float]]

_CANDIDATES = 4096


@dataclass(frozen=True, eq=False)
class HistoryModel:
    """A shape of star formation history, whose amplitude ``A`` is fitted along with it.

    Parameters
    ----------
    name
        What results call the model.
    sfr
        ``sfr(t, parameter, ...)``: the rate at cosmic ages t in Gyr, in any normalisation.
    bounds
        The finite (lower, upper) of each parameter, by name. A parameter whose lower bound is
        positive is searched in its logarithm. It may also be a function that gives these for the
        last time of the histories.
    formed
        The integral of ``sfr`` from t = 0, with the same arguments. It is optional, but faster
        than quadrature, and a rate that jumps at a fitted time needs it.
    landmarks
        ``landmarks(parameter, ...)``: the times of the peak and of half the peak rate before and
        after it. Without it they are found numerically.
    units
        Of the parameters that are not pure numbers.

    Examples
    --------
    >>> import numpy as np
    >>> def falling(t, tau):
    ...     return np.exp(-t / tau)
    >>> sfhdask.HistoryModel("falling", falling, bounds={"tau": (0.1, 30)}).parameters
    ['tau']
    """

    name: str
    sfr: Callable[..., np.ndarray]
    bounds: Bounds | Callable[[float], Bounds]
    formed: Callable[..., np.ndarray] | None = None
    landmarks: Callable[..., Landmarks] | None = None
    units: Mapping[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        names, bounds = self.parameters, self._bounds_at(PRESENT)
        if set(names) != set(bounds):
            problem = f"its function takes {names} after the time, and `bounds` must name each"
        elif not 1 <= len(names) <= MAX_PARAMETERS:
            problem = f"it needs 1 to {MAX_PARAMETERS} parameters besides the time"
        elif not all(-np.inf < low < high < np.inf for low, high in bounds.values()):
            problem = "each bound must be a finite (lower, upper) pair"
        elif taken := {"A", "galaxy", "galaxy_id", *FIT}.intersection(names):
            problem = f"results already use the name {taken.pop()!r}, so rename that parameter"
        else:
            return
        raise SfhdaskError(f"The model {self.name!r} is not usable: {problem}.")

    @property
    def parameters(self) -> list[str]:
        return list(inspect.signature(self.sfr).parameters)[1:]

    @property
    def n_templates(self) -> int:
        return 512 if self._has_many_minima else 192

    @property
    def _has_many_minima(self) -> bool:
        return len(self.parameters) > 2

    @property
    def outputs(self) -> Schema:
        return Schema(
            Variable("A", "Msun/Gyr", "factor on the model's rate"),
            *(Variable(name, self.units.get(name, "1"), name) for name in self.parameters),
            *FIT.values(),
        )

    def formed_mass(self, fits: xr.Dataset, time: np.ndarray) -> np.ndarray:
        """The mass in Msun that each fit has formed by increasing times, on (galaxy, time)."""
        values = np.array([fits[name] for name in self.parameters])
        return fits["A"].to_numpy()[:, None] * self._formed(values, np.asarray(time, float))

    def curves(self, time: np.ndarray) -> Curves:
        quadrature = self._quadrature(time)
        space = self._space(time)
        theta = [tracing.parameter(index) for index in range(len(self.parameters))]
        values = [np.exp(x) if log else x for x, log in zip(theta, space.is_log, strict=True)]
        curve = tracing.trace(self.formed or self.sfr, quadrature.nodes, values, self.name)
        slopes = tracing.derivatives(curve, len(theta))
        tape, n_fixed, table = tracing.assemble([curve, *slopes], quadrature.table)
        lower, upper = space.limits
        stride = np.where(space.is_log, 1, (upper - lower) / 32)
        bounds = np.array([lower, upper, stride, 0 * stride], np.float32)
        if not self._has_many_minima:
            return Curves(bounds, table, doubt=0.8, tape=tape, n_fixed=n_fixed)
        retries = functools.partial(_from_other_bounds, bounds)
        return Curves(bounds, table, doubt=np.inf, retries=retries, tape=tape, n_fixed=n_fixed)

    def candidates(self, time: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        space = self._space(time)
        lower, upper = space.limits[..., None]
        # Some are drawn beyond the bounds, and so land on them, where many best fits lie.
        shares = np.random.default_rng(0).uniform(-0.05, 1.05, (len(lower), _CANDIDATES))
        theta = lower + (upper - lower) * shares.clip(0, 1)
        curves = self._formed(space.values(theta), time)
        final = curves[:, -1]
        if not (final > 100 * SMALLEST_CURVE).any():
            raise SfhdaskError(
                f"The model {self.name!r} forms no stars by {time[-1]:.3g} Gyr within its bounds. "
                "Check its function, and that its bounds are in Gyr."
            )
        # A curve that is only the far tail of its model is a poor start: little there changes it.
        usable = final > max(1e-4 * np.median(final[final > 0]), 100 * SMALLEST_CURVE)
        return theta[:, usable], curves[usable]

    def describe(
        self, theta: np.ndarray, amplitude: np.ndarray, time: np.ndarray
    ) -> dict[str, np.ndarray]:
        values = self._space(time).values(theta)
        with np.errstate(all="ignore"):
            peak, rise, fall = (
                self.landmarks(*values) if self.landmarks else find_landmarks(self.sfr, values)
            )
            sfr_peak = amplitude * self.sfr(peak, *values) / YEARS_PER_GYR
        shape = {"t_peak": peak, "sigma_t": fall - rise, "t_half": fall, "sfr_peak": sfr_peak}
        return {"A": amplitude, **dict(zip(self.parameters, values, strict=True)), **shape}

    def _bounds_at(self, final_time: float) -> Bounds:
        return self.bounds(final_time) if callable(self.bounds) else self.bounds

    def _space(self, time: np.ndarray) -> _Space:
        bounds = self._bounds_at(float(time[-1]))
        return _Space(np.array([bounds[name] for name in self.parameters], float).T)

    def _quadrature(self, time: np.ndarray) -> Quadrature:
        return Quadrature.sampling(time) if self.formed else Quadrature.integrating(time)

    def _formed(self, values: np.ndarray, time: np.ndarray) -> np.ndarray:
        quadrature = self._quadrature(time)
        with np.errstate(all="ignore"):
            return quadrature((self.formed or self.sfr)(quadrature.nodes, *values[..., None]))


@dataclass(frozen=True)
class _Space:
    """The solver's coordinates: each parameter, or its logarithm where it must be positive."""

    bounds: np.ndarray

    @property
    def is_log(self) -> np.ndarray:
        return self.bounds[0] > 0

    @property
    def limits(self) -> np.ndarray:
        return np.log(self.bounds, out=self.bounds.copy(), where=self.is_log)

    def values(self, theta: np.ndarray) -> np.ndarray:
        values = np.exp(theta, out=theta.copy(), where=self.is_log[:, None])
        return values.clip(*self.bounds[..., None])


def _from_other_bounds(bounds: np.ndarray, fits: np.ndarray) -> Iterator[Retry]:
    """A parameter on its lower bound has often stopped mattering, so try it at the upper one."""
    theta = fits[PARAMETERS:]
    at_lower = theta <= bounds[0, :, None]
    stuck = np.flatnonzero(at_lower.any(axis=0))
    yield stuck, np.where(at_lower, bounds[1, :, None], theta)[:, stuck]
