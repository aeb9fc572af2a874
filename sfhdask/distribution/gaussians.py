"""The algebra of Gaussian mixtures, for many mixtures at once.

Arrays have any leading axes, then one for the component. Weights need not sum to one: they are
numbers of galaxies, so a density is galaxies per unit of each variable.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import ndtr

LN10 = np.log(10)
ZERO = -400.0
"""Stands for the logarithm of zero, since ten to this power is 0.0."""

_BLOCK = 2**16  # terms evaluated at once, few enough to stay in the processor's cache
_UNSEEN = 1e-7
_BISECTIONS = 16
_NEGLIGIBLE = -600.0  # exp is slow where it underflows


@dataclass(frozen=True)
class Normals:
    """Univariate Gaussians, each with the range that the real galaxies behind it span."""

    mean: np.ndarray
    sigma: np.ndarray
    low: np.ndarray
    high: np.ndarray
    restoring: np.ndarray | float = 0.0
    """Added to the mean when values are clipped, to put back what clipping takes of their sum."""

    def shifted(self, shift: np.ndarray | float) -> Normals:
        return replace(self, mean=self.mean + shift)

    def shift_to(self, weights: np.ndarray, totals: np.ndarray, most: float) -> np.ndarray:
        """The shift of each mixture with which its clipped values of 10^x add up to ``totals``."""
        low, high = np.full(np.shape(totals), -most), np.full(np.shape(totals), most)
        for _ in range(_BISECTIONS):
            shift = (low + high) / 2
            found = np.vecdot(weights, self.shifted(shift[..., None]).linear_moment(1, clip=True))
            is_over = found > totals * (1 + 1e-6)
            is_under = found < totals * (1 - 1e-6)
            low, high = np.where(is_over, low, shift), np.where(is_under, high, shift)
        return (low + high) / 2

    def linear_moment(self, power: float, *, clip: bool) -> np.ndarray:
        """The mean of (10^x)^power. With ``clip``, an x out of range counts at the nearer end."""
        rate = power * LN10
        tilt = rate * self.sigma
        mean = self.mean + self.restoring if clip else self.mean
        whole = np.exp(np.minimum(rate * mean + tilt**2 / 2, 700))
        if not clip:
            return whole
        low, high = (self.low - mean) / self.sigma, (self.high - mean) / self.sigma
        inside = whole * (ndtr(high - tilt) - ndtr(low - tilt))
        return inside + np.exp(rate * self.low) * ndtr(low) + np.exp(rate * self.high) * ndtr(-high)

    def share_above(self, limit: np.ndarray | float, *, clip: bool) -> np.ndarray:
        share = ndtr((self.mean - limit) / self.sigma)
        return np.where(limit <= self.low, 1, share * (limit <= self.high)) if clip else share

    def count_between(self, weights: np.ndarray, edges: np.ndarray, *, clip: bool) -> np.ndarray:
        """Each mixture's weight between edges, on (..., interval)."""
        above = [np.vecdot(weights, self.share_above(edge, clip=clip)) for edge in edges]
        return np.maximum(-np.diff(np.stack(above, axis=-1)), 0)


