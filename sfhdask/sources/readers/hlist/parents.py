"""Tell subhalos from hosts in Rockstar's own lists, which name no parents.

As in Rockstar's find_parents, a subhalo's centre is within the virial radius of a larger halo.
The box is searched a few slabs at a time, each with the halos that reach into it.
"""

import functools
import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from sfhdask.catalog.schema import POSITIONS
from sfhdask.sources.readers.hlist.halos import RADIUS
from sfhdask.sources.tables.hosts import PARENT
from sfhdask.sources.tables.spills import KEY, Spilled, join, spill_all
from sfhdask.store.pieces import Columns, Piece, read_piece
from sfhdask.store.scratch import Scratch, Spill, bucket_count, concatenate, read_bucket, select

SEARCH_ROWS = 2**20

_THINNEST_SLAB = 10  # Mpc; no halo reaches further than into the next
_IS_INSIDE, _HAS_PARENT = "<centre is in this slab>", "<has a parent>"


def with_parents(
    name: str, batches: Sequence[Spilled], side: float, scratch: Scratch
) -> list[Spilled]:
    """The same batches, with ``PARENT`` in place of ``RADIUS`` and ``KEY``."""
    count = bucket_count([batch.piece for batch in batches], SEARCH_ROWS)
    by_slab = functools.partial(_spill_by_slab, side, max(1, int(side // _THINNEST_SLAB)))
    pieces = scratch.map(f"{name}-slabs", by_slab, batches)
    searches = [functools.partial(_search, pieces, side, bucket, count) for bucket in range(count)]
    joined = join(name, batches, searches, scratch)
    return spill_all(name, [(b.path, functools.partial(_completed, b)) for b in joined], scratch)


def _spill_by_slab(side: float, n_slabs: int, batch: Spilled, spill: Spill) -> Piece:
    halos = read_piece(batch.piece, names=["galaxy_id", RADIUS, *POSITIONS])
    halos = select(halos, np.all([np.isfinite(values) for values in halos.values()], axis=0))
    own, *reached = (
        np.floor((halos["position_x"] + reach) * (n_slabs / side)).astype(np.int64) % n_slabs
        for reach in (0, -halos[RADIUS], halos[RADIUS])
    )
    copies = [halos | {KEY: own, _IS_INSIDE: np.ones(len(own), bool)}]
    copies += [
        select(halos | {KEY: slab, _IS_INSIDE: slab == own}, slab != own) for slab in reached
    ]
    rows = concatenate(copies)
    return spill.write_hashed(rows, rows.pop(KEY))


def _search(pieces: Sequence[Piece], side: float, bucket: int, count: int) -> Iterator[Columns]:
    """Each subhalo of a bucket, and the largest halo that holds it."""
    from scipy.spatial import KDTree

    halos = read_bucket(pieces, bucket, count)
    ids, radius, inside = halos["galaxy_id"], halos[RADIUS], np.flatnonzero(halos[_IS_INSIDE])
    if not len(inside):
        return
    centres = np.column_stack([halos[name] for name in POSITIONS]).astype(float) % side % side
    tree = KDTree(centres[inside], balanced_tree=False, boxsize=side)
    # Most halos hold no centre but their own, and counting is quicker than listing.
    counts = tree.query_ball_point(centres, radius, return_length=True)
    holders = np.flatnonzero(counts > halos[_IS_INSIDE])
    held = tree.query_ball_point(centres[holders], radius[holders])
    member = inside[np.fromiter(itertools.chain.from_iterable(held), np.intp)]
    holder = np.repeat(holders, counts[holders])
    pairs = select({"member": member, "holder": holder}, radius[holder] > radius[member])
    order = np.lexsort((ids[pairs["holder"]], -radius[pairs["holder"]]))
    members, largest = np.unique(pairs["member"][order], return_index=True)
    parents = ids[pairs["holder"][order[largest]]]
    yield {KEY: ids[members], PARENT: parents, _HAS_PARENT: np.ones(len(members), bool)}


def _completed(batch: Spilled) -> Iterator[Columns]:
    halos = batch.load()
    del halos[RADIUS]
    has_parent = halos.pop(_HAS_PARENT, np.zeros(len(halos.pop(KEY)), bool))
    yield halos | {PARENT: np.where(has_parent, halos.get(PARENT, 0), -1)}
