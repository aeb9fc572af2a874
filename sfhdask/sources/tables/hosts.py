"""Find each subhalo's host, wherever in the files that is."""

import dataclasses
import functools
from collections.abc import Iterator, Sequence

import numpy as np

from sfhdask.catalog.halo_counts import HaloCounts
from sfhdask.catalog.schema import Group
from sfhdask.errors import SfhdaskError
from sfhdask.sources.ingest.source import Batch, Part, Source
from sfhdask.sources.tables.spills import KEY, Spilled, join, spill_all
from sfhdask.store.pieces import Columns, Piece, read_piece
from sfhdask.store.scratch import Scratch, Spill, scrambled, select

PARENT = "<parent>"
"""The ID of the halo that a row's own is in, or -1."""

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


def with_host_masses(source: Source, groups: Sequence[Group], scratch: Scratch) -> Source:
    """A table's satellites get the ``halo_mass`` of the central that their ``host_id`` leads to."""
    parts = []
    for group in groups:
        keyed = functools.partial(_keyed, group, source.is_periodic)
        reads = [(str(part.path), functools.partial(keyed, part)) for part in source.parts]
        batches = spill_all(f"{group}-rows", reads, scratch)
        found = find_hosts(f"{group}-hosts", batches, scratch) if batches else []
        read = functools.partial(_hosted, group, source.is_periodic)
        parts += [
            Part(batch.path, functools.partial(read, batch, subhalos))
            for batch, subhalos in zip(batches, found, strict=True)
        ]
    return dataclasses.replace(source, parts=parts)


def _rekeyed(ids: np.ndarray, rows: Columns, by_snapshot: bool) -> np.ndarray:
    """IDs made to differ between snapshots, with their signs kept. Doing it again undoes it."""
    if not (by_snapshot and "redshift" in rows):
        return ids
    bits = scrambled((np.asarray(rows["redshift"], np.float64) + 0.0).view(np.int64))
    return ids ^ (scrambled(bits ^ (bits >> np.uint64(32))) >> np.uint64(1)).view(np.int64)


def _keyed(group: Group, by_snapshot: bool, part: Part) -> Iterator[Columns]:
    for batch in part.read():
        if rows := getattr(batch, group):
            ids, parents = (_rekeyed(rows[n], rows, by_snapshot) for n in ("galaxy_id", "host_id"))
            yield rows | {"galaxy_id": ids, PARENT: parents}


def _hosted(group: Group, by_snapshot: bool, batch: Spilled, subhalos: Spilled) -> Iterator[Batch]:
    rows = with_hosts(batch.load(), subhalos)
    rows |= {name: _rekeyed(rows[name], rows, by_snapshot) for name in ("galaxy_id", "host_id")}
    yield Batch(**{group: rows}, halos=None if by_snapshot else HaloCounts())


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
