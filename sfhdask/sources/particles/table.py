"""Histories from tables with a row for each star particle."""

import functools
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from sfhdask.errors import SfhdaskError, SfhdaskWarning, TooFewGalaxiesError
from sfhdask.sources.ingest.files import listing
from sfhdask.sources.ingest.source import LEAVE_OUT, Batch, Part, Source, row_ranges
from sfhdask.sources.particles.binning import EXTRAS, Binning, StepOptions, step_edges
from sfhdask.sources.particles.sorting import Share, shares, spill_sorted, summed
from sfhdask.sources.tables.clock import Clock
from sfhdask.sources.tables.mapping import (
    MAPPABLE,
    PROPERTIES,
    ROLES,
    Mapping,
    common_fields,
    extra_variables,
    map_columns,
)
from sfhdask.sources.tables.options import FileOptions
from sfhdask.sources.tables.table import Table
from sfhdask.store.pieces import Columns
from sfhdask.store.scratch import Scratch, Spill, select
from sfhdask.variables import Schema, Variable

OF_PARTICLES = Schema(
    MAPPABLE["galaxy_id"],
    Variable("birth_time", "Gyr", "cosmic age at the particle's birth"),
    Variable("birth_scale_factor", "1", "scale factor at the particle's birth"),
    Variable("birth_mass", "Msun", "mass at birth", dtype="float32"),
    Variable("mass", "Msun", "mass at the snapshot", dtype="float32"),
    Variable("metallicity", "1", "metal mass fraction", dtype="float32"),
)
VARIABLES = OF_PARTICLES.extended(*(MAPPABLE[name] for name in sorted({*PROPERTIES, *ROLES})))
"""A galaxy's own are read only where the user maps them, as a particle has a position too."""

BLOCK_ROWS = 2**21
"""About how many particles are sorted at once."""

_BIRTHS = "birth_time", "birth_scale_factor"
_PARTS_PER_TASK = 8
_LIGHTEST_STAR = 0.01  # Msun
_UNBOUND, _WIND = "in no galaxy", "wind"
_IMPOSSIBLE, _OUTSIDE = "with an impossible birth time or mass", "born outside the steps"


class ParticleOptions(FileOptions, StepOptions):
    catalog_units: bool = Field(False, description="Columns without a unit are in Msun and Gyr.")
    redshift: float | None = Field(None, gt=-0.5, description="Of the snapshot.")
    halo_mass_definition: Annotated[str, Field(pattern=r"^(vir|fof|\d+[cm])$")] | None = Field(
        None, description="Of any halo masses: 200c, 200m, vir or fof."
    )


def plan_particles(
    tables: Sequence[Table], options: ParticleOptions, clock: Clock, scratch: Scratch
) -> Source:
    options.refuse("snapshots", "scale_factors", because="the particles are of one snapshot")
    mappings = [_mapping(table, options, clock) for table in tables if not table.is_empty]
    where = listing((table.path for table in tables), 3)
    if not mappings:
        raise TooFewGalaxiesError(f"There are no particles in {where}. Give at least one row.")
    fields = common_fields(mappings)
    binning = _binning(options, clock, "birth_scale_factor" in fields)
    reads = [(mapping, part) for mapping in mappings for part in mapping.parts()]
    tasks = [reads[a:b] for a, b in row_ranges(len(reads), _PARTS_PER_TASK)]
    sorted_out = scratch.map("sort", functools.partial(_sort, binning, where), tasks)
    counts = sum((Counter(counts) for _, counts in sorted_out), Counter())
    _judge(counts, binning, where)
    read = functools.partial(_read, binning, options.redshift, where)
    blocks = [block for own, _ in sorted_out for block in own]
    return Source(
        [Part(where, functools.partial(read, share)) for share in shares(blocks)],
        clock.simulation,
        whole_box=options.covers_box,
        grid=binning.grid,
        halo_mass_definition=options.halo_mass_definition,
        choices={"particles": {why: n for why, n in counts.items() if why != "heavy"}},
        extras=[*EXTRAS, *extra_variables(fields, VARIABLES)],
        unique_ids=True,
    )


def _mapping(table: Table, options: ParticleOptions, clock: Clock) -> Mapping:
    units = {name: v.units if options.catalog_units else None for name, v in VARIABLES.items()}
    overruled = {*_BIRTHS} if options.column.keys() & _BIRTHS else set()
    overruled |= {"mass"} if "stellar_mass" in options.column else set()
    names = [
        name
        for name in VARIABLES
        if name in options.column or name in OF_PARTICLES.keys() - overruled
    ]
    defaults = {name: (name, units[name]) for name in names}
    fields = map_columns(table, options, clock.simulation.h, defaults, VARIABLES)
    for wanted in ["galaxy_id"], _BIRTHS, ["birth_mass"]:
        if not fields.keys() & wanted:
            raise SfhdaskError(
                f"There is no {' or '.join(wanted)} in {table.path}, only "
                f"{listing(column.name for column in table.columns)}. Map one with "
                f"--column {wanted[0]}=COLUMN."
            )
    for first, second in _BIRTHS, ("mass", "stellar_mass"):
        if first in fields and second in fields:
            raise SfhdaskError(
                f"There are both {first} and {second} in {table.path}. Give or map just one."
            )
    if fields_with_axes := [n for n, f in fields.items() if f.shape and n in VARIABLES]:
        name = fields_with_axes[0]
        raise SfhdaskError(
            f"In {table.path}, {name} has several values for each particle. Choose one, as in "
            f"--column {name}={fields[name].columns[0].name}_0."
        )
    return Mapping(table, fields, clock, options.redshift, options.missing_numbers)


