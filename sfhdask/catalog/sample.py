"""The one sample: which rows, with what weight, and out of how many halos in what volume."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import xarray as xr

from sfhdask.catalog.description import Description
from sfhdask.catalog.halo_counts import HaloCounts
from sfhdask.catalog.hosts import redshifts
from sfhdask.catalog.region import Region, outside_region_error
from sfhdask.catalog.row_counts import RowCounts
from sfhdask.catalog.schema import POSITIONS, scalar_column
from sfhdask.catalog.selecting import DRAWN, select_sample
from sfhdask.catalog.selection import Selection
from sfhdask.compute.passes import Passes
from sfhdask.compute.reduction import Chunk, Reduction, Rows, add
from sfhdask.errors import SfhdaskError
from sfhdask.variables import GALAXY

type SampleLike = xr.DataArray | np.ndarray | Selection | Sample | None
"""What ``sample=`` takes: a boolean mask, such as ``select_sample`` makes, or a ``Selection``."""

ALL = "all galaxies"

_DRAWN = (
    "The sample is a draw, which stands for no known volume or number of halos. For a density or "
    "an occupation, select with a cut or a region in place of a size or recipe."
)
_DROPPED = (
    "Rows were dropped from the catalogue before this call, so its volume and halo counts do not "
    "apply. Pass the whole catalogue, and either sample=MASK to count some galaxies in the whole "
    "volume, or sample=select_sample(..., region=...) to take a part of the box."
)


@dataclass(frozen=True)
class Extent:
    """What a sample's galaxies are counted out of."""

    volume: float | None = None
    """Comoving Mpc^3."""
    halos: HaloCounts | None = None
    """None if they must be counted from the centrals inside."""
    inside: xr.Variable | None = None
    """The rows in that volume, whether or not they are in the sample. None stands for all."""
    unknown: str | None = None
    """Why there are neither halos nor a volume, with the remedy."""


@dataclass(frozen=True, kw_only=True)
class Sample(Rows):
    """Pass it to ``Reduction.over_galaxies``, whose chunks then have its rows and weights."""

    galaxies: xr.Dataset
    selection: str = ALL
    """In words."""
    region: Region | None = None
    is_drawn: bool = False
    learned: dict[Any, Any] = field(default_factory=dict, init=False, compare=False, repr=False)
    """What one analysis found out about it, to save the next a pass."""

    @classmethod
    def of(cls, galaxies: xr.Dataset, given: SampleLike) -> Passes[Sample]:
        """The sample that an analysis was given, with these galaxies' weights."""
        if isinstance(given, Sample):
            return given
        if GALAXY not in galaxies.dims:
            raise SfhdaskError(
                "The dataset has no dimension 'galaxy'. Select galaxies with a list or a slice."
            )
        if isinstance(given, Selection):
            given = yield from select_sample.passes(galaxies, selection=given)
        weight = None
        if "weight" in galaxies.variables:
            weight = scalar_column(galaxies, "weight", "A weighted statistic").variable
        if given is None:
            return cls(weight=weight, galaxies=galaxies)
        if getattr(given, "dtype", None) != np.dtype(bool) or given.ndim != 1:
            raise SfhdaskError(
                "sample must be a boolean mask with one value for each galaxy. "
                "sfhdask.select_sample makes one."
            )
        is_drawn = DRAWN in getattr(given, "coords", ())
        return cls(
            mask=given,
            weight=None if is_drawn else weight,
            galaxies=galaxies,
            selection=getattr(given, "encoding", {}).get("selection", "galaxies of a mask"),
            region=Region.of_mask(given),
            is_drawn=is_drawn,
        )

    def narrowed(self, mask: xr.Variable) -> Sample:
        """Those of its galaxies that a mask marks, with the same extent and the same blocks."""
        own = getattr(self.mask, "variable", self.mask)
        narrowed = replace(self, mask=mask if own is None else mask & own)
        narrowed.learned.update(self.learned)
        return narrowed

    def extent(self) -> Passes[Extent]:
        """This costs a pass only for a region, or for a catalogue that has lost rows."""
        if self.is_drawn:
            return Extent(unknown=_DRAWN)
        if not (yield from _has_whole_snapshots(self.galaxies)):
            return Extent(unknown=_DROPPED)
        description = Description.from_attrs(self.galaxies.attrs)
        whole = Extent(description.volume, HaloCounts.from_attrs(self.galaxies.attrs))
        if self.region is None:
            return whole
        return (yield from self._of_region(self.region, whole, description.box_size))

    def _of_region(self, region: Region, whole: Extent, box_size: float | None) -> Passes[Extent]:
        galaxies, inside = self.galaxies, (yield from region.mask(self.galaxies))
        names = {"host_halo_mass", "is_central", *region.positions}.intersection(galaxies.variables)
        columns: dict[str, Any] = {name: galaxies[name] for name in names}
        columns |= {"redshift": redshifts(galaxies), "inside": inside, "in_sample": self.mask}
        census = yield Reduction(_Census.of, add, name="region").over_galaxies(
            columns, sample=Rows(weight=self.weight)
        )
        if census.n_astray:
            raise outside_region_error()
        side = _side_of_box(whole.volume, box_size, census)
        share = side and region.share_of(side)
        halos = whole.halos and census.halos_inside(whole.halos, share)
        return Extent(share and whole.volume and share * whole.volume, halos, inside)


