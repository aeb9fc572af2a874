"""Add a column of one's own to a stored catalogue."""

import re
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from sfhdask.catalog.schema import HISTORIES, Group
from sfhdask.compute.passes import finish
from sfhdask.errors import SfhdaskError, check_known
from sfhdask.store.array import CheckedArray, move_array
from sfhdask.store.digest import digest
from sfhdask.store.files import METADATA, remove_working_files
from sfhdask.store.location import PathLike, locate
from sfhdask.store.lock import locked
from sfhdask.store.reading import array_names, finished_record
from sfhdask.store.writing import write_galaxies
from sfhdask.variables import GALAXY, Variable


def add_column(
    catalog: PathLike,
    name: str,
    values: Any,
    *,
    group: Group,
    units: str | None = None,
    long_name: str | None = None,
    overwrite: bool = False,
) -> None:
    """Store a number for each galaxy, with checksums, for use in samples, mixtures and exports.

    Parameters
    ----------
    catalog, group
        The store's path, and "histories" or "population".
    name, values
        The column, in the group's order of rows: a NumPy or Dask array, or a DataArray.
    units, long_name
        By default those of a DataArray. A column that sfhdask knows, such as ``weight``, must be
        in sfhdask's units.
    overwrite
        Replace a column of that name.

    Examples
    --------
    >>> path = sfhdask.write_mock("mine.zarr", galaxies=100)
    >>> galaxies = sfhdask.open_catalog(path)["population"]
    >>> ssfr = galaxies["sfr"] / galaxies["stellar_mass"]
    >>> sfhdask.add_column(path, "ssfr", ssfr, group="population", units="1/yr")
    >>> sfhdask.open_catalog(path)["population"]["ssfr"].attrs["units"]
    '1/yr'
    """
    url = locate(catalog)
    finished_record(url, "catalog")  # before a lock is made beside a mistyped path
    with locked(url) as lock:
        record = finished_record(url, "catalog")
        groups = [name for name, stored in record.groups.items() if stored.finished]
        check_known([group], groups, f"{url} has no group")
        location = f"{url}/{group}"
        _check_name(name, location, overwrite)
        ids = CheckedArray(f"{location}/galaxy_id")
        column = _column(name, values, ids.shape[0], units, long_name)
        # Written elsewhere first, since the values may fail, or come from the column they replace.
        work = f"{url}.work/{digest([group, name])}/{group}"
        try:
            on_grid = {name: column.chunk({GALAXY: ids.chunks[0]})}
            finish(write_galaxies(work, on_grid, resume=False))
            CheckedArray(f"{work}/{name}").write_manifest(is_users=True)
            lock.check()
            move_array(f"{work}/{name}", f"{location}/{name}")
        finally:
            remove_working_files(url)
        record.save(url)


def _check_name(name: str, location: str, overwrite: bool) -> None:
    is_reserved = name.lower() in (GALAXY, "galaxy_id", METADATA) or (
        name in HISTORIES and HISTORIES[name].dims != (GALAXY,)
    )
    if is_reserved or not re.fullmatch(r"[A-Za-z]\w{0,99}", name, re.ASCII):
        raise SfhdaskError(
            f"{name!r} cannot name a column. Choose another, of letters, digits and _."
        )
    for other in array_names(location):
        if other.lower() == name.lower() and not (overwrite and other == name):
            raise SfhdaskError(
                f"{location} already has {other}. Choose another name, or give that one and "
                "overwrite=True."
            )


def _column(
    name: str, values: Any, n_rows: int, units: str | None, long_name: str | None
) -> xr.Variable:
    labels = values.attrs if isinstance(values, xr.DataArray) else {}
    if isinstance(values, xr.DataArray):
        values = values.data
    if hasattr(values, "unit"):  # an astropy quantity or column
        labels = {"units": values.unit and str(values.unit)}
    if np.ma.is_masked(values):
        values = np.ma.filled(values.astype(float), np.nan)
    if not hasattr(values, "dask"):
        values = np.asarray(values)
    if values.shape != (n_rows,) or values.dtype.kind not in "biuf":
        raise SfhdaskError(
            f"{name} holds {values.dtype} values of shape {values.shape}. Give one number for "
            f"each of the group's {n_rows:,} rows, in their order."
        )
    units = units or labels.get("units")
    known = HISTORIES.get(name)
    if known and units not in (None, known.units):
        raise SfhdaskError(
            f"{name} is in {units}. Convert it to {known.units}, and give units={known.units!r}."
        )
    own = Variable(name, units or "unknown", labels.get("long_name", name), dtype=values.dtype.name)
    variable = known or own
    return replace(variable, long_name=long_name or variable.long_name).wrap(values)
