"""Histories from tables with a row for each galaxy at each time, in any order."""

import dataclasses
import functools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from sfhdask.errors import SfhdaskError
from sfhdask.sources.ingest.source import LEAVE_OUT, Batch, Part, Source
from sfhdask.sources.ingest.trees import Tracks
from sfhdask.sources.simulation import Steps
from sfhdask.sources.tables.axis import Axis
from sfhdask.sources.tables.clock import CLOCKS
from sfhdask.sources.tables.mapping import RATES, Mapping
from sfhdask.sources.tables.options import TableOptions
from sfhdask.store.pieces import Piece
from sfhdask.store.scratch import Scratch, Spill, bucket_count, read_bucket, select

_MOST_STEPS = 10_000
_MOST_GAPS = 0.25  # as a share of the steps within the galaxies' lifetimes
_TIME = "<time>"


def plan_long(
    source: Source, mappings: Sequence[Mapping], options: TableOptions, scratch: Scratch
) -> Source:
    first = mappings[0]
    path, fields, clock = first.table.path, first.fields, first.clock
    by_file = options.redshift is None and first.redshift is not None
    kind = next((kind for kind in CLOCKS if kind in fields), "redshift" if by_file else None)
    if kind is None:
        raise SfhdaskError(
            f"{path} has one SFR in each row, so histories need a column for one of "
            f"{', '.join(CLOCKS)}. Map it with --column, or give the steps as FIRST:LAST."
        )
    if tracks := [name for name in fields if name.endswith("_history")]:
        name = tracks[0]
        raise SfhdaskError(
            f"{path} has a row for each time, so {name} follows from stellar_mass, halo_mass or "
            "is_central. Map the column to that."
        )
    kind = "redshift" if kind == "snapshot" else kind
    if not by_file:
        mappings = [dataclasses.replace(mapping, redshift=None) for mapping in mappings]
    ids = _file_ids([mapping.table.path for mapping in mappings])
    reads = [(m, part, i) for m, i in zip(mappings, ids, strict=True) for part in m.parts()]
    spilled = scratch.map("parse", functools.partial(_spill_rows, options, kind), reads)
    widths = {time: width for _, seen in spilled for time, width in seen}
    pieces = [piece for of_part, _ in spilled for piece in of_part]
    if not widths:
        return source
    times = _checked(np.array(sorted(widths)), path)
    given = np.array([widths[time] for time in times]) if "dt" in fields else None
    axis = Axis.of(kind, times, len(times), given, options.redshift, options, clock, path)
    redshifts = None
    if not by_file and not fields.keys() & CLOCKS[2:]:
        # Only now is it known where look-back times start, and where the steps end.
        redshifts = clock.redshifts({"time": axis.ages}, path)
        is_moved = axis.clock.origin or options.times_at == "centres"
        if is_moved and any(field.convert.comoving_power for field in fields.values()):
            raise SfhdaskError(f"{path} has lengths that need each row's redshift. Map a column.")
    pivot = _Pivot(pieces, bucket_count(pieces), times, axis, redshifts, options, first)
    parts = [Part(path, functools.partial(pivot, bucket)) for bucket in range(pivot.n_buckets)]
    return dataclasses.replace(source, parts=parts, grid=axis.grid, unique_ids=True)


def _file_ids(paths: Sequence[str]) -> Sequence[int]:
    """For a file for each galaxy: the last number in each name if all differ, or else 0, 1..."""
    stems = [re.sub(r"\.[a-zA-Z]\w*", "", Path(path).name) for path in paths]
    numbers = [int(found[-1]) for stem in stems if (found := re.findall(r"\d{1,18}", stem))]
    return numbers if len(set(numbers)) == len(paths) else range(len(paths))


def _spill_rows(
    options: TableOptions, kind: str, read: tuple[Mapping, range, int], spill: Spill
) -> Any:
    """The pieces, and each step's time and width."""
    mapping, part, file_id = read
    pieces: list[Piece] = []
    widths: dict[float, float] = {}
    for rows in mapping.read(part):
        rows.setdefault("galaxy_id", np.full(len(rows[kind]), file_id))
        if "snapshot" in rows:
            rows = select(rows, options.wants_snapshot(rows["snapshot"]))
        times = np.asarray(rows[kind], np.float64)
        step, values = pd.factorize(times, use_na_sentinel=False, size_hint=1024)
        width = np.zeros(len(_checked(values, mapping.table.path)))
        width[step] = rows.get("dt", 0)
        widths |= zip(values.tolist(), width.tolist(), strict=True)
        rows = {n: v for n, v in rows.items() if n == "redshift" or n not in (*CLOCKS, "dt")}
        pieces.append(spill.write_hashed(rows | {_TIME: times}, rows["galaxy_id"]))
    return pieces, list(widths.items())


