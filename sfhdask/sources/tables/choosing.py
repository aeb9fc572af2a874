"""The mapping of each of a user's tables, from the options of the ``table`` format."""

import contextlib
import dataclasses
from collections.abc import Sequence

from sfhdask.errors import SfhdaskError
from sfhdask.sources.tables.clock import CLOCKS, Clock
from sfhdask.sources.tables.mapping import (
    MAPPABLE,
    PROPERTIES,
    RATES,
    ROLES,
    TRACKS,
    Field,
    Mapping,
    locate,
    map_columns,
)
from sfhdask.sources.tables.options import TableOptions
from sfhdask.sources.tables.table import Table, Unfolded, plain
from sfhdask.sources.tables.wide import first_values


def map_tables(tables: Sequence[Table], options: TableOptions, clock: Clock) -> list[Mapping]:
    """A mapping for each table that has rows."""
    if plain(options.column.get("is_satellite", "")) == "upid":
        renamed = {"upid" if n == "is_satellite" else n: c for n, c in options.column.items()}
        options = options.model_copy(update={"column": renamed})
    filled = [table for table in tables if not table.is_empty]
    if not filled:
        raise SfhdaskError(f"{tables[0].path} has no rows. Check the file. {tables[0].layout}")
    mappings = [
        _mapping(table, own, clock)
        for table, own in zip(filled, _share_out(filled, options), strict=True)
    ]
    fields = {name: field for mapping in mappings for name, field in mapping.fields.items()}
    if redshifts := _file_redshifts(len(tables), fields, options, clock):
        of_table = dict(zip((table.path for table in tables), redshifts, strict=True))
        mappings = [dataclasses.replace(m, redshift=of_table[m.table.path]) for m in mappings]
    _refuse_unused(options, fields, clock)
    return mappings


def is_wide(fields: dict[str, Field]) -> bool:
    return any(fields[name].shape for name in TRACKS if name in fields) and not is_long(fields)


def is_long(fields: dict[str, Field]) -> bool:
    return any(name in fields and not fields[name].shape for name in RATES)


def _share_out(tables: Sequence[Table], options: TableOptions) -> list[TableOptions]:
    """For each table, the options without those that only concern the columns of others."""
    if len(tables) == 1:
        return [options]
    sources = {name: name for name in (*options.unit, *options.columns)} | options.column
    held = [{name for name, source in sources.items() if _has(t, source)} for t in tables]
    somewhere = set.union(*held)

    def without(names: set[str]) -> TableOptions:
        column = {name: source for name, source in options.column.items() if name not in names}
        unit = {name: unit for name, unit in options.unit.items() if name not in names}
        columns = [name for name in options.columns if name not in names]
        return options.model_copy(update={"column": column, "unit": unit, "columns": columns})

    return [without(somewhere - own) for own in held]


def _has(table: Table, source: str) -> bool:
    with contextlib.suppress(SfhdaskError):
        return bool(source and locate(table, source))
    return False


