"""The one map: a per-galaxy answer from a function that sees NumPy arrays."""

import uuid
from collections.abc import Callable, Mapping
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr

from sfhdask.compute.reduction import Chunk, chunk_lengths
from sfhdask.variables import GALAXY, Schema

_ROWS = "<rows>"


def map_galaxies(
    function: Callable[[Chunk], Mapping[str, np.ndarray]],
    columns: Mapping[str, xr.DataArray],
    outputs: Schema,
    *,
    sizes: Mapping[str, int] | None = None,
    name: str = "map",
) -> dict[str, Any]:
    """Apply ``function`` to each chunk of ``columns``, through ``xarray.map_blocks``.

    It returns an array, galaxies first, for each variable of ``outputs``; ``sizes`` gives the
    lengths of their other dimensions. The answer is such arrays for all galaxies, ready for
    ``Schema.dataset``: lazy if any column is, and computed otherwise.
    """
    lengths = chunk_lengths(columns)
    # Bare variables: coordinates and attributes would be copied into every task.
    galaxies = xr.Dataset()
    for key, column in columns.items():
        dims = GALAXY, *(f"{key}-{axis}" for axis in range(1, column.ndim))
        galaxies[key] = dims, column.transpose(GALAXY, ...).data
    if not galaxies.chunks:
        chunk = Chunk({key: galaxies[key].data for key in columns}, np.arange(sum(lengths)))
        answer = function(chunk)
        return {key: answer[key] for key in outputs}

    galaxies[_ROWS] = GALAXY, da.arange(sum(lengths), chunks=(lengths,))
    galaxies = galaxies.chunk(dict.fromkeys(galaxies.dims, -1) | {GALAXY: lengths})
    template, token = xr.Dataset(), uuid.uuid4().hex
    for key, variable in outputs.items():
        rest = [(sizes or {})[dim] for dim in variable.dims[1:]]
        shape, chunks = (sum(lengths), *rest), (lengths, *rest)
        blank = da.empty(shape, chunks=chunks, dtype=variable.dtype, name=f"{key}-{token}")
        template[key] = variable.dims, blank
    # xarray names tasks after the inputs and arguments, not the function. Without a token of its
    # own, a map would be given the results of another on the same columns.
    on_block = _OnBlock(function, outputs, name)
    mapped = xr.map_blocks(on_block, galaxies, args=[token], template=template)
    return {key: mapped[key].data for key in outputs}


class _OnBlock:
    def __init__(self, function: Callable[[Chunk], Any], outputs: Schema, name: str) -> None:
        self._function, self._outputs = function, outputs
        self.__name__ = name  # what the dashboard calls the tasks

    def __call__(self, block: xr.Dataset, token: str) -> xr.Dataset:
        columns = {str(key): variable.data for key, variable in block.variables.items()}
        rows = columns.pop(_ROWS)
        answer = self._function(Chunk(columns, rows))
        return xr.Dataset(
            {
                key: (variable.dims, np.ascontiguousarray(answer[key], variable.dtype))
                for key, variable in self._outputs.items()
            }
        )
