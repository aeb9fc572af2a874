"""One population at one redshift, as a mixture whose weights and means follow the host's mass."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import ndtri

from sfhdask.distribution.gaussians import Normals, outer, ratio
from sfhdask.distribution.joint.schema import PIVOT
from sfhdask.distribution.properties import State

_NEGLIGIBLE = 1e-5  # a component's share of a bin
_POINTS = ndtri((np.arange(25) + 0.5) / 25)
_LEVELS = np.linspace(0.1, 0.9, 9)


@dataclass(frozen=True)
class InBins:
    """Components on (bin, component, ...), heaviest first. Ranges are on (bin, variable)."""

    counts: np.ndarray
    means: np.ndarray
    covariances: np.ndarray
    states: np.ndarray
    low: np.ndarray
    high: np.ndarray
    log_mass: np.ndarray
    components: np.ndarray
    """Which of the population's each one is."""

    def of_variable(self, i: int) -> tuple[np.ndarray, Normals]:
        """The galaxies of each component that have a value of it, and its distribution."""
        ends = self.low[:, i, None], self.high[:, i, None]
        normals = Normals(self.means[..., i], np.sqrt(self.covariances[..., i, i]), *ends)
        return self.counts * (self.states[..., i] == State.PRESENT), normals

    def quantiles(self) -> tuple[np.ndarray, np.ndarray]:
        """The galaxies that have each variable on (bin, variable), and its deciles."""
        n_bins, _, size = self.means.shape
        counts, deciles = np.zeros((n_bins, size)), np.zeros((n_bins, size, len(_LEVELS)))
        for i in range(size):
            weights, normals = self.of_variable(i)
            counts[:, i] = weights.sum(axis=-1)
            points = normals.mean[..., None] + normals.sigma[..., None] * _POINTS
            for b in np.flatnonzero(counts[:, i]):
                used = weights[b] > 0
                order = np.argsort(points[b, used], axis=None)
                each = weights[b, used].repeat(len(_POINTS))[order]
                below = (each.cumsum() - each / 2) / each.sum()
                deciles[b, i] = np.interp(_LEVELS, below, points[b, used].ravel()[order])
        return counts, deciles


@dataclass(frozen=True)
class Occupants:
    """The variables are the halo properties, the galaxy's, and then any orbit.

    Arrays lead with the narrow cell of host mass, or else with the component.
    """

    role: str | None
    masses: np.ndarray
    mass_range: tuple[float, float]
    """Of the bins that had halos."""
    shares: np.ndarray
    """Each component's, on (cell, component), if nothing is known of the host but its mass."""
    intercepts: np.ndarray
    slopes: np.ndarray
    covariances: np.ndarray
    """At a fixed mass."""
    states: np.ndarray
    low: np.ndarray
    high: np.ndarray
    highest_ssfr: np.ndarray
    """As log10. It is infinite where it is not known."""
    occupancy: np.ndarray
    occupancy_terms: np.ndarray
    excess_pairs: np.ndarray
    n_halos: np.ndarray
    n_galaxies: np.ndarray

    @property
    def n_features(self) -> int:
        return self.occupancy_terms.shape[1] - 1

    @property
    def typical_masses(self) -> np.ndarray:
        """Of each component's hosts."""
        weights = self.shares * (self.n_galaxies[:, None] + 1e-9)
        return ratio(self.masses @ weights, weights.sum(axis=0), otherwise=PIVOT)

    def moved(self, shifts: np.ndarray) -> Occupants:
        """With ``shifts``, on (cell, variable), added to the components that live there."""
        at = self.typical_masses
        own = np.stack([np.interp(at, self.masses, shift) for shift in shifts.T], axis=-1)
        intercepts = self.intercepts + own * (self.states == State.PRESENT)
        return replace(self, intercepts=intercepts, low=self.low + shifts, high=self.high + shifts)

    def in_bins(self, mass_edges: np.ndarray) -> InBins:
        """Each component summed over the galaxies of each bin, with its trend as scatter."""
        starts = np.searchsorted(self.masses, mass_edges[:-1])
        each, offsets = self.shares * self.n_galaxies[:, None], self.masses[:, None] - PIVOT
        counts, first, second = (np.add.reduceat(each * offsets**n, starts) for n in range(3))
        mass = ratio(first, counts, otherwise=0)
        variance = np.maximum(ratio(second, counts, otherwise=0) - mass**2, 0)
        totals = counts.sum(axis=-1, keepdims=True)
        log_mass = PIVOT + ratio(first.sum(axis=-1), totals[:, 0])

        counts = counts * (counts > _NEGLIGIBLE * totals)
        counts *= ratio(totals, counts.sum(axis=-1, keepdims=True), otherwise=0)
        kept = np.argsort(-counts, kind="stable")[:, : max(np.count_nonzero(counts, 1).max(), 1)]
        counts, mass, variance = (np.take_along_axis(x, kept, 1) for x in (counts, mass, variance))
        slopes = self.slopes[kept]
        return InBins(
            counts,
            self.intercepts[kept] + slopes * mass[..., None],
            self.covariances[kept] + outer(slopes, slopes) * variance[..., None, None],
            self.states[kept],
            np.minimum.reduceat(self.low, starts),
            np.maximum.reduceat(self.high, starts),
            log_mass,
            kept,
        )


def blend(parts: Sequence[Occupants], weights: np.ndarray) -> Occupants:
    """All their components. Each part gives a halo its galaxies times its weight in the cell."""
    galaxies = weights * [part.occupancy + 1e-30 * part.shares.any(axis=1) for part in parts]
    shares = ratio(galaxies, galaxies.sum(axis=0), otherwise=0)

    def joined(name: str) -> np.ndarray:
        return np.concatenate([getattr(part, name) for part in parts])

    def averaged(name: str) -> np.ndarray:
        return np.einsum("pc,pc...->c...", shares, [getattr(part, name) for part in parts])

    has_some = shares[..., None] > 1e-3
    return replace(
        parts[0],
        shares=np.hstack(
            [p.shares * share[:, None] for p, share in zip(parts, shares, strict=True)]
        ),
        intercepts=joined("intercepts"),
        slopes=joined("slopes"),
        covariances=joined("covariances"),
        states=joined("states"),
        low=np.where(has_some, [part.low for part in parts], 1e30).min(axis=0),
        high=np.where(has_some, [part.high for part in parts], -1e30).max(axis=0),
        highest_ssfr=np.max([part.highest_ssfr for part in parts], axis=0),
        occupancy=np.sum(weights * [part.occupancy for part in parts], axis=0),
        occupancy_terms=averaged("occupancy_terms"),
        excess_pairs=averaged("excess_pairs"),
    )


def seen_range(is_seen: np.ndarray, mass_edges: np.ndarray) -> tuple[float, float]:
    """The outer edges of the bins that are marked."""
    return mass_edges[is_seen.argmax()], mass_edges[::-1][is_seen[::-1].argmax()]
