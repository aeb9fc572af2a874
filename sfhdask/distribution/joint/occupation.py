"""How many galaxies a halo holds, in each narrow cell of mass."""

import numpy as np

from sfhdask.distribution.gaussians import ratio
from sfhdask.distribution.joint.schema import PIVOT

_KNOT_STEP, _BEND = 0.2, 0.15  # dex, and the expected change of slope at a knot, in ln N
_SLOPE_STEP, _SLOPE_PRIOR = 1.0, 0.3  # dex, and the expected ln N a standard deviation
_PRIOR_HALOS = 10
_EXCESS_LIMITS = -0.3, 3
_NEWTON_STEPS = 40


def central_occupancy(masses: np.ndarray, centrals: np.ndarray, halos: np.ndarray) -> np.ndarray:
    """The share of halos with a modelled central, smoothed more where halos are few."""
    narrow, wide = _nearness(masses, 0.03), _nearness(masses, 0.2)
    prior = ratio(wide @ centrals, wide @ halos, otherwise=0)
    return ((narrow @ centrals + _PRIOR_HALOS * prior) / (narrow @ halos + _PRIOR_HALOS)).clip(0, 1)


def satellite_occupancy(
    masses: np.ndarray, satellites: np.ndarray, halos: np.ndarray
) -> np.ndarray:
    """A smooth broken power law, by Poisson regression, which keeps the total number."""
    seen = halos > 0
    if not satellites[seen].any():
        return np.zeros(len(masses))
    hats = _hats(masses, _KNOT_STEP)
    # Where the counts say nothing, satellites are in proportion to the host's mass.
    proportional = 10 ** (masses - PIVOT)
    proportional *= satellites[seen].sum() / (halos @ proportional)
    steps = np.diff(np.eye(hats.shape[1]), axis=0)
    bends = np.diff(steps, axis=0)
    penalty = bends.T @ bends / _BEND**2 + steps.T @ steps
    fit = _regress(hats[seen], satellites[seen], (halos * proportional)[seen], penalty, 0)
    return proportional * np.exp(hats @ fit)


def satellite_counts(
    masses: np.ndarray, occupancy: np.ndarray, halos: np.ndarray, counts: np.ndarray
) -> dict[str, np.ndarray]:
    """How the number of satellites depends on halo properties, and how it scatters about that.

    ``halos`` holds log10 mass and the properties, on (halo, variable).
    """
    cell = np.searchsorted((masses[1:] + masses[:-1]) / 2, halos[:, 0])
    terms = np.zeros((len(masses), halos.shape[1]))
    if halos.shape[1] > 1:
        terms = _terms(masses, cell, halos[:, 1:], counts, occupancy[cell])
    mean = occupancy[cell] * np.exp(terms[cell, 0] + np.vecdot(terms[cell, 1:], halos[:, 1:]))

    def near(values: np.ndarray) -> np.ndarray:
        # Each rich halo counts about once, or the richest would speak for all.
        return _nearness(masses, 0.3) @ np.bincount(cell, values / (1 + mean**2), len(masses))

    excess = near((counts - mean) ** 2 - counts) / (near(mean**2) + 1)
    return {"occupancy_terms": terms, "excess_pairs": excess.clip(*_EXCESS_LIMITS)}


def _terms(
    masses: np.ndarray, cell: np.ndarray, features: np.ndarray, counts: np.ndarray, mean: np.ndarray
) -> np.ndarray:
    def local_mean(values: np.ndarray) -> np.ndarray:
        sums, n_halos = np.bincount(cell, values, len(masses)), np.bincount(cell, None, len(masses))
        return nearness @ sums / (nearness @ n_halos)

    nearness = _nearness(masses, 0.15)
    centres = np.stack([local_mean(values) for values in features.T], axis=-1)
    offsets = features - centres[cell]
    spread = offsets.std(axis=0) + 1e-6
    hats = _hats(masses, _SLOPE_STEP)
    columns = np.column_stack([np.ones(len(cell)), offsets / spread])
    design = (columns[:, :, None] * hats[cell, None]).reshape(len(cell), -1)
    steps = np.diff(np.eye(hats.shape[1]), axis=0)
    each = (steps.T @ steps + 0.1 * np.eye(hats.shape[1])) / _SLOPE_PRIOR**2
    fit = _regress(design, counts, mean, np.kron(np.eye(columns.shape[1]), each), 0.1)
    slopes = hats @ fit.reshape(columns.shape[1], -1)[1:].T / spread
    # The factors average to one at each mass, so the whole catalogue still sets the mean number.
    level = local_mean(np.exp(np.vecdot(slopes[cell], offsets)))
    return np.column_stack([-np.log(level) - np.vecdot(slopes, centres), slopes])


def _regress(
    design: np.ndarray, counts: np.ndarray, exposure: np.ndarray, penalty: np.ndarray, excess: float
) -> np.ndarray:
    """The b for counts of mean m = exposure x exp(design b), and variance m + excess m^2."""
    fit = np.zeros(design.shape[1])
    for _ in range(_NEWTON_STEPS):
        mean = exposure * np.exp(design @ fit)
        trust = 1 / (1 + excess * mean)
        gradient = (trust * (counts - mean)) @ design - penalty @ fit
        step = np.linalg.solve((design.T * (trust * mean)) @ design + penalty, gradient)
        fit += step / max(abs(step).max(), 1)
        if abs(step).max() < 1e-4:
            break
    return fit


def _hats(masses: np.ndarray, step: float) -> np.ndarray:
    """The basis of broken lines with knots ``step`` apart, on (mass, knot)."""
    knots = np.arange(masses[0], masses[-1] + step, step)
    return np.maximum(1 - abs(masses[:, None] - knots) / step, 0)


def _nearness(masses: np.ndarray, width: float) -> np.ndarray:
    """A smoothing kernel whose tails never vanish, so that it reaches across empty cells."""
    return (1 + ((masses[:, None] - masses) / width) ** 4) ** -2
