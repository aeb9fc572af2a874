"""Any table: text of many kinds, Parquet, FITS, VOTable or HDF5."""

from collections.abc import Iterator
from pathlib import Path

from sfhdask.sources.ingest.source import Reader, Source
from sfhdask.sources.simulation import simulation_for
from sfhdask.sources.tables.clock import Clock
from sfhdask.sources.tables.mapping import MAPPABLE
from sfhdask.sources.tables.opening import open_table
from sfhdask.sources.tables.options import TableOptions
from sfhdask.sources.tables.planning import plan_tables
from sfhdask.sources.tables.preview import preview_tables
from sfhdask.store.scratch import Scratch


def _plan(files: list[Path], options: TableOptions, scratch: Scratch) -> Source:
    tables = [open_table(path, options, MAPPABLE) for path in files]
    return plan_tables(tables, options, Clock(simulation_for(options)), scratch)


def preview(files: list[Path], options: TableOptions) -> Iterator[str]:
    tables = [open_table(path, options, MAPPABLE) for path in files]
    return preview_tables(tables, options, Clock(simulation_for(options)))


READER = Reader(
    "Any table: CSV and other text, ECSV, IPAC, CDS, VOTable, Parquet, FITS or HDF5.",
    TableOptions,
    _plan,
    r"(?!readme).*\.(csv|tsv|txt|dat|cat|ecsv|tbl|mrt|vot|parquet|pq|fits?|hdf5|h5)(\.gz|\.bz2)?",
)
