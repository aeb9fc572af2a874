"""What every kind of table file offers: named columns, read a part at a time."""

import functools
import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sfhdask.errors import SfhdaskError, suggest
from sfhdask.sources.ingest.source import row_ranges
from sfhdask.sources.units import split_label

PART_VALUES = 2**23  # in a part of a binary table, so 64 MiB at most
_FLAG_WORDS = {"true": 1, "t": 1, "yes": 1, "y": 1, "false": 0, "f": 0, "no": 0, "n": 0}


@dataclass(frozen=True, eq=False)
class Column:
    name: str
    dtype: np.dtype
    shape: tuple[int, ...] = ()
    """Of one row's value."""
    unit: str | None = None

    @property
    def stated_unit(self) -> str | None:
        """By the file's metadata, or else within the name."""
        return self.unit or split_label(self.name)[1]


class Table(ABC):
    """Holds no open file, so that it can travel to workers."""

    path: str
    columns: list[Column]
    is_empty = False
    """It has no rows, and so may lack columns too."""
    layout = ""
    """For people: what was understood of the file."""

    def find(self, name: str) -> Column | None:
        """A column by name, in any letter case and with or without its unit, or as col1, col2..."""
        wanted = plain(name)
        matches = [c for c in self.columns if c.name == name]
        matches = matches or _by_plain_name(tuple(self.columns)).get(wanted, [])
        if len(matches) > 1:
            raise SfhdaskError(
                f"{self.path} has {len(matches)} columns called {name!r}. Rename one, or choose "
                "by position: col1 is the first."
            )
        by_position = (c for i, c in enumerate(self.columns, 1) if wanted == f"col{i}")
        return matches[0] if matches else next(by_position, None)

    def column(self, name: str) -> Column:
        if found := self.find(name):
            return found
        names = [column.name for column in self.columns]
        remedy = f"{suggest(name, names[:100])} {self.layout}".strip()
        raise SfhdaskError(f"{self.path} has no column {name!r}. {remedy}")

    def check_steps(self, columns: Sequence[Column]) -> None:  # noqa: B027
        """Refuse a first row that may hold the times of these columns, if the format allows one."""

    @abstractmethod
    def parts(self, used: Sequence[Column]) -> list[range]:
        """Pieces of the file whose ``used`` columns can be read independently, in order."""

    @abstractmethod
    def batches(self, part: range, kinds: Mapping[Column, type]) -> Iterator[Mapping[Column, Any]]:
        """A part's columns as NumPy or Arrow arrays, which are to become float, int or bool."""


class Unfolded(Table):
    """A table of one row whose cells are whole columns, as IDL and MATLAB write structures."""

    layout = "Its one row holds an array for each column."

    def __init__(self, table: Table) -> None:
        self.path, self._table = table.path, table
        self.columns = [replace(column, shape=column.shape[1:]) for column in table.columns]

    def parts(self, used: Sequence[Column]) -> list[range]:
        return self._table.parts([self._folded(column) for column in used])

    def batches(self, part: range, kinds: Mapping[Column, type]) -> Iterator[dict[Column, Any]]:
        folded = {self._folded(column): kind for column, kind in kinds.items()}
        for batch in self._table.batches(part, folded):
            label = f"In {self.path}, the column "
            cells = [as_kind(batch[c], kind, label + c.name)[0] for c, kind in folded.items()]
            lengths = {len(cell) for cell in cells if cell.ndim} or {1}
            if len(lengths) > 1:
                raise SfhdaskError(f"{self.path} has arrays of the lengths {lengths}. Use one.")
            whole = [cell if cell.ndim else np.full(max(lengths), cell) for cell in cells]
            yield dict(zip(kinds, whole, strict=True))

    def _folded(self, column: Column) -> Column:
        return self._table.columns[self.columns.index(column)]


@functools.lru_cache(maxsize=4)  # a wide table is searched for dozens of names
def _by_plain_name(columns: tuple[Column, ...]) -> dict[str, list[Column]]:
    index: dict[str, list[Column]] = {}
    for column in columns:
        for name in {plain(column.name), plain(split_label(column.name)[0])}:
            index.setdefault(name, []).append(column)
    return index


