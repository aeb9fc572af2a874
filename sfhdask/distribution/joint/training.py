"""The second pass: file a bounded draw of the galaxies, and of the halos with their satellites.

A row's chance depends only on its redshift, role and host mass. The model is conditional on those,
so the draw does not bias it, and rare massive halos get as many components as common light ones.
"""

import functools
import math
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import numpy as np
from dask.delayed import Delayed

from sfhdask.catalog.halo_properties import as_feature
from sfhdask.catalog.hosts import host_values
from sfhdask.catalog.sample import Sample
from sfhdask.catalog.schema import POSITIONS, VELOCITIES
from sfhdask.compute.bins import log10
from sfhdask.compute.draws import Stream, uniform
from sfhdask.compute.lookup import FOUND
from sfhdask.compute.passes import Passes
from sfhdask.compute.reduction import Chunk, Reduction, add
from sfhdask.distribution.joint.census import Cells
from sfhdask.distribution.joint.schema import DISTANCE, HOST_MASS, PIVOT, SPEED
from sfhdask.distribution.mixtures.grouping import Filed, file_rows
from sfhdask.distribution.mixtures.rows import Fate, RowRule
from sfhdask.store.scratch import Scratch

ORBIT_VECTORS = {DISTANCE: POSITIONS, SPEED: VELOCITIES}
KEY_ROWS = 2
_SMOOTHING = 0.07  # dex
_KEY_BITS = 24  # a float32 holds whole numbers of this size


class Kind(IntEnum):
    """Each redshift has a bin of filed rows for each. A row is a weight, the variables and a key.

    A value is -inf for zero and NaN if undefined.
    """

    CENTRALS = 0
    SATELLITES = 1
    HALOS = 2
    MEMBERS = 3
    """A number of satellites, in place of the weight, that belong to the halo of that key."""


def orbit_scale(log_mass: np.ndarray) -> np.ndarray:
    """How the radius and the circular velocity of a halo grow with its mass."""
    return np.exp((log_mass - PIVOT) * (math.log(10) / 3))


def chances(rows: np.ndarray, cells: Cells, most: int) -> np.ndarray:
    """For rows counted on (..., cell): chances that leave about ``most``, by thinning the peak."""
    nearness = np.exp(-0.5 * ((cells.centres[:, None] - cells.centres) / _SMOOTHING) ** 2)
    near = rows @ (nearness / nearness.sum(axis=0))
    ranked = np.sort(near)
    # Cut each cell and all fuller ones to one level. The highest such level is the consistent one.
    levels = (most - ranked.cumsum(axis=-1) + ranked) / np.arange(near.shape[-1], 0, -1)
    level = levels.max(axis=-1, keepdims=True)
    return level / np.maximum(near, level)


def host_columns(sample: Sample) -> Passes[tuple[tuple[str, ...], dict[str, Any]]]:
    """The parts of the orbit that the catalogue supports, and the columns that they need."""
    galaxies, present = sample.galaxies, set(sample.galaxies.variables)
    if not {"galaxy_id", "host_id"} <= present:
        return (), {}
    orbit = tuple(name for name, vector in ORBIT_VECTORS.items() if present.issuperset(vector))
    names = [name for part in orbit for name in ORBIT_VECTORS[part]]
    hosts = (yield from host_values(galaxies, names)) if names else {}
    columns = {name: galaxies[name].variable for name in ("host_id", *names)}
    return orbit, columns | {_of_host(name): values for name, values in hosts.items()}


@dataclass(frozen=True)
class Training:
    rule: RowRule
    halo_properties: dict[str, str]
    orbit: tuple[str, ...]
    box_size: float | None
    chances: np.ndarray
    """On (redshift, kind, cell), for the first three kinds."""
    seed: int

    @property
    def variables(self) -> tuple[str, ...]:
        return HOST_MASS, *self.halo_properties, *self.rule.properties.names, *self.orbit

    def filed(self, columns: dict[str, Any], sample: Sample, scratch: Scratch) -> Delayed:
        return Reduction(
            functools.partial(self._file, scratch),
            add,
            functools.partial(Filed.of, scratch, 1 + len(self.variables) + KEY_ROWS),
            name="draw-training",
            picks_rows=True,
        ).over_galaxies(columns, sample=sample)

    def _file(self, scratch: Scratch, chunk: Chunk) -> list[np.ndarray]:
        placed, is_satellite = self.rule.place(chunk), chunk["is_central"] == 0
        z, cell = placed.redshift_index, Cells(self.rule.bins).index(chunk[HOST_MASS])
        hosts = chunk.get("host_id", chunk.rows).astype(np.int64, copy=False)
        of_row, of_host = (uniform(self.seed, key, Stream.TRAINING) for key in (chunk.rows, ~hosts))
        is_drawn = of_row < self.chances[z, is_satellite.astype(np.intp), cell]
        host_is_drawn = (of_host < self.chances[z, Kind.HALOS, cell]) & (hosts >= 0)
        is_halo = ~is_satellite & (placed.fates <= Fate.NOT_SELECTED)
        galaxies = np.flatnonzero(placed.is_fitted & is_drawn)
        halos = np.flatnonzero(is_halo & host_is_drawn)
        members = np.flatnonzero(placed.is_fitted & is_satellite & host_is_drawn)
        members = members if "host_id" in chunk else members[:0]
        # Satellites of one host mostly follow one another, and one row serves for each such run.
        is_new = (np.diff(hosts[members], prepend=-1) != 0) | (np.diff(z[members], prepend=-1) != 0)
        firsts = np.flatnonzero(is_new)

        chosen = np.concatenate([galaxies, halos, members[firsts]])
        kinds = np.repeat([0, Kind.HALOS, Kind.MEMBERS], [len(galaxies), len(halos), len(firsts)])
        kinds[: len(galaxies)] = is_satellite[galaxies]
        weights = placed.weights[chosen]
        weights[kinds == Kind.MEMBERS] = np.diff(firsts, append=len(members))
        keys = [(hosts[chosen] >> shift) % 2**_KEY_BITS for shift in (0, _KEY_BITS)]
        rows = np.array([weights, *self._values(chunk.take(chosen)), *keys], "<f4")
        return [file_rows(rows, z[chosen] * len(Kind) + kinds, chunk, scratch)]

    def _values(self, chunk: Chunk) -> list[np.ndarray]:
        log_mass, properties = np.log10(chunk[HOST_MASS]), self.rule.properties
        values = [log_mass]
        values += [as_feature(how, chunk[name]) for name, how in self.halo_properties.items()]
        values += [properties.fitted(name, chunk[name]) for name in properties.names]
        for part in self.orbit:
            offsets = np.array([chunk[x] - chunk[_of_host(x)] for x in ORBIT_VECTORS[part]])
            if part == DISTANCE and self.box_size:
                offsets -= self.box_size * np.rint(offsets / self.box_size)
            length = np.linalg.norm(offsets, axis=0) / orbit_scale(log_mass)
            is_known = np.isfinite(length) & chunk[_of_host(FOUND)]
            length = np.where(chunk["is_central"] != 0, 0, np.where(is_known, length, np.nan))
            values.append(log10(length))
        return values


def _of_host(name: str) -> str:
    return f"<host's {name}>"
