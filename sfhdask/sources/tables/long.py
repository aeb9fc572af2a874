"""Histories from tables with a row for each galaxy at each time, in any order."""

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from sfhdask.catalog.time_grid import TimeGrid
from sfhdask.errors import SfhdaskError
from sfhdask.sources.ingest.source import LEAVE_OUT, Batch, Part, Source
from sfhdask.sources.ingest.trees import Tracks
from sfhdask.sources.simulation import Steps
from sfhdask.sources.tables.clock import CLOCKS
from sfhdask.sources.tables.mapping import Mapping
from sfhdask.sources.tables.options import TableOptions
from sfhdask.store.pieces import Piece
from sfhdask.store.scratch import Scratch, Spill, bucket_count, read_bucket, select

RATES = ("sfr_full", "sfr_main")

_MOST_STEPS = 10_000
_MOST_GAPS = 0.25  # as a share of the steps within the galaxies' lifetimes
_AGE = "<age>"


def plan_long(
    source: Source, mappings: Sequence[Mapping], options: TableOptions, scratch: Scratch
) -> Source:
    path, fields = mappings[0].table.path, mappings[0].fields
    if "galaxy_id" not in fields or not fields.keys() & CLOCKS:
        raise SfhdaskError(
            f"{path} has one SFR in each row, so histories need columns for galaxy_id and for one "
            f"of {', '.join(CLOCKS)}. Map them with --column, or give the steps as FIRST:LAST."
        )
    if tracks := [name for name in fields if name.endswith("_history")]:
        name = tracks[0]
        raise SfhdaskError(
            f"{path} has a row for each time, so {name} follows from stellar_mass, halo_mass or "
            "is_central. Map the column to that."
        )
    reads = [(dataclasses.replace(m, redshift=None), part) for m in mappings for part in m.parts()]
    spilled = scratch.map("parse", functools.partial(_spill_rows, options), reads)
    widths = {age: width for _, seen in spilled for age, width in seen}
    pieces = [piece for of_part, _ in spilled for piece in of_part]
    if not widths:
        return source
    ages = _checked(np.array(sorted(widths)), path)
    grid = TimeGrid.from_times(ages, [widths[age] for age in ages] if "dt" in fields else None)
    pivot = _Pivot(pieces, bucket_count(pieces), ages, options, path)
    parts = [Part(path, functools.partial(pivot, bucket)) for bucket in range(pivot.n_buckets)]
    return dataclasses.replace(source, parts=parts, grid=grid, unique_ids=True)


def _spill_rows(options: TableOptions, read: tuple[Mapping, range], spill: Spill) -> Any:
    """The pieces, and each step's age and width."""
    mapping, part = read
    kind, path = next(kind for kind in CLOCKS if kind in mapping.fields), mapping.table.path
    pieces: list[Piece] = []
    widths: dict[float, float] = {}
    for rows in mapping.read(part):
        if "snapshot" in rows:
            rows = select(rows, options.wants_snapshot(rows["snapshot"]))
        clock = "redshift" if kind == "snapshot" else kind
        step, values = pd.factorize(rows[clock], use_na_sentinel=False)
        ages = mapping.clock.ages(clock, _checked(values, path), path)
        width = np.zeros(len(ages))
        width[step] = rows.get("dt", 0)
        widths |= zip(ages.tolist(), width.tolist(), strict=True)
        rows = {n: v for n, v in rows.items() if n == "redshift" or n not in (*CLOCKS, "dt")}
        pieces.append(spill.write_hashed(rows | {_AGE: ages[step]}, rows["galaxy_id"]))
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
    ages: np.ndarray
    options: TableOptions
    path: str

    def __call__(self, bucket: int) -> Iterator[Batch]:
        rows = read_bucket(self.pieces, bucket, self.n_buckets)
        step = np.searchsorted(self.ages, np.asarray(rows.pop(_AGE)))
        galaxy, ids = pd.factorize(rows["galaxy_id"], sort=True)
        if not len(ids):
            return
        self._check(galaxy, step, ids)
        rates = {name: rows.pop(name) for name in RATES if name in rows}
        # Each galaxy is represented by its latest row, which for most is at the last step.
        latest = np.zeros(len(ids), np.int64)
        np.maximum.at(latest, galaxy, step * len(step) + np.arange(len(step)))
        histories = {name: values[latest % len(step)] for name, values in rows.items()}
        histories[f"{LEAVE_OUT}absent at the last time"] = latest // len(step) < len(self.ages) - 1
        steps = Steps(0, len(self.ages) - 1, self.ages)
        for name, sfr in rates.items():
            tracks = Tracks(len(ids), steps, instantaneous=self.options.rates == "instantaneous")
            tracks.add(galaxy, True, step, rows | {"sfr": sfr})
            made = tracks.histories(histories | {"sfr": 0})
            histories |= {n: v for n, v in made.items() if n.endswith("_history")}
            histories[name] = made["sfr_main"]
        if "redshift" not in rows and self.options.redshift is not None:
            histories["redshift"] = self.options.redshift
        is_population = "redshift" in rows and rows.keys() & {"stellar_mass", "host_halo_mass"}
        yield Batch(rows if is_population else None, histories)

    def _check(self, galaxy: np.ndarray, step: np.ndarray, ids: np.ndarray) -> None:
        first, last = np.full(len(ids), len(self.ages)), np.zeros(len(ids), step.dtype)
        np.minimum.at(first, galaxy, step)
        np.maximum.at(last, galaxy, step)
        gaps = 1 - len(step) / np.sum(last - first + 1)
        if gaps > _MOST_GAPS:
            raise _no_grid(self.path, f"{gaps:.0%} of the steps within their lives have no row")
        cell = np.sort(galaxy * len(self.ages) + step)
        if len(repeated := cell[1:][cell[1:] == cell[:-1]]):
            which, when = divmod(repeated[0], len(self.ages))
            raise SfhdaskError(
                f"In {self.path}, the galaxy ID {ids[which]} is a duplicate: it has two rows at "
                f"{self.ages[when]:.4g} Gyr. Give each file once, and sum or remove such rows."
            )
