"""Mixtures that were fitted in bins, made smooth in the mass of the host.

A halo takes the components of the two bins around it, each carried along a trend. The trend is
that of the typical decile, not of the mean, so a mode stays put where only its weight changes.
"""

from collections.abc import Sequence

import numpy as np

from sfhdask.distribution.gaussians import outer, ratio
from sfhdask.distribution.joint.census import Cells
from sfhdask.distribution.joint.schema import PIVOT
from sfhdask.distribution.model.components import Components
from sfhdask.distribution.occupants.occupants import InBins, Occupants, seen_range
from sfhdask.distribution.occupants.trends import local_lines
from sfhdask.distribution.properties import State

_LEAST_RESIDUAL = 0.1  # the share of a component's variance along the trend that stays scatter


def binned_occupants(parts: Sequence[Components], z: int) -> list[Occupants]:
    """Each population at one of the redshifts."""
    return [_smoothed(part, z) for part in parts]


def _smoothed(components: Components, z: int) -> Occupants:
    edges, centres = components.bins.mass_edges, components.bins.coords["mass_bin"]
    masses, counts = Cells(components.bins).centres, components.counts[z]
    n_galaxies = counts.sum(axis=-1)
    # Without halo counts, all that is known is that each fitted galaxy had a halo.
    n_halos = n_galaxies if components.n_halos is None else components.n_halos[z]
    seen = n_halos > 0
    occupancy = ratio(n_galaxies, n_halos, otherwise=0)
    reach = np.zeros((len(masses), len(centres)))
    for b in np.flatnonzero(seen):
        reach[:, b] = np.interp(masses, centres[seen], np.flatnonzero(seen) == b)

    has = (counts[..., None] > 0) & (components.states[z] == State.PRESENT)
    low = np.where(has, components.low[z], 1e30).min(axis=1)
    high = np.where(has, components.high[z], -1e30).max(axis=1)
    gaussians, log_mass = components.gaussians, components.log_halo_mass[z]
    binned = InBins(
        counts,
        gaussians.means[z],
        gaussians.covariances[z],
        components.states[z],
        low,
        high,
        log_mass,
        np.indices(counts.shape)[1],
    )
    weights, deciles = binned.quantiles()
    climb = np.zeros(weights.shape)
    for i, is_filled in enumerate(weights.T > 0):
        steps = np.median(np.diff(deciles[is_filled, i], axis=0), axis=-1)
        climb[np.flatnonzero(is_filled)[1:], i] = steps.cumsum()
    trends = local_lines(log_mass, log_mass, weights, climb)[1]

    bins, used = np.nonzero(counts) if counts.any() else (np.zeros(1, int),) * 2
    is_present = has[bins, used]
    slopes, covariances = trends[bins] * is_present, binned.covariances[bins, used]
    # Part of a component's spread is the bin's width times the slope, which the trend puts back.
    spread = slopes * np.diff(edges)[bins, None] / np.sqrt(12)
    explained = np.vecdot(spread, np.linalg.solve(covariances, spread[..., None])[..., 0])
    removed = ratio(np.minimum(explained, 1 - _LEAST_RESIDUAL), explained, otherwise=0)
    shares = reach[:, bins] * ratio(counts[bins, used], n_halos[bins], otherwise=0)
    is_near = reach[..., None] > 0
    own_bin = np.searchsorted(edges, masses) - 1
    per_cell = 1 / np.bincount(own_bin)[own_bin]
    return Occupants(
        role=components.selections[0].role,
        masses=masses,
        mass_range=seen_range(seen, edges),
        shares=ratio(shares, shares.sum(axis=1, keepdims=True), otherwise=0),
        intercepts=binned.means[bins, used] * is_present - slopes * (log_mass[bins, None] - PIVOT),
        slopes=slopes,
        covariances=covariances - removed[:, None, None] * outer(spread, spread),
        states=binned.states[bins, used],
        low=np.where(is_near, low, 1e30).min(axis=1),
        high=np.where(is_near, high, -1e30).max(axis=1),
        highest_ssfr=np.full(len(masses), np.inf),
        occupancy=reach @ occupancy,
        occupancy_terms=np.zeros((len(masses), 1)),
        excess_pairs=np.zeros(len(masses)),
        n_halos=n_halos[own_bin] * per_cell,
        n_galaxies=n_galaxies[own_bin] * per_cell,
    )
