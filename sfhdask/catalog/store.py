"""Open and write catalogue stores."""

from collections.abc import Mapping

import xarray as xr

from sfhdask.catalog.row_counts import RowCounts
from sfhdask.compute.passes import finish, together
from sfhdask.compute.reduction import CHUNK_ROWS
from sfhdask.errors import SfhdaskError
from sfhdask.store.array import CheckedArray
from sfhdask.store.location import PathLike, locate
from sfhdask.store.output import Output
from sfhdask.store.reading import open_store
from sfhdask.store.record import read_record
from sfhdask.variables import GALAXY

_CHUNK_VALUES = 2**24  # of one history variable: 64 MiB in float32


def open_catalog(path: PathLike) -> xr.DataTree:
    """Open a catalogue lazily, as a tree with the groups "histories" and/or "population".

    Parameters
    ----------
    path
        A store, which may be at any fsspec URL. One that is damaged or unfinished is an error.

    Examples
    --------
    >>> catalog = sfhdask.open_catalog("mock.zarr")
    >>> sorted(catalog.children)
    ['histories', 'population']
    """
    catalog = open_store(path, "catalog")
    for name, group in catalog.children.items():
        if group.attrs.get("format_version") == 1:  # which did not record them
            group.attrs.update(_count_rows(f"{locate(path)}/{name}", group).to_attrs())
    return catalog


def _count_rows(url: str, group: xr.DataTree) -> RowCounts:
    if "redshift" not in group or not group["redshift"].chunks:
        return RowCounts(group.sizes[GALAXY], None)
    redshift = CheckedArray(f"{url}/redshift", every_chunk_written=False)
    starts = range(0, redshift.shape[0], redshift.chunks[0])
    return sum((RowCounts.of(redshift.read_chunk(i)) for i in range(len(starts))), RowCounts())


def check_holds_nothing_real(url: str) -> None:
    """Before a mock, or the results of one, may replace a store."""
    record = read_record(url)
    if record is None:
        return
    if record.kind == "catalog":
        recipes = (group.recipe for group in record.groups.values() if group.recipe)
        is_mock = all(recipe.get("source_format") == "mock" for recipe in recipes)
    else:
        is_mock = all(
            group.get("is_mock") for group in record.notes.get("descriptions", {}).values()
        )
    if not is_mock:
        raise SfhdaskError(
            f"{url} is not from a mock, and mock data never replace real data. Choose another "
            "output. To analyse a real catalogue, give its path in place of the call to write_mock."
        )


def default_chunk_rows(n_steps: int = 1) -> int:
    """Galaxies in a chunk: fewer for long histories, so that memory does not grow with them."""
    rows = CHUNK_ROWS
    while rows > 1 and rows * n_steps > _CHUNK_VALUES:
        rows //= 2
    return rows


def write_catalog(output: Output, groups: Mapping[str, xr.Dataset]) -> None:
    """Write the groups that a claimed catalogue still lacks."""
    finish(together({name: output.write(name, groups[name]) for name in output.pending}))
