"""Arrays that a user has added to a group, when sfhdask writes that group afresh."""

import contextlib
import itertools
import warnings
from collections.abc import Collection

import xarray as xr

from sfhdask.errors import DamagedStoreError, SfhdaskWarning
from sfhdask.store.array import CheckedArray
from sfhdask.store.fingerprint import array_digest
from sfhdask.store.location import filesystem


def rows_digest(location: str) -> str | None:
    """Of a group's galaxy IDs, if it has them."""
    with contextlib.suppress(DamagedStoreError):
        return array_digest(f"{location}/galaxy_id")
    return None


def misfits(location: str, names: Collection[str], dataset: xr.Dataset) -> list[str]:
    """The arrays whose names or sizes clash with those of a group that is about to be written."""

    def fits(name: str) -> bool:
        try:
            array = CheckedArray(f"{location}/{name}", every_chunk_written=False)
        except DamagedStoreError:
            return False
        sizes = zip(array.dims, array.shape, strict=False)
        return all(dataset.sizes.get(dim, size) == size for dim, size in sizes)

    return [name for name in names if name in dataset.variables or not fits(name)]


def set_aside(url: str, group: str, names: Collection[str]) -> None:
    """Move arrays out of the store, and say where they are."""
    fs, root = filesystem(url)
    for name in names:
        if not fs.exists(f"{root}/{group}/{name}"):
            continue
        places = (f".kept-{number}/{group}/{name}" for number in itertools.count(1))
        place = next(place for place in places if not fs.exists(root + place))
        fs.makedirs((root + place).rpartition("/")[0], exist_ok=True)
        fs.mv(f"{root}/{group}/{name}", root + place, recursive=True)
        warnings.warn(
            f"Your variable {group}/{name} does not fit the new contents of {url}, and has been "
            f"moved to {url}{place}.",
            SfhdaskWarning,
            stacklevel=1,
        )
