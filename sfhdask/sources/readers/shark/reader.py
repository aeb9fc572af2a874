"""Plan the reading of a shark run."""

import functools
import math
from pathlib import Path

import numpy as np

from sfhdask.catalog.time_grid import TimeGrid
from sfhdask.errors import SfhdaskError
from sfhdask.sources.ingest.source import Part, Reader, Source, history_rows, row_ranges
from sfhdask.sources.readers.shark.files import File, Output, open_outputs, shared_volume
from sfhdask.sources.readers.shark.galaxies import Decoder, SharkOptions
from sfhdask.sources.simulation import Simulation, simulation_for
from sfhdask.store.scratch import Scratch


def _plan(files: list[Path], options: SharkOptions, scratch: Scratch) -> Source:
    options.refuse("scale_factors", because="shark's files give their own redshifts")
    outputs = {
        s: own for s, own in open_outputs(files, scratch).items() if options.wants_snapshot(s)
    }
    if not outputs:
        return Source([], simulation_for(options), no_histories="no snapshot is selected")
    last = max(outputs)
    simulation = simulation_for(options, outputs[last][0].galaxies.run)
    histories = _histories(outputs[last], options) if options.wants("histories") else []
    grid = _grid(histories, simulation) if histories else None
    decoder, parts = Decoder(simulation.little_h, options), []
    for output in [output for own in outputs.values() for output in own]:
        file = output.galaxies
        if grid and output.histories in histories:
            read = functools.partial(decoder.with_histories, file, output.histories)
            ranges = row_ranges(file.rows, history_rows(len(grid.time)))
        else:
            read = functools.partial(decoder.population, file)
            ranges = row_ranges(file.rows) if options.wants("population") else []
        parts += [Part(file.path, functools.partial(read, *rows)) for rows in ranges]
    volume = shared_volume(outputs, options.allow_partial)
    if options.only == "histories" and len(histories) < len(outputs[last]):
        volume = None  # with a population, the halos that the histories miss would show this
    box = (simulation.box_size or 0) ** 3
    return Source(
        parts,
        simulation,
        whole_box=volume is not None and math.isclose(volume, box, rel_tol=1e-4),
        volume=volume and volume / simulation.little_h**3,
        grid=grid,
        no_histories=f"histories need the star_formation_histories.hdf5 of snapshot {last}",
        halo_mass_definition=options.halo_mass_definition,
        h2_includes_helium=True,
        choices={"radius": "the mass-weighted mean of the disk's and the bulge's"},
    )


def _histories(outputs: list[Output], options: SharkOptions) -> list[File]:
    found = [output.histories for output in outputs if output.histories]
    lacking = [o.galaxies.path for o in outputs if o.galaxies.rows and not o.histories]
    if found and lacking and not options.allow_partial:
        raise SfhdaskError(
            f"{lacking[0]} has no star_formation_histories.hdf5, though other subvolumes do. "
            "Fetch it, read what is there with --allow-partial, or give --only population."
        )
    return found


def _grid(histories: list[File], simulation: Simulation) -> TimeGrid:
    """The first step starts at the run's first snapshot, and not at t = 0."""
    first = histories[0]
    if others := [file.path for file in histories if file.steps != first.steps]:
        raise SfhdaskError(
            f"{first.path} and {others[0]} have different time steps. Give the files of one run."
        )
    redshifts, widths = np.array(first.steps)
    time = simulation.age(redshifts)
    return TimeGrid(time, np.append(min(widths[0], time[0]), np.diff(time)))


READER = Reader(
    "shark's galaxies.hdf5 and star_formation_histories.hdf5.",
    SharkOptions,
    _plan,
    pattern=r"(galaxies|star_formation_histories)\.hdf5",
)
