"""What a mock says about the line luminosities that were drawn for it."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import xarray as xr

from sfhdask.compute.passes import compute
from sfhdask.compute.reduction import Chunk, Reduction
from sfhdask.distribution.lines.applying import applied, conventions
from sfhdask.distribution.lines.kinds import Line

if TYPE_CHECKING:
    from sfhdask.distribution.model.cgpd import CGPD


def label_luminosities(
    galaxies: xr.Dataset, lines: Sequence[Line], model: "CGPD", halos: xr.Dataset
) -> None:
    """Give each its relation's conventions, and warn of use outside a calibration."""
    redshifts = np.zeros(0)
    if any("redshift" in line.calibrated for line in lines):
        hosts = halos["is_central"] != 0 if "is_central" in halos else None
        ends = Reduction(_ends, np.fmax, name="redshift-range")
        redshifts = compute(ends.over_galaxies(halos[["redshift"]], sample=hosts)) * [-1, 1]
        redshifts = np.unique(redshifts[np.isfinite(redshifts)])
    for line in lines:
        used = applied(line, model.description, model.components, redshifts=redshifts)
        galaxies[f"luminosity_{line.name}"].attrs.update(conventions(used))


def _ends(halos: Chunk) -> np.ndarray:
    """Minus the lowest redshift, and the highest."""
    return np.fmax.reduce(np.outer(halos["redshift"], [-1.0, 1.0]), initial=-np.inf)
