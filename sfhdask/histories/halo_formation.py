"""When each galaxy's halo formed."""

import functools

import numpy as np
import xarray as xr

from sfhdask.catalog.schema import GALAXY_ID, Galaxies, as_dataset, require
from sfhdask.catalog.time_grid import TimeGrid
from sfhdask.compute.mapping import map_galaxies
from sfhdask.compute.reduction import Chunk
from sfhdask.kernels.halo_growth import halo_growth
from sfhdask.variables import Schema, Variable

FORMATION_TIME = Variable(
    "halo_formation_time", "Gyr", "when the halo first had half its final mass", dtype="float32"
)


def halo_formation_time(histories: Galaxies) -> xr.DataArray:
    """The cosmic age in Gyr at which each galaxy's own halo first had half its final mass.

    It is lazy if the histories are, and NaN for a halo without a final mass.

    Parameters
    ----------
    histories
        With ``halo_mass_history``, which is interpolated linearly between steps.

    Examples
    --------
    >>> sfhdask.halo_formation_time(histories).dims
    ('galaxy',)
    """
    histories = as_dataset(histories, "histories")
    require(histories, ["halo_mass_history"], "The halo formation time")
    found = map_galaxies(
        functools.partial(_half_way, TimeGrid.of(histories).time),
        {"mass": histories["halo_mass_history"]},
        Schema(FORMATION_TIME),
        name="halo-formation",
    )
    labelled = Schema(FORMATION_TIME, GALAXY_ID)
    return labelled.dataset(found | {"galaxy_id": histories.get("galaxy_id")})[FORMATION_TIME.name]


def _half_way(time: np.ndarray, chunk: Chunk) -> dict[str, np.ndarray]:
    unused = np.zeros(len(chunk.rows))
    return {FORMATION_TIME.name: halo_growth(chunk["mass"], time, time, unused)[0]}
