"""Parse a source once into working files, then number its rows or join them to others."""

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sfhdask.store.pieces import Columns, Piece, read_piece
from sfhdask.store.scratch import Scratch, Spill, bucket_count, read_bucket, select

KEY = "<key>"
"""An int64 column to join on. A negative key matches nothing."""

_PIECE, _ROW = "<piece>", "<row>"


@dataclass(frozen=True)
class Spilled:
    """A batch of rows in a working file."""

    path: str
    piece: Piece
    first_row: int
    """How many rows of the same file come before it."""
    answers: tuple[tuple[Piece, slice], ...] = ()

    def load(self) -> Columns:
        """The rows, with what was joined to them. Where nothing matched, that is NaN or zero."""
        rows = read_piece(self.piece)
        joined: Columns = {}
        for piece, share in self.answers:
            answer = read_piece(piece, share)
            matched = answer.pop(_ROW)
            for name, values in answer.items():
                if name not in joined:
                    blank = np.nan if values.dtype.kind == "f" else 0
                    joined[name] = np.full((self.piece[2], *values.shape[1:]), blank, values.dtype)
                joined[name][matched] = values
        return rows | joined

    @property
    def row_numbers(self) -> np.ndarray:
        return self.first_row + np.arange(self.piece[2])


Read = Callable[[], Iterable[Columns]]


def spill_all(name: str, reads: Sequence[tuple[str, Read]], scratch: Scratch) -> list[Spilled]:
    """Spill the batches of each (path, read). The reads of one file come together, in order."""
    pieces = scratch.map(name, _spill_batches, [read for _, read in reads])
    spilled: list[Spilled] = []
    counts: dict[str, int] = {}
    for (path, _), of_read in zip(reads, pieces, strict=True):
        for piece in of_read:
            spilled.append(Spilled(path, piece, counts.get(path, 0)))
            counts[path] = spilled[-1].first_row + piece[2]
    return spilled


def _spill_batches(read: Read, spill: Spill) -> list[Piece]:
    return [spill.write(rows) for rows in read()]


def join(
    name: str, batches: Sequence[Spilled], entries: Sequence[Read], scratch: Scratch
) -> list[Spilled]:
    """Give each row of ``batches`` the columns of the entry with the same ``KEY``.

    Only keys and the entries are shuffled, a bucket at a time, so neither side need fit in memory.
    """
    reads = [functools.partial(_requests, i, batch.piece) for i, batch in enumerate(batches)]
    hashed = scratch.map(f"{name}-hash", _spill_hashed, [*reads, *entries])
    requests = [piece for pieces in hashed[: len(reads)] for piece in pieces]
    offers = [piece for pieces in hashed[len(reads) :] for piece in pieces]
    if not (requests and offers):
        return list(batches)
    count = bucket_count(requests + offers)
    match = functools.partial(_match, requests, offers, count)
    answers = scratch.map(f"{name}-match", match, range(count))
    return [
        Spilled(
            batch.path,
            batch.piece,
            batch.first_row,
            batch.answers + tuple((piece, slice(*ends[i : i + 2])) for piece, ends in answers),
        )
        for i, batch in enumerate(batches)
    ]


def _requests(number: int, piece: Piece) -> Iterator[Columns]:
    key = read_piece(piece, names=[KEY])[KEY]
    rows = {KEY: key, _PIECE: np.full(len(key), number, np.int32)}
    yield select(rows | {_ROW: np.arange(len(key), dtype=np.int32)}, key >= 0)


def _spill_hashed(read: Read, spill: Spill) -> list[Piece]:
    return [spill.write_hashed(rows, rows[KEY]) for rows in read()]


def _match(
    requests: Sequence[Piece], offers: Sequence[Piece], count: int, bucket: int, spill: Spill
) -> tuple[Piece, Any]:
    """The answers in the order of the batches, and where each batch's begin."""
    import pyarrow as pa
    import pyarrow.compute as pc

    asked, offered = read_bucket(requests, bucket, count), read_bucket(offers, bucket, count)
    position = pc.index_in(pa.array(asked[KEY]), pa.array(offered.pop(KEY))).fill_null(-1)
    asked = select(asked | {KEY: position.to_numpy()}, position.to_numpy() >= 0)
    answers = {name: values.take(asked[KEY], axis=0) for name, values in offered.items()}
    ends = np.searchsorted(asked[_PIECE], np.arange(len(requests) + 1))
    return spill.write({_ROW: asked[_ROW]} | answers), ends
