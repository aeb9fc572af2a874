"""An ingest source from tables with a row for each galaxy, and any histories as arrays."""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from sfhdask.catalog.halo_counts import HaloCounts
from sfhdask.catalog.schema import HISTORIES, POPULATION
from sfhdask.catalog.time_grid import TimeGrid
from sfhdask.errors import SfhdaskError
from sfhdask.sources.ingest.source import Batch, Part, Source
from sfhdask.sources.ingest.trees import step_means
from sfhdask.sources.tables.clock import CLOCKS, Clock, ending_at, rates_until
from sfhdask.sources.tables.long import RATES, plan_long
from sfhdask.sources.tables.mapping import (
    MAPPABLE,
    Field,
    Mapping,
    common_fields,
    extra_variables,
    map_columns,
)
from sfhdask.sources.tables.options import TableOptions
from sfhdask.sources.tables.spills import Spilled, spill_all
from sfhdask.sources.tables.table import Table
from sfhdask.store.pieces import Columns
from sfhdask.store.scratch import Scratch, select

IDS_PER_FILE = 10**12

TRACKS = [name for name, variable in HISTORIES.items() if len(variable.dims) == 2]
_PROPERTIES = POPULATION.keys() - {"galaxy_id", "redshift"}
_MOST_REDSHIFTS = 1000
_AGE_TOLERANCE = 0.01  # radiation and rounding move ages by less


def plan_tables(
    tables: Sequence[Table], options: TableOptions, clock: Clock, scratch: Scratch
) -> Source:
    mappings = [_mapping(table, options, clock) for table in tables]
    fields = common_fields(mappings)
    _refuse_unused(options, fields, clock)
    source = Source(
        [],
        clock.simulation,
        whole_box=options.covers_box and not options.light_cone,
        is_periodic=not options.light_cone,
        no_histories="no column is mapped to sfr_full or sfr_main",
        halo_mass_definition=options.halo_mass_definition,
        sampling=options.sampling,
        extras=extra_variables(fields),
        unique_ids="galaxy_id" not in fields,
    )
    if any(name in fields and not fields[name].shape for name in RATES):
        return plan_long(source, mappings, options, scratch)

    steps = [_steps_of(mapping, options) for mapping in mappings]
    for mapping, own in zip(mappings, steps, strict=True):
        if own and steps[0] and not np.array_equal(own.ended.time, steps[0].ended.time):
            raise _other_times(mapping.table.path)
    mappings = [s.mapping if s else _with_redshift(m) for m, s in zip(mappings, steps, strict=True)]
    reads = [
        (mapping.table.path, functools.partial(_rows, mapping, its_steps, options, part))
        for mapping, its_steps in zip(mappings, steps, strict=True)
        for part in mapping.parts()
    ]
    if source.unique_ids:  # row numbers, which are known once every part has been read
        first_id = {table.path: i * IDS_PER_FILE for i, table in enumerate(tables)}
        reads = [
            (batch.path, functools.partial(_numbered, batch, first_id[batch.path]))
            for batch in spill_all("parse", reads, scratch)
        ]
    parts = [Part(path, functools.partial(_batches, read, options, path)) for path, read in reads]
    return dataclasses.replace(source, parts=parts, grid=steps[0].ended if steps[0] else None)


def _refuse_unused(options: TableOptions, fields: dict[str, Field], clock: Clock) -> None:
    rates = [fields[name] for name in RATES if name in fields]
    if not rates:
        options.refuse("rates", because="no column is mapped to sfr_full or sfr_main")
    if not any(fields[name].shape for name in TRACKS if name in fields):
        options.refuse("times", "redshifts", because="no history is given as an array of steps")
    if options.times:
        options.refuse("redshifts", because="--times already gives the steps")
    if not clock.has_cosmology:
        options.refuse(
            "omega_m",
            "omega_b",
            "sigma8",
            "n_s",
            because="a cosmology needs both --h and --omega-m",
        )
        uses_h = any(field.convert.uses_h for field in fields.values())
        if not (uses_h or options.box_size or options.particle_mass):
            options.refuse("h", because="no unit holds h, and a cosmology also needs --omega-m")