def _mapping(table: Table, options: TableOptions, clock: Clock) -> Mapping:
    defaults = {n: (n, v.units if options.catalog_units else None) for n, v in MAPPABLE.items()}
    asked = [name for name in ROLES if options.column.get(name)]
    found = [name for name in ROLES if name not in options.column and table.find(name)]
    if len(asked) > 1:
        raise SfhdaskError(f"{' and '.join(asked)} both tell centrals apart. Map just one.")
    role = next(iter(asked or found), None)
    defaults = {name: v for name, v in defaults.items() if name not in ROLES or name == role}
    if "upid" in options.columns:
        defaults.pop("upid", None)
    own_id = role == "upid" and not table.find("galaxy_id") and table.find("id")
    if own_id and own_id.dtype.kind in "iuf":  # as the lists that have upid call it
        defaults["galaxy_id"] = "id", None
    fields = map_columns(table, options, clock.simulation.h, defaults)
    if not fields.keys() & {*PROPERTIES, *TRACKS}:
        names = ", ".join(column.name for column in table.columns[:30])
        raise SfhdaskError(
            f"No column of {table.path} is mapped to a galaxy property. Its columns are {names}. "
            "Map them, as in --column stellar_mass=col1 --unit stellar_mass='log10 Msun'. "
            f"{table.layout}"
        )
    if told := fields.keys() & {*ROLES, "host_id", "satellite_history"}:
        options.refuse("centrals", because=f"{table.path} has a column for {min(told)}")
    mapping = Mapping(
        table,
        fields,
        clock,
        options.redshift,
        options.missing_numbers,
        all_central=options.centrals,
        leaves_out=not is_long(fields),
    )
    for name in [n for n in fields if n in {*PROPERTIES, "galaxy_id"} and fields[n].shape][:1]:
        if len(mapping.parts()) == len(first_values(mapping, name)) == 1 and _is_folded(mapping):
            return _mapping(Unfolded(table), options, clock)
        source = fields[name].columns[0].name
        raise SfhdaskError(
            f"In {table.path}, {name} has several values for each galaxy. Pick one, as in --column "
            f"{name}={source}_0, or map the array to one of {', '.join(TRACKS)}."
        )
    if options.light_cone and options.min_stellar_mass:
        raise SfhdaskError(
            "A light cone's halos are counted from its stored centrals, which a floor would thin "
            "out. Leave out --min-stellar-mass here, and give it to `sfhdask run`."
        )
    return mapping


def _is_folded(mapping: Mapping) -> bool:
    """Unlike one galaxy that has a vector among its values, all its properties are arrays."""
    own = [field for name, field in mapping.fields.items() if name in {*PROPERTIES, "galaxy_id"}]
    return all(len(field.columns) == 1 and field.columns[0].shape for field in own)


def _file_redshifts(
    n_files: int, fields: dict[str, Field], options: TableOptions, clock: Clock
) -> list[float] | None:
    """Of a file for each snapshot, as --redshifts or --snapshots list them."""
    by_number = options.snapshots and "snapshot" not in fields
    if is_wide(fields) or not (options.redshifts or by_number):
        return None
    if is_long(fields) and fields.keys() & CLOCKS:
        options.refuse("redshifts", "snapshots", because="a column gives the time of each row")
    flag = "--redshifts" if options.redshifts else "--snapshots"
    options.refuse("redshift", because=f"{flag} gives that of each file")
    redshifts = options.redshifts
    if by_number:
        first, last = options.snapshot_range
        if last is not None and last - first + 1 != n_files:
            raise SfhdaskError(
                f"No column holds snapshot numbers, and --snapshots {options.snapshots} is not one "
                f"for each of the {n_files} files. Map a column to snapshot, or leave it out."
            )
        if clock.simulation.scale_factors or not redshifts:
            steps = clock.simulation.steps(first, first + n_files - 1)
            known = clock.simulation.redshifts[first : steps.last + 1]
            for given, own in zip(redshifts or (), known, strict=False):
                clock.check_agrees({"redshift": own[None]}, given, "a file's snapshot")
            redshifts = redshifts or known.tolist()
    if len(redshifts or ()) != n_files:
        raise SfhdaskError(
            "--redshifts cannot take effect. Give one for each step of a history that is an "
            f"array, or one for each of the {n_files} files."
        )
    return redshifts


def _refuse_unused(options: TableOptions, fields: dict[str, Field], clock: Clock) -> None:
    if not fields.keys() & RATES:
        options.refuse("rates", because="no column is mapped to sfr_full or sfr_main")
    if not is_wide(fields):
        options.refuse("times", because="no history is given as an array of steps")
    if not fields.keys() & TRACKS:
        options.refuse("times_at", because="there are no histories")
    if "h2_mass" not in fields:
        options.refuse("h2_includes_helium", because="no column is mapped to h2_mass")
    if options.times:
        options.refuse("redshifts", because="--times already gives the steps")
    if not clock.has_cosmology:
        cosmology = "omega_m", "omega_b", "sigma8", "n_s"
        options.refuse(*cosmology, because="a cosmology needs both --h and --omega-m")
        uses_h = any(field.convert.uses_h for field in fields.values())
        if not (uses_h or options.box_size or options.particle_mass):
            options.refuse("h", because="no unit holds h, and a cosmology also needs --omega-m")
