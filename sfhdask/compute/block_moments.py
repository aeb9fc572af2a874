"""Means and covariances kept apart for each block, so that any function of them has an error."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sfhdask.compute.jackknife import N_BLOCKS, spread_of
from sfhdask.compute.moments import Moments
from sfhdask.kernels.blocks import cell_moments


@dataclass(frozen=True)
class BlockMoments:
    """The fields of ``Moments``, each with a first axis for the blocks. Merges with ``+``."""

    count: np.ndarray
    mean: np.ndarray
    scatter: np.ndarray
    n_rows: np.ndarray

    @classmethod
    def of(cls, rows: np.ndarray, weights: np.ndarray | None, blocks: np.ndarray) -> BlockMoments:
        """Of a (row, column) array, at float32 precision. Block -1 is left out."""
        return cls.of_groups(rows, weights, blocks, 1)[0]

    @classmethod
    def of_groups(
        cls, rows: np.ndarray, weights: np.ndarray | None, cells: np.ndarray, n_groups: int
    ) -> list[BlockMoments]:
        """A row's cell is its group times ``N_BLOCKS``, plus its block."""
        size, width = n_groups * N_BLOCKS, rows.shape[1]
        counts, mean = np.zeros((2, size)), np.zeros((size, width))
        scatter = np.zeros((size, width, width))
        cell_moments(
            np.ascontiguousarray(rows, np.float32),
            np.zeros(0) if weights is None else np.ascontiguousarray(weights, float),
            np.ascontiguousarray(cells, np.int64),
            *(np.empty(width), counts, mean, scatter),
        )
        groups = (slice(start, start + N_BLOCKS) for start in range(0, size, N_BLOCKS))
        return [cls(counts[0, own], mean[own], scatter[own], counts[1, own]) for own in groups]

    def __add__(self, other: BlockMoments) -> BlockMoments:
        count, shift = self.count + other.count, other.mean - self.mean
        share = other.count / np.where(count > 0, count, 1)
        scatter = _outer(shift, self.count * share)
        scatter += self.scatter
        scatter += other.scatter
        return BlockMoments(
            count, self.mean + shift * share[:, None], scatter, self.n_rows + other.n_rows
        )

    def columns(self, at: Sequence[int]) -> BlockMoments:
        scatter = self.scatter[:, at][:, :, at]
        return BlockMoments(self.count, self.mean[:, at], scatter, self.n_rows)

    def along(self, axes: np.ndarray, origin: np.ndarray) -> BlockMoments:
        """Of the rows' coefficients on these axes, which are rows too."""
        mean, scatter = (self.mean - origin) @ axes.T, axes @ self.scatter @ axes.T
        return BlockMoments(self.count, mean, scatter, self.n_rows)

    def total(self) -> Moments:
        count = float(self.count.sum())
        # About one block's mean, so that a column that never varies has no scatter at all.
        origin = self.mean[self.count.argmax()]
        mean = origin + self.count @ (self.mean - origin) / (count or 1)
        shift = self.mean - mean
        scatter = self.scatter.sum(axis=0) + (shift.T * self.count) @ shift
        return Moments(count, mean, scatter, int(self.n_rows.sum()))

    @np.errstate(divide="ignore", invalid="ignore")
    def replicates(self) -> tuple[np.ndarray, np.ndarray]:
        """The mean and the covariance without each block in turn."""
        total = self.total()
        rest, shift = total.count - self.count, self.mean - total.mean
        scatter = total.scatter - self.scatter - _outer(shift, self.count * total.count / rest)
        return total.mean - shift * (self.count / rest)[:, None], scatter / rest[:, None, None]

    @np.errstate(divide="ignore", invalid="ignore")
    def replicated_spread(self) -> tuple[np.ndarray, np.ndarray]:
        """As ``replicates``, with only the trace of each covariance, which is far quicker."""
        count = self.count.sum()
        mean = self.count @ self.mean / count
        rest, shift = count - self.count, self.mean - mean
        within, between = self.scatter.trace(axis1=1, axis2=2), self.count * (shift**2).sum(axis=1)
        squares = (within + between).sum() - within - between * count / rest
        return mean - shift * (self.count / rest)[:, None], squares / rest

    @np.errstate(divide="ignore", invalid="ignore")
    def estimate(self, statistic: Callable[[np.ndarray, np.ndarray], Any]) -> tuple[Any, Any]:
        """``statistic(mean, covariance)`` and its standard error. It must allow leading axes."""
        total = self.total()
        value = statistic(total.mean, total.covariance())
        replicates = statistic(*self.replicates())
        if isinstance(value, dict):
            return value, {name: spread_of(own, self.n_rows) for name, own in replicates.items()}
        return value, spread_of(replicates, self.n_rows)


def correlations(_: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    """Pearson's coefficients, as a statistic to estimate."""
    spread = np.sqrt(np.diagonal(covariance, axis1=-2, axis2=-1))
    return covariance / (spread[..., :, None] * spread[..., None, :])


def _outer(rows: np.ndarray, factors: np.ndarray) -> np.ndarray:
    return (rows * factors[:, None])[:, :, None] * rows[:, None, :]
