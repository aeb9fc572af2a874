"""Fit the mixture of one role at one redshift, to its galaxies and their hosts together."""

import numpy as np

from sfhdask.distribution.gaussians import Gaussians, ratio
from sfhdask.distribution.mixtures.patterns import fit_patterns

_MASS_RIDGE = 0.005**2  # light halos have a few discrete masses, which would each take a component
_SHARED_MASS_BLUR, _SHARED_BLUR = 0.05, 0.3  # dex, and standard deviations
_RARE_ROWS, _POWER = 100, 0.35
_BALANCING_STEPS = 20
_LEAST_IN_RANGE = 50


def learn(
    rows: np.ndarray, n_given: int, most: int, seed: int, *, share_hosts: bool
) -> dict[str, np.ndarray]:
    """Weights, means, covariances and states. The first ``n_given`` variables are the halo's."""
    ridge = _MASS_RIDGE * (np.arange(len(rows) - 1) == 0)
    if share_hosts:
        # A cluster's many satellites would draw components onto that one host's exact values.
        ridge[:n_given] = _SHARED_MASS_BLUR**2, *(_SHARED_BLUR * rows[2 : 1 + n_given].std(1)) ** 2
    rows = np.vstack([rows[0] * _emphasis(rows[1]), rows[1:]], dtype=np.float32)
    fit = fit_patterns(rows, most, seed, ridge)
    given = Gaussians(fit["means"], fit["covariances"]).marginal(list(range(n_given)))
    return fit | {"weights": _balanced(fit["weights"], given, rows[1 : 1 + n_given].T, rows[0])}


def _emphasis(log_mass: np.ndarray) -> np.ndarray:
    """Weights that give rare hosts more components. The model is conditional on mass anyway."""
    counts, edges = np.histogram(
        log_mass, np.arange(log_mass.min() - 0.5, log_mass.max() + 0.6, 0.1)
    )
    near = np.convolve(counts, [0.25, 0.75, 1, 0.75, 0.25], "same")
    return (np.interp(log_mass, edges[1:] - 0.05, near) + _RARE_ROWS) ** -_POWER


def _balanced(
    wanted: np.ndarray, given: Gaussians, halos: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """Weights with which the rows' own halos give each component as many galaxies as it has.

    EM's weights would do that only if the halos were distributed exactly as the mixture says.
    """
    step = len(halos) // 2**14 + 1
    densities = given.shares(np.ones(len(wanted)), halos[::step]).astype(np.float32) + 1e-30
    weights = (weights[::step] / weights[::step].sum()).astype(np.float32)
    balanced = wanted
    for _ in range(_BALANCING_STEPS):
        reach = densities @ (weights / (balanced.astype(np.float32) @ densities))
        balanced = ratio(wanted, reach, otherwise=0).clip(wanted / 3, wanted * 3)
    return balanced / balanced.sum()


def ranges(rows: np.ndarray, n_given: int, mass_edges: np.ndarray) -> dict[str, np.ndarray]:
    """On (bin, variable): over the bin and its neighbours, and further if those hold few rows."""
    lowest, highest = np.zeros((2, len(mass_edges) - 1, len(rows) - 1))
    ordered = rows[1:, np.argsort(rows[1], kind="stable")]
    width = mass_edges[1] - mass_edges[0]
    for i, values in enumerate(ordered):
        is_present = np.isfinite(values)
        masses, values = ordered[0, is_present], values[is_present]
        if not len(values):
            continue
        reach = width if i >= n_given else np.inf
        starts = np.searchsorted(masses, mass_edges[:-1] - reach)
        stops = np.searchsorted(masses, mass_edges[1:] + reach)
        lacking = np.maximum(_LEAST_IN_RANGE - (stops - starts), 0)
        for b, (start, stop) in enumerate(zip(starts - lacking, stops + lacking, strict=True)):
            near = values[max(start, 0) : stop]
            lowest[b, i], highest[b, i] = near.min(), near.max()
    return {"lowest": lowest, "highest": highest}
