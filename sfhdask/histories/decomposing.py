"""The mean history and principal components of each group of galaxies, with their errors."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from sfhdask.catalog.blocks import Blocks
from sfhdask.catalog.sample import Sample
from sfhdask.compute.block_moments import BlockMoments
from sfhdask.compute.jackknife import LEAST_BLOCKS, spread_of
from sfhdask.compute.moments import principal_axes
from sfhdask.compute.passes import Passes
from sfhdask.compute.reduction import Chunk, Reduction, add
from sfhdask.histories.quantities import Normalised, Tally
from sfhdask.kernels.components import project
from sfhdask.kernels.formed import as_float32

MOST_MODES = 128  # all the components of long histories would take the square of their steps
_MOST_REPLICATED = 10
_MOST_PRODUCTS = 2**17  # in the covariances of all the groups, for each block

Grouping = Callable[[Chunk], dict[int, np.ndarray]]
"""The positions in a chunk of each group's galaxies."""


def stored_modes(n_steps: int) -> int:
    """The size of ``basis``. It is smaller for very long histories, whose modes are costly."""
    return min(n_steps, MOST_MODES) if n_steps <= 1024 else 16


def as_one_group(chunk: Chunk) -> dict[int, np.ndarray]:
    return {0: chunk.chosen}


@dataclass(frozen=True)
class Decomposition:
    """The grouping gives about ``n_groups``. One of under ``fewest`` galaxies is only counted."""

    kind: Normalised
    n_components: int
    fewest: int
    grouping: Grouping = as_one_group
    n_groups: int = 1

    def of(
        self, columns: dict[str, Any], sample: Sample, blocks: Blocks
    ) -> Passes[dict[int, dict[str, Any]]]:
        """Each group's values, named as in a PCA. The histories are the column "values"."""
        columns = columns | blocks.columns(sample.galaxies)

        def summing(function: Callable[..., Any], *arguments: Any) -> Any:
            of_chunk = functools.partial(function, *arguments)
            reduction = Reduction(of_chunk, add, name="pca-moments", picks_rows=True)
            return reduction.over_galaxies(columns, sample=sample)

        n_steps = len(self.kind.grid.time)
        n_modes = min(stored_modes(n_steps), math.isqrt(_MOST_PRODUCTS // self.n_groups))
        if n_modes == n_steps:
            sums = yield summing(self._tally_blocks, blocks)
            tallies = {g: Tally(by_block.total(), *rest) for g, (by_block, *rest) in sums.items()}
        else:
            tallies = yield summing(self._tally)
        found = {group: self._diagonalised(tally, n_modes) for group, tally in tallies.items()}
        del tallies  # their matrices would otherwise outlast the next pass
        frames = {
            g: (own["mean_history"], own["basis"]) for g, own in found.items() if "basis" in own
        }
        if n_modes == n_steps:
            for group in frames:
                found[group] |= _errors_from_steps(found[group], sums[group][0])
        elif frames:
            # A covariance of all the steps for each block would have been too large.
            for group, by_block in (yield summing(self._of_modes, blocks, frames)).items():
                found[group] |= _errors_from_modes(found[group], by_block)
        return found

    def _tally(self, chunk: Chunk) -> dict[int, Tally]:
        values = as_float32(chunk["values"])[0]
        return {
            group: self.kind.tally(values, rows, chunk.weights_at(rows))
            for group, rows in self.grouping(chunk).items()
        }

    def _tally_blocks(self, blocks: Blocks, chunk: Chunk) -> dict[int, tuple[Any, ...]]:
        values, numbers = as_float32(chunk["values"])[0], blocks.numbers(chunk)
        return {
            group: self.kind.tally_blocks(values, rows, chunk.weights_at(rows), numbers[rows])
            for group, rows in self.grouping(chunk).items()
        }

    def _of_modes(
        self, blocks: Blocks, frames: dict[int, tuple[np.ndarray, np.ndarray]], chunk: Chunk
    ) -> dict[int, BlockMoments]:
        moments, numbers = {}, blocks.numbers(chunk)
        for group, rows in self.grouping(chunk).items():
            if group in frames:
                values = chunk["values"][rows]
                found = project(values, self.kind.grid.dt, self.kind.how, *frames[group])
                cells = np.where(np.isnan(found[:, 0]), -1, numbers[rows])
                moments[group] = BlockMoments.of(found, chunk.weights_at(rows), cells)
        return moments

    def _diagonalised(self, tally: Tally, n_modes: int) -> dict[str, Any]:
        """Variances are means over the galaxies, with no n - 1."""
        moments, n = tally.moments, self.n_components
        counts = {"n_galaxies": moments.count, "n_rows": moments.n_rows}
        counts |= {"n_empty": tally.n_empty, "n_invalid": tally.n_invalid}
        if moments.n_rows < self.fewest:
            return counts
        squares, basis = principal_axes(moments.scatter, max(n, n_modes))
        variance, total = squares / moments.count, moments.scatter.trace() / moments.count
        return counts | {
            "mean_history": moments.mean,
            "components": basis[:n],
            "variance": variance[:n],
            "variance_ratio": variance[:n] / (total or np.nan),
            "cumulative_variance_ratio": variance[:n].cumsum() / (total or np.nan),
            "total_variance": total,
            "basis": basis,
            "basis_variance": variance,
        }


def _errors_from_steps(pca: dict[str, Any], histories: BlockMoments) -> dict[str, Any]:
    leading = histories.along(pca["basis"][: _n_leading(pca)], pca["mean_history"])
    return _errors(pca, leading, *histories.replicated_spread())


def _errors_from_modes(pca: dict[str, Any], coefficients: BlockMoments) -> dict[str, Any]:
    """What lies outside the basis is held fixed."""
    shifts, totals = coefficients.replicated_spread()
    means = pca["mean_history"] + shifts @ pca["basis"]
    totals += pca["total_variance"] - pca["basis_variance"].sum()
    return _errors(pca, coefficients.columns(range(_n_leading(pca))), means, totals)


def _n_leading(pca: dict[str, Any]) -> int:
    return min(max(len(pca["components"]), _MOST_REPLICATED), len(pca["basis"]))


@np.errstate(divide="ignore", invalid="ignore")
def _errors(
    pca: dict[str, Any], leading: BlockMoments, means: np.ndarray, totals: np.ndarray
) -> dict[str, Any]:
    """With the basis held fixed, which changes a variance only at second order."""
    if np.count_nonzero(leading.n_rows) < LEAST_BLOCKS:
        means, totals = means * np.nan, totals * np.nan
    covariances = leading.replicates()[1] / totals[:, None, None]
    ratios = np.diagonal(covariances, axis1=1, axis2=2)[:, : len(pca["components"])]
    replicates = {
        "mean_history": means,
        "variance_ratio": ratios,
        "cumulative_variance_ratio": ratios.cumsum(axis=1),
        "total_variance": totals,
    }
    return {f"{name}_uncertainty": spread_of(own) for name, own in replicates.items()} | {
        "mean_replicates": means,
        "covariance_replicates": covariances[:, :_MOST_REPLICATED, :_MOST_REPLICATED],
    }
