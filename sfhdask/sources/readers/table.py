"""Any table: CSV and other text, ECSV, Parquet, FITS or HDF5."""

from collections.abc import Callable
from pathlib import Path

from sfhdask.errors import SfhdaskError
from sfhdask.sources.ingest.source import Reader, Source
from sfhdask.sources.simulation import simulation_for
from sfhdask.sources.tables.binary import FitsTable, Hdf5Table, ParquetTable
from sfhdask.sources.tables.clock import Clock
from sfhdask.sources.tables.mapping import MAPPABLE
from sfhdask.sources.tables.options import TableOptions
from sfhdask.sources.tables.planning import plan_tables
from sfhdask.sources.tables.table import Table
from sfhdask.sources.tables.text import TextTable, open_bytes
from sfhdask.store.scratch import Scratch

_BY_SIGNATURE: dict[bytes, Callable[[Path, str | None], Table]] = {
    b"PAR1": ParquetTable,
    b"SIMPLE  =": FitsTable,
    b"\x89HDF": Hdf5Table,
}


def _open(path: Path, options: TableOptions) -> Table:
    with open_bytes(path) as file:
        start = file.read(16)
    for signature, kind in _BY_SIGNATURE.items():
        if start.startswith(signature):
            if kind is ParquetTable:
                options.refuse("table", because=f"{path} holds just one table")
            try:
                return kind(path, options.table)
            except SfhdaskError:
                raise
            except (OSError, ValueError) as error:
                raise SfhdaskError(
                    f"{path} is cut short or damaged ({error}). Fetch it again."
                ) from None
    options.refuse("table", because=f"{path} holds just one table")
    return TextTable(path, [*MAPPABLE, *options.column.values(), *options.columns])


def _plan(files: list[Path], options: TableOptions, scratch: Scratch) -> Source:
    tables = [_open(path, options) for path in files]
    return plan_tables(tables, options, Clock(simulation_for(options)), scratch)


READER = Reader(
    "Any table: CSV and other text, ECSV, Parquet, FITS or HDF5.",
    TableOptions,
    _plan,
    r"(?!readme).*\.(csv|tsv|txt|dat|ecsv|parquet|pq|fits?|hdf5|h5)(\.gz|\.bz2)?",
)
