"""What becomes of each catalogue row: its bin, its weight, and whether it is fitted."""

from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import numpy as np
import xarray as xr

from sfhdask.catalog.halo_counts import fine_bin
from sfhdask.catalog.peaks import unusable_fits
from sfhdask.catalog.selection import Selection
from sfhdask.compute.reduction import Chunk
from sfhdask.distribution.binning import HaloBins
from sfhdask.distribution.mixtures.halos import INSIDE, Reweighting, weights_inside
from sfhdask.distribution.properties import Properties, column

_LARGEST = np.finfo(np.float32).max


class Fate(IntEnum):
    """Where several reasons apply, the last one counts."""

    FITTED = 0
    NO_LOGARITHM = 1
    EARLY_PEAK = 2
    LATE_PEAK = 3
    NOT_SELECTED = 4
    NO_WEIGHT = 5
    OUTSIDE_BINS = 6
    NO_HALO_MASS = 7
    OUTSIDE_REGION = 8


def models_zeros(selection: Selection, properties: Properties) -> bool:
    """Whether ``fit_mixtures`` does: not for star-forming galaxies, nor for lognormal fits."""
    return not (selection.star_forming or properties.has_lognormal_parameters)


def counted_fates(counts: np.ndarray) -> dict[str, int]:
    return {fate.name.lower(): int(counts[fate]) for fate in Fate}


@dataclass(frozen=True)
class Placed:
    """One value for each row of a chunk."""

    redshift_index: np.ndarray
    mass_index: np.ndarray
    """Either index is -1 outside the bins."""
    weights: np.ndarray
    """Float32, and 0 outside the region or in place of a negative or non-finite weight."""
    fates: np.ndarray

    @property
    def is_fitted(self) -> np.ndarray:
        return self.fates == Fate.FITTED


@dataclass(frozen=True)
class RowRule:
    bins: HaloBins
    selection: Selection
    properties: Properties
    reweighting: Reweighting | None = None
    takes_any_value: bool = False
    """A row is fitted even if some of its values are zero or undefined."""

    @classmethod
    def of(cls, mixtures: xr.Dataset) -> RowRule:
        """The rule by which these mixtures were fitted."""
        selection = Selection.from_attrs(mixtures.attrs)
        parts = HaloBins.of(mixtures), selection, Properties.of(mixtures), Reweighting.of(mixtures)
        return cls(*parts, takes_any_value="states" in mixtures)

    def columns(self, galaxies: xr.Dataset) -> dict[str, Any]:
        """What ``place`` and ``values`` need in a chunk."""
        mass = [] if self.bins.ignores_halos else ["host_halo_mass"]
        names = [*mass, *self.selection.columns, *self.properties.names]
        is_choosy = self.properties.has_lognormal_parameters and not self.takes_any_value
        unusable = unusable_fits(galaxies) if is_choosy else {}
        return {name: column(galaxies, name) for name in names} | unusable

    def place(self, chunk: Chunk) -> Placed:
        # Without halos, any mass within the one bin serves.
        mass = np.ones(len(chunk.rows)) if self.bins.ignores_halos else chunk["host_halo_mass"]
        redshift_index = self.bins.redshift_index(chunk["redshift"])
        mass_index = self.bins.mass_index(mass)
        weights = weights_inside(chunk)
        if self.reweighting is not None:
            weights *= self.reweighting.at(redshift_index, fine_bin(mass))
        selected = self.selection(chunk)
        if chunk.in_sample is not None:
            selected &= chunk.in_sample
        reasons = {
            Fate.NOT_SELECTED: ~selected,
            Fate.NO_WEIGHT: weights == 0,
            Fate.OUTSIDE_BINS: (redshift_index < 0) | (mass_index < 0),
            Fate.NO_HALO_MASS: ~(mass > 0),
        }
        if not self.takes_any_value:
            reasons[Fate.NO_LOGARITHM] = ~self.has_values(chunk)
        if "<unresolved>" in chunk:
            reasons[Fate.EARLY_PEAK] = chunk["<unresolved>"]
            reasons[Fate.LATE_PEAK] = chunk["<late peak>"]
        if INSIDE in chunk:
            reasons[Fate.OUTSIDE_REGION] = ~chunk[INSIDE]
        fates = np.zeros(len(mass), np.uint8)
        for fate, applies in reasons.items():
            np.maximum(fates, applies * np.uint8(fate), out=fates)
        return Placed(redshift_index, mass_index, weights, fates)

    def values(self, chunk: Chunk, fitted: np.ndarray) -> list[np.ndarray]:
        """Each property in the fitted space, for the fitted rows at these positions."""
        return [self.properties.fitted(n, chunk[n].take(fitted)) for n in self.properties.names]

    def has_values(self, chunk: Chunk) -> np.ndarray:
        usable = np.ones(len(chunk.rows), bool)
        for name, logged in zip(self.properties.names, self.properties.logged, strict=True):
            values = chunk[name]
            usable &= (values > 0) & (values < np.inf) if logged else np.abs(values) < _LARGEST
        return usable
