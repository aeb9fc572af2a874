"""The times of the snapshots in a tree. Their numbers can have gaps, as those of CAMELS do."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from sfhdask.errors import SfhdaskError
from sfhdask.sources.readers.hdf5 import open_hdf5
from sfhdask.sources.readers.records import other_simulation
from sfhdask.sources.readers.tng.files import Chunks
from sfhdask.sources.readers.tng.headers import Header
from sfhdask.sources.simulation import Simulation, Steps


@dataclass(frozen=True)
class Timeline:
    """The ``simulation`` has a scale factor for each of the snapshot ``numbers``, in order."""

    simulation: Simulation
    numbers: np.ndarray
    is_listed: bool
    """The times came with the simulation, and not just from group catalogues."""

    def positions(self, snapshot: np.ndarray, path: Path) -> np.ndarray:
        """Where each of these snapshot numbers stands among them all."""
        table = np.full(self.numbers[-1] + 2, -1, np.int32)
        table[self.numbers] = np.arange(len(self.numbers))
        positions = table.take(snapshot, mode="clip")
        if positions.min() >= 0:
            return positions
        if self.is_listed:
            raise other_simulation(path, self.simulation)
        raise SfhdaskError(
            f"{path} has subhalos at snapshot {snapshot[positions.argmin()]}, whose time is "
            "unknown. Give the group catalogue of every snapshot, --simulation or --scale-factors."
        )

    def steps(self, first: int, last: int | None) -> Steps:
        """Histories between two snapshot numbers. The steps count positions."""
        if last is None:
            last = int(self.numbers[self.simulation.present_snapshot])
        within = np.flatnonzero((first <= self.numbers) & (self.numbers <= last))
        if last > self.numbers[-1] or not len(within):
            raise SfhdaskError(
                f"Snapshots {first}:{last} were asked for, but those of "
                f"{self.simulation.name or 'the simulation'} run from {self.numbers[0]} to "
                f"{self.numbers[-1]}. Correct --snapshots or --simulation."
            )
        return self.simulation.steps(int(within[0]), int(within[-1]))


def timeline_of(
    simulation: Simulation, groups: Mapping[int, Chunks], in_trees: Callable[[], set[int]] | None
) -> Timeline:
    """Times in the group catalogues' headers take the place of the simulation's.

    ``in_trees`` finds the numbers that occur, for a list of scale factors that may be of just them.
    """
    listed = simulation.scale_factors or ()
    seen = sorted(in_trees() | groups.keys()) if in_trees else []
    times = dict(zip(seen if len(seen) == len(listed) else range(len(listed)), listed, strict=True))
    for snapshot, chunks in groups.items():
        with open_hdf5(path := next(iter(chunks.values()))) as file:
            time = Header.of(file).time
        if not math.isclose(times.get(snapshot, time), time, rel_tol=0.01):
            raise other_simulation(path, simulation)
        times[snapshot] = time
    numbers = sorted(times)
    timed = simulation.model_copy(update={"scale_factors": tuple(map(times.get, numbers)) or None})
    if np.any(np.diff(timed.redshifts) >= 0):
        raise other_simulation(path, simulation)
    return Timeline(timed, np.array(numbers), bool(listed))
