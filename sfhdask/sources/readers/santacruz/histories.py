"""The model's histories: mass formed in bins of cosmic time, padded beyond the galaxy's own."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from sfhdask.catalog.time_grid import YEARS_PER_GYR, TimeGrid
from sfhdask.errors import SfhdaskError
from sfhdask.sources.ingest.files import listing
from sfhdask.sources.simulation import Simulation
from sfhdask.sources.tables.clock import ending_at, rates_until

OTHER_REDSHIFT = "at another redshift"


def bins_around(centres: np.ndarray, path: str) -> TimeGrid:
    if len(centres) < 2 or not np.all(np.diff(centres) > 0):
        raise SfhdaskError(f"{path} is damaged: its time bins do not rise. Fetch it again.")
    centres = np.asarray(centres, np.float64)
    inner = (centres[1:] + centres[:-1]) / 2
    edges = np.array([max(2 * centres[0] - inner[0], 0), *inner, 2 * centres[-1] - inner[-1]])
    return TimeGrid(edges[1:], np.diff(edges))


@dataclass(frozen=True)
class Ending:
    """The redshift at which the stored histories end, and their steps until then."""

    redshift: float
    bins: TimeGrid
    grid: TimeGrid

    @classmethod
    def chosen(
        cls, present: Collection[float], asked: float | None, bins: TimeGrid, run: Simulation
    ) -> Ending:
        redshift = min(present, key=lambda z: z if asked is None else abs(z - asked))
        if asked is not None and abs(redshift - asked) > 0.01 * (1 + asked):
            raise SfhdaskError(
                f"No histories end at z = {asked:g}. Choose --redshift from "
                f"{listing((f'{z:g}' for z in sorted(present)), 100)}."
            )
        return cls(redshift, bins, ending_at(bins, float(run.age(redshift))))

    def rates(self, formed: np.ndarray, path: str) -> np.ndarray:
        """From Msun formed in each bin."""
        per_year = (1 / (self.bins.dt * YEARS_PER_GYR)).astype(np.float32)
        return rates_until(formed * per_year, self.bins, self.grid, path)
