"""Find each subhalo's host, wherever in the files that is."""

import functools
from collections.abc import Iterator, Sequence

import numpy as np

from sfhdask.errors import SfhdaskError
from sfhdask.sources.readers.hlist.halos import PARENT
from sfhdask.sources.tables.spills import KEY, Spilled, join
from sfhdask.store.pieces import Columns, Piece, read_piece
from sfhdask.store.scratch import Scratch, Spill, select

_MOST_ROUNDS = 6  # each doubles the depth of nesting that is resolved
_GRANDPARENT, _IS_NESTED = "<grandparent>", "<parent is a subhalo>"


def find_hosts(name: str, batches: Sequence[Spilled], scratch: Scratch) -> list[Spilled]:
    """For each batch, its subhalos with the ID of their host as ``KEY``, and its mass.

    The parent that a list names can itself be a subhalo, so links are followed to their end.
    """
    links, step = list(batches), _subhalos
    for number in range(_MOST_ROUNDS):
        pieces, changes = zip(*scratch.map(f"{name}-links-{number}", step, links), strict=True)
        links = [
            Spilled(batch.path, piece, 0) for batch, piece in zip(batches, pieces, strict=True)
        ]
        if not any(changes):
            return join(name, links, [functools.partial(_hosts, b) for b in batches], scratch)
        parents = [functools.partial(_parents, link) for link in links]
        links, step = join(f"{name}-{number}", links, parents, scratch), _followed
    raise SfhdaskError(
        f"In {batches[changes.index(max(changes))].path}, some halos are each other's hosts. The "
        "file is damaged, so fetch it again."
    )


def with_hosts(halos: Columns, subhalos: Spilled) -> Columns:
    """A subhalo whose host is not in the files has a host mass of NaN."""
    is_host, found = halos.pop(PARENT) < 0, subhalos.load()
    host_id, host_mass = halos["galaxy_id"].copy(), halos["halo_mass"].copy()
    host_id[~is_host], host_mass[~is_host] = found[KEY], found.get("host_halo_mass", np.nan)
    return halos | {"is_central": is_host, "host_id": host_id, "host_halo_mass": host_mass}


def _subhalos(batch: Spilled, spill: Spill) -> tuple[Piece, int]:
    rows = read_piece(batch.piece, names=["galaxy_id", PARENT])
    piece = spill.write(
        select({"galaxy_id": rows["galaxy_id"], KEY: rows[PARENT]}, rows[PARENT] >= 0)
    )
    return piece, piece.rows


def _parents(links: Spilled) -> Iterator[Columns]:
    rows = read_piece(links.piece)
    is_nested = np.ones(len(rows[KEY]), bool)
    yield {KEY: rows["galaxy_id"], _GRANDPARENT: rows[KEY], _IS_NESTED: is_nested}


def _followed(batch: Spilled, spill: Spill) -> tuple[Piece, int]:
    rows = batch.load()
    parent = np.where(rows[_IS_NESTED], rows[_GRANDPARENT], rows[KEY])
    return spill.write({"galaxy_id": rows["galaxy_id"], KEY: parent}), int(rows[_IS_NESTED].sum())


def _hosts(batch: Spilled) -> Iterator[Columns]:
    rows = read_piece(batch.piece, names=["galaxy_id", "halo_mass", PARENT])
    yield select({KEY: rows["galaxy_id"], "host_halo_mass": rows["halo_mass"]}, rows[PARENT] < 0)
