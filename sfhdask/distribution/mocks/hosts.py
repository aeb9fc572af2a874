"""The halos of a chunk, checked against a model and placed in its cells."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from enum import IntEnum

import numpy as np
import pandas as pd

from sfhdask.catalog.halo_properties import as_feature
from sfhdask.compute.bins import log10, rows_by_bin
from sfhdask.compute.reduction import Chunk
from sfhdask.distribution.joint.schema import HOST_MASS
from sfhdask.distribution.occupants.occupants import Occupants
from sfhdask.distribution.occupants.snapshots import STEPS, Snapshots
from sfhdask.errors import SfhdaskError

REMEDY = "Leave such halos out, or give --extrapolate."

_BLOCK = 2**14  # halos at a time, so that the temporaries stay in the processor's cache
_SLACK = 1e-5


class DrawStatus(IntEnum):
    GALAXY = 0
    EMPTY = 1
    """The halo holds no galaxy of the model's selection."""
    OTHER_ROLE = 2
    """The row is a satellite where a halo or a central is wanted, or the reverse."""
    INVALID_INPUT = 3
    """Its mass, redshift or a given property is not finite, or is one that no galaxy had."""


def is_usable(halos: Mapping[str, np.ndarray]) -> np.ndarray:
    return (halos[HOST_MASS] > 0) & (halos[HOST_MASS] < np.inf) & np.isfinite(halos["redshift"])


def blocks(
    snapshots: Snapshots, halos: Chunk, rows: np.ndarray, extrapolate: bool
) -> Iterator[tuple[float, np.ndarray]]:
    """These rows in blocks, each with the one place in redshift that it shares."""
    redshift = halos["redshift"][rows].astype(float)
    if len(rows) and redshift.min() == redshift.max():  # most chunks hold one snapshot
        redshift = redshift[:1]
    steps = np.rint(snapshots.place(redshift, None if extrapolate else REMEDY) * STEPS)
    numbers, places = pd.factorize(steps / STEPS, sort=True)
    groups = [rows[own] for own in rows_by_bin(numbers, len(places))] if len(places) > 1 else [rows]
    for place, group in zip(places.tolist(), groups, strict=False):
        for start in range(0, len(group), _BLOCK):
            yield place, group[start : start + _BLOCK]


@dataclass(frozen=True)
class Hosts:
    """Masses and properties are held within the fitted range."""

    log_mass: np.ndarray
    beyond: np.ndarray | None
    """What was taken off the masses for that, if anything."""
    cells: np.ndarray
    features: np.ndarray
    """On (property, halo). All are NaN for a halo that lacks any."""

    @classmethod
    def of(
        cls,
        halos: Chunk,
        populations: list[Occupants],
        definitions: Mapping[str, str],
        extrapolate: bool,
    ) -> Hosts:
        masses, (lightest, heaviest) = populations[0].masses, populations[0].mass_range
        given = log10(halos[HOST_MASS]).astype(np.float32, copy=False)
        log_mass, beyond = given.clip(np.float32(lightest), np.float32(heaviest)), None
        if abs(given - log_mass).max() > _SLACK:
            beyond = given - log_mass
            if not extrapolate:
                row = abs(beyond).argmax()
                raise SfhdaskError(
                    f"A halo of 10^{given[row]:.2f} Msun is outside the masses fitted at z = "
                    f"{halos['redshift'][row]:g}, which end at 10^{log_mass[row]:.2f} Msun. "
                    f"{REMEDY}"
                )
        step = masses[1] - masses[0] if len(masses) > 1 else 1
        cells = np.rint((log_mass - np.float32(masses[0])) / np.float32(step)).astype(np.int64)
        cells = cells.clip(*np.searchsorted(masses, [lightest, heaviest]) - [0, 1])

        features = np.empty((len(definitions), len(cells)), np.float32)
        fitted = [one for one in populations if one.shares.any()] or populations
        for i, (name, definition) in enumerate(definitions.items()):
            low = min(one.low[:, i].min() for one in fitted)
            high = max(one.high[:, i].max() for one in fitted)
            values = as_feature(definition, halos[name])
            features[i] = values.clip(low, high)
            # Some halos of any large box are a little outside, and count as the nearest inside.
            if not extrapolate and (is_far := abs(values - features[i]) > high - low).any():
                raise SfhdaskError(
                    f"A halo has {name} = {halos[name][is_far][0]:g}, far outside what the model "
                    f"was fitted to. Check that its units and definition are the same. {REMEDY}"
                )
        features[:, np.isnan(features).any(axis=0)] = np.nan
        return cls(log_mass, beyond, cells, features)

    def take(self, rows: np.ndarray) -> Hosts:
        beyond = None if self.beyond is None else self.beyond[rows]
        return Hosts(self.log_mass[rows], beyond, self.cells[rows], self.features.take(rows, 1))

    def mean_number(self, occupants: Occupants) -> np.ndarray:
        """Of a population's galaxies in each halo."""
        mean = occupants.occupancy[self.cells]
        if occupants.occupancy_terms.any():
            terms = occupants.occupancy_terms[self.cells].T
            mean = mean * np.exp(np.nan_to_num(terms[0] + (terms[1:] * self.features).sum(axis=0)))
        if self.beyond is not None:  # satellites go on in proportion to the mass of the host
            central = np.minimum(mean, occupants.role != "satellites")
            mean = central + (mean - central) * 10.0**self.beyond
        return mean
