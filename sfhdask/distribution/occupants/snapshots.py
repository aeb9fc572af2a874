"""A model's populations at any redshift, from the two snapshots around it.

Both snapshots' components are kept. Each is moved toward the other by the typical difference
between their deciles at the same host mass, so blending them adds no scatter and no second mode.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from sfhdask.distribution.binning import HaloBins
from sfhdask.distribution.halos.interpolation import halos_between
from sfhdask.distribution.halos.mass_function import SAME_REDSHIFT
from sfhdask.distribution.occupants.occupants import Occupants, blend
from sfhdask.distribution.occupants.trends import local_lines
from sfhdask.errors import SfhdaskError

WIDEST_GAP = 2.0
"""The most that the universe may expand between two snapshots that are interpolated."""

STEPS = 64
"""For drawing, a redshift is rounded to one of this many between two snapshots."""


@dataclass(frozen=True)
class Snapshots:
    """A redshift's ``place`` counts the snapshots that have halos: 1.5 is midway between two of
    them, in log(1 + z).
    """

    bins: HaloBins
    fitted: np.ndarray
    """The indices of those snapshots among the bins' redshifts."""
    occupants: Callable[[int], list[Occupants]]
    _cache: dict[Any, Any] = field(default_factory=dict, init=False, repr=False, compare=False)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.bins, self.fitted, self.occupants)

    @property
    def redshifts(self) -> np.ndarray:
        return self.bins.redshifts[self.fitted]

    def place(self, redshift: np.ndarray, remedy: str | None) -> np.ndarray:
        """Given a ``remedy``, refuse any that is outside the fitted range or in a wide gap."""
        known = self.redshifts
        place = np.interp(np.log1p(redshift.clip(known[0])), np.log1p(known), np.arange(len(known)))
        nearest = np.rint(place).astype(int)
        is_snapshot = abs(redshift - known[nearest]) <= SAME_REDSHIFT
        if remedy:
            in_slice = self.bins.redshift_edges is not None and np.isin(
                self.bins.redshift_index(redshift), self.fitted
            )
            self._check(redshift[~(is_snapshot | in_slice)], remedy)
        return np.where(is_snapshot, nearest, place)

    def at(self, place: float) -> list[Occupants]:
        first, share = int(place), place % 1
        if not share:
            return self._snapshot(first)
        pairs = zip(self._snapshot(first), self._snapshot(first + 1), strict=True)
        shifts = self._remembered(("shifts", first), functools.partial(self._shifts, first))
        ends = 1 + self.redshifts[first : first + 2]
        return [_between(*pair, s, share, ends) for pair, s in zip(pairs, shifts, strict=True)]

    def _check(self, redshift: np.ndarray, remedy: str) -> None:
        known, edges = self.redshifts, self.bins.redshift_edges
        first, last = known[[0, -1]] if edges is None else edges[self.fitted[[0, -1]] + [0, 1]]
        if (outside := ~((redshift >= known[0]) & (redshift <= known[-1]))).any():
            span = f"{first:.2f} to {last:.2f}" if first < last else f"{first:.2f} alone"
            raise SfhdaskError(
                f"z = {redshift[outside][0]:g} is outside the fitted redshifts, {span}. {remedy}"
            )
        after = np.searchsorted(known, redshift)
        if (is_wide := (1 + known[after]) > 1.02 * WIDEST_GAP * (1 + known[after - 1])).any():
            low, high = known[after[is_wide][0] - 1 :][:2]
            raise SfhdaskError(
                f"z = {redshift[is_wide][0]:g} lies between the fitted redshifts {low:.3g} and "
                f"{high:.3g}, a gap too wide to trust: 1 + z may change by a factor of "
                f"{WIDEST_GAP:g} at most. Fit a snapshot between them. {remedy}"
            )

    def _snapshot(self, number: int) -> list[Occupants]:
        return self._remembered(number, functools.partial(self.occupants, self.fitted[number]))

    def _remembered(self, key: Any, make: Callable[[], Any]) -> Any:
        if key not in self._cache:
            self._cache[key] = make()
        return self._cache[key]

    def _shifts(self, first: int) -> list[np.ndarray]:
        """From one snapshot to the next, for each population, on (cell, variable)."""
        shifts, centres = [], self.bins.coords["mass_bin"]
        for pair in zip(self._snapshot(first), self._snapshot(first + 1), strict=True):
            # The same hosts for both, or the change of the mass function would pass for theirs.
            shared = np.minimum(pair[0].n_galaxies, pair[1].n_galaxies)
            (counts, before), (others, after) = (
                replace(one, n_galaxies=shared).in_bins(self.bins.mass_edges).quantiles()
                for one in pair
            )
            typical = np.median(after - before, axis=-1)
            level, _ = local_lines(pair[0].masses, centres, np.minimum(counts, others), typical)
            shifts.append(level)
        return shifts


def _between(
    one: Occupants, other: Occupants, shift: np.ndarray, share: float, ends: np.ndarray
) -> Occupants:
    pair, shares = (one, other), np.array([1 - share, share])
    # A snapshot has no say on masses that it never saw, unless the other saw none either.
    ranges = np.array([part.mass_range for part in pair])
    has_seen = (ranges[:, :1] < one.masses) & (one.masses < ranges[:, 1:])
    weights = shares[:, None] * (has_seen | ~has_seen.any(axis=0))
    moved = one.moved(share * shift), other.moved((share - 1) * shift)
    blended = blend(moved, weights / weights.sum(axis=0))
    n_halos = halos_between(one.masses, one.n_halos, other.n_halos, share, ends)
    return replace(
        blended,
        mass_range=(ranges[:, 0].min(), ranges[:, 1].max()),
        n_halos=n_halos,
        n_galaxies=n_halos * blended.occupancy,
    )
