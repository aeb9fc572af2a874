"""A dry run of an ingest: what would be stored, for people to check."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from sfhdask.catalog.schema import GROUPS, HISTORIES
from sfhdask.catalog.time_grid import TimeGrid
from sfhdask.sources.ingest import sense
from sfhdask.sources.ingest.options import IngestOptions
from sfhdask.sources.ingest.source import HOST_KEY, LEAVE_OUT, Reader
from sfhdask.store.pieces import Columns
from sfhdask.store.scratch import working_folder

_ROWS = 3


def preview_source(reader: Reader[Any], files: list[Path], options: IngestOptions) -> Iterator[str]:
    """Lines on the first rows of each group. Any working files are temporary."""
    with working_folder(None, "dry-run") as scratch:
        source = reader.plan(files, options, scratch)
        yield f"{len(files):,} files, of {source.simulation.name or 'an unnamed simulation'}"
        wanted = [g for g in GROUPS if options.wants(g) and (source.grid or g == "population")]
        # Histories are often in the last parts alone.
        for part in [*source.parts[:1], *source.parts[:0:-1]]:
            for batch in part.read():
                for group in list(wanted):
                    if (rows := getattr(batch, group)) and len(rows["galaxy_id"]):
                        wanted.remove(group)
                        yield f"\nFirst rows of the {group} in {part.path}"
                        yield from first_rows(rows, str(part.path), options)
                        if group == "histories" and source.grid:
                            yield steps_in_words(source.grid)
                if not wanted:
                    return


def first_rows(rows: Columns, path: str, options: IngestOptions) -> Iterator[str]:
    """A line for each variable, and then the check of these rows' physical sense."""
    n_rows = max(len(values) for values in rows.values() if np.ndim(values))
    shown = {
        name: np.asarray(values) if np.ndim(values) else np.full(n_rows, values)
        for name, values in rows.items()
        if name != HOST_KEY and not name.startswith(LEAVE_OUT)
    }
    units = {name: HISTORIES[name].units for name in shown if name in HISTORIES}
    yield from aligned([(n, units.get(n, ""), *map(_cell, v[:_ROWS])) for n, v in shown.items()])
    _, tallies = sense.screened({"galaxy_id": np.arange(n_rows)} | shown, path, None)
    sense.judge(tallies, None, f"the first rows of {path}", dict(options))
    for name, tally in tallies.items():
        if tally.bad_galaxies:
            yield f"An impossible {name}, such as {tally.example}, would be stored as NaN."


def steps_in_words(grid: TimeGrid) -> str:
    start = grid.time[0] - grid.dt[0]
    return f"{len(grid.time):,} steps from {start:.4g} Gyr, ending at {_cell(grid.time)} Gyr"


def aligned(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        yield "  " + "  ".join(map(str.ljust, row, widths, strict=False)).rstrip()


def _cell(value: Any) -> str:
    if np.ndim(value):
        cells = list(map(_cell, value))
        return f"[{' '.join(cells if len(cells) < 5 else [*cells[:2], '...', cells[-1]])}]"
    return f"{value:.4g}" if isinstance(value, np.floating) else str(value)
