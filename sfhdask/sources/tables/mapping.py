"""Which of a table's columns are which variables, and in what units."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sfhdask.catalog.schema import HISTORIES, POSITIONS
from sfhdask.errors import SfhdaskError, suggest
from sfhdask.sources.ingest.units import fraction
from sfhdask.sources.tables.clock import Clock
from sfhdask.sources.tables.options import MappingOptions
from sfhdask.sources.tables.table import Column, Table, as_kind
from sfhdask.sources.units import Conversion, conversion, is_unit
from sfhdask.store.pieces import Columns
from sfhdask.variables import Schema, Variable

MAPPABLE = HISTORIES.extended(
    Variable("is_satellite", "1", "any value but zero marks a satellite"),
    Variable("gas_metal_mass", "Msun", "mass of metals in the cold gas", dtype="float32"),
    Variable("lookback_time", "Gyr", "time before z = 0"),
    Variable("scale_factor", "1", "scale factor"),
    Variable("snapshot", "1", "snapshot number", dtype="int64"),
)

_KINDS = {"f": float, "i": int, "u": int, "b": bool}
_LEAST_LARGEST_MASS = 1e3  # Msun
_LARGEST_VALUE = 1e25


@dataclass(frozen=True)
class Field:
    """A variable's source: one column, or a column for each step."""

    variable: Variable
    columns: tuple[Column, ...]
    convert: Conversion

    @property
    def kind(self) -> type:
        return _KINDS[np.dtype(self.variable.dtype).kind]

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self.columns),) if len(self.columns) > 1 else self.columns[0].shape

    def values(self, batch: Any, path: str) -> np.ndarray:
        """In the source's units."""
        label = f"In {path}, the column "
        arrays = [as_kind(batch[c], self.kind, label + c.name) for c in self.columns]
        return arrays[0] if len(arrays) == 1 else np.array(arrays, self.variable.dtype).T


@dataclass(frozen=True)
class Mapping:
    table: Table
    fields: dict[str, Field]
    clock: Clock
    redshift: float | None = None
    """Of every row, whatever the columns say."""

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
                yield _completed(self._converted(rows))

    def _converted(self, rows: Columns) -> Columns:
        comoving = [name for name, field in self.fields.items() if field.convert.comoving_power]
        for name in rows.keys() - comoving:
            rows[name] = self._convert(name, rows[name], None)
        redshift = self.redshift
        if redshift is None:
            scalars = {name: values for name, values in rows.items() if values.ndim == 1}
            redshift = self.clock.redshifts(scalars, self.table.path)
        if redshift is not None:
            rows["redshift"] = np.broadcast_to(redshift, len(next(iter(rows.values()))))
        for name in comoving:
            if redshift is None:
                raise SfhdaskError(f"{name} is comoving, so it needs a redshift. Give --redshift.")
            rows[name] = self._convert(name, rows[name], redshift)
        return rows

    def _convert(self, name: str, raw: np.ndarray, redshift: Any) -> np.ndarray:
        field = self.fields[name]
        values = field.convert(raw, redshift)
        is_mass = name in ("stellar_mass", "halo_mass", "host_halo_mass")
        if is_mass or field.convert.is_logarithm:
            largest = np.max(values, where=np.isfinite(raw), initial=0)
            if largest > _LARGEST_VALUE or (is_mass and 0 < largest < _LEAST_LARGEST_MASS):
                raise SfhdaskError(
                    f"In {self.table.path}, the largest {name} comes out as {largest:.3g} "
                    f"{field.variable.units}, which cannot be right. Give its true unit, such as "
                    "'log10 Msun' for logarithms or '1e10 Msun/h'."
                )
        return np.asarray(values, field.variable.dtype)


def _completed(rows: Columns) -> Columns:
    if (is_satellite := rows.pop("is_satellite", None)) is not None:
        if np.isnan(is_satellite).any():
            raise SfhdaskError("The column for is_satellite has an empty value. Fill it in.")
        rows["is_central"] = is_satellite == 0
    if "gas_metal_mass" in rows and "cold_gas_mass" in rows:
        rows["gas_metallicity"] = fraction(rows.pop("gas_metal_mass"), rows["cold_gas_mass"])
    if "host_halo_mass" not in rows and {"halo_mass", "is_central"} <= rows.keys():
        rows["host_halo_mass"] = np.where(rows["is_central"], rows["halo_mass"], np.nan)
    return rows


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
    sources = {name: source for name, (source, _) in defaults.items() if table.find(source)}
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
        variable, columns = schema[name], _columns(table, source)
        unit = options.unit.get(name) or columns[0].unit
        unit = unit or defaults.get(name, (None, None))[1] or ("1" if variable.units == "1" else "")
        if not unit:
            unknown.append(name)
        elif np.dtype(variable.dtype).kind == "f":
            convert = conversion(f"In {table.path}, {name}", unit, variable.units, h)
            if name in POSITIONS:  # which stay comoving
                convert = replace(convert, comoving_power=0)
            fields[name] = Field(variable, columns, convert)
        else:
            fields[name] = Field(variable, columns, Conversion())
    if unknown:
        raise SfhdaskError(
            f"{table.path} does not give the unit of {', '.join(unknown)}. Give each, as in "
            f"--unit {unknown[0]}='{schema[unknown[0]].units}' (or '1e10 Msun/h', 'log10 Msun'), "
            "or --catalog-units if they are in Msun, Msun/yr, Gyr and kpc."
        )
    extras = (_extra(table, name, options.unit.get(name), schema) for name in options.columns)
    return fields | {field.variable.name: field for field in extras}


def common_fields(mappings: Sequence[Mapping]) -> dict[str, Field]:
    first = mappings[0]
    for other in mappings[1:]:
        if differing := first.fields.keys() ^ other.fields.keys():
            raise SfhdaskError(
                f"Only one of {first.table.path} and {other.table.path} has "
                f"{', '.join(sorted(differing))}. Ingest files that have the same columns."
            )
    return first.fields


def extra_variables(fields: dict[str, Field], schema: Collection[str] = MAPPABLE) -> list[Variable]:
    return [field.variable for name, field in fields.items() if name not in schema]


def _columns(table: Table, source: str) -> tuple[Column, ...]:
    """One column, or those from FIRST to LAST."""
    if ":" not in source or table.find(source):
        return (table.column(source),)
    first, last = (table.columns.index(table.column(end)) for end in source.split(":", 1))
    step = 1 if last >= first else -1
    return tuple(table.columns[index] for index in range(first, last + step, step))


def _extra(table: Table, name: str, unit: str | None, schema: Schema) -> Field:
    column, stored = table.column(name), re.sub(r"\W+", "_", name).strip("_")
    if stored in schema or not stored:
        raise SfhdaskError(
            f"{name!r} cannot be the name of an extra column. Map it with --column instead, or "
            f"ask for it by position: col{table.columns.index(column) + 1}."
        )
    is_exact = column.dtype.kind in "iub" and unit is None
    dtype = column.dtype.newbyteorder("=") if is_exact or column.dtype.kind == "f" else np.float64
    unit = unit or column.unit
    units = unit if unit and is_unit(unit) else "unknown"
    variable = Variable(stored, units, f"{name}, in the source's own units", dtype=dtype)
    return Field(variable, (column,), Conversion())
