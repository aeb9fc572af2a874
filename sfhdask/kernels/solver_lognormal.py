"""The lognormal as the solver sees it: Phi(a + b u), where u = ln(t / t_final).

Well before its peak the curve is nearly a power law of index b x steepness(a), so the cost of a
rising history has a long, curved valley. In (a, b) that is too ill-conditioned for float32. The
solver's first coordinate therefore moves a while keeping the index, unless b is near a bound.
"""

from typing import Any

import numpy as np

from sfhdask.kernels.compiler import inline
from sfhdask.kernels.simd import Lanes, Mask, load, maximum, minimum, splat, sqrt, store, where
from sfhdask.kernels.simd_math import exp, log, normal

_HALF_WIDTH = 1.1774100225154747  # sqrt(2 ln 2): of the SFR in ln t, in units of tau
_DEX = 0.4342944819032518
_LOG_WIDEST = 0.371063681390832  # ln(20 / 13.8): where the prior on the width begins


@inline
def lognormal_curves(
    table: np.ndarray, bounds: np.ndarray, trial: np.ndarray, curves: np.ndarray
) -> None:
    """The curve at the table's u, and its derivatives along the valley and in b."""
    a, b = load(trial, (0, 0)), load(trial, (1, 0))
    db_da = _along_valley(a, b, bounds)
    for time in range(table.shape[1]):
        u = splat(table[0, time])
        cdf, density = normal(a + b * u)
        store(curves, (0, time, 0), cdf)
        store(curves, (1, time, 0), density + density * u * db_da)
        store(curves, (2, time, 0), density * u)


@inline
def follow_valley(position: np.ndarray, bounds: np.ndarray, trial: np.ndarray) -> None:
    """Give the trial the change in b that goes with its change in a."""
    a, b = load(position, (0, 0)), load(position, (1, 0))
    new_a, new_b = load(trial, (0, 0)), load(trial, (1, 0))
    bent = new_b * sqrt(_steepness_squared(a) / _steepness_squared(new_a))
    bent = minimum(maximum(bent, bounds[0, 1]), bounds[1, 1])
    store(trial, (1, 0), where(_is_free(b, bounds), bent, new_b))


@inline
def log_peak_and_width(a: Lanes, b: Lanes) -> tuple[Lanes, Lanes]:
    """The logarithms of t_peak and sigma_t, each over the final time."""
    tau = 1 / b
    peak, stretch = -tau * (a + tau), exp(_HALF_WIDTH * tau)
    return peak, peak + log(stretch - 1 / stretch)


@inline
def apply_prior(
    trial: np.ndarray, bounds: np.ndarray, cost: Lanes, gradient: Any, hessian: Any
) -> Lanes:
    """Multiply the residuals by 1 + dex^2 for a late peak, and again for a great width."""
    a, b = load(trial, (0, 0)), load(trial, (1, 0))
    peak, width = log_peak_and_width(a, b)
    tau, db_da = 1 / b, _along_valley(a, b, bounds)
    squared = exp(2 * _HALF_WIDTH * tau)
    peak_db = tau * tau * (a + 2 * tau)
    width_db = peak_db - tau * tau * _HALF_WIDTH * (squared + 1) / (squared - 1)
    cost = _penalise(peak, peak_db * db_da - tau, peak_db, cost, gradient, hessian)
    return _penalise(width - _LOG_WIDEST, width_db * db_da - tau, width_db, cost, gradient, hessian)


@inline
def _penalise(
    excess: Lanes, d0: Lanes, d1: Lanes, cost: Lanes, gradient: Any, hessian: Any
) -> Lanes:
    """``excess`` is a logarithm with these two slopes. Cross terms are left out of the Hessian."""
    dex, per_log = maximum(excess, 0) * _DEX, where(excess > 0, _DEX, 0)
    factor, d0, d1 = 1 + dex * dex, d0 * per_log, d1 * per_log
    scale, pull, bend = factor * factor, 2 * cost * factor * dex, cost * (2 + 6 * dex * dex)
    gradient[0] = scale * gradient[0] - pull * d0
    gradient[1] = scale * gradient[1] - pull * d1
    hessian[0] = scale * hessian[0] + bend * d0 * d0
    hessian[2] = scale * hessian[2] + bend * d0 * d1
    hessian[3] = scale * hessian[3] + bend * d1 * d1
    return scale * cost


@inline
def _along_valley(a: Lanes, b: Lanes, bounds: np.ndarray) -> Lanes:
    """db / da."""
    return where(_is_free(b, bounds), b * maximum(1 - a, 0) / _steepness_squared(a), 0)


@inline
def _steepness_squared(a: Lanes) -> Lanes:
    """Roughly (d ln Phi / dz) squared over the history, levelling off once the peak has passed."""
    early = maximum(1 - a, 0)
    return early * early + 0.6


@inline
def _is_free(b: Lanes, bounds: np.ndarray) -> Mask:
    return (b > 1.2 * bounds[0, 1]) & (b < 0.8 * bounds[1, 1])
