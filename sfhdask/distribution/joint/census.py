"""The first pass: count and sum every row, by redshift, role and narrow cell of host mass."""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np
from dask.delayed import Delayed

from sfhdask.catalog.halo_counts import BINS_PER_DEX, FINE_CENTRES, HaloCounts, fine_bin
from sfhdask.catalog.sample import Sample
from sfhdask.compute.bins import Bins, count_pairs, log10
from sfhdask.compute.reduction import Chunk, Reduction, add
from sfhdask.distribution.binning import HaloBins
from sfhdask.distribution.joint.schema import CELLS_PER_DEX, HOST_MASS, ROLES, SSFR_TERMS
from sfhdask.distribution.mixtures.rows import Fate, Placed, RowRule
from sfhdask.distribution.properties import Properties
from sfhdask.kernels.binning import add_powers

VALUES = Bins(-30, 50, 0.1)
"""For the histogram of any property's logarithm."""

_FINE_PER_CELL = BINS_PER_DEX // CELLS_PER_DEX


@dataclass(frozen=True)
class Cells:
    """Narrow, even cells of log10 host mass that fill some bins."""

    bins: HaloBins

    @property
    def centres(self) -> np.ndarray:
        first, last = self.bins.mass_edges[[0, -1]]
        count = max(round((last - first) * CELLS_PER_DEX), 1)
        return first + (np.arange(count) + 0.5) * (last - first) / count

    def index(self, mass: np.ndarray) -> np.ndarray:
        """The cell of each mass in Msun, or the nearest one."""
        return ((fine_bin(mass) - self._first) // _FINE_PER_CELL).clip(0, len(self.centres) - 1)

    def halos(self, counts: HaloCounts, rule: RowRule) -> np.ndarray:
        """On (redshift, cell), from counts under redshift indices, with the rule's weights."""
        fine = self._first + np.arange(len(self.centres) * _FINE_PER_CELL)
        rows = []
        for z in range(self.bins.shape[0]):
            row = counts.by_redshift.get(z, 0 * FINE_CENTRES)[fine]
            rows.append(row * rule.reweighting.at(np.array(z), fine) if rule.reweighting else row)
        return np.reshape(rows, (len(rows), -1, _FINE_PER_CELL)).sum(axis=-1)

    def by_bin(self, values: np.ndarray, axis: int) -> np.ndarray:
        starts = np.searchsorted(self.centres, self.bins.mass_edges[:-1])
        return np.add.reduceat(values, starts, axis)

    @property
    def _first(self) -> int:
        return int(np.searchsorted(FINE_CENTRES, self.bins.mass_edges[0]))


def take_census(columns: dict[str, Any], sample: Sample, rule: RowRule) -> Delayed:
    """Lazily, the ``fates`` of the rows, and their ``sums`` on (redshift, kind, cell, column).

    The kinds are the roles, the rows in the bins that are not modelled, and those in no bin. The
    columns are the properties, and then the galaxies by their weights. Each redshift index with
    rows has ``histograms``, on (logged property, role, value). Given an sSFR, the
    stellar masses of the quenched galaxies follow the properties.
    """
    chunk = functools.partial(_census, rule)
    return Reduction(chunk, add, name="census", picks_rows=True).over_galaxies(
        columns, sample=sample
    )


def has_ssfr(properties: Properties) -> bool:
    return set(SSFR_TERMS) <= set(np.compress(properties.logged, properties.names))


def _census(rule: RowRule, chunk: Chunk) -> dict[str, Any]:
    placed, cells = rule.place(chunk), Cells(rule.bins)
    shape = rule.bins.shape[0] + 1, len(ROLES) + 2, len(cells.centres)
    kind = np.where(placed.is_fitted, chunk["is_central"] == 0, 2 + (placed.mass_index < 0))
    place = ((placed.redshift_index + 1) * shape[1] + kind) * shape[2]
    place += cells.index(chunk[HOST_MASS])

    def summed(values: np.ndarray) -> np.ndarray:
        powers = np.zeros((np.prod(shape), 2))
        add_powers(place, placed.weights, np.ascontiguousarray(values, np.float64), powers)
        return powers

    sums = [summed(rule.properties.counted(name, chunk[name])) for name in rule.properties.names]
    sums.append(summed(np.ones(len(place))))
    powers = np.stack(sums, axis=-1).reshape(*shape, 2, -1)[1:]
    return {
        "fates": np.bincount(placed.fates, minlength=len(Fate)),
        "rows": np.bincount(place, minlength=np.prod(shape)).reshape(shape)[1:],
        "sums": powers[..., 0, :],
        "square_sums": powers[..., 1, :],
        "histograms": _histograms(rule, chunk, placed),
    }


def _histograms(rule: RowRule, chunk: Chunk, placed: Placed) -> dict[int, np.ndarray]:
    first, last = placed.redshift_index.min(initial=2**30), placed.redshift_index.max(initial=-1)
    names = np.compress(rule.properties.logged, rule.properties.names)
    if last < 0 or not len(names):
        return {}
    kinds = Bins(len(ROLES) * first, len(ROLES) * (last + 1), 1)
    kind = len(ROLES) * placed.redshift_index + (chunk["is_central"] == 0) + np.float32(0.5)
    kind[~placed.is_fitted] = np.nan
    counts = []
    for name in names:
        values = rule.properties.fitted(name, chunk[name])
        values[values < VALUES.low] = np.nan
        counts.append(count_pairs(kinds, kind, VALUES, values, placed.weights))
    if has_ssfr(rule.properties):
        stars = chunk["stellar_mass"]
        limits = rule.selection.lowest_ssfr(rule.bins.redshifts).astype(np.float32)
        kind[(chunk["sfr"] > stars * limits[placed.redshift_index]) | ~(stars > 0)] = np.nan
        counts.append(count_pairs(kinds, kind, VALUES, log10(stars), placed.weights))
    by_redshift = np.split(np.array(counts), last + 1 - first, axis=1)
    return dict(enumerate(by_redshift, int(first)))
