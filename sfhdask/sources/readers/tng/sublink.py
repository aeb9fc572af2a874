"""SubLink trees: a run's tree_extended files, or single subhalos' files from the web service."""

import functools
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from sfhdask.catalog.halo_counts import HaloCounts
from sfhdask.errors import SfhdaskError
from sfhdask.sources.ingest.files import listing
from sfhdask.sources.ingest.source import Batch, Part, find_columns, row_ranges
from sfhdask.sources.ingest.trees import Links, are_disjoint, broken_link, tree_batch
from sfhdask.sources.readers.hdf5 import open_hdf5, read_rows
from sfhdask.sources.readers.tng.files import CUTOUTS_PER_PART, Chunks
from sfhdask.sources.readers.tng.groups import GroupCatalog
from sfhdask.sources.readers.tng.subhalos import Subhalos, TngOptions, particle_mass
from sfhdask.sources.readers.tng.timeline import Timeline, timeline_of
from sfhdask.sources.simulation import Simulation, Steps
from sfhdask.store.pieces import Columns, Piece, read_piece
from sfhdask.store.scratch import Scratch, Spill, concatenate

_RUN_FILE = re.compile(r"tree_extended(?:\.([0-9]+))?\.hdf5", re.I)
_LINKS = ("SubhaloID", "SnapNum", "LastProgenitorID", "MainLeafProgenitorID", "DescendantID")
_CENTRAL, _FLAGGED, _HOST_FOUND = 1, 2, 4


@dataclass(frozen=True)
class TreeFile:
    """The counts are those of the first row's main branch and of all its progenitors."""

    path: Path
    rows: int
    first_id: int = 0
    last_id: int = -1
    snapshot: int = 0
    main_rows: int = 0
    full_rows: int = 0


@dataclass(frozen=True)
class TreeFiles:
    files: list[TreeFile]
    fields: list[str]
    particle_mass: float | None
    is_cutouts: bool
    """Each file is one subhalo's tree, so together they are no population."""

    @property
    def has_unique_ids(self) -> bool:
        return are_disjoint([(file.first_id, file.last_id) for file in self.files])

    def walk(
        self,
        subhalos: Subhalos,
        simulation: Simulation,
        groups: Mapping[int, Chunks],
        catalogs: Mapping[int, GroupCatalog],
        scratch: Scratch,
    ) -> Walk:
        options, path = subhalos.options, self.files[0].path
        first, last = options.snapshot_range
        if self.is_cutouts and last is None:
            last = min(file.snapshot for file in self.files)
        in_trees = functools.partial(self._snapshots, scratch) if options.scale_factors else None
        timeline = timeline_of(simulation, groups, in_trees)
        roots = timeline.positions(np.array([file.snapshot for file in self.files]), path)
        steps = timeline.steps(first, last)
        final = int(timeline.numbers[steps.last])
        present: int | None = timeline.simulation.present_snapshot
        if self.is_cutouts and roots.min() < timeline.simulation.present_snapshot:
            present = None
        sources = subhalos.sources
        tracked = [sources[n] for n in ("stellar_mass", "sfr", "halo_mass", "host_halo_mass")]
        central = "GroupFirstSub" if "GroupFirstSub" in self.fields else "FirstSubhaloInFOFGroupID"
        needed = find_columns([*_LINKS, "SubfindID", central, *tracked], self.fields, path)
        extra = find_columns(options.columns, self.fields, path)
        names = {*needed, *extra} | {
            *sources.values(),
            "SubhaloFlag",
            "FirstSubhaloInFOFGroupID",
        }.intersection(self.fields)
        status = None
        if final in catalogs and not {"SubhaloFlag", "GroupFirstSub"} <= names:
            [status] = scratch.map("flags", _spill_status, [catalogs[final]])
        if catalogs or self.is_cutouts:
            options = options.model_copy(update={"only": "histories"})
            supplements = {s: path for s, path in subhalos.supplements.items() if s == final}
            subhalos = replace(subhalos, supplements=supplements)
        is_full = not self.is_cutouts or all(f.rows == f.full_rows for f in self.files)
        decoder = _Decoder(
            subhalos, timeline, steps, present, options, names, extra, status, is_full
        )
        return Walk(self, steps, decoder)

    def _snapshots(self, scratch: Scratch) -> set[int]:
        return set().union(*scratch.map("numbers", _snapshot_numbers, self.files))


