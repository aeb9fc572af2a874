"""A bin's moments, its principal axes, and the coordinates in which EM sees its rows."""

from dataclasses import dataclass

import numpy as np

from sfhdask.compute.moments import Moments, principal_axes
from sfhdask.distribution.mixtures.em import lanes, pack, unpack
from sfhdask.kernels.binning import project

RIDGE = 1e-6
"""Added to each variance, as in scikit-learn, but held within these shares of the bin's own:"""
_RIDGE_SHARES = 1e-8, 1e-3
_SUMMARY_ROWS = 2**14  # at a time, so that their float64 copy stays in the cache


@dataclass(frozen=True)
class Summary:
    """What is measured directly from a bin's rows. Merges with ``+``."""

    n_rows: int
    moments: Moments
    square_weight: float
    lowest: np.ndarray
    highest: np.ndarray

    @classmethod
    def of(cls, rows: np.ndarray) -> Summary:
        parts = np.split(rows, range(_SUMMARY_ROWS, rows.shape[1], _SUMMARY_ROWS), axis=1)
        is_weighted = (rows[0] != 1).any()
        moments = [Moments.of(part[1:].T, part[0] if is_weighted else None) for part in parts]
        square_weight = np.square(rows[0], dtype=np.float64).sum()
        ranges = rows[1:].min(axis=1), rows[1:].max(axis=1)
        return cls(rows.shape[1], sum(moments[1:], moments[0]), square_weight, *ranges)

    def __add__(self, other: Summary) -> Summary:
        return Summary(
            self.n_rows + other.n_rows,
            self.moments + other.moments,
            self.square_weight + other.square_weight,
            np.minimum(self.lowest, other.lowest),
            np.maximum(self.highest, other.highest),
        )

    @property
    def n_effective(self) -> float:
        return round(self.moments.count**2 / self.square_weight, 6)

    @property
    def spread(self) -> np.ndarray:
        """Standard deviations, with 1 for a property that never varies."""
        return np.where(self.lowest < self.highest, np.diag(self.moments.covariance()) ** 0.5, 1)

    def principal_axes(self) -> tuple[np.ndarray, np.ndarray]:
        """Variances, widest first, and axes (axis, property) of the standardised properties."""
        standardised = self.moments.covariance() / np.outer(self.spread, self.spread)
        return principal_axes(standardised)


@dataclass(frozen=True)
class Frame:
    """Standardised properties, or their leading principal components."""

    summary: Summary
    axes: np.ndarray
    ridge: np.ndarray
    dropped_axes: np.ndarray
    dropped_variances: np.ndarray

    @classmethod
    def of(cls, summary: Summary, principal_components: int | None) -> Frame:
        if principal_components is None:
            axes = np.eye(len(summary.spread))
            ridge = np.clip(RIDGE / summary.spread**2, *_RIDGE_SHARES)
            return cls(summary, axes, ridge, axes[:0], np.zeros(0))
        variances, axes = summary.principal_axes()
        kept = principal_components
        return cls(summary, axes[:kept], np.full(kept, RIDGE), axes[kept:], variances[kept:])

    @property
    def size(self) -> int:
        return len(self.axes)

    def rows(self, filed: np.ndarray) -> np.ndarray:
        """Rows for the kernels: in this frame, padded, and with a mean weight of 1."""
        moments = self.summary.moments
        matrix = np.zeros((self.size + 1, len(filed)))
        matrix[0, 0] = self.summary.n_rows / moments.count
        matrix[1:, 1:] = self.axes / self.summary.spread
        rows = lanes(self.size + 1, filed.shape[1])
        project(np.ascontiguousarray(filed), np.append(0, moments.mean), matrix, rows)
        return rows

    def enter(self, packed: np.ndarray) -> np.ndarray:
        """A packed mixture of the properties, in this frame."""
        weights, means, covariances = unpack(packed)
        matrix = self.axes / self.summary.spread
        centred = means - self.summary.moments.mean
        return pack(weights, centred @ matrix.T, matrix @ covariances @ matrix.T)

    def leave(self, packed: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Weights, means and covariances of the properties, with dropped variance put back."""
        weights, means, covariances = unpack(packed)
        kept, dropped = self.axes * self.summary.spread, self.dropped_axes * self.summary.spread
        covariances = kept.T @ covariances @ kept
        covariances += dropped.T * (self.dropped_variances + RIDGE) @ dropped
        symmetric = (covariances + covariances.swapaxes(1, 2)) / 2
        return weights, self.summary.moments.mean + means @ kept, symmetric

    def log_likelihood(self, per_row: np.ndarray) -> np.ndarray:
        """That of the whole bin's properties, from the one a row in this frame."""
        widths = self.dropped_variances + RIDGE
        dropped = np.sum(np.log(2 * np.pi * widths) + self.dropped_variances / widths) / 2
        return self.summary.n_effective * (per_row - dropped - np.log(self.summary.spread).sum())

    @property
    def component_price(self) -> float:
        """The likelihood a row that one more component must gain, to lower the BIC."""
        n_rows = self.summary.n_effective
        return _parameters(self.size) * np.log(n_rows) / (2 * n_rows)

    def bic(self, count: int, per_row: np.ndarray) -> np.ndarray:
        """The first component has the parameters of a full Gaussian, and the rest this frame's."""
        parameters = (
            _parameters(len(self.summary.spread)) - 1 + (count - 1) * _parameters(self.size)
        )
        return parameters * np.log(self.summary.n_effective) - 2 * self.log_likelihood(per_row)


def _parameters(dimensions: int) -> int:
    return 1 + dimensions + dimensions * (dimensions + 1) // 2
