"""The values of each galaxy's host, which are those of the host's central."""

from collections.abc import Sequence
from typing import Any

import xarray as xr

from sfhdask.catalog.schema import require
from sfhdask.compute.lookup import look_up
from sfhdask.compute.passes import Passes
from sfhdask.variables import GALAXY


def host_values(galaxies: xr.Dataset, names: Sequence[str]) -> Passes[dict[str, Any]]:
    """Arrays for these variables, and ``FOUND``. Without its central, a galaxy keeps its own."""
    require(galaxies, ["galaxy_id", "host_id", *names], "Finding each galaxy's host")
    ids, hosts = galaxies["galaxy_id"].variable, galaxies["host_id"].variable
    return look_up(
        {name: galaxies[name] for name in names},
        key=ids,
        wanted=hosts,
        offered=ids == hosts,
        snapshot=redshifts(galaxies),
    )


def redshifts(galaxies: xr.Dataset) -> xr.Variable:
    """One for each row, though the dataset may have just one, or none, for them all."""
    redshift = galaxies.variables.get("redshift", xr.Variable((), 0.0))
    return redshift.set_dims({GALAXY: galaxies.sizes[GALAXY]})
