"""Delimited or space-aligned text, and ECSV, parsed by Arrow a range of bytes at a time."""

import bz2
import contextlib
import dataclasses
import gzip
import itertools
import re
import zlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from io import BufferedReader
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from sfhdask.errors import SfhdaskError
from sfhdask.sources.tables.layout import BLANKS, MISSING, find_layout, is_comment, is_number, split
from sfhdask.sources.tables.table import Column, Table

PART_BYTES = 2**25
_HEAD_BYTES = 2**18
_LONGEST_LINE = 2**22
_OPENERS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open}
_LINE_END = re.compile(rb"\r\n?|\n")
_SUMMARY_ROW = re.compile(rb'[\r\n][ "]*((?:grand )?totals?|sum|mean|average)[":]*[,;\t ]', re.I)
_COMMENT = re.compile(rb"#(?!N/A)[^\r\n]*")


@contextlib.contextmanager
def open_bytes(path: str | Path) -> Iterator[BufferedReader]:
    try:
        with _OPENERS.get(Path(path).suffix.lower(), open)(path, "rb") as file:
            yield file
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise SfhdaskError(f"{path} is cut short or damaged ({error}). Fetch it again.") from None


def first_lines(path: str) -> list[bytes]:
    """The whole lines at the start of a file, with their ends."""
    with open_bytes(path) as file:
        head = file.read(_HEAD_BYTES)
        if b"\0" in head:
            raise SfhdaskError(
                f"{path} is not UTF-8 text, nor a Parquet, FITS or HDF5 file. If it is a "
                "spreadsheet or UTF-16 text, save it as UTF-8 CSV."
            )
        return (head + _rest_of_line(file, path)).splitlines(keepends=True)


def decoded(lines: list[bytes]) -> list[str]:
    return [line.decode("utf-8-sig", "replace").rstrip("\r\n") for line in lines]


def byte_ranges(path: str, start: int) -> list[range]:
    """Parts of a text file from ``start`` on. A compressed file is one endless part."""
    if Path(path).suffix.lower() in _OPENERS:
        return [range(start, 2**62)]
    size = Path(path).stat().st_size
    return [range(i, min(i + PART_BYTES, size)) for i in range(start, size, PART_BYTES)]


def _rest_of_line(file: BufferedReader, path: str) -> bytes:
    rest = b""
    while len(rest) < _LONGEST_LINE:
        ahead = file.peek(1)[:_HEAD_BYTES]
        end = _LINE_END.search(ahead)
        rest += file.read(end.end() if end else len(ahead))
        if end or not ahead:
            return rest
    raise SfhdaskError(f"{path} has a line longer than 4 MiB, so it is no table. Check the file.")


def parse(text: Any, width: int, types: Mapping[int, Any], delimiter: str, point: str = ".") -> Any:
    """An Arrow table of the columns that ``types`` gives by position."""
    return pyarrow.csv.read_csv(
        pa.py_buffer(text),
        pyarrow.csv.ReadOptions(
            use_threads=False,
            block_size=min(max(2**20, 2**13 * width), 2**26),  # each block pays for every column
            column_names=[str(index) for index in range(width)],
        ),
        pyarrow.csv.ParseOptions(delimiter=delimiter),
        pyarrow.csv.ConvertOptions(
            column_types={str(index): kind for index, kind in types.items()},
            include_columns=[str(index) for index in types],
            null_values=MISSING,
            strings_can_be_null=True,
            decimal_point=point,
        ),
    )


