"""Which of a table's columns are which variables, and in what units."""

import contextlib
import math
import re
import warnings
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sfhdask.catalog.schema import HISTORIES, POPULATION, POSITIONS
from sfhdask.errors import SfhdaskError, SfhdaskWarning, suggest
from sfhdask.sources.ingest.sense import check_exact
from sfhdask.sources.ingest.source import LEAVE_OUT
from sfhdask.sources.ingest.units import fraction
from sfhdask.sources.tables.clock import Clock
from sfhdask.sources.tables.options import MappingOptions
from sfhdask.sources.tables.table import Column, Table, as_kind, has_nulls, plain
from sfhdask.sources.units import Conversion, conversion, is_unit, split_label
from sfhdask.store.pieces import Columns
from sfhdask.variables import Schema, Variable

MAPPABLE = HISTORIES.extended(
    replace(HISTORIES["is_central"], dtype="float32"),  # so that an empty flag can be told
    Variable("is_satellite", "1", "any value above zero marks a satellite"),
    Variable("upid", "1", "galaxy_id of the host's central, or -1 for a central", dtype="int64"),
    Variable("gas_metal_mass", "Msun", "mass of metals in the cold gas", dtype="float32"),
    Variable("lookback_time", "Gyr", "time before the history's end, or before z = 0"),
    Variable("scale_factor", "1", "scale factor"),
    Variable("snapshot", "1", "snapshot number", dtype="int64"),
)
RATES = "sfr_full", "sfr_main"
TRACKS = [name for name, variable in HISTORIES.items() if len(variable.dims) == 2]
PROPERTIES = POPULATION.keys() - {"galaxy_id", "redshift"}
ROLES = "is_central", "is_satellite", "upid"
"""Each tells centrals from satellites."""

_KINDS = {"f": float, "i": int, "u": int, "b": bool}
_LOGARITHMIC = re.compile(r"(?<![a-z])(log(?!norm)|l[gn](?-i:[\W_\dA-Z]))", re.IGNORECASE)
_COMPONENT = re.compile(r"(.+?)(?:_(\d+)|\[(\d+)\])")
_LEAST_LOGARITHM = -90  # below which one marks a missing value


@dataclass(frozen=True)
class Field:
    """A variable's source: one column, one component of it, or a column for each step."""

    variable: Variable
    columns: tuple[Column, ...]
    convert: Conversion
    component: int | None = None
    unit: str = ""
    """The source's."""
    is_extra: bool = False
    """Then whole numbers become floats if some are missing, which NaN must mark."""

    @property
    def kind(self) -> type:
        return _KINDS[np.dtype(self.variable.dtype).kind]

    @property
    def shape(self) -> tuple[int, ...]:
        """Of a row's value. An array of one value is that value."""
        if len(self.columns) > 1:
            return (len(self.columns),)
        shape = self.columns[0].shape
        return () if self.component is not None else tuple(size for size in shape if size != 1)

    def values(self, batch: Any, path: str) -> np.ndarray:
        """In the source's units."""
        label = f"In {path}, the column "
        has_gaps = self.is_extra and any(has_nulls(batch[c]) for c in self.columns)
        kind = float if has_gaps else self.kind
        arrays = [as_kind(batch[c], kind, label + c.name) for c in self.columns]
        if self.component is not None:
            return arrays[0][:, self.component]
        arrays = [a.squeeze(tuple(i for i in range(1, a.ndim) if a.shape[i] == 1)) for a in arrays]
        return (
            arrays[0]
            if len(arrays) == 1
            else np.array(arrays, None if has_gaps else self.variable.dtype).T
        )


