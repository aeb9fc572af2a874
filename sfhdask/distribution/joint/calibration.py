"""Adjust a fitted mixture so that the catalogue's own halos give back what its census measured.

EM weighs all that a galaxy has at once, and leaves wiggles of ten per cent in any one property's
function. So the components take the smallest steps, in units of their own sampling errors, that
remove those. The model stays a Gaussian mixture.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import csr_array
from scipy.special import ndtr

from sfhdask.distribution.gaussians import Normals, ratio
from sfhdask.distribution.joint.census import VALUES
from sfhdask.distribution.occupants.occupants import InBins
from sfhdask.distribution.properties import State

_STEPS = 4
_SLACK = 0.03  # the variance that a bin's count is allowed, over that of Poisson noise
_SLACK_OF_SUMS = 0.1
_CLOSE_ENOUGH = 0.005
_LONGEST_STEP = 0.3
_NUDGE, _MOST_SHIFT = 1e-4, 1.0  # dex

Fit = dict[str, np.ndarray]


@dataclass(frozen=True)
class Measured:
    """Of one logged property: its histogram on ``VALUES``, and its sums by host mass bin."""

    histogram: np.ndarray
    sums: np.ndarray
    square_sums: np.ndarray


@dataclass(frozen=True)
class Quenched:
    """The histogram of stellar mass among the galaxies whose log10 sSFR is at most ``limit``."""

    histogram: np.ndarray
    limit: float
    stellar_mass: int
    sfr: int


@dataclass(frozen=True)
class _Target:
    """Some statistics of one variable, and what one galaxy of each ``_Pairs`` adds to them."""

    variable: int
    wanted: np.ndarray
    allowed: np.ndarray
    terms: np.ndarray
    """That, and its derivatives with respect to the mean and the sigma: (3, pair, statistic)."""


class _Pairs:
    """Each component of each bin that has galaxies. Variables are counted from host mass."""

    def __init__(self, binned: InBins) -> None:
        self._binned, self._used = binned, binned.counts > 0
        self.bins, self.components = np.nonzero(self._used)[0], binned.components[self._used]
        self.counts = binned.counts[self._used]

    def has(self, i: int) -> np.ndarray:
        return self._binned.states[self._used][:, i - 1] == State.PRESENT

    def normals(self, i: int) -> Normals:
        own = self._binned.of_variable(i - 1)[1]
        fields = np.broadcast_arrays(own.mean, own.sigma, own.low, own.high)
        return Normals(*(values[self._used] for values in fields))

    def covariance(self, i: int, j: int) -> np.ndarray:
        return self._binned.covariances[..., i - 1, j - 1][self._used]


def calibrate(
    fit: Fit,
    in_bins: Callable[[Fit], InBins],
    measured: Mapping[int, Measured],
    quenched: Quenched | None,
    n_given: int,
) -> None:
    """Change ``fit`` in place. The keys index its logged properties among all its variables."""
    if not measured:
        return
    for _ in range(_STEPS):
        binned = in_bins(fit)
        pairs = _Pairs(binned)
        moves = _Moves.of(fit["covariances"], n_given, list(measured))
        _step(fit, binned, pairs, moves, _targets(pairs, measured, quenched))
    pairs = _Pairs(in_bins(fit))
    for i, one in measured.items():
        if (total := one.sums.sum()) > 0:
            shift = pairs.normals(i).shift_to(pairs.counts * pairs.has(i), total, _MOST_SHIFT)
            fit["means"][:, i] += shift * (fit["states"][:, i] == State.PRESENT)


def _targets(
    pairs: _Pairs, measured: Mapping[int, Measured], quenched: Quenched | None
) -> Iterator[_Target]:
    for i, one in measured.items():
        if not len(filled := np.flatnonzero(one.histogram)):
            continue
        normals, span = pairs.normals(i), slice(max(filled[0] - 1, 0), filled[-1] + 2)
        edges = VALUES.edges[span.start : span.stop + 1]
        deviates = ((edges - normals.mean[:, None]) / normals.sigma[:, None]).clip(-9, 9)
        deviates[~pairs.has(i)] = 9
        density = np.exp(-(deviates**2) / 2) / (np.sqrt(2 * np.pi) * normals.sigma[:, None])
        terms = np.diff([ndtr(deviates), -density, -density * deviates])
        counts = one.histogram[span]
        allowed = np.sqrt(1 + _SLACK * counts + (_CLOSE_ENOUGH * counts) ** 2)
        yield _Target(i, counts, allowed, terms)
        if quenched and i == quenched.stellar_mass:
            share = _quenched_share(pairs, quenched, (deviates[:, 1:] + deviates[:, :-1]) / 2)
            yield _Target(i, quenched.histogram[span], allowed, terms * share)

        nudged = normals, normals.shifted(_NUDGE), replace(normals, sigma=normals.sigma + _NUDGE)
        terms = np.array([n.linear_moment(1, clip=True) * pairs.has(i) for n in nudged])[..., None]
        terms[1:] = (terms[1:] - terms[0]) / _NUDGE
        yield _Target(
            i, one.sums.sum(keepdims=True), _CLOSE_ENOUGH * one.sums.sum(keepdims=True), terms
        )
        terms = terms * (pairs.bins[:, None] == np.arange(len(one.sums)))
        # A sum that rests on a few galaxies says little, however small it happens to be.
        counts = np.bincount(pairs.bins, pairs.counts * pairs.has(i), len(one.sums))
        chance = ratio((pairs.counts @ terms[0]) ** 2, counts, otherwise=0)
        variance = _SLACK_OF_SUMS * (one.square_sums + chance) + (_CLOSE_ENOUGH * one.sums) ** 2
        yield _Target(i, one.sums, np.where(variance > 0, np.sqrt(variance), np.inf), terms)


def _quenched_share(pairs: _Pairs, quenched: Quenched, deviates: np.ndarray) -> np.ndarray:
    """On (pair, value), for stellar masses this many of their sigmas from the mean."""
    stars, sfr = pairs.normals(quenched.stellar_mass), pairs.normals(quenched.sfr)
    along = pairs.covariance(quenched.stellar_mass, quenched.sfr) / stars.sigma
    typical = (sfr.mean - stars.mean)[:, None] + (along - stars.sigma)[:, None] * deviates
    scatter = np.sqrt(np.maximum(sfr.sigma**2 - along**2, 1e-12))[:, None]
    return np.where(pairs.has(quenched.sfr)[:, None], ndtr((quenched.limit - typical) / scatter), 1)


@dataclass(frozen=True)
class _Moves:
    """How components may change. Each keeps to its own scatter, so a tight relation stays tight.

    A step is on (kind, component): a log weight and a place in host mass; then a level and a slope
    with host mass along each of the ``axes``; then a log width for each of the chosen variables.
    """

    chosen: list[int]
    residual: np.ndarray
    """The linear map from a component's variables to their scatter at a given host."""
    axes: np.ndarray
    """Independent directions of that scatter, on (component, variable, axis)."""
    pulls: np.ndarray
    """How far the variables go along with one sigma of each chosen one, in the same shape."""

    @classmethod
    def of(cls, covariances: np.ndarray, n_given: int, chosen: list[int]) -> _Moves:
        residual = np.tile(np.eye(covariances.shape[1]), (len(covariances), 1, 1))
        given = covariances[:, :n_given]
        residual[..., :n_given] -= np.linalg.solve(given[..., :n_given], given).mT
        scatter = (residual @ covariances @ residual.mT)[..., chosen]
        own = scatter[:, chosen]
        axes = scatter @ np.linalg.inv(np.linalg.cholesky(own)).mT
        return cls(chosen, residual, axes, scatter / np.sqrt(own.diagonal(0, 1, 2))[:, None])

    def apply(self, fit: Fit, step: np.ndarray) -> None:
        covariances, weights = fit["covariances"], fit["weights"] * np.exp(step[0])
        reach = np.sqrt(covariances[:, :1, 0])
        levels, tilts, stretches = step[2:].reshape(3, len(self.chosen), -1).mT[:, :, None]
        fit["weights"] = weights / weights.sum()
        fit["means"] += covariances[:, 0] / reach * step[1, :, None] + np.vecdot(self.axes, levels)
        widths = self.pulls[:, self.chosen].diagonal(0, 1, 2)[:, None]
        # Correlated variables stretch one another, so together they are held to one step's length.
        stretches = stretches / np.maximum(abs(stretches).sum(-1, keepdims=True) / 0.5, 1)
        change = (self.pulls * stretches / widths) @ self.residual[:, self.chosen]
        change[..., 0] += np.vecdot(self.axes, tilts) / reach
        change += np.eye(change.shape[1])
        fit["covariances"] = change @ covariances @ change.mT


