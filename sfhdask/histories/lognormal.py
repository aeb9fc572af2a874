"""The lognormal star formation history (Cohn 2018, Eqs. 1-6).

The solver works in z = a + b ln(t / t_final), where a = (ln t_final - T0) / tau and b = 1 / tau.
"""

import functools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import xarray as xr
from scipy.special import ndtr, ndtri

from sfhdask.catalog.schema import Galaxies
from sfhdask.catalog.time_grid import YEARS_PER_GYR
from sfhdask.compute.passes import Passes
from sfhdask.histories.fitting import FIT, fit_histories, summarise_statuses
from sfhdask.histories.search import Curves, Retry
from sfhdask.kernels import solver
from sfhdask.kernels.lognormal_curve import formed_mass
from sfhdask.kernels.solver import COST, LARGEST, PARAMETERS
from sfhdask.options import Option, checking_options
from sfhdask.variables import Schema, Variable

# A rising history has no finite best fit, and a single burst has no width.
NARROWEST, WIDEST = 0.01, 10.0  # tau
EARLIEST_FINAL_Z = -5.0


_HALF_WIDTH = np.sqrt(2 * np.log(2))  # of the SFR in ln t, in units of tau
_DOUBT = 0.6
_POOR_FIT = 0.22  # D
_LONG_STEP = 0.13  # in ln t

LOGNORMAL = Schema(
    Variable("A", "Msun", "mass that the lognormal forms over all time"),
    Variable("T0", "1", "mean of ln(t / Gyr)"),
    Variable("tau", "1", "standard deviation of ln(t / Gyr)"),
    *FIT.values(),
)


@checking_options
def fit_lognormal(
    histories: Galaxies,
    *,
    history: str = "full",
    weighted: Option[bool] = False,
    soft_prior: Option[bool] = False,
) -> xr.Dataset:
    """Fit A x Phi((ln t - T0) / tau) to each galaxy's formed mass, by least squares.

    Parameters
    ----------
    histories
        A dataset with ``sfr_full`` or ``sfr_main`` on (galaxy, time), the mean SFR in Msun/yr over
        each step, and ``time``, the cosmic age in Gyr at which each step ends.
    history
        "full" for all progenitors, or "main" for the main one.
    weighted
        Weight each time by its step's width. ``D`` and ``d2`` stay unweighted.
    soft_prior
        Discourage peaks after the last time, and widths over 20 / 13.8 of it, which a history
        barely constrains. Each multiplies the residuals by 1 + log10(value / limit)^2. ``D`` and
        ``d2`` stay those of the curve itself.

    Returns
    -------
    A row for every galaxy, lazy if the input is: ``A``, ``T0``, ``tau``, ``t_peak``, ``sigma_t``,
    ``t_half``, ``sfr_peak``, ``formed_mass``, ``D``, ``d2``, ``status`` (see ``FitStatus``) and
    ``is_usable``, which marks the fits whose parameters belong in a statistic.

    Examples
    --------
    >>> fits = sfhdask.fit_lognormal(histories)
    >>> fits["t_peak"].attrs["units"]
    'Gyr'
    """
    fits = fit_histories(histories, Lognormal(soft_prior), history=history, weighted=weighted)
    return fits.assign_attrs(soft_prior=soft_prior)