class TextTable(Table):
    def __init__(self, path: str | Path, expected: Collection[str] = ()) -> None:
        self.path = str(path)
        raw = first_lines(self.path)
        lines = decoded([self._tidy(line) for line in raw])
        layout = find_layout(self.path, lines, expected)
        self.comments = [line.strip() for line in lines[: layout.first_row] if is_comment(line)]
        self.columns = [
            dataclasses.replace(column, name=column.name or f"col{position}")
            for position, column in enumerate(layout.columns, 1)
        ]
        if self.comments and "%ECSV" in self.comments[0]:
            self.columns = _with_ecsv_units(self.path, lines[: layout.first_row], self.columns)
        self._layout = dataclasses.replace(layout, columns=[])
        self._has_rows = layout.first_row < len(lines)
        self._start = sum(map(len, raw[: layout.first_row]))
        self._header = b"" if layout.header_row is None else _bare(raw[layout.header_row])

    def parts(self, used: Sequence[Column]) -> list[range]:
        return byte_ranges(self.path, self._start)

    def rename(self, names: Sequence[str]) -> None:
        """Name the columns, for formats that list them in their own way."""
        if self._has_rows and len(names) != len(self.columns):
            raise SfhdaskError(
                f"{self.path} has {len(self.columns)} values in a row, and should have "
                f"{len(names)}. If it is cut short or edited, fetch it again."
            )
        types = [column.dtype for column in self.columns] if self._has_rows else []
        self.columns = list(map(Column, names, types or [np.dtype(float)] * len(names)))

    def _tidy(self, text: bytes) -> bytes:
        """A hook for formats that mix other lines in with their rows. It keeps line ends."""
        return text

    def _ending(self, text: bytes) -> bytes:
        """Check the file's last lines."""
        if summary := _SUMMARY_ROW.search(text[-(2**14) :]):
            raise SfhdaskError(f"{self.path} has a row of {summary[1].decode()!r}. Remove it.")
        return text

    def batches(self, part: range, kinds: Mapping[Column, type]) -> Iterator[dict[Column, Any]]:
        position = {column: index for index, column in enumerate(self.columns)}
        types = {position[column]: _arrow_type(column, kind) for column, kind in kinds.items()}
        for offset, text in self._blocks(part):
            try:
                table = self._parse(text, types)
            except pa.ArrowInvalid:
                table = self._parse_carefully(text, types, offset)
            if table is not None:
                values = zip(kinds, table.columns, strict=True)
                yield {c: _arrays(v, self.path, c) if c.shape else v for c, v in values}

    def _blocks(self, part: range) -> Iterator[tuple[int, bytes]]:
        """The lines that start within a part, after its first byte or at the start of the data."""
        with open_bytes(self.path) as file:
            file.seek(part.start)
            if part.start != self._start:
                _rest_of_line(file, self.path)
            while (offset := file.tell()) <= part.stop:
                # Finding the end first saves joining two large strings.
                size = min(PART_BYTES, part.stop - offset)
                if part.stop - part.start <= PART_BYTES:
                    file.seek(part.stop)
                    size += len(_rest_of_line(file, self.path))
                    file.seek(offset)
                    block = file.read(size)
                else:
                    block = file.read(size) + _rest_of_line(file, self.path)
                if not block:
                    return
                text = self._tidy(block).removeprefix(b"\xef\xbb\xbf")
                yield offset, text if file.peek(1) else self._ending(text)

    def _parse(self, text: Any, types: Mapping[int, Any]) -> Any:
        """Raises ArrowInvalid for a line that is not a plain row."""
        layout = self._layout
        if b"#" in text:
            text = _COMMENT.sub(self._uncommented, text)
        if layout.has_fortran_exponents:
            text = re.sub(rb"[dD](?<=[\d.][dD])(?=[+-]?\d)", b"e", text)
        if layout.delimiter == BLANKS:
            from sfhdask.kernels.text import squeeze_blanks

            text = squeeze_blanks(text)
        if not re.search(rb"\S", text):
            return None
        table = parse(text, len(self.columns), types, layout.delimiter, layout.decimal_point)
        if all(column.null_count for column in table.columns) and re.search(self._empty_row, text):
            raise pa.ArrowInvalid("rows of nothing but separators")
        return table

    @property
    def _empty_row(self) -> bytes:
        delimiter = re.escape(self._layout.delimiter.encode())
        return rb'(?:^|[\r\n])[ "]*%b[%b "]*(?:[\r\n]|$)' % (delimiter, delimiter)

    def _uncommented(self, comment: re.Match[bytes]) -> bytes:
        """A comment takes a whole line, or in space-aligned text the end of one."""
        before = comment.string[max(comment.start() - 80, 0) : comment.start()]
        if self._layout.delimiter != BLANKS:
            before = before.rstrip(b" ")
        return b"" if before[-1:] in b"\r\n " else comment[0]

    def _parse_carefully(self, text: bytes, types: Mapping[int, Any], offset: int) -> Any:
        """Drop empty rows and repeated headers, or else say which line is wrong."""
        if self._layout.delimiter != BLANKS:  # Arrow trims the spaces around numbers only
            delimiter = self._layout.delimiter.encode()
            text = re.sub(b" *%b *" % re.escape(delimiter), delimiter, text)
        lines = [
            line if re.search(rb"\w", line) and _bare(line) != self._header else b""
            for line in text.splitlines()
        ]
        try:
            return self._parse(b"\n".join(lines), types)
        except pa.ArrowInvalid:
            pass
        low, high = 0, len(lines)
        while high - low > 1:
            middle = (low + high) // 2
            try:
                self._parse(b"\n".join(lines[low:middle]), types)
                low = middle
            except pa.ArrowInvalid:
                high = middle
        number = self._lines_before(offset) + low + 1
        raise SfhdaskError(f"{self.path}, line {number}: {self._fault(lines[low], types)}")

    def _fault(self, line: bytes, types: Mapping[int, Any]) -> str:
        text = line.decode(errors="replace")
        cells = split(text, self._layout.delimiter)
        if len(cells) != len(self.columns):
            return (
                f"{text[:80]!r} has {len(cells)} values, where other rows have "
                f"{len(self.columns)}. If the file is cut short, fetch it again. Otherwise correct "
                "the line, or start it with # to leave it out."
            )
        for index, kind in types.items():
            try:
                self._parse(line, {index: kind})
            except pa.ArrowInvalid:
                name, is_whole = self.columns[index].name, is_number(cells[index])
                is_whole &= kind == pa.int64()
                wanted = "whole number" if is_whole else "number"
                as_floats = f", or give {name} a unit to read it as floats" if is_whole else ""
                return (
                    f"{name} is {cells[index]!r}, which is not a {wanted}. Correct it{as_floats}."
                )
        return f"{text[:80]!r} has an unmatched quote. Correct it."

    def _lines_before(self, offset: int) -> int:
        with open_bytes(self.path) as file:
            sizes = (min(PART_BYTES, offset - start) for start in range(0, offset, PART_BYTES))
            blocks = (file.read(size) for size in sizes)
            return sum(block.count(b"\n") or block.count(b"\r") for block in blocks)


