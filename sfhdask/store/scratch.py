"""A folder of working files that every worker reaches, and whose work a rerun need not repeat."""

import contextlib
import functools
import json
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import dask
import google_crc32c
import numpy as np

from sfhdask.compute.passes import compute
from sfhdask.compute.reduction import Reduction, add
from sfhdask.errors import DamagedStoreError, SfhdaskError
from sfhdask.store.files import appearing_whole, read_bytes, write_bytes
from sfhdask.store.location import PathLike, filesystem, is_local, locate
from sfhdask.store.manifest import CHECKSUM_BYTES
from sfhdask.store.pieces import Columns, Piece, is_intact, read_piece, write_piece

BUCKET_ROWS = 2**21
_SLOT_BITS = 12
_SLOTS = 2**_SLOT_BITS
_SLOT_STARTS = "#slot starts"
_MARKER = "sfhdask-scratch"


class Spill:
    """One task's working file, which holds any number of pieces."""

    def __init__(self, url: str, file: Any) -> None:
        self._url, self._file = url, file

    def write(self, columns: Columns) -> Piece:
        piece = Piece(self._url, self._file.tell(), len(next(iter(columns.values()))))
        write_piece(self._file, columns)
        return piece

    def write_hashed(self, columns: Columns, key: np.ndarray) -> Piece:
        """Write rows for ``read_bucket``, which brings together those of equal integer key."""
        slot = (scrambled(key) >> np.uint64(64 - _SLOT_BITS)).astype(np.uint16)
        order = np.argsort(slot, kind="stable")
        starts = np.append(0, np.cumsum(np.bincount(slot, minlength=_SLOTS)))
        by_slot = {name: np.take(values, order, axis=0) for name, values in columns.items()}
        return self.write(by_slot | {_SLOT_STARTS: starts})


def _listed(result: Any) -> list[Any]:
    return [result]


@dataclass(frozen=True)
class Scratch:
    """A folder, at any fsspec URL, that lasts until the store is complete."""

    url: str

    @classmethod
    def create(cls, url: str) -> Scratch:
        """Make the folder, or take up one that an interrupted command left."""
        write_bytes(f"{url}/{_MARKER}", b"Working files of sfhdask.\n")
        return cls(url)

    def map(
        self,
        name: str,
        function: Callable[[Any, Spill], Any],
        items: Sequence[Any],
        summarise: Callable[[Any], Any] = _listed,
    ) -> Any:
        """List ``function(item, spill)`` for each item, computed in parallel.

        Results must be small JSON values. They are kept, so a rerun skips the finished items.
        With ``summarise``, what it makes of each result is added up instead.
        """
        if not items:
            return []
        once = functools.partial(self._once, name, function, summarise)
        return compute(Reduction(once, add, name=name).over_items(list(enumerate(items))))

    @contextlib.contextmanager
    def spill(self, name: str) -> Iterator[Spill]:
        fs, folder = filesystem(self.url)
        if not fs.exists(f"{folder}/{_MARKER}"):
            raise SfhdaskError(
                f"A Dask worker cannot reach the working folder {self.url}. Give an output, or "
                "scratch=, that this process and all the workers share."
            )
        if "/" in name:
            fs.makedirs(f"{folder}/{name.rpartition('/')[0]}", exist_ok=True)
        with appearing_whole(f"{self.url}/{name}") as file:
            yield Spill(f"{self.url}/{name}", file)

    def save(self, name: str, arrays: Columns) -> None:
        """Keep some small arrays, each of one or more dimensions."""
        with self.spill(name) as spill:
            spill.write(arrays)

    def load(self, name: str) -> Columns | None:
        """What was saved, or None if it is absent or damaged."""
        try:
            return read_piece(Piece(f"{self.url}/{name}", 0, 0))
        except DamagedStoreError:
            return None

    def save_for_mapping(self, name: str, values: np.ndarray) -> None:
        """Keep a large contiguous array that will be read many times."""
        content = values.reshape(-1).view(np.uint8)
        with appearing_whole(f"{self.url}/{name}") as file:
            file.writelines([content.data, _checksum(content)])

    def mapped(self, name: str) -> np.ndarray | None:
        """Its bytes, which are not copied if the file is local. None if absent or damaged."""
        url = f"{self.url}/{name}"
        try:
            content = np.asarray(np.memmap(url, mode="r")) if is_local(url) else read_bytes(url)
        except FileNotFoundError, ValueError:  # an empty file cannot be mapped
            return None
        values, stored = content[:-CHECKSUM_BYTES], content[-CHECKSUM_BYTES:]
        return values if _checksum(values) == stored.tobytes() else None

    def remove(self) -> None:
        fs, folder = filesystem(self.url)
        fs.rm(folder, recursive=True)

    def _once(
        self,
        stage: str,
        function: Callable[[Any, Spill], Any],
        summarise: Callable[[Any], Any],
        numbered: tuple[int, Any],
    ) -> Any:
        name = f"{stage}-{numbered[0]}"
        url, saved = f"{self.url}/{name}", self.load(f"{name}.done")
        receipt = saved and json.loads(saved["json"].tobytes())
        if not (receipt and is_intact(url, receipt["size"])):
            with self.spill(name) as spill:
                result = function(numbered[1], spill)
            fs, path = filesystem(url)
            text = json.dumps({"size": fs.size(path), "result": result}, default=_as_list)
            self.save(f"{name}.done", {"json": np.frombuffer(text.encode(), np.uint8)})
            receipt = json.loads(text)
        return summarise(receipt["result"])


