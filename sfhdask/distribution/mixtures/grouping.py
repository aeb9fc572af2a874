"""The one pass over the properties: tally every row, and file the fitted ones by bin.

Each chunk becomes one file, which holds a float32 block (weight and properties, rows) for each
of its bins in turn. A bin is its blocks in catalogue order, so chunking cannot change it.
"""

import functools
import zlib
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from dask.delayed import Delayed

from sfhdask.catalog.sample import Sample
from sfhdask.compute.reduction import Chunk, Reduction, add
from sfhdask.distribution.mixtures.rows import Fate, Placed, RowRule
from sfhdask.kernels.binning import add_powers
from sfhdask.store.digest import digest
from sfhdask.store.pieces import read_piece
from sfhdask.store.scratch import Scratch

_BLOCK = np.dtype([("bin", "i4"), ("rows", "i4"), ("first", "i4"), ("file", "S16")])


@dataclass(frozen=True)
class Filed:
    """Some blocks in a scratch folder, in catalogue order within each bin."""

    scratch: Scratch
    width: int
    blocks: np.ndarray

    @classmethod
    def of(cls, scratch: Scratch, width: int, chunks: list[np.ndarray]) -> Filed:
        """From what ``file_rows`` returned for each chunk in turn."""
        blocks = np.concatenate(chunks)
        return cls(scratch, width, blocks[np.argsort(blocks["bin"], kind="stable")])

    def __getitem__(self, chosen: Any) -> Filed:
        return Filed(self.scratch, self.width, self.blocks[chosen])

    def read(self) -> dict[int, np.ndarray]:
        """The rows of each bin, with one read of each file."""
        parts: list[Any] = [None] * len(self.blocks)
        for file in np.unique(self.blocks["file"]):
            places = np.flatnonzero(self.blocks["file"] == file)
            for place, part in zip(places, self._read_file(self.blocks[places]), strict=True):
                parts[place] = part
        bins, firsts = np.unique(self.blocks["bin"], return_index=True)
        spans = pairwise([*firsts, len(parts)])
        return {int(b): np.hstack(parts[i:j]) for b, (i, j) in zip(bins, spans, strict=True)}

    def _read_file(self, blocks: np.ndarray) -> list[np.ndarray]:
        piece = f"{self.scratch.url}/{blocks['file'][0].decode()}", 0, 0
        starts = blocks["first"].astype(int) * self.width
        stops = starts + blocks["rows"].astype(int) * self.width
        offset = int(starts.min())
        values = read_piece(piece, slice(offset, int(stops.max())))["values"]
        spans = zip(starts - offset, stops - offset, strict=True)
        return [values[start:stop].reshape(self.width, -1) for start, stop in spans]


def group(columns: dict[str, Any], sample: Sample, rule: RowRule, scratch: Scratch) -> Delayed:
    """Lazily file the fitted rows. The answer is the tally and the :class:`Filed` blocks."""
    return Reduction(
        functools.partial(_group_chunk, rule, scratch),
        add,
        functools.partial(_indexed, scratch, len(rule.properties.names) + 1),
        name="bin-galaxies",
        picks_rows=True,
    ).over_galaxies(columns, sample=sample)


def _indexed(scratch: Scratch, width: int, merged: tuple[Any, list[np.ndarray]]) -> Any:
    return merged[0], Filed.of(scratch, width, merged[1])


def _group_chunk(rule: RowRule, scratch: Scratch, chunk: Chunk) -> tuple[Any, list[np.ndarray]]:
    placed = rule.place(chunk)
    kinds = placed.is_fitted.astype(np.uint8)
    if rule.takes_any_value:
        kinds *= 2 - rule.has_values(chunk).astype(np.uint8)
    return _tally(rule, chunk, placed, kinds), [_file(rule, chunk, placed, kinds, scratch)]


def _tally(rule: RowRule, chunk: Chunk, placed: Placed, kinds: np.ndarray) -> dict[str, np.ndarray]:
    """Sums on (redshift, mass bin, kind). Place 0 on the first two is outside the bins.

    The kinds are the rows that are not fitted, those that are, and those that are and have a zero.
    """
    shape = rule.bins.shape[0] + 1, rule.bins.shape[1] + 1, 3
    cells = placed.redshift_index * (3 * shape[1])
    cells += 3 * placed.mass_index + (3 * shape[1] + 3)
    cells += kinds

    def powers(values: np.ndarray) -> np.ndarray:
        sums = np.zeros((*shape, 2))
        values = np.ascontiguousarray(values, np.float64)
        add_powers(cells, placed.weights, values, sums.reshape(-1, 2))
        return sums

    with np.errstate(divide="ignore", invalid="ignore"):
        log_mass = np.log10(chunk.get("host_halo_mass", np.full(len(cells), np.nan)))
    counted = (rule.properties.counted(name, chunk[name]) for name in rule.properties.names)
    tally = {
        "fates": np.array([np.count_nonzero(placed.fates == fate) for fate in Fate]),
        "count": powers(np.ones(len(cells)))[..., 0],
        "log_mass": powers(log_mass)[..., 0],
        "powers": np.stack([powers(values) for values in counted], axis=-1),
    }
    if "is_central" in chunk:
        tally["centrals"] = powers(chunk["is_central"] != 0)[..., 0]
    return tally


def _file(
    rule: RowRule, chunk: Chunk, placed: Placed, kinds: np.ndarray, scratch: Scratch
) -> np.ndarray:
    fitted = np.flatnonzero(placed.is_fitted)
    bins = (placed.redshift_index * rule.bins.shape[1] + placed.mass_index).take(fitted)
    bins[kinds.take(fitted) == 2] += np.prod(rule.bins.shape)
    rows = np.array([placed.weights.take(fitted), *rule.values(chunk, fitted)], "<f4")
    return file_rows(rows, bins, chunk, scratch)


def file_rows(rows: np.ndarray, bins: np.ndarray, chunk: Chunk, scratch: Scratch) -> np.ndarray:
    """Save a chunk's float32 rows, on (column, row), by bin. The answer is their blocks."""
    counts = np.bincount(bins)
    # NumPy sorts narrow integers by radix, in linear time.
    rows = rows.take(np.argsort(bins.astype(np.min_scalar_type(len(counts))), kind="stable"), 1)
    blocks = np.zeros(np.count_nonzero(counts), _BLOCK)
    blocks["bin"] = np.flatnonzero(counts)
    blocks["rows"] = counts[blocks["bin"]]
    blocks["first"] = np.cumsum(blocks["rows"]) - blocks["rows"]
    parts = [rows[:, i : i + n].ravel() for i, n in blocks[["first", "rows"]].tolist()]
    values = np.concatenate([np.zeros(0, np.float32), *parts])
    # Saved fits are named after their files, so these names must change with the contents.
    blocks["file"] = name = digest([blocks, chunk.rows[:1], zlib.crc32(values.data)])
    scratch.save(name, {"values": values})
    return blocks
