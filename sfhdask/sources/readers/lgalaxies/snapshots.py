"""Snapshot files: one redshift's galaxies, with full histories in SFH bins."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from sfhdask.catalog.time_grid import YEARS_PER_GYR, TimeGrid
from sfhdask.errors import SfhdaskError
from sfhdask.sources.ingest.source import Batch, Part, Source, row_ranges
from sfhdask.sources.ingest.units import GADGET_MASS, scaled
from sfhdask.sources.readers.lgalaxies import fields
from sfhdask.sources.readers.lgalaxies.hosts import HOST_FIELDS, host_rows
from sfhdask.sources.readers.lgalaxies.layouts import layouts_for
from sfhdask.sources.readers.lgalaxies.options import LGalaxiesOptions
from sfhdask.sources.readers.records import SnapshotFile, covers_box, header_integers, truncated
from sfhdask.sources.simulation import Simulation

BINS_FILE = "SFH_Bins"

_IDS_PER_FILE = 10**12
_SFH = ("sfh_ibin", "sfh_DiskMass", "sfh_BulgeMass")
_BIN = np.dtype(
    [("snapshot", "<i4"), ("bin", "<i4"), ("lookback", "<f8"), ("width", "<f8"), ("steps", "<i4")]
)
_INSTANT_RECYCLING = 0.43


@dataclass(frozen=True)
class _Bins:
    grid: TimeGrid
    recycle_fraction: float
    path: Path


def plan_snapshots(paths: list[Path], options: LGalaxiesOptions, simulation: Simulation) -> Source:
    layouts = functools.cache(functools.partial(layouts_for, given=options.layout, trees=False))
    opened = [SnapshotFile.open(path, layouts(path.parent), simulation) for path in paths]
    chosen = [f for f in opened if f.snapshot is None or options.wants_snapshot(f.snapshot)]
    whole_box = covers_box([(f.path, f.number, f.redshift) for f in chosen], simulation, options)
    files = [file for file in chosen if file.rows]
    if not files:
        return Source([], simulation)
    extra = fields.check_files(files, [], options.columns)
    final = min(files, key=lambda f: f.redshift if options.snapshot_range[1] else abs(f.redshift))
    bins = _bins(final, options, simulation) if options.wants("histories") else None
    if options.disrupted:
        options.refuse("disrupted", because="SFH bins hold only the stars that a galaxy has")
    if bins is None:
        options.refuse("sfh_bins", "recycle_fraction", because="no SFH bins are read")
    numbered = all(file.number is not None for file in files)
    parts = []
    for position, file in enumerate(files):
        own_bins = bins if file.snapshot == final.snapshot else None
        first_id = ((file.number or 0) if numbered else position) * _IDS_PER_FILE
        read = functools.partial(_read, file, first_id, simulation, extra, own_bins)
        if own_bins or options.wants("population"):
            parts += [Part(file.path, functools.partial(read, *r)) for r in row_ranges(file.rows)]
    choices = fields.meanings(final.layout.names)
    return Source(
        parts,
        simulation,
        whole_box=whole_box,
        grid=bins.grid if bins else None,
        no_histories=f"histories need SFH bins in the records, and the run's {BINS_FILE} file",
        halo_mass_definition=fields.HALO_MASS_DEFINITION,
        h2_includes_helium=fields.h2_includes_helium(files[0].layout.names),
        choices=choices | ({"recycle_fraction": bins.recycle_fraction} if bins else {}),
        unique_ids=True,
    )


def _bins(file: SnapshotFile, options: LGalaxiesOptions, simulation: Simulation) -> _Bins | None:
    path = options.sfh_bins or file.path.parent / BINS_FILE
    if not path.is_file() or not all(name in file.layout for name in _SFH):
        return None
    [count] = header_integers(path, 1)
    if path.stat().st_size != 4 + count * _BIN.itemsize:
        raise truncated(path, f"it does not hold the {count:,} SFH bins that it promises")
    table = np.fromfile(path, _BIN, offset=4)
    widths = table["width"][table["snapshot"] == file.snapshot] / YEARS_PER_GYR
    age = float(simulation.age(file.redshift))
    time = age - np.append(np.cumsum(widths[:0:-1])[::-1], 0)
    if not len(widths) or not -0.01 < time[0] - widths[0] < 0.1 + 0.01 * age:
        raise SfhdaskError(
            f"The bins of snapshot {file.snapshot} in {path} span {widths.sum():.3f} Gyr, but the "
            f"universe is then {age:.3f} Gyr old. Give this run's --sfh-bins and --simulation."
        )
    recycled = options.recycle_fraction
    if recycled is None:
        has_channels = "MetalsColdGas" in file.layout and file.layout.dtype["MetalsColdGas"].shape
        recycled = 0.0 if has_channels else _INSTANT_RECYCLING
    return _Bins(TimeGrid(time, widths), recycled, path)


def _read(
    file: SnapshotFile,
    first_id: int,
    simulation: Simulation,
    extra: list[str],
    bins: _Bins | None,
    start: int,
    stop: int,
) -> Iterator[Batch]:
    h = simulation.little_h
    names = {*fields.used_fields(file.layout.names), *extra, *(_SFH if bins else ())}
    rows = file.read(names, start, stop)
    population = {"galaxy_id": first_id + np.arange(start, stop), "redshift": file.redshift}
    population |= fields.galaxies(rows, h) | {name: rows[name] for name in extra}
    if all(name in file.layout for name in HOST_FIELDS):
        hosts = host_rows(file, start, stop, simulation.box_size)
        population["host_id"] = np.where(hosts >= 0, first_id + hosts, -1)
    if bins is None:
        yield Batch(population)
        return
    n_bins = len(bins.grid.dt)
    if np.any(rows["sfh_ibin"] != n_bins - 1):
        raise SfhdaskError(
            f"{file.path} does not use the {n_bins} SFH bins that {bins.path} gives for its "
            "snapshot. Give this run's own file with --sfh-bins."
        )
    mass = rows["sfh_DiskMass"][:, :n_bins] + rows["sfh_BulgeMass"][:, :n_bins]
    to_rate = GADGET_MASS / h / (1 - bins.recycle_fraction) / (bins.grid.dt * YEARS_PER_GYR)
    yield Batch(population, population | {"sfr_full": scaled(mass, to_rate)})