def _checked(times: np.ndarray, path: str) -> np.ndarray:
    if np.isnan(times).any():
        raise SfhdaskError(f"{path} has a row with no time. Fill it in.")
    ordered = np.sort(times)
    if len(times) > _MOST_STEPS or np.any(np.diff(ordered) < 1e-6 * np.abs(ordered[1:])):
        raise _no_grid(path, f"it has {len(times):,} different times, or two that nearly agree")
    return times


def _no_grid(path: str, cause: str) -> SfhdaskError:
    return SfhdaskError(
        f"The galaxies in {path} do not share their time steps: {cause}. Put them on one grid, "
        "with a row for each step, also where the SFR is zero."
    )


@dataclass(frozen=True)
class _Pivot:
    """Called with a bucket's number, it lays out the rows of that bucket's galaxies."""

    pieces: Sequence[Piece]
    n_buckets: int
    times: np.ndarray
    """In rising order, on the table's own clock."""
    axis: Axis
    redshifts: np.ndarray | None
    """Of each step, if the rows do not state their own."""
    options: TableOptions
    mapping: Mapping

    @property
    def path(self) -> str:
        return self.mapping.table.path

    @property
    def ages(self) -> np.ndarray:
        return self.axis.ages

    def __call__(self, bucket: int) -> Iterator[Batch]:
        rows = read_bucket(self.pieces, bucket, self.n_buckets)
        step = np.searchsorted(self.times, np.asarray(rows.pop(_TIME)))
        step = step if self.axis.order.step == 1 else len(self.times) - 1 - step
        if self.redshifts is not None:
            rows["redshift"] = self.redshifts[step]
        galaxy, ids = pd.factorize(rows["galaxy_id"], sort=True)
        if not len(ids):
            return
        self._check(galaxy, step, ids)
        rates = {name: rows.pop(name) for name in RATES if name in rows}
        # Each galaxy is represented by its latest row, which for most is at the last step.
        latest = np.zeros(len(ids), np.int64)
        np.maximum.at(latest, galaxy, step * len(step) + np.arange(len(step)))
        histories = {name: values[latest % len(step)] for name, values in rows.items()}
        is_final = latest // len(step) == len(self.ages) - 1
        histories[f"{LEAVE_OUT}absent at the last time"] = ~is_final
        steps = Steps(self.axis.first, len(self.ages) - 1, self.ages)
        for name, sfr in rates.items():
            tracks = Tracks(len(ids), steps, instantaneous=self.options.rates == "instantaneous")
            tracks.add(galaxy, True, step, rows | {"sfr": sfr})
            made = tracks.histories(histories | {"sfr": 0}, only_main=True)
            histories |= {n: v for n, v in made.items() if n.endswith("_history")}
            histories[name] = made["sfr_main"]
        if (redshift := self.options.redshift) is not None:
            own = {"redshift": histories["redshift"][is_final]} if "redshift" in rows else {}
            self.mapping.clock.check_agrees(own, redshift, f"the last step of {self.path}")
            histories.setdefault("redshift", np.full(len(ids), redshift))
        is_population = "redshift" in rows and rows.keys() & {"stellar_mass", "host_halo_mass"}
        yield Batch(select(rows, step >= self.axis.first) if is_population else None, histories)

    def _check(self, galaxy: np.ndarray, step: np.ndarray, ids: np.ndarray) -> None:
        first, last = np.full(len(ids), len(self.ages)), np.zeros(len(ids), step.dtype)
        np.minimum.at(first, galaxy, step)
        np.maximum.at(last, galaxy, step)
        gaps = 1 - len(step) / np.sum(last - first + 1)
        if gaps > _MOST_GAPS:
            raise _no_grid(self.path, f"{gaps:.0%} of the steps within their lives have no row")
        cell = np.sort(galaxy * len(self.ages) + step)
        if len(repeated := cell[1:][cell[1:] == cell[:-1]]):
            remedy = "Give each file once, and sum or remove such rows."
            if "galaxy_id" not in self.mapping.fields:
                remedy = "Each file was taken for one galaxy, so map a column to galaxy_id."
            which, when = divmod(repeated[0], len(self.ages))
            raise SfhdaskError(
                f"In {self.path}, the galaxy ID {ids[which]} is a duplicate: it has two rows at "
                f"{self.ages[when]:.4g} Gyr. {remedy}"
            )
