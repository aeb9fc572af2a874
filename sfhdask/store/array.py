"""One Zarr array, of which a missing or corrupt chunk is an error and never a fill value.

Zarr declares the arrays, and reads whatever is unusual. Numeric chunks in sfhdask's own encoding
go straight between NumPy, Blosc and the file, which ``benchmarks/store.py`` finds well worth it.
"""

import contextlib
import functools
import json
import math
import re
import uuid
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import Any

import google_crc32c
import numcodecs
import numpy as np
import zarr
from zarr.codecs import BloscCodec, Crc32cCodec

from sfhdask.errors import DamagedStoreError
from sfhdask.store.buffers import empty_bytes
from sfhdask.store.digest import digest
from sfhdask.store.files import (
    METADATA,
    PARTIAL,
    read_bytes,
    read_metadata,
    remove_metadata,
    write_bytes,
    write_metadata,
)
from sfhdask.store.location import filesystem, is_local
from sfhdask.store.manifest import (
    CHECKSUM_BYTES,
    MANIFEST,
    Manifest,
    places_by_checksum,
    read_manifest,
    stored_checksums,
)

_CRC_OF_AN_INTACT_FILE = 0x48674BC7  # of any bytes that are followed by their own CRC32C
_BLOSC = numcodecs.Blosc("lz4", 5, numcodecs.Blosc.SHUFFLE)
_NUMERIC = {np.dtype(code).name for code in "?bBhHiIqQefd"}
_OWN_FILE = re.compile(rf"c(/\d+)*|{re.escape(METADATA)}|{re.escape(MANIFEST)}")

MEND = (
    "Running the command that wrote the store again puts back what it first wrote. Or restore the "
    "store from a copy."
)
_IF_MEANT = "If you meant that, store the column with sfhdask.add_column(..., overwrite=True). "
_IF_EMPTIED = (
    "If you have edited this variable, Zarr has dropped a chunk of fill values: repeat the edit "
    "with to_zarr(..., write_empty_chunks=True), since mending would undo it. "
)


