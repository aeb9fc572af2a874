"""Halos in each bin, and the weights that make a grid in halo mass follow a mass function."""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from sfhdask.catalog.description import Description
from sfhdask.catalog.halo_counts import FINE_CENTRES, HaloCounts, fine_bin
from sfhdask.catalog.sample import Sample
from sfhdask.compute.passes import Passes
from sfhdask.compute.reduction import Chunk, Reduction, Rows, add
from sfhdask.distribution.binning import HaloBins
from sfhdask.distribution.halos.mass_function import mass_function_table
from sfhdask.distribution.properties import column

INSIDE = "<in region>"
_SAME_REDSHIFT = 1e-5  # survives a round trip through float32


def by_redshift_index(stored: HaloCounts | None, bins: HaloBins) -> HaloCounts | None:
    """The same counts under the bins' redshift indices, if they cover every snapshot in use."""
    if stored is None or not stored.by_redshift:
        return None
    redshifts = np.array(list(stored.by_redshift))
    indices = bins.redshift_index(redshifts)
    if bins.redshift_edges is None:
        nearest = np.abs(redshifts[:, None] - bins.redshifts).argmin(axis=0)
        if not np.allclose(redshifts[nearest], bins.redshifts, rtol=0, atol=_SAME_REDSHIFT):
            return None
        indices = np.full(len(redshifts), -1)
        indices[nearest] = np.arange(len(nearest))
    pairs = zip(indices.tolist(), stored.by_redshift.values(), strict=True)
    return sum((HaloCounts({index: counts}) for index, counts in pairs), HaloCounts())


def count_halos(sample: Sample, region: dict[str, Any], bins: HaloBins) -> Passes[HaloCounts]:
    """The centrals, under the bins' redshift indices."""
    names = ["redshift", "host_halo_mass", *{"is_central"}.intersection(sample.galaxies.variables)]
    columns = {name: column(sample.galaxies, name) for name in names} | region
    count = Reduction(functools.partial(_count_centrals, bins), add, name="count-halos")
    return (yield count.over_galaxies(columns, sample=Rows(weight=sample.weight)))


def _count_centrals(bins: HaloBins, chunk: Chunk) -> HaloCounts:
    weights = weights_inside(chunk) * (chunk.get("is_central", 1) != 0)
    return HaloCounts.of(bins.redshift_index(chunk["redshift"]), chunk["host_halo_mass"], weights)


def weights_inside(chunk: Chunk) -> np.ndarray:
    weights = (
        np.ones(len(chunk.rows), "f4") if chunk.weights is None else chunk.weights.astype("f4")
    )
    return weights * chunk[INSIDE] if INSIDE in chunk else weights


def in_bins(counts: HaloCounts, bins: HaloBins) -> np.ndarray:
    return np.array([counts.in_bins(index, bins.mass_edges) for index in range(bins.shape[0])])


@dataclass(frozen=True)
class Reweighting:
    """Factors on (redshift, fine bin of mass), from the fine bin ``first`` on."""

    first: int
    factors: np.ndarray

    @classmethod
    def to_mass_function(
        cls, mass_function: Any, description: Description, counts: HaloCounts, bins: HaloBins
    ) -> Reweighting:
        """Give each occupied fine bin the mass function's share of its mass bin's halos."""
        inside = np.flatnonzero(bins.mass_index(10**FINE_CENTRES) >= 0)
        nothing = np.zeros(len(FINE_CENTRES))
        found = np.array([counts.by_redshift.get(z, nothing)[inside] for z in range(bins.shape[0])])
        occupied = found.any(axis=0)
        wanted = np.zeros(found.shape)
        masses = FINE_CENTRES[inside][occupied]
        wanted[:, occupied] = mass_function_table(
            mass_function, description, bins.redshifts, masses
        )
        wanted *= found > 0
        mass_bin = bins.mass_index(10 ** FINE_CENTRES[inside])
        shares_bin = mass_bin[:, None] == mass_bin
        factors = np.ones(found.shape)
        usable = wanted > 0
        np.divide(
            wanted * (found @ shares_bin), found * (wanted @ shares_bin), factors, where=usable
        )
        return cls(int(inside[0]), factors)

    @classmethod
    def of(cls, mixtures: xr.Dataset) -> Reweighting | None:
        if "reweighting" not in mixtures:
            return None
        first = fine_bin(10 ** mixtures["fine_mass"].values[:1])[0]
        return cls(int(first), mixtures["reweighting"].values)

    @property
    def variables(self) -> dict[str, np.ndarray]:
        centres = FINE_CENTRES[self.first :][: self.factors.shape[1]]
        return {"reweighting": self.factors, "fine_mass": centres}

    def at(self, redshift_index: np.ndarray, fine: np.ndarray) -> np.ndarray:
        """The factor for each row, which is 1 outside the bins."""
        place = fine - self.first
        inside = (place >= 0) & (place < self.factors.shape[1])
        return np.where(inside, self.factors[redshift_index, place * inside], 1)