@dataclass(frozen=True)
class Mapping:
    table: Table
    fields: dict[str, Field]
    clock: Clock
    redshift: float | None = None
    """Of every row, unless there is a column of redshifts."""
    missing: tuple[float, ...] = ()
    """Numbers that stand for no value."""
    all_central: bool = False
    leaves_out: bool = False
    """A row with an empty flag is marked to be left out. Otherwise it is refused."""

    def parts(self) -> list[range]:
        return self.table.parts([c for field in self.fields.values() for c in field.columns])

    def read(self, part: range) -> Iterator[Columns]:
        """Batches in the catalogue's units, with what follows from their columns added."""
        path = self.table.path
        floats_first = sorted(self.fields.values(), key=lambda field: field.kind is int)
        kinds = {column: field.kind for field in floats_first for column in field.columns}
        for batch in self.table.batches(part, kinds):
            rows = {name: field.values(batch, path) for name, field in self.fields.items()}
            if len(next(iter(rows.values()))):
                yield _completed(self._with_roles(self._converted(rows)))

    def _converted(self, rows: Columns) -> Columns:
        comoving = [name for name, field in self.fields.items() if field.convert.comoving_power]
        for name in rows.keys() - comoving:
            rows[name] = self._convert(name, rows[name], None)
        scalars = {name: values for name, values in rows.items() if values.ndim == 1}
        redshift = self.redshift
        if redshift is None:
            redshift = self.clock.redshifts(scalars, self.table.path)
        if redshift is not None and (self.redshift is None or "redshift" not in scalars):
            rows["redshift"] = np.broadcast_to(redshift, len(next(iter(rows.values()))))
        for name in comoving:
            if redshift is None:
                unit = self.fields[name].unit
                raise SfhdaskError(f"{name} is in {unit}, so it needs a redshift. Give --redshift.")
            rows[name] = self._convert(name, rows[name], redshift)
        for name in [name for name in POSITIONS if name in rows]:
            _check_frame(self.fields[name], redshift, self.table.path)
        return rows

    def _convert(self, name: str, raw: np.ndarray, redshift: Any) -> np.ndarray:
        field = self.fields[name]
        if self.missing and (field.kind is float or (field.is_extra and field.kind is int)):
            with np.errstate(over="ignore"):
                marks = np.array(self.missing, raw.dtype if raw.dtype.kind == "f" else None)
            raw = np.where(is_mark, np.nan, raw) if (is_mark := np.isin(raw, marks)).any() else raw
        if field.kind is not float and raw.dtype.kind == "f":
            check_exact(raw, f"In {self.table.path}, {name}")
            return raw
        values = field.convert(raw, redshift)
        if field.convert.is_logarithm and not name.startswith("sfr"):  # where it stands for zero
            # Left as it is, such a mark is counted among the impossible values.
            values = np.where((raw < _LEAST_LOGARITHM) & np.isfinite(raw), raw, values)
        with np.errstate(over="ignore"):
            return np.asarray(values, field.variable.dtype)

    def _with_roles(self, rows: Columns) -> Columns:
        """With ``is_central`` as a flag, from whichever column tells it."""
        if self.all_central:
            n_rows = len(next(iter(rows.values())))
            return rows | {"is_central": np.ones(n_rows, bool), "host_id": np.full(n_rows, -1)}
        for name in [name for name in ROLES if name in rows]:
            values, where = rows.pop(name), f"In {self.table.path}, the column for {name}"
            is_empty = np.isnan(values)
            if name == "upid":
                is_empty = np.isin(values, self.missing) & (values != -1)
                values = np.where(values == rows.get("galaxy_id", -1), -1, values)  # its own host
            if name == "is_central":
                as_kind(np.where(is_empty, 0, values), bool, where)
            if name == "is_satellite" and np.any(values < 0):
                raise SfhdaskError(
                    f"{where} has the value {np.nanmin(values):g}. If it holds the host's ID, with "
                    "-1 for a central, map it to upid instead. Or list that value with --missing."
                )
            if self.leaves_out:
                rows[f"{LEAVE_OUT}not marked as central or satellite"] = is_empty
            elif is_empty.any():
                raise SfhdaskError(f"{where} has an empty value. Fill it in.")
            rows["is_central"] = values < 0 if name == "upid" else values == (name == "is_central")
            if name == "upid" and "galaxy_id" in rows:
                rows.setdefault("host_id", values)
        return rows


