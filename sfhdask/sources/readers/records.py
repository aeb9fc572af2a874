"""Binary files of fixed-size records, as L-Galaxies and SAGE write them."""

import math
import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from sfhdask.errors import SfhdaskError
from sfhdask.sources.ingest.options import IngestOptions
from sfhdask.sources.readers.record_layouts import Layout, matching_layout
from sfhdask.sources.simulation import Simulation
from sfhdask.store.pieces import Columns

_SLAB_BYTES = 2**20  # small enough to stay in the cache while each field is picked out
_SAMPLE_ROWS = 256


@dataclass(frozen=True)
class RecordFile:
    path: Path
    offset: int
    rows: int
    layout: Layout

    @property
    def number(self) -> int | None:
        """The number that ends its name: a tree file's in L-Galaxies, and a task's in SAGE."""
        match = re.search(r"_([0-9]+)$", self.path.name)
        return int(match[1]) if match else None

    @property
    def names(self) -> tuple[str, ...]:
        return self.layout.names

    def read(self, names: Collection[str], start: int, stop: int) -> Columns:
        """Some fields of a range of rows."""
        dtype, stop = self.layout.dtype, min(stop, self.rows)
        fields = {name: np.empty(max(stop - start, 0), dtype[name]) for name in names}
        slab = np.empty(max(min(_SLAB_BYTES // dtype.itemsize, stop - start), 1), dtype)
        with self.path.open("rb") as file:
            file.seek(self.offset + start * dtype.itemsize)
            for first in range(0, stop - start, len(slab)):
                records = slab[: stop - start - first]
                if file.readinto(records.view(np.uint8).data) != records.nbytes:
                    raise truncated(self.path, "it shrank while it was being read")
                for name, values in fields.items():
                    values[first : first + len(records)] = records[name]
        if "Type" in fields and np.any((fields["Type"] < 0) | (fields["Type"] > 2)):
            raise self.misread("Type is not always 0, 1 or 2")
        return fields

    def sample(self, *names: str) -> Columns:
        """The first rows of those fields that the layout has."""
        return self.read([name for name in names if name in self.layout], 0, _SAMPLE_ROWS)

    def misread(self, symptom: str) -> SfhdaskError:
        return SfhdaskError(
            f"{self.path} does not fit {self.layout.origin}: {symptom}. Give the layout of the "
            "build that wrote it with --layout or, if that is right, fetch the file again."
        )


@dataclass(frozen=True)
class SnapshotFile(RecordFile):
    """Two counts, the number of galaxies in each tree, and then the galaxies of one snapshot."""

    snapshot: int | None = None
    """None for a file of no galaxies at an unknown time."""
    redshift: float = math.nan

    @classmethod
    def open(cls, path: Path, layouts: Sequence[Layout], simulation: Simulation) -> SnapshotFile:
        n_trees, rows = header_integers(path, 2)
        offset = 8 + 4 * n_trees
        length = path.stat().st_size - offset
        if n_trees < 0 or rows < 0 or length < 0 or _tree_sizes(path, n_trees).sum() != rows:
            raise truncated(path, "its header is cut short, or is not that of a snapshot file")
        if length % rows if rows else length:
            raise truncated(path, f"{length:,} bytes are not {rows:,} whole records")
        layout = matching_layout(layouts, length // rows, path) if rows else layouts[0]
        records = RecordFile(path, offset, rows, layout)
        numbers = np.unique(records.sample("Type", "SnapNum")["SnapNum"]).tolist()
        if len(numbers) > 1 or not all(0 <= number < 10_000 for number in numbers):
            raise records.misread("SnapNum is not one snapshot number")
        return cls(path, offset, rows, layout, *_epoch(path, numbers, simulation))

    def read(self, names: Collection[str], start: int, stop: int) -> Columns:
        fields = super().read({*names, "SnapNum"} if self.rows else names, start, stop)
        if np.any(fields.get("SnapNum", self.snapshot) != self.snapshot):
            raise self.misread("SnapNum is not one snapshot number")
        return fields

    def trees(self, start: int, stop: int) -> np.ndarray:
        """The tree of each of these rows."""
        starts = np.clip(self._tree_starts(), start, stop)
        return np.repeat(np.arange(len(starts) - 1), np.diff(starts))

    def first_row(self, tree: int) -> int:
        return int(self._tree_starts().take(tree, mode="clip"))

    def _tree_starts(self) -> np.ndarray:
        return np.append(0, np.cumsum(_tree_sizes(self.path, (self.offset - 8) // 4)))


def _tree_sizes(path: Path, n_trees: int) -> np.ndarray:
    return np.fromfile(path, "<i4", n_trees, offset=8).astype(np.int64)


def _epoch(path: Path, numbers: list[int], simulation: Simulation) -> tuple[int | None, float]:
    """A file's snapshot and redshift. Its name has the redshift too, though rounded."""
    named = re.search(r"_z(-?[0-9]+\.([0-9]+))", path.name)
    if named and simulation.scale_factors is None:
        return (numbers[0] if numbers else None), float(named[1]) + 0.0
    redshifts = simulation.redshifts
    if not numbers and not named:
        return None, math.nan
    if named:
        error = np.abs(redshifts - float(named[1]))
        snapshot = numbers[0] if numbers else int(np.argmin(error))
        tolerance = 0.6 * 10.0 ** -len(named[2]) + 1e-4 * abs(float(named[1]))
        if snapshot < len(redshifts) and error[snapshot] <= tolerance:
            return snapshot, float(redshifts[snapshot])
    elif numbers[0] < len(redshifts):
        return numbers[0], float(redshifts[numbers[0]])
    raise other_simulation(path, simulation)


def header_integers(path: Path, count: int) -> list[int]:
    with path.open("rb") as file:
        start = file.read(max(4 * count, 8))
    if len(start) < 4 * count:
        raise truncated(path, f"it has only {len(start)} bytes")
    return np.frombuffer(start, "<i4", count).tolist()


def covers_box(
    files: Iterable[tuple[Path, int | None, float]], simulation: Simulation, options: IngestOptions
) -> bool:
    """Whether each redshift has a file for each of the box's tree files."""
    return file_numbers(files, options) == set(range(simulation.n_files or 0))


def file_numbers(
    files: Iterable[tuple[Path, int | None, float]], options: IngestOptions
) -> set[int | Path] | None:
    """From each file's number and redshift, the numbers that every redshift has, if they agree."""
    by_redshift: dict[float, dict[int | Path, Path]] = {}
    for path, number, redshift in files:
        seen = by_redshift.setdefault(redshift, {})
        if number in seen:
            raise SfhdaskError(
                f"{seen[number]} and {path} cover the same part of the box at the same time, so "
                "their galaxies would be duplicates. Give the files of one run only."
            )
        seen[path if number is None else number] = path
    counts = Counter(len(seen) for seen in by_redshift.values())
    if options.volume and len(counts) > 1:
        raise SfhdaskError(
            f"Some snapshots have {min(counts)} files and others {max(counts)}, so no one volume "
            "fits them all. Give the same files for each snapshot, or leave out --volume."
        )
    sets = {frozenset(seen) for seen in by_redshift.values()}
    return set(*sets) if len(sets) == 1 else None


def truncated(path: Path, symptom: str) -> SfhdaskError:
    return SfhdaskError(
        f"{path} is truncated, or is not in this format: {symptom}. Check the format, and fetch "
        "the file again."
    )


def other_simulation(path: Path, simulation: Simulation) -> SfhdaskError:
    return SfhdaskError(
        f"The redshifts in {path} are not those of {simulation.name or 'the scale factors given'}. "
        "Name the simulation that it comes from with --simulation, or give its --scale-factors."
    )
