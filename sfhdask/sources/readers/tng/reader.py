"""IllustrisTNG, Illustris and CAMELS: group catalogues, SubLink trees and the H2 supplement."""

import functools
import math
import re
from collections.abc import Mapping
from pathlib import Path

from sfhdask.errors import SfhdaskError
from sfhdask.sources.ingest.source import Part, Reader, Source, row_ranges
from sfhdask.sources.readers.records import other_simulation
from sfhdask.sources.readers.tng.groups import GroupCatalog, open_catalogs, read_population
from sfhdask.sources.readers.tng.subhalos import EXTRAS, Subhalos, TngOptions
from sfhdask.sources.readers.tng.sublink import TreeFiles, open_forest
from sfhdask.sources.simulation import Simulation, simulation_for
from sfhdask.store.scratch import Scratch

_GROUPS = r"(?:fof_subhalo_tab_|groups_|groupcat-)([0-9]+)(?:\.([0-9]+))?\.hdf5"
_SUPPLEMENT = r"hih2_galaxy_([0-9]+)\.hdf5"
_TREES = r"(tree_extended(\.[0-9]+)?|(sublink|mpb).*|.*mpb)\.hdf5"


def _plan(files: list[Path], options: TngOptions, scratch: Scratch) -> Source:
    chunks, supplements, tree_files = _sort_out(files)
    wanted = {snapshot: c for snapshot, c in chunks.items() if options.wants_snapshot(snapshot)}
    catalogs = open_catalogs(wanted, options.allow_partial, scratch)
    if not catalogs and not tree_files:
        return Source([], simulation_for(options), no_histories="no group or tree file is selected")
    forest = open_forest(tree_files, options, scratch) if tree_files else None
    simulation = _simulation(catalogs, forest, options)
    supplements = {s: path for s, path in supplements.items() if s in catalogs or forest}
    if not supplements:
        options.refuse("h2_model", because="no H2 supplement is among the inputs")
    subhalos = Subhalos(options, simulation.little_h, supplements)
    parts: list[Part] = []
    choices, grid, left_out = subhalos.meanings(), None, 0
    if options.wants("population"):
        for catalog in catalogs.values():
            read = functools.partial(read_population, catalog, subhalos)
            ranges = row_ranges(catalog.subhalos.rows)
            parts += [Part(catalog.path, functools.partial(read, *rows)) for rows in ranges]
            left_out += catalog.unplaced
    if forest and (options.wants("histories") or not catalogs):
        walk = forest.walk(subhalos, simulation, catalogs, scratch)
        parts, choices, grid = parts + walk.parts(), choices | walk.meanings(), walk.steps.grid
    is_whole = bool(catalogs) and all(catalog.is_whole for catalog in catalogs.values())
    return Source(
        parts,
        simulation,
        # Tree files do not say how many there are, so only a population can vouch for them.
        whole_box=is_whole and options.wants("population"),
        grid=grid,
        no_histories="histories need SubLink tree or branch files",
        halo_mass_definition=options.halo_mass_definition,
        choices=choices,
        extras=EXTRAS,
        unique_ids=forest is None or forest.has_unique_ids,
        unread={"after a missing chunk, where their IDs are unknown": left_out} if left_out else {},
    )


def _sort_out(files: list[Path]) -> tuple[dict[int, dict[int, Path]], dict[int, Path], list[Path]]:
    """Group chunks by snapshot and number, supplements by snapshot, and tree files."""
    chunks: dict[int, dict[int, Path]] = {}
    supplements: dict[int, Path] = {}
    trees = []
    for file in files:
        if match := re.search(_GROUPS, file.name, re.I):
            earlier = chunks.setdefault(int(match[1]), {}).setdefault(int(match[2] or 0), file)
        elif match := re.search(_SUPPLEMENT, file.name, re.I):
            earlier = supplements.setdefault(int(match[1]), file)
        else:
            trees.append(earlier := file)
        if earlier != file:
            raise SfhdaskError(
                f"{earlier} and {file} are the same part of a snapshot, so their galaxies would "
                "be duplicates. Give the files of one run only."
            )
    return chunks, supplements, trees


def _simulation(
    catalogs: Mapping[int, GroupCatalog], forest: TreeFiles | None, options: TngOptions
) -> Simulation:
    """Snapshot times in the group catalogues' headers take the place of a preset's."""
    first = next(iter(catalogs.values()), None)
    in_files = {"particle_mass": forest and forest.particle_mass}
    for catalog in catalogs.values():
        if first and catalog.header != first.header:
            raise SfhdaskError(
                f"{first.path} and {catalog.path} differ in their cosmology or box. Give the files "
                "of one run only."
            )
        in_files |= catalog.header
        in_files["particle_mass"] = catalog.particle_mass or in_files["particle_mass"]
    simulation = simulation_for(options, in_files)
    if forest is None:
        return simulation
    times = dict(enumerate(simulation.scale_factors or ()))
    for snapshot, catalog in catalogs.items():
        if not math.isclose(times.get(snapshot, catalog.time), catalog.time, rel_tol=0.01):
            raise other_simulation(catalog.path, simulation)
        times[snapshot] = catalog.time
    if not times or len(times) <= max(times):
        return simulation
    return simulation.model_copy(update={"scale_factors": tuple(times[s] for s in sorted(times))})


READER = Reader(
    "IllustrisTNG, Illustris or CAMELS group catalogues, SubLink trees and branches.",
    TngOptions,
    _plan,
    pattern=f"{_GROUPS}|{_SUPPLEMENT}|{_TREES}",
)
