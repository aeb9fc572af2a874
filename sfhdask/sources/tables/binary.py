"""Parquet, FITS and HDF5 tables, read a range of rows at a time."""

import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from astropy.io import fits
from astropy.table.meta import get_header_from_yaml

from sfhdask.errors import SfhdaskError, suggest
from sfhdask.sources.readers.hdf5 import open_hdf5
from sfhdask.sources.tables.table import Column, Table, row_parts, rows_in_part

_PACKED = ".gz", ".bz2"
_CACHED_BYTES = 2**19


class ParquetTable(Table):
    def __init__(self, path: Path, member: str | None = None) -> None:
        self.path = str(path)
        with pq.ParquetFile(path, pre_buffer=False) as file:
            yaml = (file.schema_arrow.metadata or {}).get(b"table_meta_yaml", b"")
            units = _astropy_units(yaml.decode().splitlines())
            self.columns = [_parquet_column(file, field, units) for field in file.schema_arrow]
            self._sizes = [file.metadata.row_group(i).num_rows for i in range(file.num_row_groups)]
        self.is_empty = not any(self._sizes)

    def parts(self, used: Sequence[Column]) -> list[range]:
        """Of row groups."""
        part_of_group = np.cumsum([0, *self._sizes])[:-1] // rows_in_part(used)
        starts = np.unique(part_of_group, return_index=True)[1].tolist()
        return list(map(range, starts, [*starts[1:], len(self._sizes)], strict=True))

    def batches(self, part: range, kinds: Mapping[Column, type]) -> Iterator[dict[Column, Any]]:
        names = [column.name for column in kinds]
        with pq.ParquetFile(self.path, pre_buffer=False, buffer_size=2**20) as file:
            for batch in file.iter_batches(rows_in_part(list(kinds)), part, names, False):
                yield {column: batch[column.name] for column in kinds}


def _parquet_column(file: pq.ParquetFile, field: pa.Field, units: Mapping[str, str]) -> Column:
    labels = {key.decode(): text.decode() for key, text in (field.metadata or {}).items()}
    unit = _unit(labels) or units.get(field.name)
    if pa.types.is_nested(field.type):
        first = next(file.iter_batches(1, columns=[field.name], use_threads=False), None)
        cell = first[0][0].as_py() if first else None
        return Column(field.name, np.dtype(np.float64), (len(cell or ()),), unit)
    is_plain = pa.types.is_primitive(field.type) and not pa.types.is_temporal(field.type)
    other = np.float64 if pa.types.is_decimal(field.type) else object
    dtype = np.dtype(field.type.to_pandas_dtype() if is_plain else other)
    return Column(field.name, dtype, (), unit)


class FitsTable(Table):
    def __init__(self, path: Path, member: str | None = None) -> None:
        self.path = str(path)
        with self._open() as file:
            kinds = fits.BinTableHDU | fits.TableHDU
            tables = {h.name or str(i): i for i, h in enumerate(file) if isinstance(h, kinds)}
            self._index = tables[_choose(self.path, list(tables), member)]
            hdu = file[self._index]
            if (
                path.suffix.lower() not in _PACKED
                and hdu.fileinfo()["datLoc"] + hdu.size > path.stat().st_size
            ):
                raise SfhdaskError(f"{path} is cut short. Fetch it again.")
            self._n_rows, first = hdu.header["NAXIS2"], hdu.data[:1]
            # Astropy would copy the whole table on closing, if ``hdu.columns`` had been touched.
            self._nulls = {c.name: c.null for c in first.columns if isinstance(c.null, int)}
            self._records = _Records.of(hdu, first) if path.suffix.lower() not in _PACKED else None
            self.columns = [
                Column(c.name, first[c.name].dtype, _shape(first[c.name]), c.unit or None)
                for c in first.columns
            ]
        self.is_empty = not self._n_rows

    def parts(self, used: Sequence[Column]) -> list[range]:
        return row_parts(self._n_rows, used)

    def batches(self, part: range, kinds: Mapping[Column, type]) -> Iterator[dict[Column, Any]]:
        batch = self._records.read(self.path, part, kinds) if self._records else {}
        if coded := [column for column in kinds if column not in batch]:
            with self._open() as file:
                rows = file[self._index].data[part.start : part.stop]
                batch |= {column: _fits_values(rows, column) for column in coded}
        for column in [column for column in kinds if column.name in self._nulls]:
            batch[column] = np.ma.masked_equal(batch[column], self._nulls[column.name])
        yield batch

    def _open(self) -> Any:
        with warnings.catch_warnings(action="ignore"):  # of truncation, which is checked above
            return fits.open(self.path, lazy_load_hdus=False)


