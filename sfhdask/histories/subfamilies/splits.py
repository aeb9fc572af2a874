"""Describe splits from the sums in fine bins (Cohn 2018, Eqs. 10-12)."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from scipy import sparse

from sfhdask.catalog.time_grid import TimeGrid
from sfhdask.compute.bins import bin_numbers, rows_by_bin
from sfhdask.compute.jackknife import N_BLOCKS, spread_of
from sfhdask.compute.moments import Moments
from sfhdask.histories.mean_fits import fit_mean_histories
from sfhdask.histories.quantities import leading_share
from sfhdask.histories.regridding import thinned
from sfhdask.histories.subfamilies.fine_bins import FineBins, FineSums
from sfhdask.histories.subfamilies.optimal import optimal_cuts
from sfhdask.histories.subfamilies.schema import SPLIT

_FEWEST_DRAWN = 30  # a handful of galaxies lies in three dimensions whatever its family does

Split = tuple[int, np.ndarray]
"""A parameter's position, and the first fine bin of each family but the first."""


@dataclass(frozen=True)
class Splitter:
    fine: FineBins
    found: FineSums
    grid: TimeGrid
    min_galaxies: int

    def optimal(self, parameter: int, most: int) -> list[Split]:
        """The best split into each number of families from 2. One that cannot be has no cuts."""
        sums = self.found.sums[parameter]
        sizes = self.found.bin_rows[parameter], self.min_galaxies
        cuts = optimal_cuts(sums[:, -1], sums[:, : len(self.fine.dt)], most, *sizes)
        return [(parameter, cuts.get(n, np.zeros(0, int))) for n in range(2, most + 1)]

    def at(self, parameter: int, edges: np.ndarray) -> Split:
        """The split at some of a parameter's fine edges."""
        return parameter, np.searchsorted(self.fine.edges[parameter], edges, side="right")

    def whole(self) -> tuple[np.ndarray, np.ndarray]:
        """The count and the total variance of the galaxies that have each parameter."""
        count, _, variance = _moments(self.found.sums.sum(axis=1))
        return count, variance.sum(axis=-1)

    def describe(self, splits: Sequence[Split], n_places: int) -> dict[str, np.ndarray]:
        """The variables of some splits, stacked, and padded to ``n_places`` families."""
        drawn = {by: self._drawn(by, splits) for by in {by for by, _ in splits}}
        errors = {by: self._share_errors(by, splits) for by in drawn}
        described = [
            self._one(by, cuts, drawn[by]) | {"removed_share_uncertainty": errors[by](cuts)}
            for by, cuts in splits
        ]
        stacked: dict[str, Any] = {}
        for name, first in described[0].items():
            places = {"family": [n_places], "edge": [n_places - 1]}
            shape = [*places[SPLIT[name].dims[0]], *first.shape[1:]] if first.ndim else []
            fill = 0.0 if SPLIT[name].is_count else np.nan
            stacked[name] = np.full((len(splits), *shape), fill)
            for index, ((_, cuts), values) in enumerate(zip(splits, described, strict=True)):
                if len(cuts):
                    stacked[name][index, *map(slice, values[name].shape)] = values[name]
        fits = fit_mean_histories(stacked["mean_history"], self.grid)
        return stacked | {f"mean_{name}": values for name, values in fits.items()}

    def _one(self, parameter: int, cuts: np.ndarray, drawn: dict[int, Moments]) -> dict[str, Any]:
        sums = self.found.sums[parameter]
        spans = list(pairwise([0, *cuts, len(sums)]))
        counts, mean, spread = _moments(np.array([sums[a:b].sum(axis=0) for a, b in spans]))
        variance, whole = spread.sum(axis=1), _moments(sums.sum(axis=0))[2].sum()
        histograms = np.array([self.found.histograms[parameter, a:b].sum(0) for a, b in spans])
        shares = [self._leading_share(drawn, *s, n) for s, n in zip(spans, counts, strict=True)]
        with np.errstate(invalid="ignore", divide="ignore"):
            overlap = (variance[:-1] + variance[1:]) / (np.diff(mean, axis=0) ** 2).sum(axis=1)
            weighted = np.nansum(variance * counts) / counts.sum()
            removed = 1 - weighted / whole
        return {
            "edges": self.fine.edges[parameter][cuts - 1],
            "delta_variance": np.nansum(variance) - whole,
            "delta_variance_weighted": weighted - whole,
            "removed_share": removed,
            "overlap": overlap,
            "counts": counts,
            "variance": variance,
            "mean_history": mean,
            "mean_sfr": np.diff(mean, axis=1, prepend=0) / self.fine.dt,
            "history_variance": spread,
            "leading_variance": spread * shares,
        } | {f"{name}_counts": histograms[:, i] for i, name in enumerate(self.fine.histograms)}

    def _spans(self, parameter: int, splits: Sequence[Split]) -> tuple[np.ndarray, np.ndarray]:
        """The first fine bin of each span between any two cuts, and each drawn galaxy's span."""
        firsts = np.unique(np.concatenate([[0], *(cuts for by, cuts in splits if by == parameter)]))
        return firsts, bin_numbers(self.found.drawn_bins[parameter], np.append(firsts, np.inf))

    def _share_errors(self, parameter: int, splits: Sequence[Split]) -> Callable[..., Any]:
        """For any of these cuts, the error of the share of variance removed, from the draw."""
        firsts, spans = self._spans(parameter, splits)
        kept, found = np.flatnonzero(spans >= 0), self.found
        cells = found.drawn_blocks[kept] * len(firsts) + spans[kept]
        shape = N_BLOCKS * len(firsts), len(spans)
        adding = sparse.csr_array((found.drawn_weights[kept], (cells, kept)), shape)
        by_block = (adding @ self._drawn_terms).reshape(N_BLOCKS, len(firsts), -1)
        others = by_block.sum(axis=0) - by_block

        @np.errstate(divide="ignore", invalid="ignore")
        def error(cuts: np.ndarray) -> Any:
            families = np.add.reduceat(others, np.searchsorted(firsts, np.append(0, cuts)), axis=1)
            share = 1 - np.nansum(_scatter(families), axis=1) / _scatter(families.sum(axis=1))
            return spread_of(share, by_block[..., -1].sum(axis=1))

        return error

    @functools.cached_property
    def _drawn_terms(self) -> np.ndarray:
        """Each drawn galaxy's S(t), its squared length, and 1."""
        shares = self.found.drawn_shares.astype(float)
        return np.column_stack(
            [shares, np.einsum("gt,gt->g", shares, shares), np.ones(len(shares))]
        )

    def _drawn(self, parameter: int, splits: Sequence[Split]) -> dict[int, Moments]:
        """Moments of the drawn galaxies between any two cuts, by their first fine bin."""
        firsts, spans = self._spans(parameter, splits)
        members = zip(firsts, rows_by_bin(spans, len(firsts)), strict=True)
        shares, weights = self.found.drawn_shares, self.found.drawn_weights
        return {at: Moments.of(shares[rows], weights[rows]) for at, rows in members}

    def _leading_share(
        self, drawn: dict[int, Moments], first: int, stop: int, count: float
    ) -> np.ndarray:
        """At each time, the share of a family's variance in its own first three components."""
        time = self.grid.time
        family = sum((part for at, part in drawn.items() if first < at < stop), drawn[first])
        is_whole = family.count >= count * (1 - 1e-9)
        if family.n_rows < _FEWEST_DRAWN and not is_whole:
            return np.full(len(time), np.nan)
        return np.interp(time, time[thinned(len(time))], leading_share(family.scatter))


def _scatter(terms: np.ndarray) -> np.ndarray:
    """The summed squared distances from the mean history, given sums of ``_drawn_terms``."""
    return terms[..., -2] - (terms[..., :-2] ** 2).sum(axis=-1) / terms[..., -1]


def _moments(sums: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The count, and the mean and variance at each time, which are NaN for no galaxies."""
    with np.errstate(invalid="ignore"):
        mean, square = np.split(sums[..., :-1] / sums[..., -1:], 2, axis=-1)
    return sums[..., -1], mean, np.maximum(square - mean**2, 0)