@dataclass(frozen=True)
class Walk:
    forest: TreeFiles
    steps: Steps
    decoder: _Decoder

    def parts(self) -> list[Part]:
        files, decoder = self.forest.files, self.decoder
        if self.forest.is_cutouts:
            runs = [files[a:b] for a, b in row_ranges(len(files), CUTOUTS_PER_PART)]
            return [Part(r[0].path, functools.partial(decoder.read_cutouts, r)) for r in runs]
        return [
            Part(file.path, functools.partial(decoder.read, file.path, file.rows, range(*rows)))
            for file in files
            for rows in row_ranges(file.rows)
        ]

    def meanings(self) -> dict[str, Any]:
        names, is_joined = self.decoder.names, self.decoder.status is not None
        first, last = self.decoder.timeline.numbers[[self.steps.first, self.steps.last]]
        return {
            "histories_from": "trees",
            "snapshots": f"{first}:{last}",
            "tree_centrals": "GroupFirstSub" if "GroupFirstSub" in names else "SubLink's",
            "tree_flags": "SubhaloFlag" if "SubhaloFlag" in names or is_joined else "unknown",
        }


def open_forest(paths: list[Path], options: TngOptions, scratch: Scratch) -> TreeFiles:
    of_run = [match for path in paths if (match := _RUN_FILE.search(path.name))]
    if of_run:
        _check_numbers(paths, [match[1] for match in of_run], options.allow_partial)
    runs = [paths[a:b] for a, b in row_ranges(len(paths), CUTOUTS_PER_PART)]
    surveys = [survey for run in scratch.map("trees", _survey, runs) for survey in run]
    files = [TreeFile(path, *s) for path, s in zip(paths, surveys, strict=True) if s[0]]
    if not files:
        raise SfhdaskError(f"{paths[0]} holds no trees. Fetch it again.")
    with open_hdf5(files[0].path) as file:
        fields, mass = list(file), particle_mass(file)
    with open_hdf5(files[-1].path) as file:
        other_mass = particle_mass(file)
    if mass and other_mass and not np.isclose(mass, other_mass, rtol=0.01):
        raise SfhdaskError(
            f"{files[0].path} and {files[-1].path} have different particle masses, so they are "
            "from different simulations. Ingest them separately."
        )
    for cutout in [] if of_run else files:
        if cutout.rows not in (cutout.main_rows, cutout.full_rows):
            raise SfhdaskError(
                f"{cutout.path} is neither one subhalo's main progenitor branch nor its whole "
                "tree. Fetch one of those or, if it is a run's, name it tree_extended.N.hdf5."
            )
    return TreeFiles(files, fields, mass, is_cutouts=not of_run)


def _check_numbers(paths: list[Path], numbers: list[str | None], allow_partial: bool) -> None:
    found = {int(number) for number in numbers if number is not None}
    if len(paths) > 1 and len(found) < len(paths):
        raise SfhdaskError(
            f"The tree files {listing(paths, 3)} are not one numbered set, so galaxies would be "
            "duplicates. Give just one set, such as the folder SubLink or SubLink_gal."
        )
    missing = [number for number in range(max(found, default=0)) if number not in found]
    if missing and not allow_partial:
        raise SfhdaskError(
            f"Found {len(found)} of at least {max(found) + 1} tree files in {paths[0].parent}. "
            f"Fetch file {listing(missing)}, or read what is there with --allow-partial."
        )


def _survey(paths: Sequence[Path], spill: Spill) -> list[list[int]]:
    """The fields of each file's ``TreeFile``."""
    surveys = []
    for path in paths:
        with open_hdf5(path) as file:
            if "FirstProgenitor" in file or "Tree0" in file:
                raise SfhdaskError(
                    f"{path} is an LHaloTree file, which is not read. Fetch the SubLink tree or "
                    "branch instead: sublink/mpb.hdf5 in the web service."
                )
            if "SubhaloID" not in file:
                raise SfhdaskError(
                    f"{path} is no SubLink tree or cutout, and is not named like a group catalogue "
                    "(fof_subhalo_tab_099.0.hdf5), a snapshot (snap_099.0.hdf5) or an H2 "
                    "supplement (hih2_galaxy_099.hdf5). Restore its name, or leave it out."
                )
            if not (rows := len(file["SubhaloID"])):
                surveys.append([0])
                continue
            own, snapshot, last, leaf = (int(read_rows(file, n, 0, 1)[0]) for n in _LINKS[:4])
            last_id = int(read_rows(file, "SubhaloID", rows - 1, rows)[0])
        surveys.append([rows, own, last_id, snapshot, leaf - own + 1, last - own + 1])
    return surveys


