"""Find a galaxy ID that occurs twice in one snapshot, a bucket of IDs at a time."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from sfhdask.compute.passes import compute
from sfhdask.compute.reduction import Reduction, add
from sfhdask.errors import SfhdaskError
from sfhdask.sources.ingest.source import PART_ROWS
from sfhdask.store.pieces import Columns, Piece, read_piece
from sfhdask.store.scratch import Spill, bucket_count, read_bucket, scrambled


class SpilledIds(NamedTuple):
    """A batch's IDs, and their range. The redshift is None unless they all share it."""

    path: str
    piece: Piece
    redshift: float | None
    lowest: int
    highest: int


def spill_ids(galaxies: Columns, path: str, spill: Spill) -> SpilledIds:
    ids = galaxies["galaxy_id"]
    redshift = np.broadcast_to(galaxies.get("redshift", 0.0), ids.shape) + 0.0  # never -0.0
    identities = {"galaxy_id": ids, "redshift": redshift}
    piece = spill.write_hashed(identities, _key(identities))
    shared = float(redshift[0]) if np.all(redshift == redshift[0]) else None
    return SpilledIds(path, piece, shared, int(ids.min()), int(ids.max()))


def check_ids(records: Sequence[Sequence[Any]]) -> None:
    """Check all that ``spill_ids`` wrote."""
    spilled = [SpilledIds(*record) for record in records]
    tasks: list[list[tuple[list[Piece], int, int]]] = []
    rows = np.inf
    for pieces in _overlapping(spilled):
        count = bucket_count(pieces)
        for bucket in range(count):
            if rows >= PART_ROWS:  # small buckets share a task
                tasks.append([])
                rows = 0
            tasks[-1].append((pieces, bucket, count))
            rows += sum(piece[2] for piece in pieces) / count
    search = Reduction(_repeats, add, name="check-ids")
    if repeats := compute(search.over_items(tasks)):
        galaxy_id, redshift = repeats[0]
        files = {ids.path: None for ids in spilled if _holds(ids, galaxy_id, redshift)}
        raise SfhdaskError(
            f"The galaxy ID {galaxy_id} is a duplicate: it occurs more than once at redshift "
            f"{redshift:g}, in {' and '.join(list(files)[:3])}. Give each file once, from one run "
            "only, and remove repeated rows."
        )


def _overlapping(spilled: Sequence[SpilledIds]) -> list[list[Piece]]:
    """Sets of pieces that could share a galaxy. Keeping them apart keeps the search linear."""
    by_snapshot = all(ids.redshift is not None for ids in spilled)
    sets: list[list[Piece]] = []
    reach = (-np.inf, 0)
    placed = [((ids.redshift or 0.0) if by_snapshot else 0.0, ids) for ids in spilled]
    for redshift, ids in sorted(placed, key=lambda pair: (pair[0], pair[1].lowest)):
        if not sets or (redshift, ids.lowest) > reach:
            sets.append([])
        sets[-1].append(ids.piece)
        reach = max(reach, (redshift, ids.highest))
    return sets


def _key(identities: Columns) -> np.ndarray:
    bits = scrambled(identities["redshift"].view(np.int64))
    return identities["galaxy_id"] ^ (bits ^ (bits >> np.uint64(32))).view(np.int64)


def _repeats(buckets: Sequence[tuple[Sequence[Piece], int, int]]) -> list[Any]:
    """The ID and redshift of the first repeat in any of these buckets, in a list."""
    for bucket in buckets:
        identities = read_bucket(*bucket)
        keys = _key(identities)
        ordered = np.sort(keys)
        for key in ordered[1:][ordered[1:] == ordered[:-1]]:
            # Different galaxies can share a key, though hardly ever.
            columns = (values[keys == key].tolist() for values in identities.values())
            for first, second in pairwise(sorted(zip(*columns, strict=True))):
                if first == second:
                    return [first]
    return []


def _holds(ids: SpilledIds, galaxy_id: int, redshift: float) -> bool:
    if not ids.lowest <= galaxy_id <= ids.highest:
        return False
    rows = read_piece(ids.piece)
    return bool(np.any((rows["galaxy_id"] == galaxy_id) & (rows["redshift"] == redshift)))
