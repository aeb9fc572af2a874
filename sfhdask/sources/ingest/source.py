"""What a reader is given, and what it hands back."""

import importlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from sfhdask.catalog.halo_counts import HaloCounts
from sfhdask.catalog.time_grid import TimeGrid
from sfhdask.errors import SfhdaskError, suggest
from sfhdask.sources.ingest.options import IngestOptions
from sfhdask.sources.simulation import Simulation
from sfhdask.store.pieces import Columns
from sfhdask.store.scratch import Scratch
from sfhdask.variables import Variable

FORMATS = (
    "lgalaxies",
    "tng",
    "sage",
    "shark",
    "santacruz",
    "millennium",
    "universemachine",
    "soap",
    "particles",
    "hlist",
    "table",
)
"""Each is a module of ``sfhdask.sources.readers`` that defines ``READER``."""

PART_ROWS = 2**18
"""About how many source rows a reader holds at once."""

_VALUES_PER_ROW = 8

LEAVE_OUT = "leave out: "
"""A boolean column named ``LEAVE_OUT + reason`` marks rows to drop and to count."""

HOST_KEY = "<host>"
"""A column that a halo's galaxies share within a snapshot, from which ``host_id`` is worked out."""


@dataclass(frozen=True)
class Batch:
    """Some galaxies, in the schema's names and units, before any cut.

    Both groups need ``galaxy_id``. A scalar stands for a constant column. Names outside the
    schema are extra columns, and a two-dimensional one becomes NAME_0, NAME_1 and so on.
    """

    population: Columns | None = None
    histories: Columns | None = None
    halos: HaloCounts | None = None
    """By default, each central counts as one host halo."""


@dataclass(frozen=True)
class Part:
    """One task's share of the input. ``read`` is picklable, and opens its own files."""

    path: Path | str
    read: Callable[[], Iterable[Batch]]


@dataclass(frozen=True)
class Source:
    """A reader's plan. The store's rows follow the order of the parts."""

    parts: Sequence[Part]
    simulation: Simulation
    whole_box: bool = False
    """The parts cover the simulation's box, so its volume is recorded."""
    volume: float | None = None
    """In comoving Mpc^3, where the files state their share of the box."""
    is_periodic: bool = True
    """Positions are wrapped into the box. Those of a light cone are not."""
    grid: TimeGrid | None = None
    no_histories: str = "the input holds no histories"
    halo_mass_definition: str | None = None
    h2_includes_helium: bool | None = None
    sampling: Literal["box", "grid"] = "box"
    choices: dict[str, Any] = field(default_factory=dict)
    """What the reader decided or found, to be recorded beside the options."""
    extras: Sequence[Variable] = ()
    """The extra columns whose units are known."""
    unique_ids: bool = False
    """The IDs cannot repeat within a snapshot, so that need not be checked."""
    unread: dict[str, int] = field(default_factory=dict)
    """How many of the population's galaxies no part reads, by reason."""


@dataclass(frozen=True)
class Reader[OwnOptions: IngestOptions]:
    """A format. ``plan`` gets absolute paths, with the numbers in their names in numeric order."""

    summary: str
    options: type[OwnOptions]
    plan: Callable[[list[Path], OwnOptions, Scratch], Source]
    pattern: str
    """A regular expression for the names of the files to take from a folder or those below it."""
    side_files: tuple[str, ...] = ()
    """Names or wildcards of other files that may be read, if they lie beside the inputs."""


def reader_of(format: str) -> Reader[Any]:
    if format.lower() not in FORMATS:
        raise SfhdaskError(f"There is no format {format!r}. {suggest(format, FORMATS)}")
    return importlib.import_module(f"sfhdask.sources.readers.{format.lower()}").READER


def row_ranges(n_rows: int, size: int | None = None) -> list[tuple[int, int]]:
    """Cut rows into near-equal (start, stop) ranges of at most ``size``."""
    count = -(-n_rows // (size or PART_ROWS))
    return [(n_rows * i // count, n_rows * (i + 1) // count) for i in range(count)]


def history_rows(n_steps: int) -> int:
    """How many galaxies' histories a reader holds at once."""
    return max(1, PART_ROWS * _VALUES_PER_ROW // max(n_steps, _VALUES_PER_ROW))


def find_columns(asked: Iterable[str], available: Iterable[str], path: Path | str) -> list[str]:
    """The source's own spelling of the extra columns asked for, in any letter case."""
    spelling = {name.lower(): name for name in available}
    for name in asked:
        if name.lower() not in spelling:
            raise SfhdaskError(f"{path} has no column {name!r}. {suggest(name, spelling.values())}")
    return [spelling[name.lower()] for name in asked]
