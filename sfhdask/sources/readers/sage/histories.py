"""SAGE histories: follow each final galaxy's index and its mergers back through the snapshots."""

import functools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from sfhdask.sources.ingest.source import PART_ROWS, Batch, Part, row_ranges
from sfhdask.sources.ingest.trees import Tracks, broken_link
from sfhdask.sources.readers.sage.galaxies import RowDecoder, SageOptions, SnapshotRows
from sfhdask.sources.simulation import Steps
from sfhdask.store.pieces import Columns
from sfhdask.store.scratch import select

_LINKS = {"GalaxyIndex", "mergeType", "mergeIntoID", "mergeIntoSnapNum"}
_DISRUPTED = 4
_FINAL_GALAXIES = PART_ROWS // 4  # traced at once
_LONGEST_SKIP = 8  # snapshots that a link may pass over; real trees skip one
_GYR_PER_MYR = 1e-3


def history_parts(
    share: Mapping[int, SnapshotRows],
    galaxies: RowDecoder,
    steps: Steps,
    later: range,
    options: SageOptions,
) -> list[Part]:
    """Cut a set of trees into runs of whole trees. Each also gives its population.

    ``later`` are the snapshots after the histories' end, up to that of their descendants.
    """
    final = share[steps.last]
    starts = [start for start, _ in row_ranges(final.rows, _FINAL_GALAXIES)[1:]]
    cuts = sorted({int(final.trees(row, row + 1)[0]) for row in starts})
    tables = {s: t for s, t in share.items() if steps.first - _LONGEST_SKIP <= s <= steps.last}
    forest = _TreeShare(tables, {s: share[s] for s in later}, galaxies, steps, options)
    runs = pairwise([None, *cuts, None])
    return [Part(final.path, functools.partial(forest.read, *trees)) for trees in runs]


@dataclass(frozen=True)
class _TreeShare:
    tables: Mapping[int, SnapshotRows]
    later: Mapping[int, SnapshotRows]
    galaxies: RowDecoder
    steps: Steps
    options: SageOptions

    def read(self, first_tree: int | None, stop_tree: int | None) -> Iterator[Batch]:
        spans = {
            snapshot: (
                0 if first_tree is None else table.first_row(first_tree),
                table.rows if stop_tree is None else table.first_row(stop_tree),
            )
            for snapshot, table in {**self.tables, **self.later}.items()
        }
        start, stop = spans[self.steps.last]
        ahead = self._descendants(spans) if self.later else {}
        # A tree too large to trace at once is read again for each share of its galaxies.
        for low, high in row_ranges(stop - start, 2 * _FINAL_GALAXIES) or [(0, 0)]:
            known = {name: values[low:high] for name, values in ahead.items()}
            yield from self._trace(spans, range(low, high), known)

    def _descendants(self, spans: Mapping[int, tuple[int, int]]) -> Columns:
        """What each galaxy at the histories' end has become at z = 0."""
        everyone, intact, present = _Lineage(True), _Lineage(False), max(self.later)
        rows = _linked_rows(self.later[present], set(), present, spans[present])
        indices = np.append(rows["GalaxyIndex"], -1)
        for lineage in everyone, intact:
            lineage.begin(present, rows, range(len(indices) - 1))
        for snapshot in range(present - 1, self.steps.last - 1, -1):
            table = self.later.get(snapshot) or self.tables[snapshot]
            rows = _linked_rows(table, set(), snapshot, spans[snapshot])
            galaxy, _ = everyone.follow(snapshot, rows, table)
            holder, _ = intact.follow(snapshot, rows, table)
        fates = {"descendant_id": indices[galaxy]}
        return fates if self.options.disrupted else fates | {"will_be_disrupted": holder != galaxy}

    def _trace(
        self, spans: Mapping[int, tuple[int, int]], traced: range, known: Columns
    ) -> Iterator[Batch]:
        tracks = Tracks(len(traced), self.steps, instantaneous=False)
        lineage = _Lineage(self.options.disrupted)
        for snapshot, table in sorted(self.tables.items(), reverse=True):
            rows = _linked_rows(table, self.galaxies.fields | {"dT"}, snapshot, spans[snapshot])
            columns = self.galaxies.decode(rows, table.redshift)
            if snapshot == self.steps.last:
                galaxy, on_main = lineage.begin(snapshot, rows, traced)
                final = select(columns, on_main)
            else:
                galaxy, on_main = lineage.follow(snapshot, rows, table)
            tracks.add(galaxy, on_main, snapshot, columns)
            elapsed = rows["dT"] * (_GYR_PER_MYR / self.galaxies.h)  # labelled Myr, but in Myr/h
            self._fill_skipped(tracks, galaxy, on_main, snapshot, columns["sfr"], elapsed)
            if traced.start == 0 and snapshot >= self.steps.first:
                yield Batch(population=columns)
        yield Batch(histories=tracks.histories(final | known))

    def _fill_skipped(
        self,
        tracks: Tracks,
        galaxy: np.ndarray,
        on_main: np.ndarray,
        snapshot: int,
        sfr: np.ndarray,
        elapsed: np.ndarray,
    ) -> None:
        """A rate is the mean since the galaxy's last row, so it holds over skipped steps too."""
        ages = self.steps.ages
        for step in range(snapshot - 1, 0, -1):
            middle = (ages[step] + ages[step - 1]) / 2
            rows = np.flatnonzero(elapsed > ages[snapshot] - middle)
            if not len(rows):
                return
            tracks.add_rates(galaxy[rows], on_main[rows], step, sfr[rows])


