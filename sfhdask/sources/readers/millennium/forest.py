"""Put a dump's rows back in depth-first order, a range of IDs at a time, and walk their trees."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sfhdask.errors import SfhdaskError
from sfhdask.sources.ingest.files import listing
from sfhdask.sources.ingest.options import IngestOptions
from sfhdask.sources.ingest.source import LEAVE_OUT, Batch
from sfhdask.sources.ingest.trees import Links, descendants, walk_trees
from sfhdask.sources.simulation import Steps
from sfhdask.sources.tables.mapping import Mapping
from sfhdask.store.pieces import Columns, read_piece
from sfhdask.store.scratch import Spill, concatenate, select
from sfhdask.variables import Schema, Variable

LINKS = Schema(
    Variable("last_progenitor", "1", "ID that ends the galaxy's tree", dtype="int64"),
    Variable("main_leaf", "1", "ID that ends its main branch", dtype="int64"),
    Variable("descendant", "1", "ID of its descendant", dtype="int64"),
    Variable("is_disrupted", "1", "any value but zero marks a disrupted galaxy", dtype="int64"),
)

RANGE_ROWS = 2**19
_FENCE_ROWS = 256  # between the IDs that index a sorted piece
_SAMPLES = 32  # of a piece's IDs, from which the ranges are chosen
_END = np.iinfo(np.int64).max


def spill_sorted(
    options: IngestOptions, present: int | None, read: tuple[Mapping, range], spill: Spill
) -> list[Any]:
    """Spill the snapshots asked for, and the later rows that decide descendants at ``present``."""
    pieces = []
    for rows in read[0].read(read[1]):
        snapshot = rows["snapshot"]
        is_kept = options.wants_snapshot(snapshot)
        snapshots = np.unique(snapshot[is_kept])
        if present is not None:
            is_between = (snapshot >= options.snapshot_range[0]) & (snapshot < present)
            is_kept |= (snapshot == present) | (is_between & (rows.get("is_disrupted", 0) != 0))
        rows = _in_order(select(rows, is_kept))
        if len(ids := rows["galaxy_id"]):
            pieces.append(
                {
                    "rows": spill.write(rows),
                    "fences": spill.write({"id": ids[::_FENCE_ROWS]}),
                    "samples": ids[np.linspace(0, len(ids) - 1, _SAMPLES).astype(int)],
                    "snapshots": snapshots,
                    "reaches_present": bool(np.any(snapshot == present)),
                }
            )
    return pieces


def _in_order(rows: Columns) -> Columns:
    ids = rows["galaxy_id"]
    if np.all(ids[1:] >= ids[:-1]):
        return rows
    order = np.argsort(ids)
    return {name: values.take(order, axis=0) for name, values in rows.items()}


@dataclass(frozen=True)
class SortedDump:
    """Called with a range's number, it gives that range's galaxies."""

    pieces: Sequence[tuple[str, Any]]
    """What ``spill_sorted`` wrote, each with its source file."""
    edges: Sequence[int]
    """IDs that occur in the dump, and last one beyond them all."""
    steps: Steps | None
    present: int | None
    """The snapshot of the descendants, if the histories end before it."""
    options: IngestOptions

    @classmethod
    def of(
        cls,
        pieces: list[tuple[str, Any]],
        steps: Steps | None,
        present: int | None,
        options: IngestOptions,
    ) -> SortedDump:
        samples = np.array([piece["samples"] for _, piece in pieces], np.int64).ravel()
        order = np.argsort(samples)
        weights = np.repeat([piece["rows"][2] / _SAMPLES for _, piece in pieces], _SAMPLES)
        starts = np.unique(np.cumsum(weights[order]) // RANGE_ROWS, return_index=True)[1]
        edges = [*np.unique(samples[order][starts]).tolist(), _END]
        return cls(pieces, edges, steps, present, options)

    @property
    def n_ranges(self) -> int:
        return len(self.edges) - 1

    @property
    def label(self) -> str:
        return listing(dict.fromkeys(path for path, _ in self.pieces), 3)

    def __call__(self, index: int) -> Iterator[Batch]:
        rows, repeats = self._range(index)
        population, repeats = (
            _properties(select(block, self.options.wants_snapshot(block["snapshot"])))
            for block in (rows, repeats)
        )
        if repeats["galaxy_id"].size:
            n_own = len(population["galaxy_id"])
            population = concatenate([population, repeats])
            population[f"{LEAVE_OUT}repeated rows"] = (
                np.arange(len(population["galaxy_id"])) >= n_own
            )
            if "is_central" in population:  # or their halos would be counted twice
                population["is_central"][n_own:] = False
        yield Batch(population, self._histories(index, rows, self.steps) if self.steps else None)

    def _range(self, index: int) -> tuple[Columns, Columns]:
        """The rows in ID order, and apart from them any exact copies."""
        low, high = self.edges[index : index + 2]
        blocks = []
        for _, piece in self.pieces:
            if piece["samples"][0] < high and piece["samples"][-1] >= low:
                first, last = np.searchsorted(read_piece(piece["fences"])["id"], [low, high])
                near = slice(max(first - 1, 0) * _FENCE_ROWS, last * _FENCE_ROWS)
                block = read_piece(piece["rows"], near)
                inside = slice(*np.searchsorted(block["galaxy_id"], [low, high]))
                blocks.append({name: values[inside] for name, values in block.items()})
        rows = _in_order(concatenate(blocks))
        ids = rows["galaxy_id"]
        is_repeat = np.append(False, ids[1:] == ids[:-1])
        again = np.flatnonzero(is_repeat)
        for name, values in rows.items():
            same = (values[again] == values[again - 1]) | (values[again] != values[again])
            if not same.all():
                raise SfhdaskError(
                    f"In {self.label}, the galaxy ID {ids[again[~same][0]]} is a duplicate, and "
                    f"its rows differ in {name}. Ingest dumps of one table only."
                )
        return select(rows, ~is_repeat), {name: values[again] for name, values in rows.items()}

    def _histories(self, index: int, rows: Columns, steps: Steps) -> Columns:
        blocks = self._linked(index, rows, steps)
        histories = walk_trees(
            *next(blocks), steps, path=self.label, instantaneous=False, more=lambda _: blocks
        )
        if "last_progenitor" not in rows:
            del histories["sfr_full"]
        if self.present is not None:
            earlier = self._back_to_present(index)
            histories |= descendants(earlier, (_links(rows), rows), steps.last, self.present)
        return histories

    def _back_to_present(self, index: int) -> list[tuple[Links, Columns]]:
        """From the last z = 0 row before a range on, the rows that decide its descendants."""
        blocks: list[tuple[Links, Columns]] = []
        for earlier in reversed(range(index)):
            rows, _ = self._range(earlier)
            is_present = rows["snapshot"] == self.present
            rows = select(rows, is_present | (rows.get("is_disrupted", 0) != 0))
            blocks.insert(0, (_links(rows), rows))
            if is_present.any():
                break
        return blocks

    def _linked(self, index: int, rows: Columns, steps: Steps) -> Iterator[tuple[Links, Columns]]:
        """A range's rows, and then those of later ranges that its last tree runs on into."""
        reach, following = -1, np.append(rows["galaxy_id"][1:], self.edges[index + 1])
        while True:
            links = _links(rows)
            ends = np.where(links.snapshot == steps.last, links.last_progenitor, reach)
            reaches = np.maximum.accumulate(ends)
            self._check(rows, following, reaches, steps)
            yield links, _properties(rows)
            reach, index = int(reaches[-1]), index + 1
            if self.edges[index] > reach:
                return
            rows, _ = self._range(index)
            in_tree = rows["galaxy_id"] <= reach
            following = np.append(rows["galaxy_id"][1:], self.edges[index + 1])[in_tree]
            rows = select(rows, in_tree)

    def _check(self, rows: Columns, following: Any, reaches: Any, steps: Steps) -> None:
        ids, snapshot = rows["galaxy_id"], rows["snapshot"]
        if "descendant" in rows:
            is_progenitor = (ids <= reaches) & (snapshot < steps.last)
            is_astray = (rows["descendant"] >= ids) | (rows["descendant"] < 0)
            if len(astray := ids[is_progenitor & is_astray]):
                galaxy = astray[0]
                raise SfhdaskError(
                    f"{self.label} has a broken tree link: the galaxy {galaxy} lies within a tree, "
                    "but its descendant does not. Fetch the dump again."
                )
        # Progenitors of the earliest galaxies are rightly absent, even across a skipped snapshot.
        is_cut = (following != ids + 1) & (ids < reaches) & (snapshot > steps.first + 1)
        if is_cut.any() and not self.options.allow_partial:
            galaxy = ids[is_cut][0]
            raise SfhdaskError(
                f"{self.label} has a broken tree link: the progenitor with ID {galaxy + 1} is "
                "missing, so histories would come out low. Give all the files, of a query without "
                "a cut on mass. Or use --main-only, --only population or --allow-partial."
            )


def _links(rows: Columns) -> Links:
    leaf = rows["main_leaf"]
    pruned = rows["is_disrupted"] != 0 if "is_disrupted" in rows else None
    last: Any = rows.get("last_progenitor", leaf)
    return Links(rows["galaxy_id"], rows["snapshot"], last, leaf, pruned=pruned)


def _properties(rows: Columns) -> Columns:
    return {name: v for name, v in rows.items() if name not in LINKS and name != "snapshot"}