def _completed(rows: Columns) -> Columns:
    if "gas_metal_mass" in rows and "cold_gas_mass" in rows:
        metals = rows.pop("gas_metal_mass")
        rows.setdefault("gas_metallicity", fraction(metals, rows["cold_gas_mass"]))
    if "host_halo_mass" not in rows and {"halo_mass", "is_central"} <= rows.keys():
        rows["host_halo_mass"] = np.where(rows["is_central"], rows["halo_mass"], np.nan)
    return rows


def _check_frame(field: Field, redshift: Any, path: str) -> None:
    """Positions in Mpc, or with h, are comoving by custom. Those in plain kpc can be either."""
    convert, name = field.convert, field.variable.name
    is_open = convert.factor < 0.1 and not (convert.uses_h or convert.states_frame)
    if is_open and (redshift is None or np.any(np.abs(redshift) > 1e-3)):
        raise SfhdaskError(
            f"In {path}, {name} is in {field.unit!r}, which may be comoving or physical. Say "
            f"which, with --unit {name}=ckpc or --unit {name}=pkpc."
        )


def map_columns(
    table: Table,
    options: MappingOptions,
    h: float | None,
    defaults: dict[str, tuple[str, str | None]],
    schema: Schema = MAPPABLE,
) -> dict[str, Field]:
    """The fields that the user maps, the ``defaults`` (column and unit) that the table has, and
    the extra columns."""
    if strangers := sorted(options.column.keys() - schema.keys()):
        name = strangers[0]
        raise SfhdaskError(
            f"There is no variable {name!r} to map a column to. {suggest(name, schema)} Write "
            "--column VARIABLE=COLUMN, and carry other columns along with --columns."
        )
    usable = {name: source for name, (source, _) in defaults.items() if name not in options.column}
    sources = {name: source for name, source in usable.items() if table.find(source)}
    sources = {name: source for name, source in (sources | options.column).items() if source}
    if strangers := sorted(options.unit.keys() - sources.keys() - set(options.columns)):
        name = strangers[0]
        remedy = suggest(name, sources) if sources and name not in schema else ""
        raise SfhdaskError(
            f"{table.path} has no column for {name}, which has a unit. "
            f"{remedy or 'Map one with --column VARIABLE=COLUMN.'}"
        )
    fields, unknown = {}, []
    for name, source in sources.items():
        variable, (columns, component) = schema[name], locate(table, source)
        usual = defaults.get(name, (None, None))[1]
        unit = options.unit.get(name) or _unit(variable, columns, usual, table.path)
        if not unit:
            unknown.append(name)
            continue
        convert = Conversion()
        if np.dtype(variable.dtype).kind == "f" and name not in ROLES:
            try:
                convert = conversion(f"In {table.path}, {name}", unit, variable.units, h)
            except SfhdaskError as error:
                remedy = "" if name in options.unit else f" --unit {name}=UNIT overrules the file."
                raise SfhdaskError(error.args[0] + remedy) from None
            if name in options.unit:
                _warn_if_overruled(columns[0], convert, variable, h)
        if name in POSITIONS:  # which stay comoving
            is_physical = convert.states_frame and not convert.comoving_power
            convert = replace(convert, comoving_power=-1 if is_physical else 0)
        fields[name] = Field(variable, columns, convert, component, unit)
    if unknown:
        raise SfhdaskError(
            f"{table.path} does not give the unit of {', '.join(unknown)}. Give each, as in "
            f"--unit {unknown[0]}='{schema[unknown[0]].units}' (or '1e10 Msun/h', 'log10 Msun'), "
            "or --catalog-units if they are in Msun, Msun/yr, Gyr, kpc and mass fractions."
        )
    extras = (_extra(table, name, options.unit.get(name), schema) for name in options.columns)
    return fields | {field.variable.name: field for field in extras}