class CheckedArray:
    """Reads raise :class:`DamagedStoreError` on any damage. It is small, so tasks may hold it."""

    def __init__(self, url: str, *, every_chunk_written: bool = True) -> None:
        self.url = url
        self._every_chunk_written = every_chunk_written
        self._opening = uuid.uuid4().hex
        with reporting_damage(url):
            metadata = read_metadata(url)
            self.shape = tuple(metadata["shape"])
            self.chunks = tuple(metadata["chunk_grid"]["configuration"]["chunk_shape"])
            self.dims = tuple(metadata.get("dimension_names") or ())
            self.attrs = metadata.get("attributes", {})
            self._fill_value = metadata["fill_value"]
            self._is_plain = every_chunk_written and _has_our_encoding(metadata)
            self.dtype = np.dtype(metadata["data_type"]) if self._is_plain else self._zarr().dtype
        self._stored_dtype = self.dtype
        if self.attrs.get("dtype") == "bool":
            self.dtype = np.dtype(bool)
            del self.attrs["dtype"]
        self.ndim = len(self.shape)
        # xarray rewrites these two when it adds a variable.
        labels = {k: v for k, v in self.attrs.items() if k not in ("coordinates", "_FillValue")}
        self.metadata_digest = digest([self.shape, self.chunks, self.dims, str(self.dtype), labels])

    @classmethod
    def create(
        cls, url: str, like: Any, chunks: tuple[int, ...], fill_value: Any, attrs: dict[str, Any]
    ) -> CheckedArray:
        """Declare an array for a variable, keeping whatever chunks an interrupted run left."""
        grid = {"name": "regular", "configuration": {"chunk_shape": [max(n, 1) for n in chunks]}}
        dtype = "str" if like.dtype.kind in "OUT" else like.dtype.name
        # Zarr deletes a chunk that an edit leaves holding only the fill value, which would look
        # like damage. So the fill value is one that no edit gives, and for that a boolean is stored
        # as a byte, in xarray's own convention.
        if dtype == "bool":
            dtype, attrs = "int8", attrs | {"dtype": "bool"}
        if fill_value is None and like.dtype.kind in "biu":
            limits = np.iinfo(dtype)
            fill_value = limits.min or limits.max
        own = {"shape": like.shape, "chunk_grid": grid, "dimension_names": like.dims}
        write_metadata(url, _declaration(dtype, fill_value) | own | {"attributes": attrs})
        return cls(url)

    def __getitem__(self, selection: tuple[Any, ...]) -> np.ndarray:
        keys = self.chunk_keys(selection)
        if self._is_plain and len(keys) == 1 and (within := self._within_chunk(selection)):
            return np.asarray(self._read_chunk(keys[0])[within], self.dtype)
        fs, path = filesystem(self.url)
        for key in keys:
            if not fs.exists(f"{path}/{key}"):
                raise missing_chunk(f"{self.url}/{key}")
        with reporting_damage(f"{self.url}/{keys[0]}" if len(keys) == 1 else self.url):
            values = np.asarray(self._zarr()[selection])
        for key, checksum in stored_checksums(self.url, keys).items():
            self._check_place(key, checksum, values)
        return values.astype(bool) if self.dtype == bool else values

    def write_chunk(self, index: int, values: np.ndarray) -> None:
        """Write one whole chunk of an array that is chunked along its first axis at most."""
        rows = tuple(slice(index * n, (index + 1) * n) for n in self.chunks[:1])
        expected = tuple(len(range(self.shape[0])[r]) for r in rows) + self.shape[1:]
        # Two tasks that shared a stored chunk would silently overwrite each other.
        assert values.shape == expected, (self.url, values.shape, expected)
        if not values.size:
            return
        if not self._is_plain:
            self._zarr("r+").with_config({"write_empty_chunks": True})[rows] = values
            return
        chunk = np.ascontiguousarray(values, self._stored_dtype)
        if values.shape != self.chunks:  # the last one, which Zarr stores at full size
            chunk = np.full(self.chunks, self._fill_value, self._stored_dtype)
            chunk[: len(values)] = values
        content = _BLOSC.encode(chunk)
        checksum = google_crc32c.value(content).to_bytes(CHECKSUM_BYTES, "little")
        write_bytes(f"{self.url}/{self.chunk_keys(rows)[0]}", content, checksum)

    def read_chunk(self, index: int) -> np.ndarray:
        return self[tuple(slice(index * n, (index + 1) * n) for n in self.chunks[:1])]

    def verify(self) -> None:
        """Read every chunk, keeping none."""
        for index in range(len(self.chunk_keys())):
            self.read_chunk(index)

    def write_manifest(self, *, is_users: bool = False) -> Manifest:
        """Record the chunks as they now stand."""
        manifest = Manifest(self.checksums(), self.metadata_digest, is_users)
        manifest.save(self.url)
        return manifest

    def checksums(self) -> dict[str, str]:
        found = stored_checksums(self.url, self.chunk_keys())
        if absent := [key for key, checksum in found.items() if checksum is None]:
            raise damaged(f"{self.url}/{absent[0]}", "is missing or cut short")
        return {key: str(checksum) for key, checksum in found.items()}

    def chunk_keys(self, selection: tuple[Any, ...] = ()) -> list[str]:
        """The files that must exist for a selection of slices and integers to be read."""
        if not self._every_chunk_written:
            return []
        spans = []
        for chosen, step in zip(self._ranges(selection), self.chunks, strict=True):
            ends = [chosen] if isinstance(chosen, int) else [*chosen[:1], *chosen[-1:]]
            spans.append(range(min(ends) // step, max(ends) // step + 1) if ends else range(0))
        return ["/".join(["c", *map(str, index)]) for index in product(*spans)]

    def _ranges(self, selection: tuple[Any, ...]) -> list[Any]:
        whole = selection + (slice(None),) * (len(self.shape) - len(selection))
        return [range(size)[part] for size, part in zip(self.shape, whole, strict=True)]

    def _within_chunk(self, selection: tuple[Any, ...]) -> tuple[Any, ...] | None:
        """The same selection, of the one chunk that it touches, if it is of forward slices."""
        ranges = self._ranges(selection)
        if not all(isinstance(r, range) and r.step > 0 for r in ranges):
            return None
        pairs = zip(ranges, self.chunks, strict=True)
        return (*(slice(r[0] % n, r[-1] % n + 1, r.step) for r, n in pairs), ...)

    def _read_chunk(self, key: str) -> np.ndarray:
        url = f"{self.url}/{key}"
        try:
            content = read_bytes(url)
        except FileNotFoundError:
            raise missing_chunk(url) from None
        with reporting_damage(url):
            if google_crc32c.value(content) != _CRC_OF_AN_INTACT_FILE:
                raise ValueError("checksum")
            size = math.prod(self.chunks) * self._stored_dtype.itemsize
            chunk = empty_bytes(size).view(self._stored_dtype).reshape(self.chunks)
            if content[4:8].view("<u4") != chunk.nbytes:  # Blosc's header; it would leave the rest
                raise ValueError("it holds the wrong number of values")
            _BLOSC.decode(content[:-CHECKSUM_BYTES], out=chunk)
        self._check_place(key, content[-CHECKSUM_BYTES:].tobytes().hex(), chunk)
        return chunk

    def _check_place(self, key: str, checksum: str | None, values: np.ndarray) -> None:
        """A whole chunk that is not the one written is an edit, unless it belongs elsewhere."""
        manifest = _manifest(self.url, self._opening)
        if manifest is None or checksum in (None, manifest.chunks.get(key)):
            return
        for array, home in _places(self.url, self._opening).get(str(checksum), ()):
            has_moved = stored_checksums(array, [home])[home] != checksum
            # An edit may copy another column, or set a constant that another chunk holds too.
            is_copy = array == self.url and np.any(values != values.flat[0])
            if has_moved or is_copy:
                raise damaged(
                    f"{self.url}/{key}", f"holds what was written to {array}/{home}", _IF_MEANT
                )

    def _zarr(self, mode: Any = "r") -> Any:
        # Zarr would take "::" in a string for a chain of URLs.
        store = Path(self.url) if is_local(self.url) else self.url
        return zarr.open_array(store, mode=mode, zarr_format=3)


@functools.lru_cache(256)
def _manifest(url: str, opening: str) -> Manifest | None:
    """Read once in each process, so that no task has to carry it."""
    return read_manifest(url)


@functools.lru_cache(4)
def _places(url: str, opening: str) -> dict[str, list[tuple[str, str]]]:
    return places_by_checksum(url)


def remove_array(url: str) -> None:
    """Delete an array's own files, and the folders that this leaves empty."""
    fs, path = filesystem(url)
    remove_metadata(url)
    files = [file for file in fs.find(path) if _is_own(file.removeprefix(f"{path}/"))]
    if files:
        fs.rm(files)
    for folder, _, _ in fs.walk(path, topdown=False) if is_local(url) else ():
        with contextlib.suppress(OSError):
            fs.rmdir(folder)


def _is_own(name: str) -> bool:
    return bool(_OWN_FILE.fullmatch(name) or PARTIAL.fullmatch(name))


def move_array(source: str, target: str) -> None:
    """Put an array in another's place. Its metadata goes last, so no mix of the two ever opens."""
    (fs, old), (_, new) = filesystem(source), filesystem(target)
    remove_array(target)
    for key in [*CheckedArray(source).chunk_keys(), MANIFEST, METADATA]:
        fs.makedirs(f"{new}/{key}".rpartition("/")[0], exist_ok=True)
        fs.mv(f"{old}/{key}", f"{new}/{key}")


@functools.cache
def _declaration(dtype: str, fill_value: Any = None) -> dict[str, Any]:
    """Zarr's metadata for an array of this type in sfhdask's encoding."""
    files: dict[str, Any] = {}
    codecs = BloscCodec(cname="lz4", clevel=5, shuffle="shuffle"), Crc32cCodec()
    zarr.create_array(
        files, shape=(1,), dtype=dtype, fill_value=fill_value, compressors=codecs, zarr_format=3
    )
    return json.loads(files[METADATA].to_bytes())


def _has_our_encoding(metadata: dict[str, Any]) -> bool:
    dtype = str(metadata["data_type"])
    keys = ("codecs", "chunk_key_encoding")
    return dtype in _NUMERIC and all(metadata[key] == _declaration(dtype)[key] for key in keys)


@contextlib.contextmanager
def reporting_damage(url: str) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise damaged(url, "is missing") from None
    except (ValueError, TypeError, KeyError, RuntimeError) as error:
        cause = "fails its checksum" if "checksum" in str(error) else f"is unreadable ({error})"
        raise damaged(url, cause) from None


class _Damage(DamagedStoreError):
    def __init__(self, finding: str, advice: str) -> None:
        super().__init__(finding, advice)
        self.finding, self.advice = finding, advice

    def __str__(self) -> str:
        return f"The store is damaged: {self.finding}. {self.advice}{MEND}"


def damaged(url: str, cause: str, advice: str = "") -> DamagedStoreError:
    return _Damage(f"{url} {cause}", advice)


def missing_chunk(url: str) -> DamagedStoreError:
    return damaged(url, "is missing", _IF_EMPTIED)
