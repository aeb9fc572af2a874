"""Group catalogues: a Subhalo and a Group table, each split over a snapshot's chunks."""

import functools
from collections.abc import Collection, Iterator, Mapping
from dataclasses import astuple, dataclass
from itertools import count, takewhile
from pathlib import Path
from typing import Any

import numpy as np

from sfhdask.errors import SfhdaskError
from sfhdask.sources.ingest.files import listing
from sfhdask.sources.ingest.source import LEAVE_OUT, Batch, find_columns, row_ranges
from sfhdask.sources.readers.hdf5 import open_hdf5, read_rows
from sfhdask.sources.readers.tng.headers import Header
from sfhdask.sources.readers.tng.subhalos import LOW_RESOLUTION, Subhalos, particle_mass
from sfhdask.store.pieces import Columns
from sfhdask.store.scratch import Scratch, Spill, concatenate

_COUNTS = {"Subhalo": ("Nsubgroups", "Nsubhalos"), "Group": ("Ngroups",)}
_ZOOM_BUILDS = {"PLACEHIGHRESREGION", "REFINEMENT_HIGH_RES_GAS"}
_ZOOM_ROWS = 2**20


@dataclass(frozen=True)
class ChunkedTable:
    """One table, in chunks 0, 1, 2 and so on. An object's ID is its row."""

    name: str
    paths: list[str]
    starts: list[int]
    fields: list[str]

    @property
    def rows(self) -> int:
        return self.starts[-1]

    def read(self, names: Collection[str], start: int, stop: int) -> Columns:
        blocks = []
        for path, first, end in zip(self.paths, self.starts, self.starts[1:], strict=False):
            low, high = max(start, first) - first, min(stop, end) - first
            if low < high:  # a chunk without rows has no datasets either
                with open_hdf5(path) as file:
                    table = file[self.name]
                    blocks.append({name: read_rows(table, name, low, high) for name in names})
        return concatenate(blocks)


@dataclass(frozen=True)
class GroupCatalog:
    path: Path
    snapshot: int
    header: Header
    particle_mass: float | None
    subhalos: ChunkedTable
    groups: ChunkedTable
    is_whole: bool
    unplaced: int
    """Subhalos in chunks beyond a missing one."""

    def hosts(self, names: Collection[str], group: np.ndarray) -> tuple[Columns, np.ndarray]:
        """Fields of each subhalo's group, and whether that is in the chunks at hand."""
        group = group.astype(np.int64)
        found = (group >= 0) & (group < self.groups.rows)
        if self.is_whole and not found.all():
            raise SfhdaskError(
                f"A subhalo in {self.path} or its fellow chunks is in group {group[~found][0]}, "
                "which does not exist. The files are damaged, so fetch them again."
            )
        if not found.any():
            return {name: np.zeros(len(group), np.int64) for name in names}, found
        low, high = int(group[found].min()), int(group[found].max()) + 1
        table = self.groups.read(names, low, high)
        return {n: v.take(group - low, axis=0, mode="clip") for n, v in table.items()}, found


def read_population(
    catalog: GroupCatalog, subhalos: Subhalos, start: int, stop: int
) -> Iterator[Batch]:
    yield Batch(read_subhalos(catalog, subhalos, start, stop))


def read_subhalos(catalog: GroupCatalog, subhalos: Subhalos, start: int, stop: int) -> Columns:
    own, hosts, sources = catalog.subhalos.fields, catalog.groups.fields, subhalos.sources
    extra = find_columns(subhalos.options.columns, own + hosts, catalog.path)
    find_columns([sources["stellar_mass"], sources["sfr"], "SubhaloGrNr"], own, catalog.path)
    names = {*sources.values(), "SubhaloGrNr", "SubhaloFlag", *extra}
    rows = catalog.subhalos.read(names.intersection(own) | {"SubhaloMass"}, start, stop)
    of_hosts = names.intersection(hosts) | {sources["host_halo_mass"], "GroupFirstSub"}
    host_rows, found = catalog.hosts(of_hosts, rows["SubhaloGrNr"])
    rows |= host_rows
    ids = np.arange(start, stop)
    return (
        {"galaxy_id": ids, LEAVE_OUT + "in a group whose chunk is missing": ~found}
        | {"host_id": rows["GroupFirstSub"]}
        | subhalos.tracked(rows, found & (rows["GroupFirstSub"] == ids))
        | subhalos.further(rows, catalog.snapshot, ids, catalog.header.redshift)
        | {name: rows[name] for name in extra}
    )


