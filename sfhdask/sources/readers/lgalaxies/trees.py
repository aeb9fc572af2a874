"""GALAXYTREE files: every galaxy at every snapshot, with depth-first links."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from sfhdask.sources.ingest.source import Batch, Part, Source, row_ranges
from sfhdask.sources.ingest.trees import Links, are_disjoint, tree_batch, unmarked_disruptions
from sfhdask.sources.readers.lgalaxies import fields
from sfhdask.sources.readers.lgalaxies.layouts import layouts_for
from sfhdask.sources.readers.lgalaxies.options import LGalaxiesOptions
from sfhdask.sources.readers.record_layouts import Layout, matching_layout
from sfhdask.sources.readers.records import (
    RecordFile,
    covers_box,
    header_integers,
    other_simulation,
    truncated,
)
from sfhdask.sources.simulation import Simulation, Steps
from sfhdask.store.pieces import Columns

_LINKS = ("GalID", "SnapNum", "LastProgGal", "MainLeafId", "DescendantGal")


def is_tree_file(path: Path) -> bool:
    """A snapshot file of one tree also starts with 1, but then gives the same count twice."""
    n_trees, size = header_integers(path, 2)
    if n_trees != 1 or size == 0:
        return False
    return "galtree" in path.name.lower() or header_integers(path, 3)[2] != size


def plan_trees(paths: list[Path], options: LGalaxiesOptions, simulation: Simulation) -> Source:
    options.refuse("sfh_bins", "recycle_fraction", because="tree files hold rates, not SFH bins")
    if options.disrupted and not options.wants("histories"):
        options.refuse("disrupted", because="no histories are written")
    steps = simulation.steps(*options.snapshot_range)
    layouts = functools.cache(functools.partial(layouts_for, given=options.layout, trees=True))
    files = [_open(path, layouts(path.parent)) for path in paths]
    needed = [*_LINKS]
    if options.wants("histories") and not options.disrupted:
        if "DisruptOn" not in files[0].layout:
            raise unmarked_disruptions(files[0].path, "DisruptOn")
        needed.append("DisruptOn")
    extra = fields.check_files(files, needed, options.columns)
    names = {*fields.used_fields(files[0].layout.names), *needed, *extra}
    names |= {"FOFCentralGal"}.intersection(files[0].layout.names)
    parts, spans = [], []
    for file in [file for file in files if file.rows]:
        start = file.sample("GalID", "SnapNum", "Redshift", "FileTreeNr")
        _check_redshifts(file, start, simulation)
        trees = _Trees(file, names, extra, _id_offset(start), simulation, steps, options)
        if np.all(np.diff(start["GalID"]) > 0):
            parts += [
                Part(file.path, functools.partial(trees.read, *r)) for r in row_ranges(file.rows)
            ]
            last = file.read(["GalID"], file.rows - 1, file.rows)["GalID"][0]
            spans.append((start["GalID"][0] + trees.id_offset, last + trees.id_offset))
        else:
            parts.append(Part(file.path, trees.read_unordered))
            spans += [(0, np.inf)] * 2
    return Source(
        parts,
        simulation,
        whole_box=covers_box([(f.path, f.number, 0) for f in files], simulation, options),
        grid=steps.grid,
        halo_mass_definition=fields.HALO_MASS_DEFINITION,
        h2_includes_helium=fields.h2_includes_helium(files[0].layout.names),
        choices=fields.meanings(names) | {"snapshots": f"{steps.first}:{steps.last}"},
        unique_ids=are_disjoint(spans),
    )


def _open(path: Path, layouts: list[Layout]) -> RecordFile:
    _, size, rows = header_integers(path, 3)
    if size < 12 or rows < 0 or path.stat().st_size != size * (rows + 1):
        promised = f"{rows:,} records of {size:,} bytes"
        raise truncated(path, f"its header promises {promised}, and it has {path.stat().st_size:,}")
    return RecordFile(path, size, rows, matching_layout(layouts, size, path))


def _check_redshifts(file: RecordFile, rows: Columns, simulation: Simulation) -> None:
    file.sample("Type")
    redshifts = simulation.redshifts
    if not 0 <= rows["SnapNum"].min() <= rows["SnapNum"].max() < 10_000:
        raise file.misread("SnapNum is not a snapshot number")
    if rows["SnapNum"].max() >= len(redshifts):
        raise other_simulation(file.path, simulation)
    expected = redshifts[rows["SnapNum"]]
    if not np.allclose(1 + rows.get("Redshift", expected), 1 + expected, rtol=1e-3):
        raise other_simulation(file.path, simulation)


def _id_offset(rows: Columns) -> int:
    """A build with CONTINUOUS_TREES numbers each file from 0, so the file's own offset is added."""
    first_tree = int(rows.get("FileTreeNr", [0])[0])
    return first_tree if rows["GalID"][0] < first_tree else 0


@dataclass(frozen=True)
class _Trees:
    file: RecordFile
    names: set[str]
    extra: list[str]
    id_offset: int
    simulation: Simulation
    steps: Steps
    options: LGalaxiesOptions

    def read(self, start: int, stop: int) -> Iterator[Batch]:
        yield self._batch(functools.partial(self.file.read, self.names), start, stop)

    def read_unordered(self) -> Iterator[Batch]:
        """Without REORDER_ON_DISK a 2020 build shuffles each tree, so rows are fetched by ID."""
        order = np.argsort(self.file.read(["GalID"], 0, self.file.rows)["GalID"])
        records = np.memmap(self.file.path, self.file.layout.dtype, "r", self.file.offset)

        def fetch(start: int, stop: int) -> Columns:
            return {name: records[name][order[start:stop]] for name in self.names}

        for start, stop in row_ranges(self.file.rows):
            yield self._batch(fetch, start, stop)

    def _batch(self, fetch: Callable[[int, int], Columns], start: int, stop: int) -> Batch:
        def block(start: int, stop: int) -> tuple[Links, Columns]:
            return self._decode(fetch(start, stop))

        return tree_batch(
            block,
            range(start, stop),
            self.file.rows,
            self.steps,
            self.options,
            path=self.file.path,
            instantaneous=False,
            present=self.simulation.present_snapshot,
        )

    def _decode(self, rows: Columns) -> tuple[Links, Columns]:
        ids, snapshot, redshifts = rows["GalID"], rows["SnapNum"], self.simulation.redshifts
        if snapshot.min() < 0 or snapshot.max() >= len(redshifts):
            raise self.file.misread("SnapNum is not one of the simulation's snapshots")
        pruned = (
            rows["DisruptOn"] == 1 if "DisruptOn" in rows and not self.options.disrupted else None
        )
        columns = {"galaxy_id": ids + self.id_offset, "redshift": redshifts[snapshot]}
        columns |= fields.galaxies(rows, self.simulation.little_h)
        if "FOFCentralGal" in rows:
            columns["host_id"] = rows["FOFCentralGal"] + self.id_offset
        links = Links(*(rows[name] for name in _LINKS), pruned=pruned)  # type: ignore[misc]
        return links, columns | {name: rows[name] for name in self.extra}
