"""Plan the reading of some SOAP catalogues."""

import functools
from collections.abc import Iterator, Mapping
from itertools import pairwise
from pathlib import Path

import numpy as np

from sfhdask.errors import SfhdaskError
from sfhdask.sources.ingest.files import listing
from sfhdask.sources.ingest.source import Batch, Part, Reader, Source, row_ranges
from sfhdask.sources.readers.soap.files import File, read_header
from sfhdask.sources.readers.soap.subhalos import SoapOptions, Subhalos
from sfhdask.sources.readers.soap.tracks import history_parts
from sfhdask.sources.simulation import Steps, simulation_for
from sfhdask.store.scratch import Scratch


def _plan(paths: list[Path], options: SoapOptions, scratch: Scratch) -> Source:
    options.refuse("scale_factors", because="SOAP's files give their own")
    files = _by_snapshot(paths, scratch)
    wanted = [file for snapshot, file in files.items() if options.wants_snapshot(snapshot)]
    if not wanted:
        return Source([], simulation_for(options), no_histories="no snapshot is selected")
    simulation, subhalos = (
        simulation_for(options, wanted[-1].run),
        Subhalos.of(wanted[-1].path, options),
    )
    wanted = list(map(subhalos.described, wanted))
    parts = [
        Part(file.path, functools.partial(_population, subhalos, file, *rows))
        for file in (wanted if options.wants("population") else [])
        for rows in row_ranges(file.rows)
    ]
    steps, why_none = None, _why_no_histories(wanted, subhalos)
    if options.wants("histories") and not why_none:
        chain = [
            subhalos.described(files[s]) for s in [wanted[0].snapshot - 1] if s in files
        ] + wanted
        # Rates are instantaneous, so a step needs both its ends. Only snapshot 0 follows none.
        first = int(wanted[0].snapshot > 0)
        steps = Steps(first, len(chain) - 1, simulation.age(np.array([f.redshift for f in chain])))
        parts += history_parts(chain, subhalos, steps, scratch)
    return Source(
        parts,
        simulation,
        whole_box=all(file.is_whole for file in wanted),
        grid=steps.grid if steps else None,
        no_histories=why_none,
        halo_mass_definition=options.halo_mass_definition,
        h2_includes_helium=False if "h2_mass" in subhalos.sources else None,
        choices={"fields": subhalos.sources},
        unique_ids=True,
    )


def _by_snapshot(paths: list[Path], scratch: Scratch) -> Mapping[int, File]:
    headers = scratch.map("headers", read_header, paths)
    files = [File(path, **header) for path, header in zip(paths, headers, strict=True)]
    files.sort(key=lambda file: file.snapshot)
    for early, late in pairwise(files):
        is_later = late.snapshot > early.snapshot and late.scale_factor > early.scale_factor
        if early.run != late.run or not is_later:
            raise SfhdaskError(
                f"{early.path} and {late.path} are not successive snapshots of one run: their "
                "cosmology or box differs, or their times do not. Give the files of one run only."
            )
    return {file.snapshot: file for file in files}


def _why_no_histories(files: list[File], subhalos: Subhalos) -> str:
    numbers = [file.snapshot for file in files]
    if "sfr" not in subhalos.sources:
        return "the catalogues have no StarFormationRate"
    if missing := sorted(set(range(numbers[0], numbers[-1])) - set(numbers)):
        return f"histories need every snapshot, and {listing(missing, 3)} are missing"
    return "" if len(files) > 1 else "histories need several snapshots"


def _population(subhalos: Subhalos, file: File, start: int, stop: int) -> Iterator[Batch]:
    yield Batch(subhalos.read(file, start, stop))


READER = Reader(
    "SOAP catalogues of FLAMINGO, COLIBRE and other SWIFT runs.",
    SoapOptions,
    _plan,
    pattern=r"halo_properties_[0-9]+\.hdf5",
)
