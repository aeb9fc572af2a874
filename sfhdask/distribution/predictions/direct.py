"""Measure, in one pass over the catalogue, the histograms and sums that a model predicts."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr
from dask.delayed import Delayed

from sfhdask.catalog.blocks import Blocks
from sfhdask.catalog.sample import Sample
from sfhdask.compute.bins import Bins, bin_numbers, log10, rows_by_bin
from sfhdask.compute.jackknife import sums_by_block
from sfhdask.compute.reduction import Chunk, Reduction, add
from sfhdask.distribution.lines.kinds import Line
from sfhdask.distribution.mixtures.rows import Fate, Placed, RowRule, models_zeros
from sfhdask.distribution.model.components import Components
from sfhdask.distribution.model.quenching import SSFR_EDGES

VALUE_BINS = 48
_MOST_DECADES = 11.4
LUMINOSITY_EDGES = np.linspace(-1, 12, 53)
STELLAR_MASS_EDGES = np.linspace(6, 12.5, 27)

_MEDIAN_LUMINOSITIES = Bins(-4, 16, 0.01)  # log10 Lsun, fine enough to add a scatter afterwards
_EVERYONE = -1

Sums = dict[str, np.ndarray]
"""Each leads with the block of the box, if it has one, or else with an axis of length one."""


def value_edges(components: Components) -> np.ndarray:
    """For each property, round and even bins that cover the fitted galaxies.

    Logarithms get bins of 0.25 dex at most, which leaves out values far below all the others.
    """
    widths = np.outer(10.0 ** np.arange(-6, 39), [1, 2.5, 5]).ravel()
    edges = []
    for name in components.properties.names:
        low, high = components.span(name)
        if components.properties.is_logged(name):
            low = max(low, high - _MOST_DECADES)
        width = widths[
            np.searchsorted(widths, max(high - low, 1e-6 * abs(high)) / (VALUE_BINS - 2))
        ]
        first = np.round((low + high) / 2 / width) - VALUE_BINS // 2
        edges.append(width * (first + np.arange(VALUE_BINS + 1)))
    return np.array(edges)


@dataclass(frozen=True)
class _Rows:
    """Some galaxies of one redshift. Mass bin -1 holds those without a host."""

    z: int
    columns: dict[str, np.ndarray]
    mass_bins: np.ndarray
    blocks: np.ndarray
    weights: np.ndarray
    scaled: np.ndarray
    """The weights, times that of each row's mass bin."""

    def by_block(self, values: Any, bins: np.ndarray | None = None, n_bins: int = 1) -> np.ndarray:
        return sums_by_block(self.blocks, values, bins=bins, n_bins=n_bins)

    def powers(self, values: np.ndarray, bins: np.ndarray, n_bins: int, weights: Any) -> np.ndarray:
        """Sums of the finite values to the powers 0, 1 and 2, on (block, power, bin)."""
        is_finite = np.isfinite(values)
        bins, values = np.where(is_finite, bins, -1), np.where(is_finite, values, 0)
        terms = weights, weights * values, weights * values**2
        return np.stack([self.by_block(term, bins, n_bins) for term in terms], axis=1)


