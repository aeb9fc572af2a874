"""Fit the mixture of one role at one redshift: components of its own for each pattern of zeros."""

from dataclasses import replace

import numpy as np

from sfhdask.distribution.gaussians import Gaussians, ratio
from sfhdask.distribution.mixtures.em import Rule, Runs, pack, statistics, unpack
from sfhdask.distribution.mixtures.frame import Frame, Summary
from sfhdask.distribution.mixtures.search import sample_of
from sfhdask.distribution.properties import State, patterns

_GROWTH = 0.9  # components, over the square root of the rows
_FIRST_ROWS, _FIRST_STEPS, _LAST_STEPS = 2**13, 24, 24
_TOLERANCE = 1e-3
_RIDGE = 1e-4  # of each variable's variance
_MASS_RIDGE = 0.02**2  # light halos have a few discrete masses, which would each take a component
_BORROWED_ROWS, _BORROWED_WIDTH = 2, 0.3
_RARE_ROWS, _POWER = 100, 0.35
_BALANCING_STEPS = 20
_LEAST_IN_RANGE = 50

_Mixture = tuple[np.ndarray, np.ndarray, np.ndarray]


def learn(rows: np.ndarray, n_given: int, most: int, seed: int) -> dict[str, np.ndarray]:
    """Weights, means, covariances and states. The first ``n_given`` variables are the halo's."""
    with np.errstate(invalid="ignore"):
        spread = np.ma.masked_invalid(rows[1:]).std(axis=1).filled(0).astype(float)
    spread = np.where(spread > 0, spread, 0.1)
    rows, parts = np.vstack([rows[0] * _emphasis(rows[1]), rows[1:]], dtype=np.float32), []
    for states, members in patterns(rows[1:]):
        # Absent variables stay in as constants, so that one compiled kernel serves every pattern.
        is_present = states == State.PRESENT
        own = np.where(np.append(True, is_present)[:, None], rows[:, members], np.float32(0))
        weights, means, covariances = _of_pattern(own, is_present, spread, most, seed)
        covariances = np.where(np.outer(is_present, is_present), covariances, np.eye(len(states)))
        each = np.tile(states, (len(weights), 1))
        parts.append((weights * own[0].sum(dtype=float), means * is_present, covariances, each))
    weights, means, covariances, states = map(np.concatenate, zip(*parts, strict=True))
    given = Gaussians(means, covariances).marginal(list(range(n_given)))
    weights = _balanced(weights, given, rows[1 : 1 + n_given].T, rows[0])
    return {"weights": weights, "means": means, "covariances": covariances, "states": states}


def _emphasis(log_mass: np.ndarray) -> np.ndarray:
    """Weights that give rare hosts more components. The model is conditional on mass anyway."""
    counts, edges = np.histogram(
        log_mass, np.arange(log_mass.min() - 0.5, log_mass.max() + 0.6, 0.1)
    )
    near = np.convolve(counts, [0.25, 0.75, 1, 0.75, 0.25], "same")
    return (np.interp(log_mass, edges[1:] - 0.05, near) + _RARE_ROWS) ** -_POWER


def _of_pattern(
    rows: np.ndarray, is_present: np.ndarray, spread: np.ndarray, most: int, seed: int
) -> _Mixture:
    summary, least = Summary.of(rows), int(is_present.sum()) + 1
    n_rows = summary.n_effective
    if n_rows < 3 * least:
        # Too few for a covariance, so they borrow some of the width of all the role's galaxies.
        borrowed = _BORROWED_ROWS * np.diag((_BORROWED_WIDTH * spread) ** 2)
        covariance = (n_rows * summary.moments.covariance() + borrowed) / (n_rows + _BORROWED_ROWS)
        return np.ones(1), summary.moments.mean[None], covariance[None]

    ridge = np.where(is_present, _RIDGE, 1)
    ridge[0] += _MASS_RIDGE / summary.spread[0] ** 2
    frame = replace(Frame.of(summary, None), ridge=ridge)
    framed, random = frame.rows(rows), np.random.default_rng(seed)
    count = int(np.clip(min(_GROWTH * summary.n_rows**0.5, n_rows / (4 * least)), 1, most))
    few = sample_of(framed, _FIRST_ROWS, random) if summary.n_rows > _FIRST_ROWS else framed
    mixture = _start(few, count, random)
    for some, steps in (few, _FIRST_STEPS), (framed, _LAST_STEPS):
        rule = Rule(_TOLERANCE, steps, True, least / min(n_rows, some.shape[1]), ridge)
        mixture = _converged(mixture, some, rule)
    return frame.leave(mixture)


def _start(rows: np.ndarray, count: int, random: np.random.Generator) -> np.ndarray:
    """Components on random rows. Seeds that are spread out would be spent on outliers."""
    chances = rows[0].astype(float)
    seeds = rows[1:, random.choice(len(chances), count, replace=False, p=chances / chances.sum())]
    return pack(np.full(count, 1 / count), seeds.T, 0.1 * np.eye(len(seeds)))


def _converged(mixture: np.ndarray, rows: np.ndarray, rule: Rule) -> np.ndarray:
    """Run EM, and drop any component that is left with too few rows for its covariance."""
    while True:
        runs = Runs.starting_at(mixture[None]).finish(rows, rule)
        mixture = runs.mixtures[0]
        if runs.likelihoods[0] > -np.inf or len(mixture) == 1:
            return mixture
        shares = statistics(mixture[None], rows)[0][0, :, 0, 0]
        shares = np.nan_to_num(shares / shares.sum())
        order = np.argsort(-shares, kind="stable")
        mixture = mixture[order[: np.clip(np.sum(shares > rule.least_weight), 1, len(order) - 1)]]
        mixture[:, 0, 0] /= unpack(mixture)[0].sum()
        rule = replace(rule, most_steps=max(rule.most_steps - runs.steps[0], 4))


def _balanced(
    counts: np.ndarray, given: Gaussians, halos: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """Weights with which the rows' own halos give each component as many galaxies as it has.

    EM's weights would do that only if the halos were distributed exactly as the mixture says.
    """
    step = len(halos) // 2**14 + 1
    densities = given.shares(np.ones(len(counts)), halos[::step]).astype(np.float32) + 1e-30
    weights = (weights[::step] / weights[::step].sum()).astype(np.float32)
    wanted = balanced = counts / counts.sum()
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