@dataclass(frozen=True)
class Gaussians:
    """Multivariate Gaussians: means on (..., component, D), covariances on (..., D, D).

    The methods take weights on (..., component) whose last axis may span several of ours, which
    merges those mixtures into one. Points are on (point, D).
    """

    means: np.ndarray
    covariances: np.ndarray

    def marginal(self, kept: list[int]) -> Gaussians:
        return Gaussians(self.means[..., kept], self.covariances[..., kept, :][..., kept])

    def log_density(self, weights: np.ndarray, points: np.ndarray) -> np.ndarray:
        """The logarithm of each mixture's density, on (..., point)."""
        result = np.full((weights[..., 0].size, len(points)), -np.inf)
        for mixture, block, _, terms, log_scale in self._terms(weights, points):
            result[mixture, block] = np.log(terms.sum(axis=0)) + log_scale
        return result.reshape(*weights.shape[:-1], -1)

    def shares(self, weights: np.ndarray, points: np.ndarray) -> np.ndarray:
        """Each component's share of one mixture's density, on (component, point)."""
        shares = np.zeros((len(weights), len(points)))
        for _, block, used, terms, _ in self._terms(weights, points):
            shares[used, block] = terms / terms.sum(axis=0)
        return shares

    def histogram(self, weights: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """One mixture of two variables, as its weight between their edges.

        Within a bin of the first, a component is taken as Gaussian in the second, with the right
        mean and variance.
        """
        means, covariances = self.means[weights > 0], self.covariances[weights > 0]
        sigma = np.sqrt(covariances[:, 0, 0])
        deviates = (first - means[:, :1]) / sigma[:, None]
        inside = np.diff(ndtr(deviates))
        counts = inside * weights[weights > 0, None]
        k, row = np.nonzero((counts > _UNSEEN * counts.sum()) & (inside > _UNSEEN))
        density = np.exp(-(deviates**2) / 2) / np.sqrt(2 * np.pi)
        shift, lost = (np.diff(x)[k, row] / inside[k, row] for x in (-density, deviates * density))
        along = (covariances[:, 0, 1] / sigma)[k]
        width = np.sqrt(np.maximum(covariances[k, 1, 1] - along**2 * (lost + shift**2), 1e-12))
        shares = np.diff(ndtr((second - (means[k, 1] + along * shift)[:, None]) / width[:, None]))
        return (np.eye(len(first) - 1)[row].T * counts[k, row]) @ shares

    def conditional_moments(
        self, weights: np.ndarray, points: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The first variable's mean and standard deviation, given that the rest are at points.

        Both are on (..., point), and the deviation includes the spread between components.
        """
        given, lines, variance = self._regression
        lines = lines.reshape(-1, weights.shape[-1], lines.shape[-1])
        variance = variance.reshape(lines.shape[:-1])
        affine = np.vstack([np.ones(len(points)), points.T])
        mean, spread = np.full((2, len(lines), len(points)), np.nan)
        for mixture, block, used, terms, _ in given._terms(weights, points):
            terms /= terms.sum(axis=0)
            offsets = lines[mixture, used] @ affine[:, block]
            mean[mixture, block] = np.einsum("kp,kp->p", terms, offsets)
            offsets -= mean[mixture, block]
            between = np.einsum("kp,kp,kp->p", terms, offsets, offsets)
            spread[mixture, block] = np.sqrt(variance[mixture, used] @ terms + between)
        shape = (*weights.shape[:-1], -1)
        return mean.reshape(shape), spread.reshape(shape)

    def pooled(self, weights: np.ndarray) -> Gaussians:
        """The mean and covariance of each whole mixture; zero where it has no weight."""
        size = self.means.shape[-1]
        means = self.means.reshape(*weights.shape, size)
        shares = ratio(weights, weights.sum(axis=-1, keepdims=True), otherwise=0)
        mean = np.einsum("...k,...ki->...i", shares, means)
        offsets = means - mean[..., None, :]
        spreads = self.covariances.reshape(*means.shape, size) + outer(offsets, offsets)
        return Gaussians(mean, np.einsum("...k,...kij->...ij", shares, spreads))

    def plane(self, weights: np.ndarray) -> np.ndarray:
        """Least squares of the first variable on the rest, over each whole mixture.

        The last axis holds the intercept, the slopes and the scatter: NaN if there is no answer.
        """
        pooled = self.pooled(np.nan_to_num(weights))
        size = self.means.shape[-1]
        is_flat = np.linalg.matrix_rank(pooled.covariances[..., 1:, 1:]) < size - 1
        pooled.covariances[is_flat] = np.eye(size)
        line, variance = pooled._lines()
        plane = np.concatenate([line, np.sqrt(variance)[..., None]], axis=-1)
        return np.where(is_flat[..., None], np.nan, plane)

    def _lines(self) -> tuple[np.ndarray, np.ndarray]:
        """The first variable against the rest: intercept and slopes, and the variance left."""
        cross = self.covariances[..., 1:, 0]
        slopes = np.linalg.solve(self.covariances[..., 1:, 1:], cross[..., None])[..., 0]
        intercept = self.means[..., 0] - np.vecdot(slopes, self.means[..., 1:])
        variance = np.maximum(self.covariances[..., 0, 0] - np.vecdot(slopes, cross), 0)
        return np.concatenate([intercept[..., None], slopes], axis=-1), variance

    @cached_property
    def _regression(self) -> tuple[Gaussians, np.ndarray, np.ndarray]:
        return self.marginal(list(range(1, self.means.shape[-1]))), *self._lines()

    @cached_property
    def _quadratic(self) -> np.ndarray:
        """Each log density as coefficients of 1, x_i and x_i x_j, for one matrix product."""
        precision = np.linalg.inv(self.covariances)
        linear = np.einsum("...ij,...j->...i", precision, self.means)
        log_volume = np.linalg.slogdet(2 * np.pi * self.covariances)[1]
        constant = -(np.vecdot(linear, self.means) + log_volume) / 2
        square = -precision.reshape(*linear.shape[:-1], -1) / 2
        return np.concatenate([constant[..., None], linear, square], axis=-1)

    def _terms(
        self, weights: np.ndarray, points: np.ndarray
    ) -> Iterator[tuple[int, slice, np.ndarray, np.ndarray, np.ndarray]]:
        """Weighted densities on (used component, point), over the largest at each point."""
        products = outer(points, points).reshape(len(points), -1)
        features = np.vstack([np.ones(len(points)), points.T, products.T])
        quadratic = self._quadratic.reshape(-1, weights.shape[-1], len(features))
        for mixture, weight in enumerate(weights.reshape(len(quadratic), -1)):
            (used,) = weight.nonzero()
            if not len(used):
                continue
            coefficients = quadratic[mixture, used]
            coefficients[:, 0] += np.log(weight[used])
            step = _BLOCK // len(used) + 1
            for start in range(0, len(points), step):
                block = slice(start, start + step)
                terms = coefficients @ features[:, block]
                log_scale = terms.max(axis=0)
                terms -= log_scale
                np.exp(np.maximum(terms, _NEGLIGIBLE, out=terms), out=terms)
                yield mixture, block, used, terms, log_scale


def outer(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return first[..., :, None] * second[..., None, :]


def ratio(top: np.ndarray, bottom: np.ndarray, *, otherwise: float = np.nan) -> np.ndarray:
    """top / bottom, quietly ``otherwise`` where bottom is zero."""
    result = np.full(np.broadcast(top, bottom).shape, float(otherwise))
    return np.divide(top, bottom, out=result, where=bottom != 0)