def _has_whole_snapshots(galaxies: xr.Dataset) -> Passes[bool]:
    """A dataset that does not say how many rows it had is taken to be whole."""
    written = RowCounts.from_attrs(galaxies.attrs)
    if written is None or written.total == galaxies.sizes[GALAXY]:
        return True
    count = Reduction(lambda chunk: RowCounts.of(chunk["redshift"]), add, name="count-rows")
    found = yield count.over_galaxies({"redshift": redshifts(galaxies)})
    return found.are_whole_snapshots_of(written)


@dataclass(frozen=True)
class _Census:
    """The centrals of the whole catalogue and of a region, and the range of the positions."""

    everywhere: HaloCounts
    inside: HaloCounts
    n_astray: int
    """Galaxies of the sample that are outside the region."""
    lowest: float
    highest: float

    @classmethod
    def of(cls, chunk: Chunk) -> _Census:
        counts = [HaloCounts(), HaloCounts()]
        if "is_central" in chunk and "host_halo_mass" in chunk:
            is_central = chunk["is_central"] != 0
            hosts = chunk.select(is_central), chunk.select(is_central & chunk["inside"])
            counts = [HaloCounts.of(h["redshift"], h["host_halo_mass"], h.weights) for h in hosts]
        positions = np.concatenate([chunk[name] for name in POSITIONS if name in chunk])
        n_astray = int(np.count_nonzero(chunk["in_sample"] & ~chunk["inside"]))
        ends = np.nanmin(positions, initial=np.inf), np.nanmax(positions, initial=-np.inf)
        return cls(counts[0], counts[1], n_astray, *ends)

    def __add__(self, other: _Census) -> _Census:
        return _Census(
            self.everywhere + other.everywhere,
            self.inside + other.inside,
            self.n_astray + other.n_astray,
            min(self.lowest, other.lowest),
            max(self.highest, other.highest),
        )

    def halos_inside(self, stored: HaloCounts, share: float | None) -> HaloCounts:
        """The region's centrals, and its share of the halos whose centrals ingest left out."""
        counts = {}
        for redshift in stored.by_redshift.keys() & self.everywhere.by_redshift.keys():
            centrals = self.everywhere.by_redshift[redshift]
            inside = self.inside.by_redshift.get(redshift, 0 * centrals)
            unseen = np.maximum(stored.by_redshift[redshift] - centrals, 0)
            counts[redshift] = inside + unseen * (share or inside.sum() / centrals.sum())
        return HaloCounts(counts)


def _side_of_box(volume: float | None, box_size: float | None, census: _Census) -> float | None:
    """That of the cube which the rows are known to fill."""
    if volume is None:
        return None
    side = volume ** (1 / 3)
    if box_size is not None:
        return box_size if math.isclose(side, box_size, rel_tol=1e-3) else None
    fills_cube = (
        -0.01 * side <= census.lowest < 0.1 * side and 0.9 * side < census.highest <= 1.01 * side
    )
    return side if fills_cube else None
