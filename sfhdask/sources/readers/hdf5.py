"""Open HDF5 inputs."""

import contextlib
import math
from collections.abc import Iterator
from pathlib import Path

import h5py
import numpy as np

from sfhdask.errors import SfhdaskError

_SLAB_VALUES = 2**22


@contextlib.contextmanager
def open_hdf5(path: Path | str) -> Iterator[h5py.File]:
    """Open a file read-only, and name it in the error if it is damaged or lacks something.

    Locking is off because many cluster file systems have none.
    """
    try:
        with h5py.File(path, "r", locking=False) as file:
            yield file
    except (OSError, KeyError, RuntimeError) as error:
        cause = error.args[-1] if error.args else error
        raise SfhdaskError(
            f"{path} is truncated, or is not an HDF5 file of this format: {cause}. Check the "
            "format, and fetch the file again."
        ) from None


def read_rows(group: h5py.Group, name: str, start: int, stop: int) -> np.ndarray:
    """A range of a dataset's rows, all of which must exist.

    h5py's Dataset objects cost more to make than a short read does, so this goes beneath them.
    """
    dataset = h5py.h5d.open(group.id, name.encode())
    stored = dataset.get_space()
    length, *shape = stored.shape
    if stop > length:
        raise OSError(f"{name} has {length:,} rows, and should have at least {stop:,}")
    values = np.empty((stop - start, *shape), dataset.dtype.newbyteorder("="))
    if values.size:
        stored.select_hyperslab((start, *[0] * len(shape)), values.shape)
        dataset.read(h5py.h5s.create_simple(values.shape), stored, values)
    return values


def read_at(group: h5py.Group, name: str, rows: np.ndarray) -> np.ndarray:
    """A dataset's values at these rows, which may repeat and be in any order.

    HDF5 picks single rows slowly, so this reads the slabs around them, one at a time.
    """
    dataset = group[name]
    values = np.empty((len(rows), *dataset.shape[1:]), dataset.dtype.newbyteorder("="))
    slab = rows // max(1, _SLAB_VALUES // math.prod(dataset.shape[1:]))
    for number in np.flatnonzero(np.bincount(slab)):
        these = np.flatnonzero(slab == number)
        low, high = int(rows[these].min()), int(rows[these].max()) + 1
        values[these] = read_rows(group, name, low, high).take(rows[these] - low, axis=0)
    return values