def plain(name: str) -> str:
    """A name without its letter case and the marks between its words."""
    return name.lower().replace(" ", "").replace("-", "").replace("_", "")


def as_kind(values: Any, kind: type, label: str) -> np.ndarray:
    """Numbers as floats, exact int64 or flags. A missing float is NaN."""
    if isinstance(values, pa.Array | pa.ChunkedArray):
        values = _from_arrow(values, label)
    if values.dtype.kind == "O" and len(values) and isinstance(values[0], np.ndarray):
        _check_widths(sorted({len(cell) for cell in values}), label)
        values = np.stack(list(values))
    if values.dtype.kind in "OSUT":
        values = _from_text(values, kind, label)
    if np.ma.is_masked(values):
        values = values.astype(np.float64).filled(np.nan)
    values = np.asarray(values, values.dtype.newbyteorder("="))
    if kind is float:
        return values if values.dtype.kind == "f" else values.astype(np.float64)
    if values.dtype.kind == "f":
        largest = 2.0 ** (np.finfo(values.dtype).nmant + 1)
        _refuse(np.isnan(values), values, f"{label} has an empty value", "Fill it in")
        _refuse(values != np.floor(values), values, f"{label} has a fraction", "Give whole numbers")
        lossy = f"{label} is in floating point, which has lost the last digits of large IDs"
        _refuse(np.abs(values) >= largest, values, lossy, "Save it again as integers")
    if values.dtype == np.uint64:
        _refuse(values >= 2**63, values, f"{label} does not fit in int64", "Use another column")
    if kind is bool:
        _refuse((values != 0) & (values != 1), values, f"{label} is no flag", "Give 0 or 1")
    return values.astype(np.int64 if kind is int else bool, copy=False)


def has_nulls(values: Any) -> bool:
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values.null_count > 0
    return np.ma.is_masked(values)


def _refuse(is_bad: np.ndarray, values: np.ndarray, cause: str, remedy: str) -> None:
    if is_bad.any():
        raise SfhdaskError(f"{cause} ({values[is_bad][0]}). {remedy}.")


def _from_arrow(values: Any, label: str) -> np.ndarray:
    if pa.types.is_decimal(values.type):
        values = values.cast(pa.int64() if values.type.scale == 0 else pa.float64())
    if pa.types.is_boolean(values.type):
        values = values.cast(pa.int8())
    if not pa.types.is_nested(values.type):
        return values.to_numpy(zero_copy_only=False)
    widths = pc.unique(pc.list_value_length(values)).to_pylist()
    _check_widths(widths, label)
    return _from_arrow(pc.list_flatten(values), label).reshape(len(values), *widths)


def _check_widths(widths: Sequence[int | None], label: str) -> None:
    if len(widths) > 1 or None in widths:
        raise SfhdaskError(
            f"{label} holds arrays that are missing or differ in length ({widths[:5]}). Give "
            "every galaxy a value at each time, or use a row for each galaxy and time."
        )


def _from_text(values: np.ndarray, kind: type, label: str) -> np.ndarray:
    """Flags spelled as words, and numbers kept as text or as Python objects."""
    texts, where = np.unique(np.ma.filled(values.astype(str), ""), return_inverse=True)
    words = [text.strip().lower() for text in texts.tolist()]
    try:
        numbers = [_FLAG_WORDS[w] if w in _FLAG_WORDS else _number(w, kind) for w in words]
        return np.array(numbers, np.float64 if kind is float else np.int64)[where]
    except (ValueError, OverflowError) as error:
        raise SfhdaskError(
            f"{label} holds text ({str(error).rpartition(': ')[2]}), where numbers are needed. "
            "Correct it, or use another column."
        ) from None


def _number(word: str, kind: type) -> float:
    if kind is not float:
        return int(word)
    return np.nan if word in ("", "none", "<na>") else float(word)


def rows_in_part(used: Sequence[Column]) -> int:
    """Of a binary table: fewer where it has array columns."""
    return max(1, PART_VALUES // max(16, sum(math.prod(column.shape) for column in used)))


def row_parts(n_rows: int, used: Sequence[Column]) -> list[range]:
    return [range(*ends) for ends in row_ranges(n_rows, rows_in_part(used))]
