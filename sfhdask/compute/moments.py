"""Means and covariances as partial results, which merge with ``+``, and their principal axes."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr
from dask.delayed import Delayed

from sfhdask.compute.reduction import Reduction, add


@dataclass(frozen=True)
class Moments:
    """The weighted count, mean and centred sum of outer products of some rows, in float64."""

    count: float
    mean: np.ndarray
    scatter: np.ndarray
    n_rows: int

    @classmethod
    def of(cls, rows: np.ndarray, weights: np.ndarray | None = None) -> Moments:
        """Moments of a (row, column) array."""
        count = len(rows) if weights is None else float(weights.sum(dtype=np.float64))
        if count == 0:
            return cls(0, np.zeros(rows.shape[1]), np.zeros((rows.shape[1],) * 2), 0)
        rows = rows.astype(np.float64, copy=False)
        mean = np.average(rows, axis=0, weights=weights)
        centred = rows - mean
        if weights is not None:
            centred *= np.sqrt(weights, dtype=np.float64)[:, None]
        return cls(count, mean, centred.T @ centred, len(rows))

    def __add__(self, other: Moments) -> Moments:
        if not (self.count and other.count):
            return self if self.count else other
        count = self.count + other.count
        shift = other.mean - self.mean
        scatter = np.outer(shift, shift)  # then in place, as it is large for long histories
        scatter *= self.count * other.count / count
        scatter += self.scatter
        scatter += other.scatter
        mean = self.mean + shift * (other.count / count)
        return Moments(count, mean, scatter, self.n_rows + other.n_rows)

    def covariance(self, ddof: int = 0) -> np.ndarray:
        return self.scatter / (self.count - ddof)

    def correlation(self) -> np.ndarray:
        """Pearson's coefficients: NaN for a column that never varies."""
        spread = np.sqrt(np.diag(self.scatter))
        with np.errstate(invalid="ignore", divide="ignore"):
            return self.scatter / np.outer(spread, spread)


def principal_axes(
    covariance: np.ndarray, most: int | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Variances, widest first, and their axes as rows. Each axis's largest entry is positive."""
    size = len(covariance)
    if most and size > max(256, 16 * most) and covariance.trace() > 0:
        from scipy.sparse.linalg import eigsh  # slow to import

        # Lanczos iteration costs the square of the size, where all the axes cost its cube.
        start = np.random.default_rng(0).normal(size=size)
        variances, vectors = eigsh(covariance, most, which="LA", v0=start, tol=1e-10)
    else:
        variances, vectors = np.linalg.eigh(covariance)
    axes = vectors.T[::-1][:most]
    largest = np.take_along_axis(axes, abs(axes).argmax(axis=1)[:, None], axis=1)
    return np.maximum(variances[::-1][:most], 0), axes * np.sign(largest)


def weighted_quantile(values: np.ndarray, weights: np.ndarray | None, share: Any) -> Any:
    """``np.quantile`` of the values, each repeated by its weight. Weights below 1 are scaled up."""
    if weights is None:
        return np.quantile(values, share)
    order = np.argsort(values)
    repeats = weights[order] / min(weights.min(), 1)
    last = np.cumsum(repeats) - 1
    ranks = np.column_stack([last - repeats + 1, last]).ravel()
    return np.interp(np.multiply(share, last[-1]), ranks, np.repeat(values[order], 2))


def count_flags(status: xr.DataArray) -> Delayed:
    """Lazily count the rows that have each meaning of a CF flag variable."""
    meanings = status.attrs["flag_meanings"].split()
    codes = dict(zip(meanings, status.attrs["flag_values"], strict=True))
    return Reduction(
        lambda chunk: np.bincount(chunk["status"], minlength=256),
        add,
        lambda counts: {meaning: int(counts[code]) for meaning, code in codes.items()},
        name="count-flags",
    ).over_galaxies({"status": status})
