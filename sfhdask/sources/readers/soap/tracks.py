"""Main histories: one TrackId, followed through files whose rows are in any order."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from sfhdask.errors import SfhdaskError
from sfhdask.sources.ingest.source import Batch, Part, history_rows, row_ranges
from sfhdask.sources.ingest.trees import Tracks
from sfhdask.sources.readers.soap.files import File
from sfhdask.sources.readers.soap.subhalos import Subhalos
from sfhdask.sources.simulation import Steps
from sfhdask.store.pieces import Piece
from sfhdask.store.scratch import Scratch, Spill, bucket_count, read_bucket

_PIECE_ROWS = 2**20  # every bucket reads from every piece, so they are large
_PARTS_PER_BUCKET = 4


def history_parts(
    files: Sequence[File], subhalos: Subhalos, steps: Steps, scratch: Scratch
) -> list[Part]:
    """``files`` are those of the steps' snapshots. Tracks are shared out by a hash of their ID."""
    last = files[-1]
    reads = [
        (n, file, rows)
        for n, file in enumerate(files)
        for rows in row_ranges(file.rows, _PIECE_ROWS)
    ]
    spilled = scratch.map("tracks", functools.partial(_spill, subhalos, last.snapshot), reads)
    pieces: list[list[Piece]] = [[] for _ in files]
    for (number, *_), piece in zip(reads, spilled, strict=True):
        pieces[number].append(piece)
    count = (
        bucket_count(pieces[-1], _PARTS_PER_BUCKET * history_rows(len(files))) if last.rows else 0
    )
    read = functools.partial(_histories, pieces, last, steps, count)
    return [Part(last.path, functools.partial(read, bucket)) for bucket in range(count)]


def _spill(subhalos: Subhalos, last: int, read: tuple[int, File, Any], spill: Spill) -> Piece:
    _, file, (start, stop) = read
    rows = subhalos.read(file, start, stop, in_full=file.snapshot == last)
    rows.pop("redshift" if file.snapshot == last else "host_halo_mass")
    return spill.write_hashed(rows, rows["galaxy_id"])


def _histories(
    pieces: list[list[Piece]], last: File, steps: Steps, count: int, bucket: int
) -> Iterator[Batch]:
    # Every snapshot's rows come in the order of their hashes, so the tracks are filled in turn.
    final = read_bucket(pieces[-1], bucket, count)
    if not (index := pd.Index(final["galaxy_id"])).is_unique:
        raise SfhdaskError(f"{last.path} lists a TrackId twice. It is damaged, so fetch it again.")
    tracks = Tracks(len(index), steps, instantaneous=True)
    tracks.add(np.arange(len(index)), True, len(pieces) - 1, final)
    for snapshot, own in enumerate(pieces[:-1]):
        if own:
            rows = read_bucket(own, bucket, count)
            tracks.add(index.get_indexer(rows["galaxy_id"]), True, snapshot, rows)
    # SOAP does not say what merged.
    yield Batch(histories=tracks.histories(final | {"redshift": last.redshift}, only_main=True))
