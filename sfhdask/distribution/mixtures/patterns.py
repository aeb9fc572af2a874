"""Components for rows with zeros: each pattern of absent values gets its own, over the rest."""

from dataclasses import replace

import numpy as np

from sfhdask.distribution.mixtures.em import Rule, Runs, pack, statistics
from sfhdask.distribution.mixtures.frame import Frame, Summary
from sfhdask.distribution.mixtures.search import sample_of
from sfhdask.distribution.properties import State, patterns

_GROWTH = 1.5  # components, over the square root of the rows
_FIRST_ROWS, _FIRST_STEPS, _LAST_STEPS = 2**13, 24, 24
_TOLERANCE = 1e-3
_RIDGE = 1e-5  # of each variable's variance
_BORROWED_ROWS, _BORROWED_WIDTH = 2, 0.3

_Mixture = tuple[np.ndarray, np.ndarray, np.ndarray]


def fit_patterns(
    rows: np.ndarray, most: int, seed: int, ridge: np.ndarray | float = 0.0
) -> dict[str, np.ndarray]:
    """Weights, means, covariances and states, from rows in which a zero is -inf.

    An absent variable has mean 0 and variance 1. ``ridge`` is added to the others' variances.
    """
    with np.errstate(invalid="ignore"):
        spread = np.ma.masked_invalid(rows[1:]).std(axis=1).filled(0).astype(float)
    spread = np.where(spread > 0, spread, 0.1)
    parts = []
    for states, members in patterns(rows[1:]):
        # Absent variables stay in as constants, so that one compiled kernel serves every pattern.
        has = states == State.PRESENT
        own = np.where(np.append(True, has)[:, None], rows[:, members], np.float32(0))
        weights, means, covariances = _of_pattern(own, has, spread, ridge, most, seed)
        covariances = np.where(np.outer(has, has), covariances, np.eye(len(states)))
        each = np.tile(states, (len(weights), 1))
        parts.append((weights * own[0].sum(dtype=float), means * has, covariances, each))
    weights, means, covariances, states = map(np.concatenate, zip(*parts, strict=True))
    weights /= weights.sum()
    return {"weights": weights, "means": means, "covariances": covariances, "states": states}


def _of_pattern(
    rows: np.ndarray,
    has: np.ndarray,
    spread: np.ndarray,
    ridge: np.ndarray | float,
    most: int,
    seed: int,
) -> _Mixture:
    summary, least = Summary.of(rows), int(has.sum()) + 1
    n_rows = summary.n_effective
    if n_rows < 3 * least or not has.any():
        # Too few for a covariance, so they borrow some of the width of all the rows.
        borrowed = _BORROWED_ROWS * np.diag((_BORROWED_WIDTH * spread) ** 2)
        covariance = (n_rows * summary.moments.covariance() + borrowed) / (n_rows + _BORROWED_ROWS)
        return np.ones(1), summary.moments.mean[None], covariance[None]

    frame = Frame.of(summary, None)
    # A variable that never varies has no width of its own to take a share of.
    own = np.where(summary.lowest < summary.highest, _RIDGE, frame.ridge)
    frame = replace(frame, ridge=np.where(has, own + ridge / summary.spread**2, 1))
    framed, random = frame.rows(rows), np.random.default_rng(seed)
    count = int(np.clip(min(_GROWTH * summary.n_rows**0.5, n_rows / (4 * least)), 1, most))
    few = sample_of(framed, _FIRST_ROWS, random) if summary.n_rows > _FIRST_ROWS else framed
    mixture = _start(few, count, random)
    for some, steps in (few, _FIRST_STEPS), (framed, _LAST_STEPS):
        rule = Rule(_TOLERANCE, steps, True, least / min(n_rows, some.shape[1]), frame.ridge)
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
        mixture[:, 0, 0] /= mixture[:, 0, 0].sum()
        rule = replace(rule, most_steps=max(rule.most_steps - runs.steps[0], 4))
