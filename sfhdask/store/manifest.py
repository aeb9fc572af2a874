"""What sfhdask wrote into an array: the checksum of each chunk, in a file beside the chunks.

A chunk's own checksum shows that it is whole. The manifest shows that it is the right one.
"""

import contextlib
import errno
import io
import json
from dataclasses import dataclass
from typing import Any

from sfhdask.store.digest import digest
from sfhdask.store.files import read_bytes, write_bytes
from sfhdask.store.location import filesystem, is_local

MANIFEST = "sfhdask-manifest.json"
CHECKSUM_BYTES = 4


@dataclass(frozen=True)
class Manifest:
    chunks: dict[str, str]
    """The checksum of each chunk, by its key."""
    metadata: str
    """A digest of the array's shape, type and attributes."""
    is_users: bool = False
    """It came from ``add_column``, so no command can make it again."""

    def save(self, array: str) -> None:
        content = vars(self)
        write_bytes(f"{array}/{MANIFEST}", json.dumps([content, digest(content)]).encode())


def read_manifest(array: str) -> Manifest | None:
    """None for an array of an earlier format or another program, or if the file is damaged."""
    with contextlib.suppress(FileNotFoundError, NotADirectoryError, ValueError, TypeError):
        content, check = json.loads(read_bytes(f"{array}/{MANIFEST}").tobytes())
        if digest(content) == check:
            return Manifest(**content)
    return None


def stored_checksums(array: str, keys: list[str]) -> dict[str, str | None]:
    """Those that now end these chunks, or None for one that is absent or empty."""
    fs, path = filesystem(array)
    files = [f"{path}/{key}" for key in keys]
    ends: list[Any]
    if is_local(array):
        ends = list(map(_end_of, files))
    else:
        ends = fs.cat_ranges(files, -CHECKSUM_BYTES, [None] * len(files), on_error="return")
    for end in ends:  # an object store refuses a range of an empty file
        is_absent = isinstance(end, FileNotFoundError) or getattr(end, "errno", 0) == errno.EINVAL
        if isinstance(end, Exception) and not is_absent:
            raise end
    return {
        k: end.hex() if isinstance(end, bytes) else None for k, end in zip(keys, ends, strict=True)
    }


def _end_of(path: str) -> bytes | OSError:
    """Several times as fast as fsspec, which counts on a client that visits every chunk."""
    try:
        with io.FileIO(path) as file:
            file.seek(-CHECKSUM_BYTES, io.SEEK_END)
            return file.read(CHECKSUM_BYTES)
    except OSError as error:
        return error


def places_by_checksum(array: str) -> dict[str, list[tuple[str, str]]]:
    """The array and key of every chunk that was written in this array's group and its siblings."""
    store = array.rsplit("/", 2)[0]
    places: dict[str, list[tuple[str, str]]] = {}
    for other in [other for group in _entries(store) for other in _entries(group)]:
        manifest = read_manifest(other)
        for key, checksum in manifest.chunks.items() if manifest else ():
            places.setdefault(checksum, []).append((other, key))
    return places


def _entries(url: str) -> list[str]:
    fs, path = filesystem(url)
    folders = (entry["name"] for entry in fs.ls(path, detail=True) if entry["type"] == "directory")
    return [f"{url}/{folder.rstrip('/').rsplit('/', 1)[1]}" for folder in folders]