@dataclass(frozen=True)
class Measurement:
    """``scale`` weights each mass bin, and then the galaxies in none. Sums by bin are unscaled."""

    parts: Sequence[xr.Dataset]
    edges: np.ndarray
    lines: Sequence[Line]
    scale: np.ndarray
    bias: np.ndarray
    """Of the halos, in the same shape."""
    quenching_limits: np.ndarray | None

    def of(self, sample: Sample, blocks: Blocks, region: dict[str, Any]) -> Delayed:
        """Lazily, the sums for each (population, redshift index) that has galaxies."""
        rules, galaxies = self._rules, sample.galaxies
        columns = {name: v for rule in rules for name, v in rule.columns(galaxies).items()}
        # The tasks need only the rules, and not the mixtures.
        measure = functools.partial(replace(self, parts=())._chunk, rules, blocks)
        reduction = Reduction(measure, add, name="measure", picks_rows=True)
        return reduction.over_galaxies(columns | blocks.columns(galaxies) | region, sample=sample)

    def stacked(self, sums: dict[tuple[int, int], Sums], population: int) -> Sums:
        """One population's sums and the whole catalogue's, with redshift as their second axis."""
        rule, none = self._rules[population], np.zeros(0, int)
        empty = _Rows(0, dict.fromkeys(rule.properties.names, 1.0 * none), none, none, none, none)
        stacked: Sums = {}
        blanks = {population: self._sums(rule, empty), _EVERYONE: {"whole": _totals(rule, empty)}}
        for key, blank in blanks.items():
            rows = [sums.get((key, z), blank) for z in range(len(self.scale))]
            stacked |= {n: np.stack([row[n] for row in rows], 1, dtype=float) for n in blank}
        return stacked

    @property
    def _rules(self) -> list[RowRule]:
        """A model that claims all galaxies is held to them, whatever it left out."""
        rules = [RowRule.of(part) for part in self.parts]
        return [
            replace(r, takes_any_value=r.takes_any_value or models_zeros(r.selection, r.properties))
            for r in rules
        ]

    def _chunk(self, rules: list[RowRule], blocks: Blocks, chunk: Chunk) -> dict[Any, Sums]:
        sums, numbers = {}, blocks.numbers(chunk)
        for population, rule in enumerate(rules):
            placed = rule.place(chunk)
            chosen = placed.is_fitted
            if rule.takes_any_value:
                is_hostless = (placed.fates == Fate.NO_HALO_MASS) & rule.selection(chunk)
                chosen = chosen | (is_hostless & (chunk.in_sample is None or chunk.in_sample))
            for rows in self._by_redshift(rule, chunk, placed, numbers, chosen):
                sums[population, rows.z] = self._sums(rule, rows)
            if not population:
                for rows in self._by_redshift(rule, chunk, placed, numbers, placed.weights > 0):
                    sums[_EVERYONE, rows.z] = {"whole": _totals(rule, rows)}
        return sums

    def _by_redshift(
        self, rule: RowRule, chunk: Chunk, placed: Placed, blocks: np.ndarray, chosen: np.ndarray
    ) -> list[_Rows]:
        found, index = [], np.where(chosen, placed.redshift_index, -1)
        for z, own in enumerate(rows_by_bin(index, len(self.scale))):
            if len(own):
                columns = {name: chunk[name][own] for name in rule.properties.names}
                weights, bins = placed.weights[own].astype(float), placed.mass_index[own]
                scaled = weights * self.scale[z][bins]
                found.append(_Rows(z, columns, bins, blocks[own], weights, scaled))
        return found

    def _sums(self, rule: RowRule, rows: _Rows) -> Sums:
        values = [rule.properties.fitted(name, v) for name, v in rows.columns.items()]
        has = np.isfinite(values)
        cells = [
            np.where(is_there & (v >= e[0]), Bins(e[0], e[-1], e[1] - e[0]).index(v), -1)
            for v, is_there, e in zip(values, has, self.edges, strict=True)
        ]
        pairs = ((cells[0] + 1) * (VALUE_BINS + 1) + cell + 1 for cell in cells)
        joint = np.array([np.bincount(p, rows.scaled, (VALUE_BINS + 1) ** 2) for p in pairs])
        is_complete, is_hosted = has.all(axis=0), rows.mass_bins >= 0
        complete = np.array([np.ones(len(rows.weights)), *values]).compress(is_complete, axis=1)
        related = [rows.powers(v, cells[0], VALUE_BINS, rows.scaled) for v in values[1:]]
        counted = (_counted(rule, name, v) for name, v in rows.columns.items())
        whole_box = {
            "fitted": np.array(
                [rows.weights @ is_hosted, rows.weights @ (is_hosted & is_complete)]
            ),
            "rows": np.array([np.bincount(c + 1, minlength=VALUE_BINS + 1)[1:] for c in cells]),
            "joint": joint.reshape(-1, VALUE_BINS + 1, VALUE_BINS + 1)[:, 1:, 1:],
            "products": complete * rows.scaled[is_complete] @ complete.T,
            "by_bin": np.stack([self._by_bin(rows, v) for v in counted], axis=-1),
        }
        sums = {name: array[None] for name, array in whole_box.items()} | {
            "totals": _totals(rule, rows),
            "counts": np.stack([rows.by_block(rows.scaled, c, VALUE_BINS) for c in cells], axis=1),
        }
        if related:
            sums["related"] = np.stack(related, axis=1)
        return sums | self._of_lines(rule, rows) | self._of_stars(rule, rows)

    def _of_lines(self, rule: RowRule, rows: _Rows) -> Sums:
        by_line = []
        for line, scattering in zip(self.lines, self._scatterings, strict=True):
            with np.errstate(divide="ignore", invalid="ignore"):
                median = line.median_luminosity(rows.columns, rule.bins.redshifts[rows.z])
            median = np.where((median > 0) & (median < np.inf), median, 0)
            cells = np.where(median > 0, _MEDIAN_LUMINOSITIES.index(log10(median)), -1)
            fine = rows.by_block(rows.scaled, cells, len(_MEDIAN_LUMINOSITIES))
            mean = median * line.scatter_moment(1)
            terms = (
                mean,
                median**2 * line.scatter_moment(2),
                mean * self.bias[rows.z][rows.mass_bins],
            )
            powers = np.stack([rows.by_block(rows.scaled * term) for term in terms], axis=-1)
            by_line.append((powers, fine @ scattering, self._by_bin(rows, mean)[None]))
        names = "luminosities", "luminosity_counts", "luminosity_by_bin"
        return {
            n: np.stack(v, axis=1) for n, v in zip(names, zip(*by_line, strict=True), strict=False)
        }

    def _of_stars(self, rule: RowRule, rows: _Rows) -> Sums:
        if "stellar_mass" not in rows.columns:
            return {}
        stars = rule.properties.fitted("stellar_mass", rows.columns["stellar_mass"])
        of_centrals = rows.weights * (rule.selection.role == "centrals")
        sums = {"stars": rows.powers(stars, rows.mass_bins, self.scale.shape[1] - 1, of_centrals)}
        if self.quenching_limits is None:
            return sums
        with np.errstate(invalid="ignore"):
            ssfr = rule.properties.fitted("sfr", rows.columns["sfr"]) - stars
        with_stars = rows.scaled * np.isfinite(stars)
        quenched = with_stars * ~(ssfr > np.log10(self.quenching_limits[rows.z]))
        bins, n_bins = bin_numbers(stars, STELLAR_MASS_EDGES), len(STELLAR_MASS_EDGES) - 1
        return sums | {
            "with_stars": np.stack([rows.by_block(w) for w in (quenched, with_stars)], axis=-1),
            "by_stars": np.stack(
                [rows.by_block(w, bins, n_bins) for w in (quenched, with_stars)], -1
            ),
            "ssfr": rows.by_block(with_stars, bin_numbers(ssfr, SSFR_EDGES), len(SSFR_EDGES) - 1),
        }

    def _by_bin(self, rows: _Rows, values: np.ndarray) -> np.ndarray:
        return np.bincount(rows.mass_bins + 1, rows.weights * values, self.scale.shape[1])[1:]

    @functools.cached_property
    def _scatterings(self) -> list[np.ndarray]:
        return [one.scattered(_MEDIAN_LUMINOSITIES.centres, LUMINOSITY_EDGES) for one in self.lines]


def _counted(rule: RowRule, name: str, values: np.ndarray) -> np.ndarray:
    values = rule.properties.counted(name, values)
    return np.where(np.isfinite(values), values, 0)


def _totals(rule: RowRule, rows: _Rows) -> np.ndarray:
    """Each property's sum, and then the count, on (block, column)."""
    terms = [*(_counted(rule, name, values) for name, values in rows.columns.items()), 1]
    return np.stack([rows.by_block(rows.scaled * term) for term in terms], axis=-1)
