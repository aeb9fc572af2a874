"""The blocks that are resampled for an uncertainty: regions or, failing those, whole halos.

Neighbours share a halo and an environment, so resampling single galaxies gives errors that are
too small. ``compute/jackknife.py`` turns sums over these blocks into standard errors.
"""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr

from sfhdask.catalog.description import Description
from sfhdask.catalog.sample import Sample
from sfhdask.catalog.schema import POSITIONS
from sfhdask.compute.draws import Draw, Stream
from sfhdask.compute.jackknife import N_BLOCKS
from sfhdask.compute.passes import Passes
from sfhdask.compute.reduction import Chunk, Reduction, add
from sfhdask.kernels.blocks import deal, halve, slice_all
from sfhdask.variables import GALAXY

_HALVINGS = N_BLOCKS.bit_length() - 1
_DRAWN = 128 * N_BLOCKS
_LEAST_HALOS = 8 * N_BLOCKS  # with fewer, the borders of regions would cut through too many

_Cuts = tuple[str, np.ndarray]
"""A position, and where the regions so far are cut along it: each once, or all on a grid."""


@dataclass(frozen=True)
class Blocks:
    """Add ``columns(galaxies)`` to those of a reduction, and call ``numbers`` on its chunks."""

    cuts: tuple[_Cuts, ...] = ()
    by_host: bool = False
    is_grid: bool = False

    @classmethod
    def of(cls, sample: Sample, *, for_totals: bool = False) -> Passes[Blocks]:
        """Equal parts of the box, which cost no pass, or else regions with equally many halos.

        The latter hide how counts vary, so ``for_totals``, such as a density, takes halos instead.
        """
        if (cls, for_totals) not in sample.learned:
            sample.learned[cls, for_totals] = yield from cls._placed(sample, for_totals)
        return sample.learned[cls, for_totals]

    @classmethod
    def _placed(cls, sample: Sample, for_totals: bool) -> Passes[Blocks]:
        galaxies = sample.galaxies
        halos = cls(by_host="host_id" in galaxies.variables)
        if not all(name in galaxies.variables for name in POSITIONS):
            return halos
        if (limits := (yield from _filled_limits(sample))) is not None:
            return cls(_equal_volumes(limits), is_grid=True)
        if for_totals or galaxies.sizes[GALAXY] < _LEAST_HALOS:
            return halos
        positions = yield from _some_halos(sample)
        if len(positions) < _LEAST_HALOS:
            return halos
        return cls(_equal_numbers(positions))

    @property
    def suits_totals(self) -> bool:
        return self.is_grid or not self.cuts

    @property
    def attrs(self) -> dict[str, str]:
        """For a result, to say what was resampled."""
        kind = "regions" if self.cuts else "halos" if self.by_host else "galaxies"
        return {"resampled": kind}

    def columns(self, galaxies: xr.Dataset) -> dict[str, Any]:
        names = ["host_id"] if self.by_host else [name for name, _ in self.cuts]
        return {_key(name): galaxies[name].variable for name in names}

    def numbers(self, chunk: Chunk) -> np.ndarray:
        """The block of each row of a chunk, from 0 to ``N_BLOCKS - 1``."""
        blocks = np.zeros(len(chunk.rows), np.int32)
        split = slice_all if self.is_grid else halve
        for name, cuts in self.cuts:
            split(np.ascontiguousarray(chunk[_key(name)], np.float32), cuts, blocks)
        if not self.cuts:
            rows = np.ascontiguousarray(chunk.rows, np.int64)
            hosts = chunk[_key("host_id")] if self.by_host else rows
            deal(np.ascontiguousarray(hosts, np.int64), rows, N_BLOCKS, blocks)
        return blocks


def _key(name: str) -> str:
    return f"<block {name}>"


def _filled_limits(sample: Sample) -> Passes[np.ndarray | None]:
    """The ends of the box or the region along each axis, if the rows are known to fill it."""
    side = Description.from_attrs(sample.galaxies.attrs).box_size
    if side is None:
        return None
    volume = (yield from replace(sample, region=None, is_drawn=False).extent()).volume
    if not math.isclose(volume or 0, side**3, rel_tol=3e-3):
        return None
    limits: dict[Any, Any] = sample.region.limits if sample.region else {}
    return np.clip([limits.get(axis, (0, side)) for axis in "xyz"], 0, side)


def _equal_volumes(limits: np.ndarray) -> tuple[_Cuts, ...]:
    """A grid, from halving the longest side each time."""
    parts = np.ones(3, int)
    for _ in range(_HALVINGS):
        parts[(np.diff(limits)[:, 0] / parts).argmax()] *= 2
    return tuple(
        (name, np.linspace(low, high, n + 1, dtype=np.float32)[1:-1])
        for name, (low, high), n in zip(POSITIONS, limits, parts, strict=True)
    )


def _some_halos(sample: Sample) -> Passes[np.ndarray]:
    """Positions as (halo, axis), for the hosts of a draw from the sample."""
    names = [name for name in (*POSITIONS, "host_id") if name in sample.galaxies.variables]
    draw = Reduction(_draw, add, name="place-blocks", picks_rows=True)
    columns = {name: sample.galaxies[name].variable for name in names}
    drawn = (yield draw.over_galaxies(columns, sample=sample)).galaxies
    hosts = drawn.get("host_id", drawn.rows)
    first = np.unique(np.where(hosts < 0, -1 - drawn.rows, hosts), return_index=True)[1]
    positions = np.column_stack([drawn[name][first] for name in POSITIONS]).astype(np.float32)
    return positions[np.isfinite(positions).all(axis=1)]


def _draw(chunk: Chunk) -> Draw:
    return Draw.of(chunk, _DRAWN, 0, Stream.SAMPLE)


def _equal_numbers(positions: np.ndarray) -> tuple[_Cuts, ...]:
    """Cut at medians, each time along the axis on which the regions are widest."""
    regions, halvings = [positions], []
    for _ in range(_HALVINGS):
        # Quartiles, since a part of a periodic box has stragglers on its far side.
        widths = [np.ptp(np.percentile(region, [25, 75], axis=0), axis=0) for region in regions]
        axis = int(np.sum(widths, axis=0).argmax())
        cuts = np.array([np.median(region[:, axis]) for region in regions], np.float32)
        halvings.append((POSITIONS[axis], cuts))
        ordered = (region[np.argsort(region[:, axis])] for region in regions)
        regions = [half for region in ordered for half in np.array_split(region, 2)]
    return tuple(halvings)
