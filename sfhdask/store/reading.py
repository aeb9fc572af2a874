"""Open stores lazily, so that a missing or corrupt chunk is an error and never a fill value."""

import copy
import uuid
from collections.abc import Collection, Mapping
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr

from sfhdask.attributes import abridged
from sfhdask.errors import SfhdaskError
from sfhdask.row_index import with_row_index
from sfhdask.store.array import CheckedArray, missing_chunk, reporting_damage
from sfhdask.store.files import METADATA, files_below, read_metadata
from sfhdask.store.location import PathLike, filesystem, locate
from sfhdask.store.manifest import MANIFEST
from sfhdask.store.record import Kind, Record, read_record
from sfhdask.variables import GALAXY

_WRITTEN_BY = {
    "catalog": "`sfhdask ingest` or `sfhdask mock`",
    "results": "`sfhdask run`",
    "comparison": "`sfhdask compare`",
}


def open_store(path: PathLike, kind: Kind) -> xr.DataTree:
    """Open every group of a finished store."""
    url = locate(path)
    record = finished_record(url, kind)
    groups = {
        name: with_row_index(open_group(url, name, group.variables, group.attributes))
        for name, group in record.groups.items()
        if group.finished
    }
    skipped = {name: group.skipped for name, group in record.groups.items() if group.skipped}
    root = xr.Dataset(attrs=record.notes | ({"skipped": skipped} if skipped else {}))
    return xr.DataTree.from_dict({"/": root, **groups})


def finished_record(url: str, kind: Kind) -> Record:
    record = read_record(url)
    if record is None:
        fs, path = filesystem(url)
        problem = "is not an sfhdask store" if fs.exists(path) else "does not exist"
        raise SfhdaskError(f"{url} {problem}. Give the path that {_WRITTEN_BY[kind]} wrote.")
    if record.kind != kind:
        raise SfhdaskError(
            f"{url} is a {record.kind} store. Give the {kind} store that {_WRITTEN_BY[kind]} wrote."
        )
    if not record.complete:
        raise SfhdaskError(
            f"{url} is unfinished: the command that writes it is still running or was stopped. "
            "Run that command again to finish it."
        )
    return record


def open_group(
    url: str, group: str, written: Collection[str], described: Mapping[str, Any] | None = None
) -> xr.Dataset:
    """Open a group that holds the ``written`` variables, and any that a user has added since.

    Per-galaxy variables are lazy. The rest are small, and are read at once. ``described`` is the
    record's copy of the attributes, which xarray erases when it adds a variable.
    """
    location = f"{url}/{group}"
    with reporting_damage(location):
        attrs: dict[str, Any] = read_metadata(location)["attributes"]
    attrs = copy.deepcopy(dict(described or {})) | attrs
    if written and "format_version" not in attrs:
        raise SfhdaskError(
            f"{location} has lost its attributes, which to_zarr(mode='a') erases, so its "
            "cosmology, volume and source are unknown. Write the store again with --overwrite, "
            "which keeps the variables that you added."
        )
    files = set(files_below(location))
    present = {file.split("/")[0] for file in files if file.partition("/")[2] == METADATA}
    # Row numbers, which to_zarr stores with a column, and xarray would load.
    present.discard(GALAXY)
    variables = {}
    for name in [*written, *sorted(present.difference(written))]:
        is_ours = name in written or f"{name}/{MANIFEST}" in files
        array = CheckedArray(f"{location}/{name}", every_chunk_written=is_ours)
        for key in array.chunk_keys():
            if f"{name}/{key}" not in files:
                raise missing_chunk(f"{location}/{name}/{key}")
        variables[name] = _as_variable(array)
    labels = [attrs, *(variable.attrs for variable in variables.values())]
    coordinates = {name for label in labels for name in label.pop("coordinates", "").split()}
    with reporting_damage(location):
        return xr.Dataset(variables, attrs=abridged(attrs)).set_coords(sorted(coordinates))


def array_names(location: str) -> list[str]:
    """Of every array in a group's folder, whoever wrote it."""
    fs, path = filesystem(location)
    files = [file.removeprefix(f"{path}/").split("/") for file in fs.find(path, maxdepth=2)]
    return sorted(parts[0] for parts in files if parts[1:] == [METADATA])


def _as_variable(array: CheckedArray) -> xr.Variable:
    if GALAXY in array.dims:
        # A fresh name, so that a cluster never serves what it read before an overwrite.
        name = f"read-{array.url.rsplit('/', 1)[1]}-{uuid.uuid4().hex}"
        meta = np.empty((0,) * array.ndim, array.dtype)
        values = da.from_array(
            array, array.chunks, name=name, fancy=False, meta=meta, inline_array=True
        )
    else:
        values = array[()]
        if values.dtype.kind == "T":
            values = values.astype(object)
    return xr.Variable(array.dims, values, dict(array.attrs))