@dataclass(frozen=True)
class _Records:
    """The rows of a binary FITS table. Astropy copies all their columns to make any slice."""

    start: int
    dtype: np.dtype
    plain: set[str]
    """The columns of numbers that are stored as they are."""
    flags: set[str]

    @classmethod
    def of(cls, hdu: Any, first: Any) -> _Records | None:
        if not isinstance(hdu, fits.BinTableHDU):
            return None
        codes = {c.name: c.format.format for c in first.columns if not (c.bscale or c.bzero)}
        plain = {name for name, code in codes.items() if code in "BIJKED"}
        flags = {name for name, code in codes.items() if code == "L"}
        return cls(hdu.fileinfo()["datLoc"], np.asarray(first).dtype, plain, flags)

    def read(self, path: str, part: range, columns: Iterable[Column]) -> dict[Column, Any]:
        """Those of the columns that need no decoding by astropy."""
        offset = self.start + part.start * self.dtype.itemsize
        rows = np.asarray(np.memmap(path, self.dtype, "r", offset, len(part)))
        stored = {c: rows[c.name] for c in columns if c.name in self.plain | self.flags}
        batch = {c: np.empty(v.shape, v.dtype.newbyteorder("=")) for c, v in stored.items()}
        step = max(1, _CACHED_BYTES // self.dtype.itemsize)
        for start in range(0, len(part), step):
            for column, values in stored.items():
                batch[column][start : start + step] = values[start : start + step]
        return {c: _fits_flags(v) if c.name in self.flags else v for c, v in batch.items()}


def _fits_values(rows: Any, column: Column) -> np.ndarray:
    if rows.columns[column.name].format.endswith("L"):
        return _fits_flags(np.array(rows.view(np.ndarray)[column.name]))
    return np.array(rows[column.name], column.dtype.newbyteorder("="))


def _fits_flags(letters: np.ndarray) -> np.ndarray:
    """A flag is T, F or a zero byte for null, which astropy would give as False."""
    flags = letters == ord("T")
    return flags if letters.all() else np.ma.masked_array(flags, letters == 0)


class Hdf5Table(Table):
    """A compound dataset, or a group with a dataset for each column."""

    def __init__(self, path: Path, member: str | None = None) -> None:
        self.path = str(path)
        with open_hdf5(path) as file:
            self._member = member or _only_hdf5_table(file)
            if self._member not in file:
                raise SfhdaskError(f"{path} has no table {member!r}. {suggest(self._member, file)}")
            node = file[self._member]
            if isinstance(node, h5py.Dataset):
                yaml = file.get(f"{node.name}.__table_column_meta__", ())
                units = _astropy_units([line.decode() for line in yaml])
                names = node.dtype.names
                if not names:
                    raise SfhdaskError(
                        f"{path}: {self._member} has no named columns. Give its group to --table, "
                        "and map its columns as NAME_0, NAME_1 and so on."
                    )
                if len(listed := _texts(node.attrs)) == len(names):
                    units = dict(zip(names, listed, strict=True)) | units
                self.columns = [
                    Column(n, node.dtype[n].base, node.dtype[n].shape, units.get(n)) for n in names
                ]
                self._lengths = {column.name: len(node) for column in self.columns}
            else:
                datasets = {name: d for name, d in _datasets(node).items() if d.ndim}
                self.columns = [
                    Column(name, d.dtype, _shape(d), _unit(d.attrs)) for name, d in datasets.items()
                ]
                self._lengths = {name: len(dataset) for name, dataset in datasets.items()}
        self.is_empty = not any(self._lengths.values())

    def parts(self, used: Sequence[Column]) -> list[range]:
        lengths = {column.name: self._lengths[column.name] for column in used}
        if len(set(lengths.values())) > 1:
            raise SfhdaskError(
                f"{self.path}: the columns differ in length, {lengths}. Use datasets that have "
                "a row for each galaxy, with galaxies along their first axis."
            )
        return row_parts(max(lengths.values()), used)

    def batches(self, part: range, kinds: Mapping[Column, type]) -> Iterator[dict[Column, Any]]:
        rows = slice(part.start, part.stop)
        with open_hdf5(self.path) as file:
            node = file[self._member]
            if isinstance(node, h5py.Dataset):
                records = node.fields([column.name for column in kinds])[rows]
                batch = {column: records[column.name] for column in kinds}
            else:
                batch = {column: node[column.name][rows] for column in kinds}
        yield batch


def _shape(values: Any) -> tuple[int, ...]:
    """Of one row's value. For arrays of variable length, that of the first."""
    return np.shape(values[0]) if values.dtype.kind == "O" and len(values) else values.shape[1:]


def _datasets(group: h5py.Group) -> dict[str, h5py.Dataset]:
    names: list[str] = []
    group.visit(names.append)
    return {name: group[name] for name in names if isinstance(group[name], h5py.Dataset)}


def _only_hdf5_table(file: h5py.File) -> str:
    """The file's one compound dataset, or else the one group that holds all its datasets."""
    datasets = _datasets(file)
    if compound := [name for name, dataset in datasets.items() if dataset.dtype.names]:
        return _choose(file.filename, compound, None)
    groups = {dataset.parent.name for dataset in datasets.values()}
    return groups.pop() if len(groups) == 1 else "/"


def _choose(path: str, tables: list[str], member: str | None) -> str:
    matches = [name for name in tables if member is None or name.lower() == member.lower()]
    if len(matches) != 1:
        remedy = f"Choose with --table from: {', '.join(tables)}" if tables else "Fetch it again"
        cause = f"has {len(tables)} tables" if tables else "is cut short, or holds no table"
        raise SfhdaskError(f"{path} {cause}. {remedy}.")
    return matches[0]


def _texts(labels: Mapping[str, Any]) -> list[str]:
    """The one or more texts that are labelled as units."""
    values: Any = next((labels[key] for key in labels if key.lower() in ("unit", "units")), [])
    return [v.decode() if isinstance(v, bytes) else str(v) for v in np.ravel(values).tolist()]


def _unit(labels: Mapping[str, Any]) -> str | None:
    # Simulation codes give a factor instead, each by its own convention for h and expansion.
    in_code_units = "code units" if any("cgs" in key.lower() for key in labels) else None
    return ", ".join(dict.fromkeys(_texts(labels))).strip() or in_code_units


def _astropy_units(yaml: list[str]) -> dict[str, str]:
    entries = get_header_from_yaml(yaml)["datatype"] if yaml else []
    return {entry["name"]: entry["unit"] for entry in entries if "unit" in entry}
