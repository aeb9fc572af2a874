"""The one format of working files: pieces of named arrays, unencoded and never pickled.

A piece is a checksum and a line of JSON, and then for each array the checksums of its blocks and
its bytes. So a range of rows is read and checked without reading the rest.
"""

import contextlib
import json
import math
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import google_crc32c
import numpy as np
from numpy.lib.format import descr_to_dtype, dtype_to_descr

from sfhdask.errors import DamagedStoreError
from sfhdask.store.location import filesystem, is_local

Columns = dict[str, Any]

_BUFFER = 4096
_BLOCK = 2**16  # bytes
_CHECKSUM = np.dtype("<u4")
_LONGEST_HEADER = 2**24


class Piece(NamedTuple):
    """Where some spilled rows are. JSON makes a list of it, which serves as well."""

    url: str
    offset: int
    rows: int


def write_piece(file: BinaryIO, columns: Columns) -> None:
    arrays = {name: _plain(values) for name, values in columns.items()}
    layout = {name: (dtype_to_descr(array.dtype), array.shape) for name, array in arrays.items()}
    header = json.dumps(layout).encode() + b"\n"
    file.write(b"%08x" % google_crc32c.value(header) + header)
    for array in arrays.values():
        content = array.reshape(-1).view(np.uint8)
        file.write(_checksums(content).tobytes())
        file.write(content.data)


def read_piece(
    piece: Sequence[Any], rows: slice = slice(None), names: Collection[str] | None = None
) -> Columns:
    """A range of a piece's rows, in these columns or in all whose names do not start with ``#``."""
    url, offset, _ = piece
    columns = {}
    with _opened(url) as file:
        file.seek(offset)
        for name, dtype, shape, position in _layout(file):
            if name in names if names is not None else not name.startswith("#"):
                columns[name] = _read_rows(file, dtype, shape, position, rows)
    return columns


def is_intact(url: str, size: int) -> bool:
    """Whether a file has this many bytes of pieces, which all match their checksums."""
    try:
        with _opened(url) as file:
            while file.tell() < size:
                for _, dtype, shape, position in _layout(file):
                    _read_rows(file, dtype, shape, position, slice(None))
    except DamagedStoreError:
        return False
    return True


@contextlib.contextmanager
def _opened(url: str) -> Iterator[BinaryIO]:
    fs, path = filesystem(url)
    try:
        # Reads are short and far apart, and each would fill Python's usual buffer of 128 kiB.
        with Path(path).open("rb", _BUFFER) if is_local(url) else fs.open(path, "rb") as file:
            yield file
    except FileNotFoundError, ValueError:
        raise DamagedStoreError(
            f"The working file {url} is missing or damaged. Run the same command again, which "
            "mends it."
        ) from None


def _layout(file: BinaryIO) -> list[tuple[str, np.dtype, list[int], int]]:
    """Read a header. Gives each array's name, type, shape and position in the file."""
    checksum, header = file.read(8), file.readline()
    if not header or int(checksum, 16) != google_crc32c.value(header):
        raise ValueError("checksum")
    position, arrays = file.tell(), []
    for name, (description, shape) in json.loads(header).items():
        dtype = descr_to_dtype(_with_tuples(description))
        arrays.append((name, dtype, shape, position))
        size = dtype.itemsize * math.prod(shape)
        position += _n_blocks(size) * _CHECKSUM.itemsize + size
    return arrays


def _read_rows(
    file: BinaryIO, dtype: np.dtype, shape: list[int], position: int, rows: slice
) -> np.ndarray:
    length, *rest = shape
    first_row, stop_row, _ = rows.indices(length)
    row_bytes = dtype.itemsize * math.prod(rest)
    start, stop, size = (
        first_row * row_bytes,
        max(first_row, stop_row) * row_bytes,
        length * row_bytes,
    )
    first, last = start // _BLOCK, _n_blocks(stop)
    file.seek(position + first * _CHECKSUM.itemsize)
    expected = file.read((last - first) * _CHECKSUM.itemsize)
    content = np.empty(min(last * _BLOCK, size) - first * _BLOCK, np.uint8)
    file.seek(position + _n_blocks(size) * _CHECKSUM.itemsize + first * _BLOCK)
    n_read = file.readinto(content.data)  # type: ignore[attr-defined]
    if n_read != len(content) or _checksums(content).tobytes() != expected:
        raise ValueError("checksum")
    wanted = content[start - first * _BLOCK : stop - first * _BLOCK]
    return wanted.view(dtype).reshape(max(stop_row - first_row, 0), *rest)


def _checksums(content: np.ndarray) -> np.ndarray:
    content = content.view()
    content.flags.writeable = False  # as google_crc32c demands
    blocks = (content[start : start + _BLOCK] for start in range(0, len(content), _BLOCK))
    return np.array([google_crc32c.value(block) for block in blocks], _CHECKSUM)


def _n_blocks(size: int) -> int:
    return -(-size // _BLOCK)


def _with_tuples(description: Any) -> Any:
    """JSON made lists of a structured type's fields."""
    return description if isinstance(description, str) else [tuple(f) for f in description]


def _plain(values: Any) -> np.ndarray:
    array = np.ascontiguousarray(values)
    return np.array(array.tolist(), str) if array.dtype.kind in "OTS" else array