def _single(values: np.ndarray) -> np.ndarray:
    """In float32, which halves the time of a step, without the tiny values that would slow it."""
    return np.where(abs(values) > 1e-8, values, 0).astype(np.float32)


def _step(
    fit: Fit, binned: InBins, pairs: _Pairs, moves: _Moves, targets: Iterator[_Target]
) -> None:
    """One of Gauss and Newton."""
    k, count = pairs.components, len(fit["weights"])
    offsets = (binned.log_mass[pairs.bins] - fit["means"][k, 0]) / fit["covariances"][
        k, 0, 0
    ] ** 0.5
    of_component, of_bin = (
        csr_array((np.ones(len(k)), (index, np.arange(len(k)))), (size, len(k)))
        for index, size in ((k, count), (pairs.bins, len(binned.counts)))
    )
    tilted = of_component * offsets.clip(-4, 4)
    shares = pairs.counts / (of_bin @ pairs.counts)[pairs.bins]
    errors = (fit["weights"] * fit["n_training"] + 5)[:, None] ** -0.5

    misfits, gradients = [], []
    for target in targets:
        value, by_mean, by_sigma = target.terms * (pairs.counts[:, None] / target.allowed)
        axes, pulls = (x[:, target.variable].T[..., None] for x in (moves.axes, moves.pulls))
        # A bin's number of galaxies is fixed, so what one component gains the others lose.
        gain = value - shares[:, None] * (of_bin @ value)[pairs.bins]
        by_variance = of_component @ (by_sigma / pairs.normals(target.variable).sigma[:, None])
        parts = [
            (np.ones((1, 1, 1)), of_component @ gain),
            (np.ones((1, 1, 1)), tilted @ gain),
            (axes, of_component @ by_mean),
            (axes, tilted @ by_mean),
            (pulls**2, by_variance),
        ]
        gradients.append(np.concatenate([_single(a * errors) * _single(b) for a, b in parts]))
        misfits.append(target.wanted / target.allowed - value.sum(axis=0))
    if misfits:
        misfit = np.concatenate(misfits)
        scaled = np.concatenate(gradients, axis=-1).reshape(-1, len(misfit))
        step = scaled @ _single(np.linalg.solve(scaled.T @ scaled + np.eye(len(misfit)), misfit))
        moves.apply(fit, (step.reshape(-1, count) * errors.T).clip(-_LONGEST_STEP, _LONGEST_STEP))
