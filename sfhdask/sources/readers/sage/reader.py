"""SAGE output, binary or HDF5."""

import functools
from collections.abc import Iterator, Sequence
from pathlib import Path

import h5py

from sfhdask.sources.ingest.files import listing
from sfhdask.sources.ingest.source import Batch, Part, Reader, Source, find_columns, row_ranges
from sfhdask.sources.readers.sage.files import LAYOUT_FILE, Run, open_binary, open_hdf5_run
from sfhdask.sources.readers.sage.galaxies import RowDecoder, SageOptions, SnapshotRows
from sfhdask.sources.readers.sage.histories import history_parts
from sfhdask.sources.readers.sage.input_trees import halo_mass_definition
from sfhdask.sources.simulation import Steps
from sfhdask.store.scratch import Scratch


def _plan(files: list[Path], options: SageOptions, scratch: Scratch) -> Source:
    if h5py.is_hdf5(files[0]):
        options.refuse("layout", because="HDF5 files name their own fields")
    run = (open_hdf5_run if h5py.is_hdf5(files[0]) else open_binary)(files, options)
    tables = [table for share in run.shares for table in share.values() if table.rows]
    if not tables:
        return Source([], run.simulation)
    extra = find_columns(options.columns, tables[0].names, tables[0].path)
    galaxies = RowDecoder.of(tables[0], run.simulation.little_h, extra)
    steps, no_histories = _steps(run, options)
    choices = {"radius": "the disk's half-mass radius, 1.678 scale lengths"}
    if steps:
        later = range(steps.last + 1, run.simulation.present_snapshot + 1)
        if missing := _missing(later, run):
            later = range(0)
            choices["descendant_id"] = f"unknown without the snapshots {listing(missing, 3)}"
        parts = [p for s in run.shares for p in history_parts(s, galaxies, steps, later, options)]
    else:
        if options.disrupted:
            options.refuse("disrupted", because="no histories are written")
        parts = _population_parts(run, galaxies, options)
    return Source(
        parts,
        run.simulation,
        whole_box=run.whole_box,
        grid=steps.grid if steps else None,
        no_histories=no_histories,
        halo_mass_definition=options.halo_mass_definition
        or halo_mass_definition(tables, run.file_factor),
        choices=choices,
    )


def _steps(run: Run, options: SageOptions) -> tuple[Steps | None, str]:
    """The snapshots of the histories, or why there can be none."""
    if run.simulation.scale_factors is None or not options.wants("histories"):
        return None, "histories need the snapshot times, from --simulation or --scale-factors"
    first, last = options.snapshot_range
    latest = max(snapshot for share in run.shares for snapshot in share)
    latest = min(latest, run.simulation.present_snapshot)
    steps = run.simulation.steps(first, max(first, latest) if last is None else last)
    wanted = range(steps.first, steps.last + 1)
    if missing := _missing(wanted, run):
        return None, f"histories need every snapshot, and {listing(missing, 3)} are missing"
    return (steps, "") if len(wanted) > 1 else (None, "histories need several snapshots")


def _missing(snapshots: range, run: Run) -> list[int]:
    return [s for s in snapshots if not all(s in share for share in run.shares)]


def _population_parts(run: Run, galaxies: RowDecoder, options: SageOptions) -> list[Part]:
    return [
        Part(table.path, functools.partial(_read, galaxies, table, rows))
        for share in run.shares
        for snapshot, table in share.items()
        if options.wants_snapshot(snapshot) and options.wants("population")
        for rows in row_ranges(table.rows)
    ]


def _read(galaxies: RowDecoder, table: SnapshotRows, rows: Sequence[int]) -> Iterator[Batch]:
    yield Batch(galaxies.decode(table.read(galaxies.fields, *rows), table.redshift))


READER = Reader(
    "SAGE binary or HDF5 output.",
    SageOptions,
    _plan,
    pattern=r".*_z-?[0-9.]+_[0-9]+|.*\.(hdf5|h5)",
    side_files=(LAYOUT_FILE, "*_[0-9]*.hdf5"),
)
