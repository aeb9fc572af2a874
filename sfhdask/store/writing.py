"""The one write path: preallocate each array, then let exactly one task write each chunk."""

import functools
from collections.abc import Collection
from typing import Any

import numpy as np
import xarray as xr
from dask.delayed import Delayed

from sfhdask.compute.passes import Passes
from sfhdask.compute.reduction import Chunk, Reduction, add, chunk_lengths
from sfhdask.errors import DamagedStoreError
from sfhdask.row_index import without_row_index
from sfhdask.store.array import CheckedArray
from sfhdask.store.files import as_json, remove_metadata, write_group_metadata
from sfhdask.store.record import FORMAT_VERSION
from sfhdask.variables import GALAXY, NOT_COMPUTED
from sfhdask.version import __version__


def write_group(
    url: str, group: str, dataset: xr.Dataset, *, resume: bool
) -> Passes[dict[str, Any]]:
    """Write a dataset, and last of all the attributes that let it be opened. Returns those.

    With ``resume``, chunks that are already stored whole are neither computed nor written.
    """
    location = f"{url}/{group}"
    remove_metadata(location)
    variables, attrs = _naming_coordinates(dataset)
    per_galaxy = {str(name): v for name, v in variables.items() if GALAXY in v.dims}
    for name, variable in variables.items():
        if name not in per_galaxy:
            _allocate(f"{location}/{name}", variable, variable.shape).write_chunk(
                0, variable.to_numpy()
            )
    if per_galaxy:
        yield from write_galaxies(location, per_galaxy, resume=resume)
    for name in variables:
        CheckedArray(f"{location}/{name}").write_manifest()

    parent = group
    while parent := parent.rpartition("/")[0]:
        write_group_metadata(f"{url}/{parent}", {})
    attrs = _stamped(attrs)
    write_group_metadata(location, attrs)
    return attrs


def as_stored(dataset: xr.Dataset) -> xr.Dataset:
    """A lazy dataset as it will open once it is written, to the order of its values in memory."""
    dataset = without_row_index(dataset)
    per_galaxy = {str(name): v for name, v in dataset.variables.items() if GALAXY in v.dims}
    on_grid, variables = _on_grid(per_galaxy), {}
    for name, variable in (dict(dataset.variables) | on_grid).items():
        values = variable.data if name in on_grid else np.array(variable, order="C")
        variables[name] = xr.Variable(variable.dims, values, as_json(variable.attrs))
    return xr.Dataset(variables, attrs=_stamped(dataset.attrs)).set_coords(list(dataset.coords))


def _stamped(attrs: dict[str, Any]) -> dict[str, Any]:
    return as_json(attrs | {"format_version": FORMAT_VERSION, "sfhdask_version": __version__})


def _on_grid(variables: dict[str, Any]) -> dict[Any, Any]:
    """Galaxies first, and in the chunks that are stored."""
    rows = max(*chunk_lengths(variables), 1)
    return {
        name: v.transpose(GALAXY, ...).chunk(dict.fromkeys(v.dims, -1) | {GALAXY: rows})
        for name, v in variables.items()
    }


def _naming_coordinates(dataset: xr.Dataset) -> tuple[dict[str, xr.Variable], dict[str, Any]]:
    """Variables and attributes that list the coordinates in the way that xarray reads back."""
    variables = {str(name): v.copy(deep=False) for name, v in dataset.variables.items()}
    auxiliary = sorted(str(name) for name in dataset.coords if name not in dataset.dims)
    unlisted = set(auxiliary)
    for name in map(str, dataset.data_vars):
        dims = set(variables[name].dims)
        if own := [other for other in auxiliary if dims.issuperset(variables[other].dims)]:
            variables[name].attrs["coordinates"] = " ".join(own)
            unlisted.difference_update(own)
    listed = {"coordinates": " ".join(sorted(unlisted))} if unlisted else {}
    return variables, dataset.attrs | listed


def write_galaxies(location: str, variables: dict[str, Any], *, resume: bool) -> Passes[None]:
    """Write per-galaxy variables into a group's folder, on one grid of chunks."""
    rows = max(*chunk_lengths(variables), 1)
    variables = _on_grid(variables)
    arrays = {
        name: _allocate(f"{location}/{name}", variable, (rows, *variable.shape[1:]))
        for name, variable in variables.items()
    }
    to_write = (yield _damaged_chunks(location, variables)) if resume else None
    if to_write != []:
        write = Reduction(functools.partial(_write_chunk, arrays), add, name="write")
        yield write.over_galaxies(variables, only=to_write)


def _write_chunk(arrays: dict[str, CheckedArray], chunk: Chunk) -> int:
    for name, array in arrays.items() if len(chunk.rows) else ():
        index, offset = divmod(int(chunk.rows[0]), array.chunks[0])
        assert offset == 0
        array.write_chunk(index, chunk[name])
    return len(chunk.rows)


def _allocate(url: str, variable: xr.Variable, chunks: tuple[int, ...]) -> CheckedArray:
    is_status = variable.dtype == np.uint8 and "flag_values" in variable.attrs
    fill_value = np.nan if variable.dtype.kind == "f" else NOT_COMPUTED if is_status else None
    return CheckedArray.create(url, variable, chunks, fill_value, as_json(variable.attrs))


def _damaged_chunks(location: str, names: Collection[str]) -> Delayed:
    """Lazily list the chunks in which any of these per-galaxy variables is absent or corrupt."""
    arrays = [CheckedArray(f"{location}/{name}") for name in names]
    count = max(len(arrays[0].chunk_keys()), 1)
    check = Reduction(functools.partial(_if_damaged, arrays), add, name="verify")
    return check.over_items(range(count))


def _if_damaged(arrays: list[CheckedArray], index: int) -> list[int]:
    try:
        for array in arrays:
            array.read_chunk(index)
    except DamagedStoreError:
        return [index]
    return []