def _snapshot_numbers(tree: TreeFile, spill: Spill) -> list[int]:
    with open_hdf5(tree.path) as file:
        blocks = (read_rows(file, "SnapNum", *rows) for rows in row_ranges(tree.rows))
        return sorted({number for block in blocks for number in np.unique(block).tolist()})


def _spill_status(catalog: GroupCatalog, spill: Spill) -> Piece:
    """What trees may lack, as bits for each subhalo. The last entry is for those not at hand."""
    status = np.zeros(catalog.subhalos.rows, np.uint8)
    names = {"SubhaloGrNr", "SubhaloFlag"}.intersection(catalog.subhalos.fields)
    for start, stop in row_ranges(len(status)):
        rows = catalog.subhalos.read(names, start, stop)
        hosts, found = catalog.hosts(["GroupFirstSub"], rows["SubhaloGrNr"])
        is_central = hosts["GroupFirstSub"] == np.arange(start, stop)
        is_flagged = rows.get("SubhaloFlag", 1) == 0
        status[start:stop] = _CENTRAL * is_central + _FLAGGED * is_flagged + _HOST_FOUND * found
    return spill.write({"status": np.append(status, np.uint8(0))})


@dataclass(frozen=True)
class _Decoder:
    subhalos: Subhalos
    timeline: Timeline
    steps: Steps
    present: int | None
    """The position of z = 0 in the timeline, if the trees reach it."""
    options: TngOptions
    names: set[str]
    extra: list[str]
    status: Piece | None
    is_full: bool

    def read(self, path: Path, n_rows: int, own: range) -> Iterator[Batch]:
        with open_hdf5(path) as file:

            def block(start: int, stop: int) -> tuple[Links, Columns]:
                rows = {name: read_rows(file, name, start, stop) for name in self.names}
                return self._decode(rows, path)

            batch = tree_batch(
                block,
                own,
                n_rows,
                self.steps,
                self.options,
                path=path,
                instantaneous=True,
                present=self.present,
            )
        yield batch

    def read_cutouts(self, files: Sequence[TreeFile]) -> Iterator[Batch]:
        histories = []
        for file in files:
            rows = file.rows if self.is_full else file.main_rows
            [batch] = self.read(file.path, rows, range(rows))
            assert batch.histories is not None
            if not len(batch.histories["galaxy_id"]):
                raise SfhdaskError(
                    f"{file.path} has no subhalo at snapshot "
                    f"{self.timeline.numbers[self.steps.last]}, where the histories end. Choose "
                    "another end with --snapshots, or leave the file out."
                )
            histories.append(batch.histories)
        joined = concatenate(histories)
        if not self.is_full:
            del joined["sfr_full"]
        yield Batch(histories=joined, halos=HaloCounts())

    def _decode(self, rows: Columns, path: Path) -> tuple[Links, Columns]:
        ids, snapshot, subfind_id = rows["SubhaloID"], rows["SnapNum"], rows["SubfindID"]
        if snapshot.min() < 0:
            raise broken_link(path, f"a row has the snapshot number {snapshot.min()}")
        position = self.timeline.positions(snapshot, path)
        redshift = self.timeline.simulation.redshifts[position]
        if "GroupFirstSub" in rows:
            is_central = rows["GroupFirstSub"] == subfind_id
        else:
            is_central = rows["FirstSubhaloInFOFGroupID"] == ids
        if self.status:
            final = np.flatnonzero(position == self.steps.last)
            status = read_piece(self.status)["status"].take(subfind_id[final], mode="clip")
            is_central[final] = np.where(status & _HOST_FOUND, status & _CENTRAL, is_central[final])
            rows.setdefault("SubhaloFlag", np.ones(len(ids), bool))[
                final[status & _FLAGGED > 0]
            ] = False
        if not self.is_full:
            rows["LastProgenitorID"] = rows["MainLeafProgenitorID"]
        columns = (
            {"galaxy_id": ids}
            | self.subhalos.tracked(rows, is_central)
            | self.subhalos.further(rows, snapshot, subfind_id, redshift)
            | {name: rows[name] for name in self.extra}
        )
        if "FirstSubhaloInFOFGroupID" in rows:
            # SubLink's first subhalo may be one that Subfind calls a satellite.
            first = rows["FirstSubhaloInFOFGroupID"]
            columns["host_id"] = np.where(first == ids, -1, first)
        return Links(ids, position, *(rows[name] for name in _LINKS[2:])), columns
