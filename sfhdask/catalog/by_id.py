"""Find galaxies by their IDs."""

import functools

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from sfhdask.catalog.schema import Galaxies, as_dataset, scalar_column
from sfhdask.compute.passes import Passes, in_passes
from sfhdask.compute.reduction import Chunk, Reduction, add
from sfhdask.errors import SfhdaskError
from sfhdask.row_index import with_row_index
from sfhdask.variables import GALAXY


@in_passes
def select_galaxies(galaxies: Galaxies, galaxy_id: ArrayLike) -> Passes[xr.Dataset]:
    """The rows that have these IDs, in the order given. Only the IDs are read.

    Parameters
    ----------
    galaxies
        A group of a catalogue, or any result with ``galaxy_id``. Of a whole catalogue, the
        histories are taken.
    galaxy_id
        One ID or several. One that is absent is an error, and one that a population holds at
        several redshifts gives all its rows.

    Examples
    --------
    >>> sfhdask.select_galaxies(histories, [57, 12])["galaxy_id"].values
    array([57, 12])
    """
    galaxies = as_dataset(galaxies, "histories")
    rows = yield from rows_of(galaxies, galaxy_id)
    return with_row_index(galaxies.isel({GALAXY: rows}))


def rows_of(galaxies: xr.Dataset, galaxy_id: ArrayLike) -> Passes[np.ndarray]:
    wanted = np.ravel(galaxy_id)
    if wanted.dtype.kind not in "iu" and len(wanted):
        raise SfhdaskError(
            f"IDs must be integers, and these are {wanted.dtype}. A float rounds a long ID."
        )
    wanted = wanted.astype(np.int64)
    column = scalar_column(galaxies, "galaxy_id", "Finding a galaxy")
    search = Reduction(functools.partial(_matches, wanted), add, name="find-ids")
    rows: dict[int, list[int]] = yield search.over_galaxies({"galaxy_id": column})
    if absent := [number for number in wanted.tolist() if number not in rows]:
        more = f", nor {len(absent) - 1:,} more of these" if len(absent) > 1 else ""
        raise SfhdaskError(f"No galaxy has the ID {absent[0]}{more}. Take IDs from `galaxy_id`.")
    return np.array([row for number in wanted.tolist() for row in rows[number]], np.int64)


def _matches(wanted: np.ndarray, chunk: Chunk) -> dict[int, list[int]]:
    found = chunk.select(np.isin(chunk["galaxy_id"], wanted))
    rows: dict[int, list[int]] = {}
    for number, row in zip(found["galaxy_id"].tolist(), found.rows.tolist(), strict=True):
        rows.setdefault(number, []).append(row)
    return rows
