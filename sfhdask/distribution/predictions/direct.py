"""Measure, in one pass over the catalogue, the histograms and sums that a model predicts."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr
from dask.delayed import Delayed

from sfhdask.catalog.sample import Sample
from sfhdask.compute.bins import Bins, log10
from sfhdask.compute.reduction import Chunk, Reduction, add
from sfhdask.distribution.lines.kinds import Line
from sfhdask.distribution.mixtures.rows import RowRule
from sfhdask.distribution.model.components import Components

VALUE_BINS = 48
MEDIAN_LUMINOSITIES = Bins(-4, 16, 0.01)
"""log10 Lsun, finely enough to add a relation's scatter afterwards."""

Sums = dict[str, np.ndarray]


def value_edges(components: Components) -> np.ndarray:
    """For each property, round and even bins that cover the fitted galaxies."""
    widths = np.outer(10.0 ** np.arange(-6, 39), [1, 2.5, 5]).ravel()
    edges = []
    for name in components.properties.names:
        low, high = components.span(name)
        width = widths[
            np.searchsorted(widths, max(high - low, 1e-6 * abs(high)) / (VALUE_BINS - 2))
        ]
        first = np.round((low + high) / 2 / width) - VALUE_BINS // 2
        edges.append(width * (first + np.arange(VALUE_BINS + 1)))
    return np.array(edges)


@dataclass(frozen=True)
class Measurement:
    """Histograms weight each mass bin by ``scale``. Sums by mass bin are left unscaled."""

    edges: np.ndarray
    lines: Sequence[Line]
    scale: np.ndarray

    def of(self, sample: Sample, mixtures: Sequence[xr.Dataset]) -> Delayed:
        """Lazily, the sums for each (population, redshift index) that has fitted galaxies."""
        rules = [RowRule.of(part) for part in mixtures]
        columns = {name: v for rule in rules for name, v in rule.columns(sample.galaxies).items()}
        reduction = Reduction(
            functools.partial(self._chunk, rules), add, name="measure", picks_rows=True
        )
        return reduction.over_galaxies(columns, sample=sample)

    def stacked(self, sums: dict[tuple[int, int], Sums], population: int, rule: RowRule) -> Sums:
        """One population's sums, with redshift as their first axis."""
        none = np.zeros(0, int)
        nothing = self._sums(rule, 0, [none * 1.0] * len(self.edges), none, none * 1.0)
        rows = [sums.get((population, z), nothing) for z in range(len(self.scale))]
        return {name: np.array([row[name] for row in rows], float) for name in nothing}

    def _chunk(self, rules: Sequence[RowRule], chunk: Chunk) -> dict[tuple[int, int], Sums]:
        sums = {}
        for population, rule in enumerate(rules):
            placed = rule.place(chunk)
            fitted = np.flatnonzero(placed.is_fitted)
            redshifts = placed.redshift_index[fitted]
            for z in np.flatnonzero(np.bincount(redshifts)).tolist():
                rows = fitted[redshifts == z]
                weights = placed.weights[rows].astype(float)
                values, mass_bins = rule.values(chunk, rows), placed.mass_index[rows]
                sums[population, z] = self._sums(rule, z, values, mass_bins, weights)
        return sums

    def _sums(
        self,
        rule: RowRule,
        z: int,
        values: list[np.ndarray],
        mass_bins: np.ndarray,
        weights: np.ndarray,
    ) -> Sums:
        scaled = weights * self.scale[z][mass_bins]
        cells = [
            Bins(edges[0], edges[-1], edges[1] - edges[0]).index(v)
            for v, edges in zip(values, self.edges, strict=True)
        ]
        pairs = (cells[0] * VALUE_BINS + cell for cell in cells)
        joint = np.array([np.bincount(pair, scaled, VALUE_BINS**2) for pair in pairs])
        moments = [_powers(cells[0], scaled, related, VALUE_BINS) for related in values[1:]]

        names, logged = rule.properties.names, rule.properties.logged
        galaxies = {
            name: np.exp(np.log(10) * v.astype(float)) if is_logged else v
            for name, is_logged, v in zip(names, logged, values, strict=True)
            if any(name in line.needs for line in self.lines)
        }
        fine, luminosities, histograms = MEDIAN_LUMINOSITIES, [], []
        for line in self.lines:
            median = line.median_luminosity(galaxies, rule.bins.redshifts[z])
            luminosities.append(_powers(mass_bins, weights, median, self.scale.shape[1]))
            cell = fine.index(log10(median))
            histograms.append(np.bincount(cell, scaled, len(fine)))
        return {
            "rows": np.array([np.bincount(cell, minlength=VALUE_BINS) for cell in cells]),
            "joint": joint.reshape(-1, VALUE_BINS, VALUE_BINS),
            "related_powers": np.reshape(moments, (-1, 2, VALUE_BINS)),
            "luminosity_powers": np.reshape(luminosities, (-1, 2, self.scale.shape[1])),
            "median_luminosities": np.reshape(histograms, (-1, len(fine))),
        }


def _powers(cells: np.ndarray, weights: np.ndarray, values: np.ndarray, count: int) -> list[Any]:
    """The weighted sums of values, and of their squares, in each cell."""
    weighted = weights * values
    return [np.bincount(cells, weighted, count), np.bincount(cells, weighted * values, count)]
