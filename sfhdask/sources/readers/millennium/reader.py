"""Galaxy tables from the Millennium database, as CSV dumps in any row order."""

import functools
from collections.abc import Collection
from pathlib import Path

from pydantic import Field

from sfhdask.catalog.schema import POSITIONS, VELOCITIES
from sfhdask.errors import SfhdaskError
from sfhdask.sources.ingest.source import Part, Reader, Source
from sfhdask.sources.ingest.trees import unmarked_disruptions
from sfhdask.sources.readers.millennium.dump import Dump
from sfhdask.sources.readers.millennium.forest import LINKS, SortedDump, spill_sorted
from sfhdask.sources.simulation import Simulation, Steps, simulation_for
from sfhdask.sources.tables.clock import Clock
from sfhdask.sources.tables.mapping import MAPPABLE as TABLE_VARIABLES
from sfhdask.sources.tables.mapping import Mapping, common_fields, extra_variables, map_columns
from sfhdask.sources.tables.options import FileOptions
from sfhdask.store.scratch import Scratch
from sfhdask.variables import Schema

MAPPABLE = Schema(*(v for v in TABLE_VARIABLES.values() if v.dims == ("galaxy",)), *LINKS.values())

_MASS = "1e10 Msun/h"
_COLUMNS: dict[str, tuple[str, str | None]] = {
    "galaxy_id": ("galaxyId", None),
    "snapshot": ("snapnum", None),
    "redshift": ("redshift", None),
    "is_satellite": ("type", None),
    "stellar_mass": ("stellarMass", _MASS),
    "halo_mass": ("mvir", _MASS),
    "host_halo_mass": ("centralMvir", _MASS),
    "cold_gas_mass": ("coldGas", _MASS),
    "gas_metal_mass": ("metalsColdGas", _MASS),
    "sfr": ("sfr", "Msun/yr"),
    "halo_vmax": ("vmax", "km/s"),
    "host_id": ("fofCentralId", None),
    **{name: (name[-1], "Mpc/h") for name in POSITIONS},
    **{name: (f"vel{name[-1].upper()}", "km/s") for name in VELOCITIES},
    "last_progenitor": ("lastProgenitorId", None),
    "main_leaf": ("mainLeafId", None),
    "descendant": ("descendantId", None),
    "is_disrupted": ("disruptionOn", None),
}


class MillenniumOptions(FileOptions):
    main_only: bool = Field(False, description="The dump holds main branches alone.")
    disrupted: bool = Field(False, description="Count disrupted satellites in full histories.")


def _plan(files: list[Path], options: MillenniumOptions, scratch: Scratch) -> Source:
    options.refuse("table", because="a dump holds just one table")
    dumps = [Dump(path, [name for name, _ in _COLUMNS.values()], options) for path in files]
    for dump in dumps:
        _check_columns(dump, options)
    simulation = simulation_for(options)
    mappings = [_mapping(dump, options, simulation) for dump in dumps]
    fields = common_fields(mappings)
    if simulation.scale_factors and options.snapshot_range[1] is None:
        up_to_now = f"{options.snapshot_range[0]}:{simulation.present_snapshot}"
        options = options.model_copy(update={"snapshots": up_to_now})
    reads = [(mapping, part) for mapping in mappings for part in mapping.parts()]
    present = _later_present(fields.keys(), simulation, options)
    spilled = scratch.map("parse", functools.partial(spill_sorted, options, present), reads)
    pieces = [(m.table.path, p) for (m, _), ps in zip(reads, spilled, strict=True) for p in ps]
    snapshots = sorted({snapshot for _, piece in pieces for snapshot in piece["snapshots"]})
    steps, why_not = _steps(fields.keys(), snapshots, simulation, options)
    if not steps:
        options.refuse("main_only", because="no histories are written")
    is_full = steps is not None and "last_progenitor" in fields
    if options.disrupted and not is_full:
        options.refuse("disrupted", because="no full histories are written")
    if is_full and not options.disrupted and "is_disrupted" not in fields:
        raise unmarked_disruptions(files[0], "disruptionOn")
    reaches_present = any(piece["reaches_present"] for _, piece in pieces)
    forest = SortedDump.of(pieces, steps, present if reaches_present else None, options)
    return Source(
        [Part(forest.label, functools.partial(forest, i)) for i in range(forest.n_ranges)],
        simulation,
        whole_box=options.covers_box,
        grid=steps.grid if steps else None,
        no_histories=why_not,
        halo_mass_definition="200c",
        extras=extra_variables(fields, MAPPABLE),
        unique_ids=True,
    )


def _later_present(
    fields: Collection[str], simulation: Simulation, options: MillenniumOptions
) -> int | None:
    """The snapshot of z = 0, if histories end before it and their descendants can be told."""
    last = options.snapshot_range[1]
    if last is None or not simulation.scale_factors or not options.wants("histories"):
        return None
    is_linked = "main_leaf" in fields and ("last_progenitor" in fields or options.main_only)
    return simulation.present_snapshot if is_linked and last < simulation.present_snapshot else None


def _check_columns(dump: Dump, options: MillenniumOptions) -> None:
    def lacks(name: str) -> bool:
        return not dump.find(options.column.get(name, _COLUMNS[name][0]))

    missing = [_COLUMNS[name][0] for name in ("galaxy_id", "snapshot") if lacks(name)]
    if lacks("stellar_mass") and lacks("sfr"):
        missing += ["stellarMass", "sfr"]
    if missing:
        kind = "a table of halos" if dump.find("haloId") and lacks("galaxy_id") else "a dump"
        raise SfhdaskError(
            f"{dump.path} is {kind} without the columns {', '.join(missing)}. Query a galaxy "
            f"table for {', '.join(name for name, _ in _COLUMNS.values())}, or map other names "
            "with --column."
        )


def _mapping(dump: Dump, options: MillenniumOptions, simulation: Simulation) -> Mapping:
    defaults = dict(_COLUMNS)
    if options.main_only:
        del defaults["last_progenitor"]
    if options.disrupted:
        del defaults["is_disrupted"]
        if "is_disrupted" in options.column:
            options.refuse("disrupted", because="--column maps is_disrupted, which leaves them out")
    fields = map_columns(dump, options, simulation.little_h, defaults, MAPPABLE)
    if "cold_gas_mass" not in fields:
        fields.pop("gas_metal_mass", None)
    return Mapping(dump, fields, Clock(simulation), missing=options.missing_numbers)


def _steps(
    fields: Collection[str],
    snapshots: list[int],
    simulation: Simulation,
    options: MillenniumOptions,
) -> tuple[Steps | None, str]:
    """The steps of the histories, or why there are none."""
    if not options.wants("histories"):
        return None, ""
    if "sfr" not in fields or "main_leaf" not in fields:
        return None, "histories need the columns sfr, mainLeafId and lastProgenitorId"
    if len(snapshots) < 2 or 2 * len(snapshots) <= snapshots[-1] - snapshots[0] + 1:
        return None, "the dump does not hold a run of consecutive snapshots"
    return simulation.steps(snapshots[0], snapshots[-1]), ""


READER = Reader(
    "Galaxy tables from the Millennium database, as CSV.",
    MillenniumOptions,
    _plan,
    r".*\.csv(\.gz|\.bz2)?",
)
