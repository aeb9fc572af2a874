"""Parquet, FITS and CSV files, written a chunk at a time.

``encode`` runs on the workers. ``write`` takes what it made, in order, and returns the row count.
"""

import io
import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq
from astropy import units as u
from astropy.io import fits
from astropy.table import Column, Table
from astropy.table.meta import get_yaml_from_table

from sfhdask.errors import SfhdaskError

_FORMULA = r"^(\s*[=+\-@]|[\t\r])"
_FITS_COLUMNS = 999
_FITS_BLOCK = 2880

Rows = Mapping[str, np.ndarray]


@dataclass(frozen=True)
class Format:
    dtypes: Mapping[str, np.dtype]
    """Text has a bytes type, as wide as its longest value."""
    labels: Mapping[str, Mapping[str, Any]]
    description: Mapping[str, Any]

    def encode(self, rows: Rows) -> Any:
        types = {n: pa.string() if d.kind == "S" else d for n, d in self.dtypes.items()}
        return pa.table({name: rows[name] for name in types}, pa.schema(_fields(types)))

    def write(self, file: BinaryIO, chunks: Iterable[Any]) -> int:
        raise NotImplementedError

    def _empty_table(self) -> Table:
        def column(name: str) -> Column:
            labels = self.labels[name]
            unit = u.Unit(labels.get("units", "1"), parse_strict="silent")
            is_known = not isinstance(unit, u.UnrecognizedUnit) and unit != u.one
            described = {"unit": unit if is_known else None, "description": labels.get("long_name")}
            return Column(name=name, dtype=self.dtypes[name], **described)

        return Table([column(name) for name in self.dtypes])


def _fields(types: Mapping[str, Any]) -> list[pa.Field]:
    return [
        pa.field(name, kind if isinstance(kind, pa.DataType) else pa.from_numpy_dtype(kind))
        for name, kind in types.items()
    ]


class Parquet(Format):
    def write(self, file: BinaryIO, chunks: Iterable[pa.Table]) -> int:
        empty = self.encode({name: np.empty(0, dtype) for name, dtype in self.dtypes.items()})
        fields = [
            field.with_metadata({key: str(value) for key, value in self.labels[field.name].items()})
            for field in empty.schema
        ]
        metadata = {
            "sfhdask": json.dumps(self.description),
            "table_meta_yaml": "\n".join(get_yaml_from_table(self._empty_table())),  # for astropy
        }
        for name, dtype in self.dtypes.items():
            if dtype.kind == "S":
                metadata[f"table::len::{name}"] = str(dtype.itemsize)
        count = 0
        few_values = [name for name, dtype in self.dtypes.items() if dtype.kind in "Su"]
        with pq.ParquetWriter(file, pa.schema(fields, metadata), use_dictionary=few_values) as out:
            for table in chunks:
                out.write_table(table)
                count += len(table)
        return count


class Csv(Format):
    def encode(self, rows: Rows) -> tuple[int, pa.Buffer]:
        table = super().encode(rows)
        columns = [_inert(c) if pa.types.is_string(c.type) else c for c in table.columns]
        text = pa.BufferOutputStream()
        options = pyarrow.csv.WriteOptions(include_header=False)
        pyarrow.csv.write_csv(pa.table(columns, table.column_names), text, options)
        return len(table), text.getvalue()

    def write(self, file: BinaryIO, chunks: Iterable[tuple[int, pa.Buffer]]) -> int:
        names = _inert(pa.array(list(self.dtypes))).to_pylist()
        quoted = (n if re.fullmatch(r"\w+", n) else '"' + n.replace('"', '""') + '"' for n in names)
        file.write(",".join(quoted).encode() + b"\n")
        return _append(file, chunks)


def _inert(texts: Any) -> Any:
    """Text that a spreadsheet would run as a formula, behind an apostrophe."""
    return pc.replace_substring_regex(texts, _FORMULA, r"'\1")


class Fits(Format):
    def encode(self, rows: Rows) -> tuple[int, np.ndarray]:
        layout = [(name, _in_fits(dtype)) for name, dtype in self.dtypes.items()]
        records = np.empty(len(rows[layout[0][0]]), layout)
        for name, dtype in self.dtypes.items():
            values = rows[name]
            if dtype.kind == "b":
                values = np.where(values, b"T", b"F")
            records[name] = np.strings.encode(values.astype(str)) if dtype.kind == "S" else values
        return len(records), records.view(np.uint8)

    def write(self, file: BinaryIO, chunks: Iterable[tuple[int, np.ndarray]]) -> int:
        header = self._header()
        primary = io.BytesIO()
        fits.PrimaryHDU().writeto(primary)
        start = file.write(primary.getvalue())
        file.write(header.tostring().encode())
        header["NAXIS2"] = count = _append(file, chunks)
        file.write(bytes(-file.tell() % _FITS_BLOCK))
        file.seek(start)
        file.write(header.tostring().encode())
        return count

    def _header(self) -> fits.Header:
        if len(self.dtypes) > _FITS_COLUMNS or not all(map(str.isascii, self.dtypes)):
            raise SfhdaskError(
                f"FITS holds at most {_FITS_COLUMNS} columns, with ASCII names, and there are "
                f"{len(self.dtypes)}. Choose some with --columns, or write Parquet."
            )
        table = self._empty_table()
        for column in table.itercols():
            if column.unit is not None and "dex" in column.unit.to_string():
                column.unit = None  # FITS has no such unit, and the description says log10
            if column.dtype.kind != "b":
                table[column.name] = column.astype(_in_fits(column.dtype))
        header = fits.table_to_hdu(table, name="GALAXIES").header
        for index, labels in enumerate(self.labels.values(), 1):
            text = " ".join(str(labels.get(key, "")) for key in ("long_name", "flag_meanings"))
            header[f"TCOMM{index}"] = ascii(text.strip())[1:-1]
        for key, card in ("history", "SFH"), ("sample", "SAMPLE"):
            if key in self.description:
                header[card] = ascii(self.description[key])[1:-1]
        header["SFHDASK"] = json.dumps(self.description)
        return header


def _in_fits(dtype: np.dtype) -> np.dtype:
    """FITS has flags as letters, unsigned bytes, and otherwise only signed numbers."""
    if dtype.kind in "iuf" and dtype != np.uint8:
        smallest = np.float32 if dtype.kind == "f" else np.int16
        dtype = np.dtype(np.int64) if dtype == np.uint64 else np.promote_types(dtype, smallest)
    return np.dtype("S1") if dtype.kind == "b" else dtype.newbyteorder(">")


def _append(file: BinaryIO, chunks: Iterable[tuple[int, Any]]) -> int:
    count = 0
    for rows, encoded in chunks:
        file.write(encoded)
        count += rows
    return count


BY_SUFFIX: dict[str, type[Format]] = {".parquet": Parquet, ".fits": Fits, ".csv": Csv}