def _mapping(table: Table, options: TableOptions, clock: Clock) -> Mapping:
    defaults = {n: (n, v.units if options.catalog_units else None) for n, v in MAPPABLE.items()}
    if "is_central" in options.column:
        del defaults["is_satellite"]
    fields = map_columns(table, options, clock.simulation.h, defaults)
    if not fields.keys() & {*_PROPERTIES, *TRACKS}:
        names = ", ".join(column.name for column in table.columns[:30])
        raise SfhdaskError(
            f"No column of {table.path} is mapped to a galaxy property. Its columns are {names}. "
            "Map them, as in --column stellar_mass=col1 --unit stellar_mass='log10 Msun'."
        )
    for name, field in fields.items():
        if name in _PROPERTIES | {"galaxy_id"} and field.shape:
            raise SfhdaskError(
                f"In {table.path}, {name} has several values for each galaxy. Map one value to "
                f"it, or map the array to one of {', '.join(TRACKS)}."
            )
    if options.snapshots and "snapshot" not in fields and not clock.simulation.scale_factors:
        raise SfhdaskError(f"{table.path} has no snapshot numbers. Leave out --snapshots.")
    if options.light_cone and options.min_stellar_mass:
        raise SfhdaskError(
            "A light cone's halos are counted from its stored centrals, which a floor would thin "
            "out. Leave out --min-stellar-mass here, and give it to `sfhdask run`."
        )
    return Mapping(table, fields, clock, options.redshift)


def _with_redshift(mapping: Mapping) -> Mapping:
    clocks = CLOCKS if mapping.clock.has_cosmology else CLOCKS[2:]
    if mapping.redshift is None and not mapping.fields.keys() & clocks:
        raise SfhdaskError(
            f"{mapping.table.path} gives no redshift. Give --redshift, or map a column to "
            "redshift. If its rows are the steps of histories, map the SFR to sfr_full or sfr_main."
        )
    return mapping


@dataclass(frozen=True)
class _Steps:
    """How the array columns of one table become histories."""

    mapping: Mapping
    grid: TimeGrid
    ended: TimeGrid
    """The grid without any padding beyond the galaxies' own time."""
    order: slice
    is_instantaneous: bool
    axes: Columns
    """What every row's array columns of times must hold."""

    def histories(self, rows: Columns) -> Columns:
        path = self.mapping.table.path
        for name, axis in self.axes.items():
            if name in rows and rows[name].ndim == 2 and not np.allclose(rows.pop(name), axis):
                raise _other_times(path)
        if np.ptp(rows.get("redshift", 0)) > 1e-3:
            raise SfhdaskError(
                f"{path} has histories that end at different redshifts. Ingest each on its own."
            )
        for name in rows.keys() & TRACKS:
            track = rows[name][:, self.order]
            if name in RATES and self.is_instantaneous:
                track = step_means(track)
            if name in RATES and self.ended is not self.grid:
                track = rates_until(track, self.grid, self.ended, path)
            rows[name] = track[:, : len(self.ended.time)]
        final = {n: rows[f"{n}_history"][:, -1] for n in _PROPERTIES if f"{n}_history" in rows}
        if "satellite_history" in rows:
            final["is_central"] = ~rows["satellite_history"][:, -1]
        return final | rows


def _steps_of(mapping: Mapping, options: TableOptions) -> _Steps | None:
    path, clock = mapping.table.path, mapping.clock
    shapes = {name: mapping.fields[name].shape for name in TRACKS if name in mapping.fields}
    if not shapes:
        return None
    if len(set(shapes.values())) > 1 or len(next(iter(shapes.values()))) != 1:
        raise SfhdaskError(f"In {path}, histories need the same number of steps, not {shapes}.")
    [(n_steps,)] = set(shapes.values())
    first_rows = {n: _first_values(mapping, n) for n in (*CLOCKS, "dt") if n in mapping.fields}
    axes = {n: v[0] for n, v in first_rows.items() if v.ndim == 2}
    # HDF5 keeps the times as a dataset of their own.
    beside = {n: v for n, v in first_rows.items() if v.shape == (n_steps,) and _is_axis(n, v)}
    kind, values = _axis(axes | beside, options, clock, n_steps, path)
    ages = clock.ages(kind, values, path)
    order = slice(None, None, -1 if ages[0] > ages[-1] else 1)
    widths = (axes | beside).get("dt")
    grid = ended = TimeGrid.from_times(ages[order], None if widths is None else widths[order])

    own = {name: v[:1] for name, v in first_rows.items() if name not in axes | beside}
    stated = options.redshift if options.redshift is not None else clock.redshifts(own, path)
    if stated is not None and clock.has_cosmology:
        age = float(np.ravel(clock.age_at(stated))[0])
        if grid.time[-1] > age * (1 + _AGE_TOLERANCE):
            ended = ending_at(grid, age)
    redshift = options.redshift
    if stated is None and (last := clock.redshifts({kind: values[order][-1:]}, path)) is not None:
        redshift = float(last[0])
    fields = {name: field for name, field in mapping.fields.items() if name not in beside}
    if "redshift" in axes:  # its place is needed for the galaxies' own
        del fields["redshift"]
    mapping = dataclasses.replace(mapping, fields=fields, redshift=redshift)
    return _Steps(mapping, grid, ended, order, options.rates == "instantaneous", axes)


