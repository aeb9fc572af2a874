"""Histories from tables with a row for each galaxy, and an array or a column for each step."""

import dataclasses
from dataclasses import dataclass

import numpy as np

from sfhdask.catalog.time_grid import TimeGrid
from sfhdask.errors import SfhdaskError
from sfhdask.sources.ingest.trees import step_means
from sfhdask.sources.tables.axis import Axis
from sfhdask.sources.tables.clock import AGE_TOLERANCE, CLOCKS, ending_at, rates_until
from sfhdask.sources.tables.mapping import PROPERTIES, RATES, TRACKS, Mapping
from sfhdask.sources.tables.options import TableOptions
from sfhdask.store.pieces import Columns


@dataclass(frozen=True)
class Wide:
    """How the array columns of one table become histories."""

    mapping: Mapping
    axis: Axis
    grid: TimeGrid
    """That of the axis, without any padding beyond the galaxies' own time."""
    is_instantaneous: bool
    in_rows: Columns
    """What every row's array columns of times must hold."""

    @classmethod
    def of(cls, mapping: Mapping, options: TableOptions) -> Wide:
        path, clock = mapping.table.path, mapping.clock
        shapes = {name: mapping.fields[name].shape for name in TRACKS if name in mapping.fields}
        if len(set(shapes.values())) > 1 or len(next(iter(shapes.values()))) != 1:
            raise SfhdaskError(f"In {path}, histories need the same number of steps, not {shapes}.")
        [(n_steps,)] = set(shapes.values())
        for name in shapes:
            mapping.table.check_steps(mapping.fields[name].columns)
        first_rows = {n: first_values(mapping, n) for n in (*CLOCKS, "dt") if n in mapping.fields}
        in_rows = {n: v[0] for n, v in first_rows.items() if v.ndim == 2}
        # HDF5 keeps the times as a dataset of their own.
        beside = {n: v for n, v in first_rows.items() if _is_axis(n, v, n_steps)}
        axes = in_rows | beside
        redshift = stated = options.redshift
        if stated is None:
            own = clock.redshifts({n: v[:1] for n, v in first_rows.items() if n not in axes}, path)
            stated = None if own is None else float(own[0])

        kind, times = _times(axes, options, mapping, n_steps)
        axis = Axis.of(kind, times, n_steps, axes.get("dt"), stated, options, clock, path)
        grid = axis.grid
        if stated is None:
            is_own = kind in CLOCKS[2:] and options.times_at != "centres"
            last = {kind: times[axis.order][-1:]} if is_own else {"time": grid.time[-1:]}
            redshift = None if (found := clock.redshifts(last, path)) is None else float(found[0])
        elif clock.has_cosmology:
            age = float(clock.age_at(stated))
            grid = ending_at(grid, age) if grid.time[-1] > age * (1 + AGE_TOLERANCE) else grid
        # The place of an array of redshifts is needed for the galaxies' own.
        unread = beside.keys() | ({"redshift"} & in_rows.keys())
        fields = {name: field for name, field in mapping.fields.items() if name not in unread}
        mapping = dataclasses.replace(mapping, fields=fields, redshift=redshift)
        return cls(mapping, axis, grid, options.rates == "instantaneous", in_rows)

    def histories(self, rows: Columns) -> Columns:
        path = self.mapping.table.path
        for name, times in self.in_rows.items():
            if name in rows and rows[name].ndim == 2 and not np.allclose(rows.pop(name), times):
                raise other_times(path)
        if self.mapping.redshift is None and np.ptp(rows.get("redshift", 0)) > 1e-3:
            raise SfhdaskError(
                f"{path} has histories that end at different redshifts. Ingest each on its own."
            )
        for name in rows.keys() & TRACKS:
            if rows[name].shape[1] != len(self.axis.ages):
                raise other_times(path)
            track = rows[name][:, self.axis.order]
            if name in RATES and self.is_instantaneous:
                # A negative mark for a missing rate must not be averaged away.
                track = np.where(track < 0, track, step_means(track))
            track = track[:, self.axis.first :]
            if name in RATES and self.grid is not self.axis.grid:
                track = rates_until(track, self.axis.grid, self.grid, path)
            rows[name] = track[:, : len(self.grid.time)]
        final = {n: rows[f"{n}_history"][:, -1] for n in PROPERTIES if f"{n}_history" in rows}
        if "satellite_history" in rows:
            final["is_central"] = ~rows["satellite_history"][:, -1]
        return final | rows


def first_values(mapping: Mapping, name: str) -> np.ndarray:
    """Those of a field's first batch."""
    field, table = mapping.fields[name], mapping.table
    for part in table.parts(field.columns):
        for batch in table.batches(part, dict.fromkeys(field.columns, field.kind)):
            return field.convert(field.values(batch, table.path), 0.0)
    raise SfhdaskError(f"{table.path} has no rows. Check the file.")


def other_times(path: str) -> SfhdaskError:
    return SfhdaskError(
        f"{path} has histories on different time steps. Put them on one grid, or ingest each "
        "grid on its own."
    )


def _is_axis(name: str, values: np.ndarray, n_steps: int) -> bool:
    if name == "dt":
        return values.shape == (n_steps,)
    return values.shape in ((n_steps,), (n_steps + 1,)) and len(np.unique(values)) == len(values)


def _times(
    axes: Columns, options: TableOptions, mapping: Mapping, n_steps: int
) -> tuple[str, np.ndarray]:
    """The kind of clock that labels the steps, and its values."""
    path, simulation = mapping.table.path, mapping.clock.simulation
    given = {k: v for k, v in (("time", options.times), ("redshift", options.redshifts)) if v}
    for kind in given.keys() & axes:
        if len(given[kind]) != len(axes[kind]) or not np.allclose(given[kind], axes[kind], 1e-3):
            raise SfhdaskError(
                f"--{kind}s differs from the column for {kind} in {path}. Leave out the option, "
                f"or set the column aside with --column {kind}=."
            )
    found: Columns = given or {kind: axes[kind] for kind in CLOCKS if kind in axes}
    if not found and simulation.scale_factors:
        steps = simulation.steps(*options.snapshot_range)
        if steps.last + 1 - steps.first == n_steps:
            return "snapshot", np.arange(steps.first, steps.last + 1.0)
    options.refuse("snapshots", because=f"the {n_steps} steps of {path} are not those snapshots")
    for kind, values in found.items():
        if len(values) in (n_steps, n_steps + 1):
            return kind, np.asarray(values, np.float64)
    counted = f"{len(next(iter(found.values())))} times" if found else "no times"
    raise SfhdaskError(
        f"The histories in {path} have {n_steps} steps, and {counted} were given. Give their "
        f"{n_steps + 1} edges, or the end of each, with --times or --redshifts, and put galaxies "
        "along the first axis."
    )
