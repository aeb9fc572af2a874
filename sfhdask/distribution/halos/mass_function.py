"""Halo mass functions, from a colossus model or a user's table, as dn/dlog10 M per Mpc^3."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from sfhdask.catalog.description import Description
from sfhdask.distribution.halos.models import LOG_MASS, model_mass_function
from sfhdask.errors import SfhdaskError

type MassFunction = str | xr.DataArray | pd.DataFrame | Mapping[str, Any]
"""A colossus model's name, "model" for the usual one, or a table.

A table has the columns ``log_mass`` (log10 Msun), ``dn_dlog10m`` (per comoving Mpc^3) and, for
more than one redshift, ``redshift``. It may be a DataArray with those coordinates instead.
"""

SAME_REDSHIFT = 0.005
"""Redshifts are often written to two decimals, so ones this close count as the same."""

_TINY = 1e-300


def mass_function_table(
    mass_function: MassFunction, description: Description, redshifts: ArrayLike, log_mass: ArrayLike
) -> np.ndarray:
    """dn/dlog10 M on (redshift, log_mass), interpolated in its logarithm."""
    redshifts, log_mass = np.atleast_1d(redshifts), np.asarray(log_mass, float)
    if isinstance(mass_function, str):
        rows = model_mass_function(mass_function, description, redshifts)
        return np.exp([_log_density(LOG_MASS, row, log_mass) for row in rows])
    table = _as_frame(mass_function, description)
    if "redshift" not in table:
        if len(redshifts) > 1:
            raise SfhdaskError(
                f"The mass function table has no redshift column, but {len(redshifts)} redshifts "
                "are needed. Add the column, or keep one redshift with model.at(redshift)."
            )
        table = table.assign(redshift=redshifts[0])
    groups = table.sort_values("log_mass").groupby("redshift")
    tabulated = np.array([redshift for redshift, _ in groups])
    _check_covers(tabulated, redshifts, SAME_REDSHIFT, "redshifts")
    logs = np.array([_log_density(g["log_mass"], g["dn_dlog10m"], log_mass) for _, g in groups])
    return np.exp([np.interp(redshifts, tabulated, column) for column in logs.T]).T


def _log_density(tabulated: Any, density: Any, log_mass: np.ndarray) -> np.ndarray:
    _check_covers(tabulated, log_mass, 1e-6, "log10 halo masses")
    return np.interp(log_mass, tabulated, np.log(np.maximum(density, _TINY)))


def _check_covers(tabulated: Any, needed: np.ndarray, slack: float, what: str) -> None:
    if needed.min() < tabulated.min() - slack or needed.max() > tabulated.max() + slack:
        raise SfhdaskError(
            f"The mass function covers {what} from {tabulated.min():g} to {tabulated.max():g}, "
            f"but {needed.min():g} to {needed.max():g} are needed. Give a table that covers them."
        )


def _as_frame(table: Any, description: Description) -> pd.DataFrame:
    stated = getattr(table, "attrs", {}).get("halo_mass_definition")
    if stated and description.halo_mass_definition not in (None, stated):
        raise SfhdaskError(
            f"The mass function table is for {stated!r} masses, but the catalogue's halo mass "
            f"definition is {description.halo_mass_definition!r}. Give a table in that definition."
        )
    if isinstance(table, xr.DataArray):
        table = table.to_dataframe("dn_dlog10m").reset_index()
    try:
        frame = pd.DataFrame(table)
        frame = frame[["log_mass", "dn_dlog10m", *{"redshift"}.intersection(frame)]].astype(float)
    except KeyError, ValueError, TypeError:
        raise SfhdaskError(
            'mass_function must be "catalog", a model\'s name, or a table with the numeric columns '
            "log_mass (log10 Msun), dn_dlog10m (per comoving Mpc^3) and perhaps redshift."
        ) from None
    if frame.empty or not np.isfinite(frame).all(axis=None) or (frame["dn_dlog10m"] < 0).any():
        raise SfhdaskError(
            "The mass function table is empty, or holds a negative density or a value that is not "
            "finite. Give dn_dlog10m itself, not its logarithm."
        )
    if frame.duplicated(frame.columns.drop("dn_dlog10m")).any():
        raise SfhdaskError("The mass function table repeats a mass. Give one row for each.")
    return frame
