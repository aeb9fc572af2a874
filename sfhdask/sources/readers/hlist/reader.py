"""Plan the reading of some halo lists."""

import functools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from sfhdask.catalog.schema import POSITIONS
from sfhdask.errors import SfhdaskError
from sfhdask.sources.ingest.source import Batch, Part, Reader, Source
from sfhdask.sources.readers.hlist.halos import EXTRAS, HaloList, HaloListOptions
from sfhdask.sources.readers.hlist.parents import with_parents
from sfhdask.sources.simulation import simulation_for
from sfhdask.sources.tables.hosts import find_hosts, with_hosts
from sfhdask.sources.tables.spills import Spilled, spill_all
from sfhdask.store.pieces import read_piece
from sfhdask.store.scratch import Scratch, Spill

_FINEST_SIDE = 16  # cells
_HALOS_PER_CELL = 256  # on average; with so many, not even a void leaves a cell empty


def _plan(files: list[Path], options: HaloListOptions, scratch: Scratch) -> Source:
    options.refuse("snapshots", "scale_factors", because="each file is one snapshot")
    options.refuse("min_stellar_mass", because="a list of halos has no stars")
    lists = [HaloList(path, options) for path in files]
    for other in lists[1:]:
        if (other.run, other.has_parents) != (lists[0].run, lists[0].has_parents):
            raise SfhdaskError(
                f"{lists[0].path} and {other.path} differ in their cosmology, box or kind. Give "
                "the hlist files of one run, or else its Rockstar lists."
            )
    simulation = simulation_for(options, lists[0].run)
    side = (simulation.box_size or 0) / simulation.little_h
    if not (side or lists[0].has_parents):
        raise SfhdaskError(
            f"{lists[0].path} names no hosts, and finding them needs the size of the box, which "
            "its header lacks. Give --box-size."
        )
    reads = [
        (halos.path, functools.partial(halos.read, simulation.little_h, part))
        for halos in lists
        for part in halos.parts([])
    ]
    snapshots = defaultdict(list)  # Rockstar's IDs start anew in each
    for batch in spill_all("parse", reads, scratch):
        snapshots[read_piece(batch.piece, slice(1), ["redshift"])["redshift"].item()].append(batch)
    parts, is_whole = [], bool(side) and not options.allow_partial
    for number, batches in enumerate(snapshots.values()):
        if not lists[0].has_parents:
            batches = with_parents(f"parents-{number}", batches, side, scratch)
        hosts = find_hosts(f"hosts-{number}", batches, scratch)
        parts += [
            Part(batch.path, functools.partial(_halos, batch, subhalos))
            for batch, subhalos in zip(batches, hosts, strict=True)
        ]
        is_whole = is_whole and _fills_box(f"cells-{number}", batches, side, scratch)
    return Source(
        parts,
        simulation,
        whole_box=is_whole,
        no_histories="a list of halos has no star formation",
        halo_mass_definition=options.halo_mass_definition,
        choices={"hosts": "as listed" if lists[0].has_parents else "found by their virial radii"},
        extras=EXTRAS,
    )


def _halos(batch: Spilled, subhalos: Spilled) -> Iterator[Batch]:
    yield Batch(with_hosts(batch.load(), subhalos))


def _fills_box(name: str, batches: Sequence[Spilled], side: float, scratch: Scratch) -> bool:
    """A list does not say how long it is, but runs through the box a block at a time.

    So one that was cut short, or cut to a region, leaves some cell of a coarse grid empty.
    """
    counts = scratch.map(name, functools.partial(_count_in_cells, side), batches, np.array)
    while len(counts) > 2 and counts.mean() < _HALOS_PER_CELL:
        counts = counts.reshape([len(counts) // 2, 2] * 3).sum(axis=(1, 3, 5))
    return bool(counts.all())


def _count_in_cells(side: float, batch: Spilled, spill: Spill) -> np.ndarray:
    positions = read_piece(batch.piece, names=POSITIONS).values()
    cells = [
        np.nan_to_num(axis * (_FINEST_SIDE / side), posinf=0, neginf=0).astype(int)
        for axis in positions
    ]
    shape = (_FINEST_SIDE,) * 3
    return np.bincount(
        np.ravel_multi_index(cells, shape, "clip"), minlength=_FINEST_SIDE**3
    ).reshape(shape)


READER = Reader(
    "Halos to populate: consistent-trees hlist files, or Rockstar's own lists.",
    HaloListOptions,
    _plan,
    pattern=r"(hlist_[0-9.]+|out_[0-9]+)\.list(\.gz|\.bz2)?",
)
