"""Open a table file of whatever kind it says that it is."""

import re
import warnings
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import h5py

from sfhdask.errors import SfhdaskError
from sfhdask.sources.readers.millennium.dump import Dump
from sfhdask.sources.tables.binary import FitsTable, Hdf5Table, ParquetTable
from sfhdask.sources.tables.layout import is_number
from sfhdask.sources.tables.options import FileOptions
from sfhdask.sources.tables.table import Column, Table
from sfhdask.sources.tables.text import TextTable, open_bytes

_ASTROPY_MEGABYTES = 200
_BY_ASTROPY = {
    "votable": rb"<VOTABLE",
    "ascii.mrt": rb"(?im)^Byte-by-byte Description",
    "ascii.ipac": rb"\A(\\.*\n|\s*\n)*\|.*\|\s*\n(\|.*\|\s*\n){0,3} [^|]*\n",
}


def open_table(path: Path, options: FileOptions, expected: Collection[str] = ()) -> Table:
    """``expected`` names may be in a text table's header, beside those that the options map."""
    with open_bytes(path) as file:
        start = file.read(2**16)
    is_hdf5, is_fits = h5py.is_hdf5(path), start.startswith(b"SIMPLE  =")
    if not (is_hdf5 or is_fits):
        options.refuse("table", because=f"{path} holds just one table")
    format = next((name for name, sign in _BY_ASTROPY.items() if re.search(sign, start)), None)
    is_parquet, is_dump = start.startswith(b"PAR1"), start.startswith(b"#OK")
    words = [mark for mark in options.missing if not is_number(mark)]
    if not (is_hdf5 or is_fits or is_parquet or is_dump or format):
        return TextTable(path, options.form(expected))
    fixed = ["delimiter", "header", "names", *(["missing"] if words else [])]
    options.refuse(*fixed, because=f"{path} is no plain text, and states its own layout")
    try:
        if is_hdf5 or is_fits:
            return (Hdf5Table if is_hdf5 else FitsTable)(path, options.table)
        if is_parquet:
            return ParquetTable(path)
        return AstropyTable(path, format) if format else Dump(path, expected, options)
    except SfhdaskError:
        raise
    except (OSError, ValueError) as error:
        raise SfhdaskError(f"{path} is cut short or damaged ({error}). Fetch it again.") from None


class AstropyTable(Table):
    """IPAC, CDS and VOTable files, which astropy reads whole."""

    def __init__(self, path: Path, format: str) -> None:
        self.path, self._format = str(path), format
        with open_bytes(path) as file:
            file.seek(_ASTROPY_MEGABYTES * 10**6)
            if file.read(1):
                raise SfhdaskError(
                    f"{path} is over {_ASTROPY_MEGABYTES} MB, and its format can only be read "
                    "whole. Convert it to FITS or Parquet."
                )
        table = self._read()
        self.is_empty, self.layout = not len(table), f"Astropy read it as {format}."
        self.columns = [
            Column(name, c.dtype, c.shape[1:], str(c.unit or "") or None)
            for name, c in table.columns.items()
        ]

    def parts(self, used: Sequence[Column]) -> list[range]:
        return [range(1)]

    def batches(self, part: range, kinds: Mapping[Column, type]) -> Iterator[dict[Column, Any]]:
        table = self._read()
        yield {column: table[column.name].data for column in kinds}

    def _read(self) -> Any:
        import astropy.table

        how = {"use_names_over_ids": True} if self._format == "votable" else {}
        with warnings.catch_warnings(action="ignore"):  # of units, which are parsed later
            return astropy.table.Table.read(self.path, format=self._format, **how)