@dataclass(frozen=True)
class Lognormal:
    soft_prior: bool = False

    name = "lognormal"
    outputs = LOGNORMAL
    n_templates = 96

    def formed_mass(self, fits: xr.Dataset, time: np.ndarray) -> np.ndarray:
        return formed_mass(fits["A"], fits["T0"], fits["tau"], time)

    def curves(self, time: np.ndarray) -> Curves:
        u = np.log(time / time[-1])
        bounds = [[EARLIEST_FINAL_Z, 1 / WIDEST], [np.inf, 1 / NARROWEST], [3, 0], [1, 0.9]]
        return Curves(
            bounds=np.array(bounds, np.float32),
            table=u[None].astype(np.float32),
            shape=solver.LOGNORMAL,
            doubt=_DOUBT,
            retries=functools.partial(_retries, u),
            has_prior=self.soft_prior,
        )

    def candidates(self, time: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        u = np.log(time / time[-1])
        b = np.geomspace(1 / WIDEST, 1 / NARROWEST, 24)[:, None]
        centres = np.interp(np.linspace(0, 1, min(2 * len(u), 64)), np.linspace(0, 1, len(u)), u)
        rising = np.arange(EARLIEST_FINAL_Z, 0, 0.5) + 0 * b
        a = np.hstack([rising, np.linspace(0, 1, 16) * (1.5 - u[0] * b), -centres * b])
        theta = np.stack(np.broadcast_arrays(a, b)).reshape(2, -1)
        return theta, ndtr(theta[0, :, None] + theta[1, :, None] * u)

    def describe(
        self, theta: np.ndarray, amplitude: np.ndarray, time: np.ndarray
    ) -> dict[str, np.ndarray]:
        tau = 1 / theta[1]
        centre = np.log(time[-1]) - theta[0] * tau
        t_peak = np.exp(centre - tau**2)
        stretch = np.exp(_HALF_WIDTH * tau)
        peak_rate = np.exp(tau**2 / 2 - centre) * theta[1] / (np.sqrt(2 * np.pi) * YEARS_PER_GYR)
        return {
            "A": amplitude,
            "T0": centre,
            "tau": tau,
            "t_peak": t_peak,
            "sigma_t": t_peak * (stretch - 1 / stretch),
            "t_half": t_peak * stretch,
            "sfr_peak": amplitude * peak_rate,
        }


def _retries(u: np.ndarray, fits: np.ndarray) -> Iterator[Retry]:
    a, b = fits[PARAMETERS:]  # views, which follow each retry

    # The cost is flat towards the late-peak bound, so come at it from the other end too.
    late = np.flatnonzero(a <= EARLIEST_FINAL_Z)
    yield late, np.stack([np.full(len(late), -1.0), 2.8 * b[late]])

    # A poor fit may be a compromise between episodes, when following just one would be better.
    poor = np.flatnonzero(fits[LARGEST] > _POOR_FIT)
    yield poor, fits[PARAMETERS:, poor] * 6

    # Minima multiply where the grid barely resolves a curve, so try other widths there.
    steps = np.diff(u, prepend=2 * u[0] - u[1]) if len(u) > 1 else np.full(1, np.inf)
    suspects = np.flatnonzero((b * steps.max() > 0.5) & np.isfinite(fits[COST]))

    def step_at_middle(galaxies: np.ndarray) -> np.ndarray:
        return np.interp(-a[galaxies] / b[galaxies], u, steps)

    step = step_at_middle(suspects)
    advance = b[suspects] * step  # of z, over one step
    coarse = suspects[(advance > 0.5) & (step > _LONG_STEP) | (advance > 0.8)]
    for factor in 0.5, 2:
        yield coarse, fits[PARAMETERS:, coarse] * factor
    is_burst = a + b * u[0] > 2.5  # over by the first time
    is_burst[coarse] |= b[coarse] * step_at_middle(coarse) > 2
    bursts = np.flatnonzero(is_burst)
    yield bursts, _as_burst(a[bursts], b[bursts], u)


def _as_burst(a: np.ndarray, b: np.ndarray, u: np.ndarray) -> np.ndarray:
    """The narrowest curve through the same middle point, or within the same step.

    Every width fits a burst inside one step equally well. This one is on the bound, and says so.
    """
    median = (ndtri(ndtr(a) / 2) - a) / b
    after = np.searchsorted(u, median).clip(max=len(u) - 1)
    edges = np.stack([np.append(u[0] - 1, u)[after], u[after]])
    share = ndtr(a + b * edges) / ndtr(a)
    nearer = np.argmin(abs(share - 0.5), axis=0), np.arange(len(a))
    on_slope = abs(share[nearer] - 0.5) < 0.499
    centre = np.where(
        on_slope, edges[nearer] - ndtri(share[nearer]) * NARROWEST, edges.mean(axis=0)
    )
    return np.stack([-centre, np.ones(len(a))]) / NARROWEST


def summarise(fits: xr.Dataset) -> Passes[str]:
    return summarise_statuses(fits)
