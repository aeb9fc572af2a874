"""One Zarr array, of which a missing or corrupt chunk is an error and never a fill value.

Zarr declares the arrays, and reads whatever is unusual. Numeric chunks in sfhdask's own encoding
go straight between NumPy, Blosc and the file, which ``benchmarks/store.py`` finds well worth it.
"""

import contextlib
import functools
import json
from collections.abc import Iterator
from itertools import product
from typing import Any

import google_crc32c
import numcodecs
import numpy as np
import zarr
from zarr.codecs import BloscCodec, Crc32cCodec

from sfhdask.errors import DamagedStoreError
from sfhdask.store.files import METADATA, read_bytes, read_metadata, write_bytes, write_metadata
from sfhdask.store.location import filesystem

CHECKSUM_BYTES = 4
_CRC_OF_AN_INTACT_FILE = 0x48674BC7  # of any bytes that are followed by their own CRC32C
_BLOSC = numcodecs.Blosc("lz4", 5, numcodecs.Blosc.SHUFFLE)
_NUMERIC = {np.dtype(code).name for code in "?bBhHiIqQefd"}


class CheckedArray:
    """Reads raise :class:`DamagedStoreError` on any damage. It is small, so tasks may hold it."""

    def __init__(self, url: str, *, every_chunk_written: bool = True) -> None:
        self.url = url
        self._every_chunk_written = every_chunk_written
        with reporting_damage(url):
            metadata = read_metadata(url)
            self.shape = tuple(metadata["shape"])
            self.chunks = tuple(metadata["chunk_grid"]["configuration"]["chunk_shape"])
            self.dims = tuple(metadata.get("dimension_names") or ())
            self.attrs = metadata.get("attributes", {})
            self._fill_value = metadata["fill_value"]
            self._is_plain = every_chunk_written and _has_our_encoding(metadata)
            self.dtype = np.dtype(metadata["data_type"]) if self._is_plain else self._zarr().dtype
        self.ndim = len(self.shape)

    @classmethod
    def create(
        cls, url: str, like: Any, chunks: tuple[int, ...], fill_value: Any, attrs: dict[str, Any]
    ) -> "CheckedArray":
        """Declare an array for a variable, keeping whatever chunks an interrupted run left."""
        grid = {"name": "regular", "configuration": {"chunk_shape": [max(n, 1) for n in chunks]}}
        dtype = "str" if like.dtype.kind in "OUT" else like.dtype.name
        own = {"shape": like.shape, "chunk_grid": grid, "dimension_names": like.dims}
        write_metadata(url, _declaration(dtype, fill_value) | own | {"attributes": attrs})
        return cls(url)

    def __getitem__(self, selection: tuple[Any, ...]) -> np.ndarray:
        keys = self.chunk_keys(selection)
        if self._is_plain and len(keys) == 1 and (within := self._within_chunk(selection)):
            return np.asarray(self._read_chunk(f"{self.url}/{keys[0]}")[within])
        fs, path = filesystem(self.url)
        for key in keys:
            if not fs.exists(f"{path}/{key}"):
                raise damaged(f"{self.url}/{key}", "is missing")
        with reporting_damage(f"{self.url}/{keys[0]}" if len(keys) == 1 else self.url):
            return np.asarray(self._zarr()[selection])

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
        chunk = np.ascontiguousarray(values, self.dtype)
        if values.shape != self.chunks:  # the last one, which Zarr stores at full size
            chunk = np.full(self.chunks, self._fill_value, self.dtype)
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

    def _read_chunk(self, url: str) -> np.ndarray:
        with reporting_damage(url):
            content = read_bytes(url)
            if google_crc32c.value(content) != _CRC_OF_AN_INTACT_FILE:
                raise ValueError("checksum")
            chunk = np.empty(self.chunks, self.dtype)
            if content[4:8].view("<u4") != chunk.nbytes:  # Blosc's header; it would leave the rest
                raise ValueError("it holds the wrong number of values")
            _BLOSC.decode(content[:-CHECKSUM_BYTES], out=chunk)
        return chunk

    def _zarr(self, mode: Any = "r") -> Any:
        return zarr.open_array(self.url, mode=mode, zarr_format=3)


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


def damaged(url: str, cause: str) -> DamagedStoreError:
    return DamagedStoreError(
        f"The store is damaged: {url} {cause}. Run the command that wrote the store again, "
        "which mends it, or restore the store from a copy."
    )