def _bare(line: bytes) -> bytes:
    return line.removeprefix(b"\xef\xbb\xbf").replace(b" ", b"").strip().lower()


def _arrow_type(column: Column, kind: type) -> Any:
    if column.dtype.kind == "O":
        return pa.string()
    return pa.int64() if kind is int and column.dtype.kind == "i" else pa.float64()


def _arrays(cells: Any, path: str, column: Column) -> Any:
    """Cells such as "[1.0, 2.0]", as ECSV and pandas write arrays."""
    words = pc.replace_substring_regex(pc.utf8_trim(cells, "[] "), r"[,\s]+", " ")
    for old, new in ("null", "nan"), ("true", "1"), ("false", "0"):
        words = pc.replace_substring(words, old, new)
    try:
        return pc.split_pattern(words, " ").cast(pa.list_(pa.float64()))
    except pa.ArrowInvalid as error:
        raise SfhdaskError(f"{path}: {column.name} must hold arrays of numbers. {error}.") from None


def _with_ecsv_units(path: str, lines: list[str], columns: list[Column]) -> list[Column]:
    from astropy.table.meta import YamlParseError, get_header_from_yaml

    yaml = [line[2:] for line in itertools.takewhile(is_comment, lines[1:]) if line[:2] != "##"]
    try:
        entries = get_header_from_yaml(yaml)["datatype"]
        pairs = zip(columns, entries, strict=True)
        return [dataclasses.replace(c, name=e["name"], unit=e.get("unit")) for c, e in pairs]
    except (YamlParseError, KeyError, TypeError, ValueError):
        raise SfhdaskError(f"{path} has a damaged ECSV header. Write it again.") from None
