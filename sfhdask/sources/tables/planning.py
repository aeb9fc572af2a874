"""An ingest source from tables: stacked, or with properties and histories joined on ID."""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np

from sfhdask.catalog.halo_counts import HaloCounts
from sfhdask.catalog.schema import GROUPS
from sfhdask.errors import SfhdaskError
from sfhdask.sources.ingest.source import Batch, Part, Source
from sfhdask.sources.tables.choosing import is_long, map_tables
from sfhdask.sources.tables.clock import CLOCKS, Clock
from sfhdask.sources.tables.hosts import with_host_masses
from sfhdask.sources.tables.joining import join_tables
from sfhdask.sources.tables.long import plan_long
from sfhdask.sources.tables.mapping import (
    PROPERTIES,
    TRACKS,
    Mapping,
    common_fields,
    extra_variables,
)
from sfhdask.sources.tables.options import TableOptions
from sfhdask.sources.tables.spills import Spilled, spill_all
from sfhdask.sources.tables.table import Table
from sfhdask.sources.tables.wide import Wide, other_times
from sfhdask.store.pieces import Columns
from sfhdask.store.scratch import Scratch, select

IDS_PER_FILE = 10**12

_MOST_REDSHIFTS = 1000


def plan_tables(
    tables: Sequence[Table], options: TableOptions, clock: Clock, scratch: Scratch
) -> Source:
    mappings = map_tables(tables, options, clock)
    fields = {name: field for mapping in mappings for name, field in mapping.fields.items()}
    by_file = {Path(m.table.path).name: m.redshift for m in mappings if m.redshift is not None}
    source = Source(
        [],
        clock.simulation,
        whole_box=options.covers_box and not options.light_cone,
        is_periodic=not options.light_cone,
        no_histories="no column is mapped to sfr_full or sfr_main",
        halo_mass_definition=options.halo_mass_definition,
        h2_includes_helium=options.h2_includes_helium,
        sampling=options.sampling,
        choices={"file_redshifts": by_file} if by_file and options.redshift is None else {},
        extras=extra_variables(fields),
        unique_ids="galaxy_id" not in fields,
    )
    first_ids = {table.path: i * IDS_PER_FILE for i, table in enumerate(tables)}
    stacked = functools.partial(_hosted, source, first_ids, scratch)
    histories = [mapping for mapping in mappings if mapping.fields.keys() & TRACKS]
    properties = [mapping for mapping in mappings if not mapping.fields.keys() & TRACKS]
    if not (histories and properties):
        return stacked(options, mappings)
    return join_tables(stacked, histories, properties, options, scratch)


def _hosted(
    source: Source,
    first_ids: dict[str, int],
    scratch: Scratch,
    options: TableOptions,
    mappings: Sequence[Mapping],
) -> Source:
    source, fields = _stacked(source, first_ids, options, scratch, mappings), mappings[0].fields
    if "host_halo_mass" in fields or not fields.keys() >= {"upid", "galaxy_id", "halo_mass"}:
        return source
    groups = [group for group in GROUPS if group == "population" or source.grid]
    return with_host_masses(source, groups, scratch)


def _stacked(
    source: Source,
    first_ids: dict[str, int],
    options: TableOptions,
    scratch: Scratch,
    mappings: Sequence[Mapping],
) -> Source:
    fields = common_fields(mappings)
    if is_long(fields):
        return plan_long(source, mappings, options, scratch)
    reads: list[tuple[str, Callable[[], Iterator[Columns]]]] = []
    grid, by_path = None, {}
    for mapping in mappings:
        path, wide = (
            mapping.table.path,
            Wide.of(mapping, options) if fields.keys() & TRACKS else None,
        )
        if wide and grid and not np.array_equal(wide.grid.time, grid.time):
            raise other_times(path)
        grid = wide.grid if wide else None
        by_path[path] = wide.mapping if wide else _with_redshift(mapping)
        reads += [
            (path, functools.partial(_rows, by_path[path], wide, part))
            for part in by_path[path].parts()
        ]
    if source.unique_ids:  # row numbers, which are known once every part has been read
        reads = [
            (batch.path, functools.partial(_numbered, batch, first_ids[batch.path]))
            for batch in spill_all("parse", reads, scratch)
        ]
    parts = [Part(p, functools.partial(_batches, read, by_path[p], options)) for p, read in reads]
    return dataclasses.replace(source, parts=parts, grid=grid)


def _with_redshift(mapping: Mapping) -> Mapping:
    clocks = CLOCKS if mapping.clock.has_cosmology else CLOCKS[2:]
    if mapping.redshift is None and not mapping.fields.keys() & clocks:
        raise SfhdaskError(
            f"{mapping.table.path} gives no redshift. Give --redshift, or --redshifts with one for "
            "each file, or map a column to redshift. If its rows are the steps of histories, map "
            "the SFR to sfr_full or sfr_main."
        )
    return mapping


def _rows(mapping: Mapping, wide: Wide | None, part: range) -> Iterator[Columns]:
    for rows in mapping.read(part):
        yield wide.histories(rows) if wide else rows


def _numbered(batch: Spilled, first_id: int) -> Iterator[Columns]:
    yield batch.load() | {"galaxy_id": first_id + batch.row_numbers}


def _batches(
    read: Callable[[], Iterator[Columns]], mapping: Mapping, options: TableOptions
) -> Iterator[Batch]:
    for rows in read():
        has_histories = bool(rows.keys() & TRACKS)
        if "snapshot" in rows and not has_histories:
            rows = select(rows, options.wants_snapshot(rows["snapshot"]))
        if mapping.redshift is not None:
            own = {kind: rows[kind] for kind in CLOCKS if kind in rows and kind in mapping.fields}
            mapping.clock.check_agrees(own, mapping.redshift, mapping.table.path)
            rows["redshift"] = np.broadcast_to(mapping.redshift, len(rows["galaxy_id"]))
        rows = {n: v for n, v in rows.items() if n == "redshift" or n not in (*CLOCKS, "dt")}
        population = {name: values for name, values in rows.items() if name not in TRACKS}
        is_population = "redshift" in rows and rows.keys() & PROPERTIES
        if is_population and not options.light_cone:
            _check_snapshots(rows["redshift"], mapping.table.path)
        yield Batch(
            population if is_population else None,
            rows if has_histories else None,
            HaloCounts() if options.light_cone else None,
        )


def _check_snapshots(redshift: np.ndarray, path: str) -> None:
    if len(np.unique(redshift[:: 1 + len(redshift) // 10_000])) > _MOST_REDSHIFTS:
        raise SfhdaskError(
            f"{path} has more than {_MOST_REDSHIFTS:,} different redshifts. If it is a light "
            "cone, give --light-cone. If it is one snapshot, give --redshift, and set the "
            "column aside with --column redshift=."
        )
