"""Two parts of a snapshot, of whole halos and bounded size: one to fit, and one to test on."""

import functools
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sfhdask.catalog.description import Description
from sfhdask.catalog.hosts import redshifts
from sfhdask.catalog.sample import Sample
from sfhdask.catalog.schema import POSITIONS
from sfhdask.compute.draws import Stream, uniform
from sfhdask.compute.passes import Passes
from sfhdask.compute.reduction import Chunk, Reduction, add
from sfhdask.errors import NotApplicableError
from sfhdask.store.pieces import Columns
from sfhdask.store.scratch import concatenate, select

HOST = "<host>"
"""The column that gives each galaxy's position among its part's hosts."""

_NEITHER, _FITTED, _HELD_OUT = range(3)
_PART, _CHOSEN = "<part>", "<chosen>"


@dataclass(frozen=True)
class Fold:
    hosts: Columns
    """The rows of the centrals, whether or not they are in the sample."""
    galaxies: Columns
    """Those of the sample."""
    everyone: Columns
    in_sample: np.ndarray
    """Which of ``everyone`` are."""


@dataclass(frozen=True)
class Split:
    """Two equal blocks, half the box apart along x. Without a filled box, halos at random."""

    share: float
    """Of the snapshot, in each part."""
    box_size: float | None
    seed: int

    @property
    def block(self) -> np.ndarray | None:
        """Its sides, which are as nearly equal as they can be."""
        if self.box_size is None:
            return None
        width = min(self.share ** (1 / 3), 0.5)
        return self.box_size * np.array([width, *[math.sqrt(self.share / width)] * 2])

    def parts_of(self, hosts: Chunk) -> np.ndarray:
        if self.block is None or self.box_size is None:
            luck = uniform(self.seed, hosts["galaxy_id"], Stream.VALIDATION)
            return _FITTED * (luck < self.share) + _HELD_OUT * (luck > 1 - self.share)
        half, x = np.divmod(hosts["position_x"], self.box_size / 2)
        inside = (x < self.block[0]) & (hosts["position_y"] < self.block[1])
        inside &= hosts["position_z"] < self.block[2]
        return np.where(inside, np.where(half % 2, _HELD_OUT, _FITTED), _NEITHER)


def split_snapshots(
    sample: Sample, rows: Mapping[float, int], wanted: Mapping[str, Any], most: int, seed: int
) -> Passes[dict[float, tuple[Split, Fold, Fold]]]:
    """For each redshift in ``rows``, two parts of up to about ``most`` rows of ``wanted``."""
    galaxies, extent = sample.galaxies, (yield from sample.extent())
    if extent.unknown:
        raise NotApplicableError(extent.unknown)
    side = Description.from_attrs(galaxies.attrs).box_size
    is_filled = side and math.isclose(extent.volume or 0, side**3, rel_tol=3e-3)
    has_positions = set(POSITIONS) <= set(galaxies.variables)
    whole = Split(0.5, side if is_filled and has_positions else None, seed)
    splits = {z: replace(whole, share=min(most / n, 0.5)) for z, n in rows.items()}

    links = ["galaxy_id", "is_central", *(POSITIONS if whole.box_size else ())]
    columns: dict[str, Any] = {name: galaxies[name] for name in links}
    columns["redshift"] = redshifts(galaxies)
    find = Reduction(functools.partial(_find_hosts, splits), add, name="split-halos")
    found = yield find.over_galaxies(columns, sample=extent.inside)
    hosts = {z: _sorted(concatenate(blocks), "galaxy_id") for z, blocks in found.items()}

    columns |= {"host_id": galaxies["host_id"], **wanted}
    if sample.mask is not None:
        columns[_CHOSEN] = sample.mask
    gather = Reduction(functools.partial(_gather, hosts), add, name="split-galaxies")
    members = {z: concatenate(v) for z, v in (yield gather.over_galaxies(columns)).items()}
    return {
        z: (splits[z], _part(members[z], _FITTED), _part(members[z], _HELD_OUT)) for z in splits
    }


def _at(chunk: Chunk, redshift: float) -> np.ndarray:
    return chunk["redshift"].astype(np.float32) == redshift


def _sorted(columns: Columns, key: str) -> Columns:
    order = np.argsort(columns[key], kind="stable")
    return {name: values[order] for name, values in columns.items()}


def _find_hosts(splits: Mapping[float, Split], chunk: Chunk) -> dict[float, list[Columns]]:
    found = {}
    for redshift, split in splits.items():
        hosts = chunk.select(_at(chunk, redshift) & (chunk["is_central"] != 0))
        part = split.parts_of(hosts)
        found[redshift] = [select({"galaxy_id": hosts["galaxy_id"], _PART: part}, part != _NEITHER)]
    return found


def _gather(hosts: Mapping[float, Columns], chunk: Chunk) -> dict[float, list[Columns]]:
    host_id = np.where(chunk["is_central"] != 0, chunk["galaxy_id"], chunk["host_id"])
    found = {}
    for redshift, wanted in hosts.items():
        rows = np.flatnonzero(_at(chunk, redshift))
        rows = rows[np.isin(host_id[rows], wanted["galaxy_id"])]
        part = wanted[_PART][np.searchsorted(wanted["galaxy_id"], host_id[rows])]
        found[redshift] = [{**chunk.take(rows), "host_id": host_id[rows], _PART: part}]
    return found


def _part(members: Columns, which: int) -> Fold:
    everyone = _sorted(select(members, members[_PART] == which), "host_id")
    in_sample = everyone.get(_CHOSEN, np.ones(len(everyone["host_id"]), bool))
    everyone = {name: v for name, v in everyone.items() if name not in (_PART, _CHOSEN)}
    hosts = dict(select(everyone, everyone["is_central"] != 0))
    placed = everyone | {HOST: np.searchsorted(hosts["host_id"], everyone["host_id"])}
    return Fold(hosts, select(placed, in_sample), everyone, in_sample)
