"""The snapshots that some galaxies hold, and choosing among them."""

import xarray as xr

from sfhdask.catalog.hosts import redshifts
from sfhdask.catalog.row_counts import RowCounts
from sfhdask.catalog.schema import require
from sfhdask.compute.passes import Passes
from sfhdask.compute.reduction import Reduction, add
from sfhdask.errors import NotApplicableError, SfhdaskError

_SAME_REDSHIFT = 0.005  # they are often written to two decimals


def count_rows(galaxies: xr.Dataset) -> Passes[RowCounts]:
    require(galaxies, ["redshift"], "Finding the snapshots")
    count = Reduction(lambda chunk: RowCounts.of(chunk["redshift"]), add, name="count-rows")
    return (yield count.over_galaxies({"redshift": redshifts(galaxies)}))


def snapshots_of(counts: RowCounts) -> dict[float, int]:
    """The rows at each redshift, lowest first. Redshifts have been through float32."""
    if not counts.by_redshift:
        found = "these galaxies are a light cone" if counts.total else "there are no galaxies"
        raise NotApplicableError(f"This needs snapshots of a box, and {found}.")
    return dict(sorted(counts.by_redshift.items()))


def nearest_snapshot(counts: RowCounts, redshift: float | None) -> float:
    """The one at this redshift, or without a redshift the only one."""
    known = list(snapshots_of(counts))
    if redshift is None and len(known) == 1:
        return known[0]
    if redshift is not None:
        nearest = min(known, key=lambda z: abs(z - redshift))
        if abs(nearest - redshift) <= _SAME_REDSHIFT:
            return nearest
    listed = ", ".join(f"{z:.3f}" for z in known)
    raise SfhdaskError(f"redshift is {redshift}. Choose one that the galaxies have: {listed}.")