def _linked_rows(
    table: SnapshotRows, names: set[str], snapshot: int, span: tuple[int, int]
) -> Columns:
    rows = table.read(names | _LINKS, *span)
    rows["tree"] = table.trees(*span)
    if np.any(rows["tree"][1:] < rows["tree"][:-1]):
        raise broken_link(table.path, f"the trees of snapshot {snapshot} are out of order")
    return rows


class _Lineage:
    """Which final galaxy each row ends in, worked out from the last snapshot backwards."""

    def __init__(self, disrupted: bool) -> None:
        self._disrupted = disrupted
        self._recent: dict[int, tuple[np.ndarray, np.ndarray]] = {}  # each row's tree and galaxy
        # Every GalaxyIndex met so far, sorted. The last entry only keeps look-ups in range.
        self._index = np.array([np.iinfo(np.int64).max])
        self._galaxy, self._on_main = np.array([-1], np.int32), np.array([False])

    def begin(self, snapshot: int, rows: Columns, traced: range) -> tuple[np.ndarray, np.ndarray]:
        galaxy = np.full(len(rows["GalaxyIndex"]), -1, np.int32)
        galaxy[traced.start : traced.stop] = np.arange(len(traced))
        self._remember(rows["GalaxyIndex"], galaxy, galaxy >= 0)
        self._recent[snapshot] = rows["tree"], galaxy
        return galaxy, galaxy >= 0

    def follow(
        self, snapshot: int, rows: Columns, table: SnapshotRows
    ) -> tuple[np.ndarray, np.ndarray]:
        index = rows["GalaxyIndex"]
        place = np.searchsorted(self._index, index)
        galaxy, on_main = self._galaxy[place], self._on_main[place]
        ending = np.flatnonzero(self._index[place] != index)
        galaxy[ending], on_main[ending] = self._targets(ending, rows, table), False
        self._remember(index[ending], galaxy[ending], on_main[ending])
        self._recent[snapshot] = rows["tree"], galaxy
        self._recent.pop(snapshot + _LONGEST_SKIP + 1, None)
        return galaxy, on_main

    def _targets(self, ending: np.ndarray, rows: Columns, table: SnapshotRows) -> np.ndarray:
        """The final galaxy of what each of these last rows merges into."""
        kind, later = rows["mergeType"][ending], rows["mergeIntoSnapNum"][ending]
        position = rows["mergeIntoID"][ending]  # among the rows of the same tree
        tree = rows["tree"][ending]
        merges = (kind > 0) & (position >= 0) & (self._disrupted | (kind != _DISRUPTED))
        galaxy = np.full(len(ending), -1, np.int32)
        for target in self._recent.keys() & np.unique(later[merges]).tolist():
            these = merges & (later == target)
            their_trees, their_galaxies = self._recent[target]
            row = np.searchsorted(their_trees, tree[these]) + position[these]
            if (beyond := row >= np.searchsorted(their_trees, tree[these], side="right")).any():
                index = rows["GalaxyIndex"][ending[these][beyond][0]]
                raise broken_link(table.path, f"galaxy {index} merges into one outside its tree")
            galaxy[these] = their_galaxies[row]
        return galaxy

    def _remember(self, index: np.ndarray, galaxy: np.ndarray, on_main: np.ndarray) -> None:
        order = np.argsort(index)
        places = np.searchsorted(self._index, index[order])
        self._index = np.insert(self._index, places, index[order])
        self._galaxy = np.insert(self._galaxy, places, galaxy[order])
        self._on_main = np.insert(self._on_main, places, on_main[order])
