"""When each galaxy last left the star-forming sequence."""

import functools

import numpy as np
import xarray as xr

from sfhdask.catalog.description import Description
from sfhdask.catalog.schema import GALAXY_ID, Galaxies, as_dataset, require
from sfhdask.catalog.time_grid import YEARS_PER_GYR, TimeGrid, rates
from sfhdask.compute.mapping import map_galaxies
from sfhdask.compute.passes import Passes
from sfhdask.compute.reduction import Chunk, Reduction, add
from sfhdask.cosmology import Cosmology
from sfhdask.errors import MissingVariableError
from sfhdask.kernels.families import last_active_step
from sfhdask.variables import GALAXY, Schema, Variable

_T_QUENCH = Variable("t_quench", "Gyr", "time of the last fall in sSFR", dtype="float32")
QUENCHING = Schema(GALAXY_ID, _T_QUENCH)


def quenching_time(histories: Galaxies, *, cosmology: Cosmology | None = None) -> xr.Dataset:
    """``t_quench``: when the main progenitor's sSFR last fell below 1 / (3 t_H), t_H = 1 / H(z).

    Rates are means over steps, so this is the end of the last step above the threshold. It is
    NaN for a galaxy that is still above it, or never was.

    Parameters
    ----------
    histories
        With ``sfr_main`` and ``stellar_mass_history``.
    cosmology
        By default the catalogue's.

    Examples
    --------
    >>> sfhdask.quenching_time(histories)["t_quench"].dims
    ('galaxy',)
    """
    histories = as_dataset(histories, "histories")
    require(histories, ["sfr_main", "stellar_mass_history"], "The quenching time")
    cosmology = cosmology or Description.from_attrs(histories.attrs).cosmology
    if cosmology is None:
        raise MissingVariableError(
            "The quenching time needs a cosmology for H(z), which this dataset lacks. "
            "Give quenching_time one, or ingest with --simulation."
        )
    time = TimeGrid.of(histories).time
    years = star_forming_years(cosmology, time)
    ends = np.append(time[:-1], np.nan)  # a galaxy that is active in the last step has not quenched
    found = map_galaxies(
        functools.partial(_quench, years.astype(np.float32), ends.astype(np.float32)),
        {"sfr": rates(histories, "main"), "mass": histories["stellar_mass_history"]},
        Schema(_T_QUENCH),
        name="quenching",
    )
    return QUENCHING.dataset(found | {"galaxy_id": histories.get("galaxy_id")})


def star_forming_years(cosmology: Cosmology, time: np.ndarray) -> np.ndarray:
    """3 t_H at each cosmic age. A galaxy is star-forming while its sSFR exceeds one over this."""
    return 3 * cosmology.hubble_time(cosmology.redshift(time)) * YEARS_PER_GYR


def _quench(years: np.ndarray, ends: np.ndarray, chunk: Chunk) -> dict[str, np.ndarray]:
    sfr, mass = (np.ascontiguousarray(chunk[name], np.float32) for name in ("sfr", "mass"))
    t_quench = np.empty(len(sfr), np.float32)
    last_active_step(sfr, mass, years, ends, t_quench)
    return {"t_quench": t_quench}


def summarise(result: xr.Dataset) -> Passes[str]:
    count = Reduction(lambda chunk: np.count_nonzero(chunk["t_quench"] > 0), add, name="count")
    quenched = yield count.over_galaxies(result[["t_quench"]])
    return f"{quenched:,} of {result.sizes[GALAXY]:,} galaxies have quenched"
