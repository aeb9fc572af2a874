"""Plan the reading of a run: its population, and histories from trees or from star particles."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from sfhdask.catalog.time_grid import TimeGrid
from sfhdask.errors import SfhdaskError
from sfhdask.sources.ingest.source import Part, Reader, Source, row_ranges
from sfhdask.sources.particles import binning
from sfhdask.sources.particles.binning import Binning, step_edges
from sfhdask.sources.readers.tng.cutouts import Cutouts
from sfhdask.sources.readers.tng.files import PATTERN, Files, sort_out
from sfhdask.sources.readers.tng.groups import GroupCatalog, is_zoom, open_catalogs, read_population
from sfhdask.sources.readers.tng.headers import Header
from sfhdask.sources.readers.tng.snapshot import NEEDED, open_snapshot
from sfhdask.sources.readers.tng.subhalos import EXTRAS, Subhalos, TngOptions
from sfhdask.sources.readers.tng.sublink import TreeFiles, open_forest
from sfhdask.sources.simulation import Simulation, presets, simulation_for
from sfhdask.store.scratch import Scratch

_NO_HISTORIES = "histories need SubLink trees, or star particles from a snapshot or cutouts"


@dataclass(frozen=True)
class _Histories:
    parts: list[Part] = field(default_factory=list)
    grid: TimeGrid | None = None
    choices: dict[str, Any] = field(default_factory=dict)
    why_none: str = _NO_HISTORIES
    snapshot: int | None = None
    """The one whose population the parts hold as well."""


def _plan(paths: list[Path], options: TngOptions, scratch: Scratch) -> Source:
    files = _chosen(sort_out(paths, scratch), options)
    wanted = {s: chunks for s, chunks in files.groups.items() if options.wants_snapshot(s)}
    catalogs = open_catalogs(wanted, options.allow_partial, scratch)
    if not (catalogs or files.trees or files.cutouts):
        return Source([], simulation_for(options), no_histories="no group or tree file is selected")
    forest = open_forest(files.trees, options, scratch) if files.trees else None
    cutouts = Cutouts.open(files.cutouts) if files.cutouts else None
    header, simulation = _run(catalogs, forest, cutouts, options)
    read = {*catalogs, cutouts and cutouts.snapshot}
    supplements = {s: path for s, path in files.supplements.items() if s in read or forest}
    if not supplements:
        options.refuse("h2_model", because="no H2 supplement is among the inputs")
    subhalos = Subhalos(options, simulation.little_h, supplements, header)

    histories = _Histories()
    if forest and (options.wants("histories") or not catalogs):
        walk = forest.walk(subhalos, simulation, files.groups, catalogs, scratch)
        histories = _Histories(walk.parts(), walk.steps.grid, walk.meanings())
    elif cutouts:
        histories = _from_cutouts(cutouts, catalogs, subhalos, simulation)
    elif files.snapshots:
        histories = _from_snapshot(files, catalogs, subhalos, simulation, scratch)
    parts = [
        Part(catalog.path, functools.partial(read_population, catalog, subhalos, *rows))
        for snapshot, catalog in catalogs.items()
        if options.wants("population") and snapshot != histories.snapshot
        for rows in row_ranges(catalog.subhalos.rows)
    ]
    zoom = bool(catalogs) and is_zoom(catalogs[max(catalogs)], scratch)
    is_whole = bool(catalogs) and all(catalog.is_whole for catalog in catalogs.values())
    left_out = sum(catalog.unplaced for catalog in catalogs.values())
    return Source(
        parts + histories.parts,
        simulation,
        # Tree files do not say how many there are, so only a population can vouch for them.
        whole_box=is_whole and not zoom and options.wants("population"),
        grid=histories.grid,
        no_histories=histories.why_none,
        halo_mass_definition=options.halo_mass_definition,
        h2_includes_helium=False if supplements else None,
        choices=subhalos.meanings() | histories.choices | ({"zoom": True} if zoom else {}),
        extras=(*EXTRAS, *binning.EXTRAS),
        unique_ids=not cutouts and (forest is None or forest.has_unique_ids),
        unread={"after a missing chunk, where their IDs are unknown": left_out} if left_out else {},
    )


def _chosen(files: Files, options: TngOptions) -> Files:
    """With at most one source of histories: trees, cutouts or one snapshot."""
    snapshots = [snapshot for snapshot in files.snapshots if options.wants_snapshot(snapshot)]
    has_stars = bool(snapshots or files.cutouts) and options.wants("histories")
    kind = options.histories_from or ("particles" if _asks_for_stars(options) else "trees")
    if not has_stars or (files.trees and kind == "trees"):
        if kind == "particles" or not files.trees:
            options.refuse("histories_from", because="there are no such histories to read")
        options.refuse("edges", "time_steps", because="no star particles are read")
        if has_stars and not options.histories_from:
            raise SfhdaskError(
                f"The inputs hold both trees, such as {files.trees[0]}, and star particles. Say "
                "which give the histories: --histories-from trees or --histories-from particles."
            )
        return replace(files, snapshots={}, cutouts=[])
    if options.histories_from == "trees":
        options.refuse("histories_from", because="no trees are among the inputs")
    if not snapshots:
        return replace(files, trees=[], snapshots={})
    chunks = files.snapshots[last := max(snapshots)]
    if last not in files.groups:
        raise SfhdaskError(
            f"{next(iter(chunks.values()))} does not say which galaxy each star is in. Give the "
            f"group catalogue of snapshot {last} as well, or end earlier with --snapshots."
        )
    return replace(files, trees=[], cutouts=[], snapshots={last: chunks})  # it has every cutout


def _asks_for_stars(options: TngOptions) -> bool:
    return bool(options.model_fields_set & {"edges", "time_steps"})


def _run(
    catalogs: Mapping[int, GroupCatalog],
    forest: TreeFiles | None,
    cutouts: Cutouts | None,
    options: TngOptions,
) -> tuple[Header | None, Simulation]:
    """A header of the run, if any file has one, and the simulation."""
    headers = {catalog.path: catalog.header for catalog in catalogs.values()}
    headers |= {cutouts.paths[0]: cutouts.header} if cutouts else {}
    in_files: dict[str, Any] = {}
    for path, own in headers.items():
        stated = own.run | {"units": (own.length, own.mass, own.velocity)}
        if any(v is not None and in_files.setdefault(key, v) != v for key, v in stated.items()):
            raise SfhdaskError(
                f"{next(iter(headers))} and {path} differ in their cosmology, box or units. Give "
                "the files of one run only."
            )
    in_files.pop("units", None)
    header = next(iter(headers.values()), None)
    masses = [c.particle_mass for c in (*catalogs.values(), cutouts) if c and c.particle_mass]
    in_trees = (
        forest and forest.particle_mass and forest.particle_mass * (header.mass if header else 1)
    )
    in_files["particle_mass"] = masses[-1] if masses else in_trees
    if header and header.name in presets() and not options.simulation:
        options = options.model_copy(update={"simulation": header.name})
    return header, simulation_for(options, in_files)


def _binning(header: Header, simulation: Simulation, options: TngOptions) -> Binning:
    return Binning(
        step_edges(options, float(simulation.age(header.redshift))), simulation.cosmology
    )


def _from_cutouts(
    cutouts: Cutouts,
    catalogs: Mapping[int, GroupCatalog],
    subhalos: Subhalos,
    simulation: Simulation,
) -> _Histories:
    options, catalog = subhalos.options, catalogs.get(cutouts.snapshot)
    if not options.wants_snapshot(cutouts.snapshot):
        return _Histories(why_none=f"the cutouts are of snapshot {cutouts.snapshot}")
    if not catalogs:
        of_subhalos = "aperture", "metallicity", "halo_mass_definition", "columns", "keep_flagged"
        options.refuse(*of_subhalos, because="cutouts come without their group catalogue")
    steps = _binning(cutouts.header, simulation, options)
    return _Histories(
        cutouts.parts(subhalos, steps, catalog), steps.grid, {"histories_from": "particles"}
    )


def _from_snapshot(
    files: Files,
    catalogs: Mapping[int, GroupCatalog],
    subhalos: Subhalos,
    simulation: Simulation,
    scratch: Scratch,
) -> _Histories:
    [(number, chunks)], options = files.snapshots.items(), subhalos.options
    snapshot = open_snapshot(chunks, catalogs[number], options.allow_partial, scratch)
    if snapshot is None:
        why = f"{next(iter(chunks.values()))} has no stars with {' and '.join(NEEDED.values())}"
        options.refuse("histories_from", "edges", "time_steps", because=why)
        return _Histories(why_none=why)
    steps = _binning(snapshot.catalog.header, simulation, options)
    parts = snapshot.parts(subhalos, steps, scratch)
    return _Histories(parts, steps.grid, {"histories_from": "particles"}, snapshot=number)


READER = Reader(
    "IllustrisTNG, Illustris or CAMELS: group catalogues, SubLink trees and star particles.",
    TngOptions,
    _plan,
    pattern=PATTERN,
)