@contextlib.contextmanager
def working_folder(parent: PathLike | None, name: str) -> Iterator[Scratch]:
    """A folder that is removed at the end, unless it has a ``parent`` and the work was cut off."""
    with contextlib.ExitStack() as cleanup:
        if parent is None:
            usual = dask.config.get("temporary-directory", None)
            temporary = tempfile.TemporaryDirectory("", "sfhdask-", usual, True)
            parent = cleanup.enter_context(temporary)
        scratch = Scratch.create(f"{locate(parent)}/{name}")
        yield scratch
        scratch.remove()


def bucket_count(pieces: Sequence[Sequence[Any]], rows: int | None = None) -> int:
    """How many buckets leave about ``rows`` rows in each."""
    total = sum(piece[2] for piece in pieces)
    return int(np.clip(-(-total // (rows or BUCKET_ROWS)), 1, _SLOTS))


def read_bucket(pieces: Sequence[Sequence[Any]], bucket: int, n_buckets: int) -> Columns:
    """One share of the rows of hashed pieces. Rows of equal key stay in the order written."""
    slots = slice(_SLOTS * bucket // n_buckets, _SLOTS * (bucket + 1) // n_buckets + 1)
    shares = []
    for piece in pieces:
        starts = read_piece(piece, slots, [_SLOT_STARTS])[_SLOT_STARTS]
        shares.append(read_piece(piece, slice(int(starts[0]), int(starts[-1]))))
    return concatenate(shares)


def concatenate(blocks: Sequence[Columns]) -> Columns:
    if len(blocks) == 1:
        return blocks[0]
    return {name: np.concatenate([block[name] for block in blocks]) for name in blocks[0]}


def select(columns: Columns, mask: np.ndarray) -> Columns:
    """The rows where ``mask`` is true. Scalars stay as they are."""
    if mask.all():
        return columns
    rows = np.flatnonzero(mask)
    return {name: v.take(rows, axis=0) if np.ndim(v) else v for name, v in columns.items()}


def scrambled(key: np.ndarray) -> np.ndarray:
    """Spread integers evenly over uint64, one to one, by Fibonacci hashing."""
    return np.asarray(key, np.int64).view(np.uint64) * np.uint64(0x9E3779B97F4A7C15)


def _checksum(content: np.ndarray) -> bytes:
    content = content.view()
    content.flags.writeable = False  # as google_crc32c demands
    return google_crc32c.value(content).to_bytes(CHECKSUM_BYTES, "little")


def _as_list(array: np.ndarray) -> Any:
    return array.tolist()