def is_zoom(catalog: GroupCatalog, scratch: Scratch) -> bool:
    """Low-resolution particles mark a zoom run, whose halos are no fair sample of its box."""
    with open_hdf5(catalog.path) as file:
        if "Config" in file and _ZOOM_BUILDS & set(file["Config"].attrs):
            return True
    # A group also holds the particles that are bound to none of its subhalos.
    has_groups = "GroupMassType" in catalog.groups.fields
    table = catalog.groups if has_groups else catalog.subhalos
    if f"{table.name}MassType" not in table.fields:
        return False
    check = functools.partial(_has_low_resolution, table)
    return any(scratch.map("zoom", check, row_ranges(table.rows, _ZOOM_ROWS)))


def _has_low_resolution(table: ChunkedTable, rows: tuple[int, int], spill: Spill) -> bool:
    [masses] = table.read([f"{table.name}MassType"], *rows).values()
    return bool(masses[:, LOW_RESOLUTION].any())


def open_catalogs(
    chunks: Mapping[int, Mapping[int, Path]], allow_partial: bool, scratch: Scratch
) -> dict[int, GroupCatalog]:
    """Check every chunk of every snapshot. There can be tens of thousands, so workers do it."""
    snapshots = sorted(chunks)
    surveys = scratch.map("headers", _survey, [chunks[snapshot] for snapshot in snapshots])
    return {
        snapshot: _catalog(snapshot, chunks[snapshot], survey, allow_partial)
        for snapshot, survey in zip(snapshots, surveys, strict=True)
    }


def _survey(chunks: Mapping[int, Path], spill: Spill) -> dict[str, Any]:
    survey: dict[str, Any] = {"rows": [], "fields": {}, "particle_mass": None}
    for path in chunks.values():
        with open_hdf5(path) as file:
            attrs = file["Header"].attrs
            stems = {
                t: next((s for s in c if f"{s}_Total" in attrs), c[0]) for t, c in _COUNTS.items()
            }
            header = {
                "stated": astuple(Header.of(file)),
                "n_files": int(attrs["NumFiles"]),
                "totals": {table: int(attrs[f"{stem}_Total"]) for table, stem in stems.items()},
            }
            rows = {table: int(attrs[f"{stem}_ThisFile"]) for table, stem in stems.items()}
            for table in [t for t in rows if rows[t] and t not in survey["fields"]]:
                survey["fields"][table] = list(file[table])
                survey["particle_mass"] = survey["particle_mass"] or particle_mass(file[table])
        survey["rows"].append(rows)
        if survey.setdefault("header", header) != header:
            raise SfhdaskError(
                f"{path} and {next(iter(chunks.values()))} have different headers, so they are "
                "not chunks of one snapshot. Give the files of one run only."
            )
    return survey


def _catalog(
    snapshot: int, chunks: Mapping[int, Path], survey: dict[str, Any], allow_partial: bool
) -> GroupCatalog:
    header, path = Header(*survey["header"]["stated"]), next(iter(chunks.values()))
    n_files, totals = survey["header"]["n_files"], survey["header"]["totals"]
    missing = [number for number in range(n_files) if number not in chunks]
    if missing and missing[0] == 0:
        raise SfhdaskError(
            f"Found {n_files - len(missing)} of the {n_files} files of snapshot {snapshot} in "
            f"{path.parent}. Fetch chunk {listing(missing)}. A subhalo's ID and host are known "
            "only if all the chunks before it are there, from chunk 0 on."
        )
    if missing and not allow_partial:
        raise SfhdaskError(
            f"Found {n_files - len(missing)} of the {n_files} files of snapshot {snapshot} in "
            f"{path.parent}. Fetch chunk {listing(missing)}, or read what is there, with no "
            "volume, with --allow-partial."
        )
    rows = dict(zip(chunks, survey["rows"], strict=True))
    leading = list(takewhile(chunks.__contains__, count()))
    tables = {}
    for name, total in totals.items():
        starts = np.cumsum([0, *(rows[number][name] for number in leading)]).tolist()
        if starts[-1] > total or (starts[-1] < total and not missing):
            raise SfhdaskError(
                f"The chunks of snapshot {snapshot} in {path.parent} hold {starts[-1]:,} rows of "
                f"the {name} table, but their headers promise {total:,}. Fetch them again."
            )
        paths = [str(chunks[number]) for number in leading]
        tables[name] = ChunkedTable(name, paths, starts, survey["fields"].get(name, []))
    unplaced = sum(counts["Subhalo"] for counts in rows.values()) - tables["Subhalo"].rows
    return GroupCatalog(
        *(
            path,
            snapshot,
            header,
            survey["particle_mass"] and survey["particle_mass"] * header.mass,
        ),
        *(tables["Subhalo"], tables["Group"], not missing, unplaced),
    )
