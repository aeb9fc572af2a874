"""The time steps that a user asks for, and the sums of star particles within them."""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np
from pydantic import Field

from sfhdask.catalog.time_grid import MOST_STEPS, YEARS_PER_GYR, TimeGrid
from sfhdask.compute.bins import checked_edges
from sfhdask.errors import SfhdaskError
from sfhdask.sources.ingest.options import IngestOptions
from sfhdask.sources.tables.clock import Background
from sfhdask.sources.tables.options import Numbers
from sfhdask.store.pieces import Columns
from sfhdask.variables import Variable

EXTRAS = (
    Variable("particle_count", "1", "star particles in the galaxy", dtype="int64"),
    Variable("unbinned_mass", "Msun", "birth mass of the stars born outside the time steps"),
)

OF_STARS = "birth", "birth_mass", "metallicity"
"""What a history needs of each particle. The last may be absent."""

_USUAL_STEPS = 100
_LATEST_EDGE = 100  # Gyr
_ROUNDING = 1e-6  # which can put a float32 birth time just beyond the last edge
_CELLS = 4096


class StepOptions(IngestOptions):
    time_steps: int | None = Field(
        None,
        gt=0,
        le=MOST_STEPS,
        description=f"For star particles: equal steps from t = 0 to the snapshot ({_USUAL_STEPS}).",
    )
    edges: Numbers | None = Field(
        None,
        description="For star particles: the steps' edges as cosmic ages in Gyr, a list or a file.",
    )


def step_edges(options: StepOptions, age: float | None) -> np.ndarray:
    """In Gyr. Steps end at the snapshot's ``age``, or the last one's mean rate would be too low."""
    if options.edges is None:
        if age is None:
            raise SfhdaskError(
                "The time steps are unknown. Give their --edges in Gyr, or the snapshot's "
                "--redshift with a cosmology."
            )
        return np.linspace(0, age, (options.time_steps or _USUAL_STEPS) + 1)
    options.refuse("time_steps", because="the edges set the steps")
    edges = checked_edges(
        options.edges, most=MOST_STEPS + 1, within=(0, _LATEST_EDGE), units="Gyr of cosmic age"
    )
    if age is None or edges[-1] <= age:
        return edges
    if not len(earlier := edges[edges < age * (1 - _ROUNDING)]):
        raise SfhdaskError(
            f"The --edges start at {edges[0]:g} Gyr, but the universe is only {age:.3f} Gyr old at "
            "the snapshot. Give cosmic ages, counted from the Big Bang."
        )
    return np.append(earlier, age)


@dataclass(frozen=True)
class Binning:
    """Steps with ``edges`` in Gyr. With a cosmology, births are given as scale factors."""

    edges: np.ndarray
    cosmology: Background | None = None

    @property
    def grid(self) -> TimeGrid:
        return TimeGrid(self.edges[1:], np.diff(self.edges))

    @property
    def n_steps(self) -> int:
        return len(self.edges) - 1

    @functools.cached_property
    def birth_edges(self) -> np.ndarray:
        """In the births' own measure, so that no particle's has to be converted."""
        edges = self.edges.copy()
        if self.cosmology:
            edges[edges > 0] = 1 / (1 + self.cosmology.redshift(edges[edges > 0]))
        edges[-1] *= 1 + _ROUNDING
        return edges

    @functools.cached_property
    def first_steps(self) -> np.ndarray:
        cells = np.linspace(0, self.birth_edges[-1], _CELLS + 1) * (1 - _ROUNDING)
        return np.searchsorted(self.birth_edges[1:], cells).astype(np.int32)

    def binned(self, stars: Columns) -> list[np.ndarray]:
        """The step, birth mass and any metallicity of each of the ``stars``, all as float32."""
        from sfhdask.kernels.particles import find_steps

        birth = np.ascontiguousarray(stars["birth"], np.float64)
        steps = np.empty(len(birth), np.float32)
        find_steps(birth, self.birth_edges, self.first_steps, steps)
        rest = [np.ascontiguousarray(stars[n], np.float32) for n in OF_STARS[1:] if n in stars]
        return [steps, *rest]


class StarSums:
    """Some galaxies' histories, which gain their particles a block at a time, in any order."""

    def __init__(self, n_galaxies: int, binning: Binning) -> None:
        self._binning = binning
        self._sums = np.zeros((n_galaxies, binning.n_steps + 1, 4))
        self._has_metals = False

    def add(
        self, galaxy: np.ndarray, starts: np.ndarray, stops: np.ndarray, stars: Columns
    ) -> None:
        """Add runs of ``stars``, which have the columns ``OF_STARS``."""
        self.add_binned(galaxy, starts, stops, self._binning.binned(stars))

    def add_binned(
        self, galaxy: np.ndarray, starts: np.ndarray, stops: np.ndarray, binned: Any
    ) -> None:
        """Add runs of stars, as ``Binning.binned`` gives them.

        A run is cut to the rows that there are, and goes to the galaxy with that position.
        """
        from sfhdask.kernels.particles import add_stars

        steps, mass, *metals = binned
        self._has_metals |= bool(metals)
        add_stars(
            np.asarray(galaxy, np.int64),
            *(np.clip(ends, 0, len(steps), dtype=np.int64) for ends in (starts, stops)),
            *(steps, mass, metals[0] if metals else np.full_like(mass, np.nan), self._sums),
        )

    def histories(self, mass_unit: float = 1) -> Columns:
        """``mass_unit`` is that of the birth masses, in Msun."""
        from sfhdask.kernels.particles import COUNT, MASS, to_histories

        shape = len(self._sums), self._binning.n_steps
        tracks, counts = np.empty((3, *shape), np.float32), np.empty(shape, np.int32)
        per_mass = mass_unit / (self._binning.grid.dt * YEARS_PER_GYR)
        to_histories(self._sums, per_mass, tracks, counts.ravel())
        outside = self._sums[:, -1]
        return {
            "sfr_full": tracks[0],
            "sfr_full_uncertainty": tracks[1],
            **({"metallicity_history": tracks[2]} if self._has_metals else {}),
            "particle_count_history": counts,
            "particle_count": counts.sum(axis=1) + outside[:, COUNT].astype(np.int64),
            "unbinned_mass": (outside[:, MASS] * mass_unit).astype(np.float32),
        }