def _first_values(mapping: Mapping, name: str) -> np.ndarray:
    field, table = mapping.fields[name], mapping.table
    for part in table.parts(field.columns):
        for batch in table.batches(part, dict.fromkeys(field.columns, field.kind)):
            return field.convert(field.values(batch, table.path))
    raise SfhdaskError(f"{table.path} has no rows. Check the file.")


def _is_axis(name: str, values: np.ndarray) -> bool:
    return name == "dt" or len(set(values.tolist())) == len(values)


def _axis(
    axes: Columns, options: TableOptions, clock: Clock, n_steps: int, path: str
) -> tuple[str, np.ndarray]:
    """The kind of clock that labels the steps, and its values."""
    given: Columns = {"time": options.times, "redshift": options.redshifts}
    found = {k: v for k, v in given.items() if v} or {k: axes[k] for k in CLOCKS if k in axes}
    if not found and clock.simulation.scale_factors:
        steps = clock.simulation.steps(*options.snapshot_range)
        found = {"snapshot": np.arange(steps.first, steps.last + 1)}
    for kind, values in found.items():
        if len(values) == n_steps:
            return kind, np.asarray(values, np.float64)
    counted = f"{len(next(iter(found.values())))} times" if found else "no times"
    raise SfhdaskError(
        f"The histories in {path} have {n_steps} steps, and {counted} were given. Give one for "
        "each step with --times or --redshifts, and put galaxies along the first axis."
    )


def _other_times(path: str) -> SfhdaskError:
    return SfhdaskError(
        f"{path} has histories on different time steps. Put them on one grid, or ingest each "
        "grid on its own."
    )


def _rows(
    mapping: Mapping, steps: _Steps | None, options: TableOptions, part: range
) -> Iterator[Columns]:
    for rows in mapping.read(part):
        yield steps.histories(rows) if steps else rows


def _numbered(batch: Spilled, first_id: int) -> Iterator[Columns]:
    yield batch.load() | {"galaxy_id": first_id + batch.row_numbers}


def _batches(
    read: Callable[[], Iterator[Columns]], options: TableOptions, path: str
) -> Iterator[Batch]:
    for rows in read():
        has_histories = bool(rows.keys() & TRACKS)
        if "snapshot" in rows and not has_histories:
            rows = select(rows, options.wants_snapshot(rows["snapshot"]))
        elif options.snapshots and not has_histories:
            raise SfhdaskError(f"{path} has no snapshot numbers. Leave out --snapshots.")
        rows = {n: v for n, v in rows.items() if n == "redshift" or n not in (*CLOCKS, "dt")}
        population = {name: values for name, values in rows.items() if name not in TRACKS}
        is_population = "redshift" in rows and rows.keys() & _PROPERTIES
        if is_population and not options.light_cone:
            _check_snapshots(rows["redshift"], path)
        yield Batch(
            population if is_population else None,
            rows if has_histories else None,
            HaloCounts() if options.light_cone else None,
        )


def _check_snapshots(redshift: np.ndarray, path: str) -> None:
    if len(np.unique(redshift[:: 1 + len(redshift) // 10_000])) > _MOST_REDSHIFTS:
        raise SfhdaskError(
            f"{path} has more than {_MOST_REDSHIFTS:,} different redshifts. If it is a light "
            "cone, give --light-cone. If it is one snapshot, give --redshift."
        )
