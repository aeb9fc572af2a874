"""Independent float64 fits, and mock histories that are hard to fit."""

import numpy as np
import xarray as xr
from scipy.optimize import least_squares
from scipy.special import ndtr


def dataset(sfr, time):
    return xr.Dataset({"sfr_full": (("galaxy", "time"), sfr)}, {"time": time})


def shares(histories):
    dt = histories.dt if "dt" in histories.coords else np.diff(histories.time, prepend=0)
    formed = np.cumsum(histories.sfr_full.to_numpy().astype(float) * np.asarray(dt), axis=1)
    return formed / formed[:, -1:]


def bursty(n_galaxies, time, seed):
    """Mock rates: correlated bursts between random start and quenching times, and lone spikes."""
    rng = np.random.default_rng(seed)
    shape = n_galaxies, len(time)
    walk = rng.normal(size=shape).cumsum(axis=1) * rng.uniform(0, 4, (n_galaxies, 1))
    start = time[rng.integers(len(time), size=(n_galaxies, 1))] * rng.uniform(0, 1, (n_galaxies, 1))
    active = (time >= start) & (time < start + rng.uniform(1, 25, (n_galaxies, 1)))
    spikes = rng.exponential(size=shape) * (rng.random(shape) < 0.5 / len(time)) * len(time)
    sfr = np.exp(walk / np.sqrt(len(time))) * active + spikes
    return sfr[sfr.any(axis=1)]


def best_lognormal_costs(share, time, weight=1.0):
    """A dense grid within the bounds, whose best point at each of several widths is polished."""
    u, root = np.log(time / time[-1]), np.sqrt(weight)

    def residuals(theta, target):
        curve = ndtr(theta[0] + theta[1] * u) * root
        return target - curve * (curve @ target) / (curve @ curve)

    grid = np.array(
        [(a, b) for b in np.geomspace(0.1, 100, 60) for a in np.arange(-5, 3 - b * u[0], 0.2)]
    )
    curves = ndtr(grid[:, :1] + grid[:, 1:] * u) * root
    curves /= np.linalg.norm(curves, axis=1, keepdims=True)
    bands = [(grid[:, 1] >= low) & (grid[:, 1] < 10 * low + 1) for low in (0.1, 1, 10)]
    costs = []
    for target in share * root:
        overlap = curves @ target
        starts = [grid[band][overlap[band].argmax()].clip(None, [np.inf, 100]) for band in bands]
        fits = [
            least_squares(
                residuals, x, bounds=([-5, 0.1], [np.inf, 100]), args=(target,), max_nfev=15
            )
            for x in starts
        ]
        costs.append(2 * min(fit.cost for fit in fits))
    return np.array(costs)