def _unit(
    variable: Variable, columns: Sequence[Column], usual: str | None, path: str
) -> str | None:
    """The one that the file states, or else the ``usual`` one."""
    name, label = variable.name, columns[0].name
    if np.dtype(variable.dtype).kind != "f" or name in ROLES:
        return "1"
    stated = list(dict.fromkeys(unit for column in columns if (unit := column.stated_unit)))
    if len(stated) > 1:
        raise SfhdaskError(
            f"In {path}, the columns of {name} state different units ({stated[0]}, {stated[1]}). "
            f"Check their range, or give the one unit with --unit {name}=UNIT."
        )
    unit = stated[0] if stated else usual
    if _LOGARITHMIC.search(label) and not re.search("log|dex", unit or ""):
        linear = unit if unit and is_unit(unit) else variable.units
        example = f"'log10 {linear}'"
        if "metallicity" in name:
            example = "'log10 0.0127' for solar units, or 'log10 1' for a mass fraction"
        raise SfhdaskError(
            f"In {path}, the column {label!r} looks logarithmic by its name. Give its unit in "
            f"full, as in --unit {name}={example}."
        )
    # Another code's metallicity is as often in solar units.
    is_foreign = "metallicity" in name and plain(split_label(label)[0]) != plain(name)
    return unit or ("1" if variable.units == "1" and not is_foreign else None)


def _warn_if_overruled(column: Column, given: Conversion, variable: Variable, h: Any) -> None:
    with contextlib.suppress(SfhdaskError):  # then the stated unit is of no use anyway
        stated = conversion("", column.stated_unit or "?", variable.units, h)
        if not math.isclose(stated.factor, given.factor, rel_tol=1e-6):
            warnings.warn(
                f"--unit overrules {column.stated_unit!r}, which is stated for {column.name}.",
                SfhdaskWarning,
                stacklevel=2,
            )


def common_fields(mappings: Sequence[Mapping]) -> dict[str, Field]:
    first = mappings[0]
    for other in mappings[1:]:
        if differing := first.fields.keys() ^ other.fields.keys():
            raise SfhdaskError(
                f"Only one of {first.table.path} and {other.table.path} has "
                f"{', '.join(sorted(differing))}. Several files are stacked, so they need the same "
                "columns. Only properties and histories are joined, on galaxy_id."
            )
    return first.fields


def extra_variables(fields: dict[str, Field], schema: Collection[str] = MAPPABLE) -> list[Variable]:
    return [field.variable for name, field in fields.items() if name not in schema]


def locate(table: Table, source: str) -> tuple[tuple[Column, ...], int | None]:
    """One column, those from FIRST to LAST, or with NAME_2 or NAME[2] a column and a component."""
    if found := table.find(source):
        return (found,), None
    if ":" in source:
        first, last = (table.columns.index(table.column(end)) for end in source.split(":", 1))
        step = 1 if last >= first else -1
        return tuple(table.columns[index] for index in range(first, last + step, step)), None
    match = _COMPONENT.fullmatch(source)
    if not (match and (vector := table.find(match[1])) and len(vector.shape) == 1):
        return (table.column(source),), None
    if (component := int(match[2] or match[3])) >= vector.shape[0]:
        raise SfhdaskError(
            f"In {table.path}, {vector.name} has the components 0 to {vector.shape[0] - 1}. "
            f"Correct {source}."
        )
    return (vector,), component


def _extra(table: Table, name: str, unit: str | None, schema: Schema) -> Field:
    (columns, component), stored = locate(table, name), re.sub(r"\W+", "_", name).strip("_")
    column = columns[0]
    if stored in schema or not stored:
        raise SfhdaskError(
            f"{name!r} cannot be the name of an extra column. Map it with --column instead, or "
            f"ask for it by position: col{table.columns.index(column) + 1}."
        )
    is_exact = column.dtype.kind in "iub" and unit is None
    dtype = column.dtype.newbyteorder("=") if is_exact or column.dtype.kind == "f" else np.float64
    unit = unit or column.stated_unit
    units = unit if unit and is_unit(unit) else "unknown"
    variable = Variable(stored, units, f"{name}, in the source's own units", dtype=dtype)
    return Field(variable, columns, Conversion(), component, units, is_extra=True)