def _binning(options: ParticleOptions, clock: Clock, by_scale_factor: bool) -> Binning:
    if by_scale_factor and not clock.has_cosmology:
        raise SfhdaskError(
            "Scale factors need a cosmology. Give --simulation, or --h and --omega-m."
        )
    is_dated = options.redshift is not None and clock.has_cosmology
    edges = step_edges(options, float(clock.age_at(options.redshift)) if is_dated else None)
    return Binning(
        edges, (clock.background or clock.simulation.cosmology) if by_scale_factor else None
    )


def _sort(
    binning: Binning, where: str, reads: Sequence[tuple[Mapping, range]], spill: Spill
) -> tuple[list[Any], Counter[str]]:
    blocks, waiting, counts = [], [], Counter[str]()
    for rows in (rows for mapping, part in reads for rows in mapping.read(part)):
        if len((stars := _screened(rows, binning, counts))["galaxy_id"]):
            waiting.append(stars)
        if sum(len(stars["galaxy_id"]) for stars in waiting) >= BLOCK_ROWS:
            blocks.append(spill_sorted(waiting, binning, where, spill))
            waiting.clear()
    return blocks + ([spill_sorted(waiting, binning, where, spill)] if waiting else []), counts


def _screened(rows: Columns, binning: Binning, counts: Counter[str]) -> Columns:
    """Count the particles of each kind. One that is no star gets a ``birth`` of 0."""
    rows.pop("redshift", None)
    counts["read"] += len(is_bound := rows["galaxy_id"] >= 0)
    rows = select(rows, is_bound)
    [name] = rows.keys() & _BIRTHS
    birth, mass = rows.pop(name), rows["birth_mass"]
    is_wind = (birth <= 0) & (name == "birth_scale_factor")
    is_star = ~is_wind & (birth >= 0) & (birth < np.inf) & (mass >= 0) & (mass < np.inf)
    first, last = binning.birth_edges[[0, -1]]
    masks = {
        _UNBOUND: ~is_bound,
        _WIND: is_wind,
        _IMPOSSIBLE: ~(is_star | is_wind),
        _OUTSIDE: is_star & ((birth < first) | (birth > last)),
        "heavy": mass > _LIGHTEST_STAR,
    }
    counts.update({why: int(np.count_nonzero(mask)) for why, mask in masks.items()})
    if not (is_star & (birth > 0)).all():
        birth = np.where(is_star, np.maximum(birth, np.finfo(float).tiny), 0)
    return rows | {"birth": birth}


def _judge(counts: Counter[str], binning: Binning, where: str) -> None:
    """Refuse a column that is wrong as a whole, and say what the histories lack."""
    lacking = {why: counts[why] for why in (_UNBOUND, _WIND, _IMPOSSIBLE, _OUTSIDE) if counts[why]}
    span = f"from {binning.edges[0]:g} to {binning.edges[-1]:.4g} Gyr"
    if sum(lacking.values()) == counts["read"]:
        kinds = " and ".join(f"{count:,} are {why}" for why, count in lacking.items())
        raise TooFewGalaxiesError(
            f"No star in {where} was born within the steps, {span}: {kinds or 'there are none'}. "
            "Check the columns, their units and the --edges."
        )
    if not counts["heavy"]:
        raise SfhdaskError(
            f"In {where}, every birth_mass comes out below {_LIGHTEST_STAR} Msun. Give its true "
            "unit, as in --unit birth_mass='1e10 Msun/h'."
        )
    for why, fate in (_IMPOSSIBLE, "left out"), (_OUTSIDE, f"not {span}, and so in unbinned_mass"):
        if counts[why]:
            message = f"{counts[why]:,} of {counts['read']:,} particles, {why}, are {fate}."
            warnings.warn(message, SfhdaskWarning, stacklevel=2)


def _read(binning: Binning, redshift: float | None, where: str, share: Share) -> Iterator[Batch]:
    for galaxies in summed(share, binning, where):
        galaxies[LEAVE_OUT + "without star particles"] = galaxies["particle_count"] == 0
        yield Batch(histories=galaxies | ({} if redshift is None else {"redshift": redshift}))
