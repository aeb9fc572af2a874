"""Delimited or space-aligned text, and ECSV, parsed by Arrow a range of bytes at a time."""

import bz2
import contextlib
import dataclasses
import gzip
import itertools
import re
import zlib
from collections.abc import Iterator, Mapping, Sequence
from io import BufferedReader
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from sfhdask.errors import SfhdaskError
from sfhdask.sources.tables.head import decimal_point, text_columns
from sfhdask.sources.tables.layout import (
    BLANKS,
    MISSING,
    Form,
    Layout,
    find_layout,
    is_comment,
    is_filled,
    is_monotonic,
    is_number,
    split,
)
from sfhdask.sources.tables.table import Column, Table

PART_BYTES = 2**25
_HEAD_BYTES = 2**18
_LONGEST_LINE = 2**22
_OPENERS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open}
_LINE_END = re.compile(rb"\r\n?|\n")
_SUMMARY_ROW = re.compile(rb'[\r\n][ "]*((?:grand )?totals?|sum|mean|average)[":]*[,;\t ]', re.I)
_CELLS_TO_JUDGE = 5000
_WRAPPED_ARRAY = re.compile(rb'"\[[^"\]]*[\r\n][^"]*"')  # as NumPy prints a long one
_D_EXPONENT = re.compile(rb"[dD](?<=[\d.][dD])(?=[+-]?\d)")
_BARE_EXPONENT = re.compile(rb"(\.\d+)([+-]\d{3})\b")  # Fortran drops the E before three digits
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


def parse(
    text: Any,
    width: int,
    types: Mapping[int, Any],
    delimiter: str,
    point: str = ".",
    missing: Sequence[str] = MISSING,
) -> Any:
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
            null_values=missing,
            strings_can_be_null=True,
            decimal_point=point,
        ),
    )


class TextTable(Table):
    def __init__(self, path: str | Path, form: Form | None = None) -> None:
        """Without a ``form`` it is a code's own output: no options, and names only in comments."""
        self.path, self._has_options = str(path), form is not None
        form = form or Form(header=0)
        raw = first_lines(self.path)
        self._is_wrapped = bool(_WRAPPED_ARRAY.search(b"".join(raw)))
        lines = decoded([self._tidy(line) for line in raw])
        if not any(line.strip() for line in lines):
            raise SfhdaskError(f"{path} is empty. Fetch it again, or leave it out.")
        if self._is_wrapped:
            lines = decoded(_unwrapped(b"".join(raw)).splitlines())
            lines = [line for line in lines if line.count('"') % 2 == 0 or line != lines[-1]]
        layout = find_layout(self.path, lines, form)
        self._delimiter, self._missing = layout.delimiter, list(form.missing)
        self._start = sum(map(len, raw[: layout.first_row]))
        self._header = b"" if layout.header_row is None else _bare(raw[layout.header_row])
        self.comments = [line.strip() for line in lines[: layout.first_row] if is_comment(line)]
        self.is_empty = layout.first_row == len(lines)
        self.layout = _in_words(layout) if self._has_options else ""

        width = len(layout.names)
        judged = itertools.islice(
            filter(is_filled, lines[layout.first_row :]), 1 + _CELLS_TO_JUDGE // max(width, 20)
        )
        rows = [row for line in judged if len(row := split(line, self._delimiter)) == width]
        self._point = decimal_point(self.path, rows)
        self.columns = text_columns(self.path, lines[: layout.first_row], rows, layout, form)
        self._first_rows = rows[:2] if form.header is None else []
        self._layout = dataclasses.replace(layout, names=[], units=[])

    def check_steps(self, columns: Sequence[Column]) -> None:
        if len(self._first_rows) < 2:
            return
        first, second = self._first_rows
        stands_out = any(is_number(a) != is_number(b) for a, b in zip(first, second, strict=True))
        is_rising = is_monotonic([first[self.columns.index(column)] for column in columns])
        header, line = self._layout.header_row, self._layout.first_row + 1
        if is_rising and (header is None or stands_out):
            raise SfhdaskError(
                f"{self.path}: line {line}, {' '.join(first)[:80]!r}, could be a galaxy, or the "
                f"times of the steps. Give --header {line} if it is a header, or --header "
                f"{0 if header is None else header + 1} if it is a galaxy."
            )

    def parts(self, used: Sequence[Column]) -> list[range]:
        if self._is_wrapped:  # then a line's end need not be a row's, so the file cannot be cut
            return [range(self._start, 2**62)]
        return byte_ranges(self.path, self._start)

    def rename(self, names: Sequence[str]) -> None:
        """Name the columns, for formats that list them in their own way."""
        if not self.is_empty and len(names) != len(self.columns):
            raise SfhdaskError(
                f"{self.path} has {len(self.columns)} values in a row, and should have "
                f"{len(names)}. If it is cut short or edited, fetch it again."
            )
        types = [] if self.is_empty else [column.dtype for column in self.columns]
        self.columns = list(
            map(Column, names, types or [np.dtype(float)] * len(names), strict=True)
        )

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
                while self._is_wrapped and block.count(b'"') % 2 and file.peek(1):
                    block += _rest_of_line(file, self.path)
                block = _unwrapped(block) if self._is_wrapped else block
                text = self._tidy(block).removeprefix(b"\xef\xbb\xbf")
                yield offset, text if file.peek(1) else self._ending(text)

    def _parse(self, text: Any, types: Mapping[int, Any]) -> Any:
        """Raises ArrowInvalid for a line that is not a plain row."""
        if b"#" in text:
            text = _COMMENT.sub(self._uncommented, text)
        if self._delimiter == BLANKS:
            from sfhdask.kernels.text import squeeze_blanks

            text = squeeze_blanks(text)
        if not re.search(rb"\S", text):
            return None
        table = parse(text, len(self.columns), types, self._delimiter, self._point, self._missing)
        if all(column.null_count for column in table.columns) and re.search(self._empty_row, text):
            raise pa.ArrowInvalid("rows of nothing but separators")
        return table

    @property
    def _empty_row(self) -> bytes:
        delimiter = re.escape(self._delimiter.encode())
        return rb'(?:^|[\r\n])[ "]*%b[%b "]*(?:[\r\n]|$)' % (delimiter, delimiter)

    def _uncommented(self, comment: re.Match[bytes]) -> bytes:
        """A comment takes a whole line, or in space-aligned text the end of one."""
        before = comment.string[max(comment.start() - 80, 0) : comment.start()]
        if self._delimiter != BLANKS:
            before = before.rstrip(b" ")
        return b"" if before[-1:] in b"\r\n " else comment[0]

    def _parse_carefully(self, text: bytes, types: Mapping[int, Any], offset: int) -> Any:
        """Mend exponents, and drop empty rows and repeated headers, or else name the bad line."""
        text = _D_EXPONENT.sub(b"e", text)
        with contextlib.suppress(pa.ArrowInvalid):
            return self._parse(text, types)
        text = _BARE_EXPONENT.sub(rb"\1e\2", text)
        if self._delimiter != BLANKS:  # Arrow trims the spaces around numbers only
            delimiter = self._delimiter.encode()
            text = re.sub(b" *%b *" % re.escape(delimiter), delimiter, text)
        header = _D_EXPONENT.sub(b"e", self._header)
        lines = [
            line if re.search(rb"\w", line) and _bare(line) != header else b""
            for line in text.splitlines()
        ]
        with contextlib.suppress(pa.ArrowInvalid):
            return self._parse(b"\n".join(lines), types)
        low, high = 0, len(lines)
        while high - low > 1:
            middle = (low + high) // 2
            try:
                self._parse(b"\n".join(lines[low:middle]), types)
                low = middle
            except pa.ArrowInvalid:
                high = middle
        number = self._lines_before(offset) + low + 1
        fault = f"{self._fault(lines[low:], types)} {self.layout}".strip()
        raise SfhdaskError(f"{self.path}, line {number}: {fault}")

    def _fault(self, lines: list[bytes], types: Mapping[int, Any]) -> str:
        """What is wrong with the first of these lines."""
        text, *later = filter(is_filled, decoded(lines[:50]))
        cells = split(text, self._delimiter)
        if len(cells) != len(self.columns):
            remedy = "Correct the line, or start it with # to leave it out."
            if not later:
                remedy = f"If the file is cut short, fetch it again. {remedy}"
            elif any(len(split(line, self._delimiter)) == len(cells) for line in later):
                remedy = "If each row is wrapped over several lines, write it on one."
            width = len(self.columns)
            return f"{text[:80]!r} has {len(cells)} values, where other rows have {width}. {remedy}"
        for index, kind in types.items():
            try:
                self._parse(lines[0], {index: kind})
            except pa.ArrowInvalid:
                name, cell = self.columns[index].name, cells[index]
                if is_number(cell) and kind == pa.int64():
                    wanted, remedy = "a whole number", f"give {name} a unit to read it as floats"
                else:
                    wanted, remedy = "a number", "list it with --missing"
                remedy = remedy if self._has_options else "fetch the file again"
                return f"{name} is {cell!r}, which is not {wanted}. Correct it, or {remedy}."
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


def _unwrapped(text: bytes) -> bytes:
    """Each quoted array on one line."""
    return _WRAPPED_ARRAY.sub(lambda array: _LINE_END.sub(b" ", array[0]), text)


def _in_words(layout: Layout) -> str:
    between = "spaces" if layout.delimiter == BLANKS else repr(layout.delimiter)
    header = "no header" if layout.header_row is None else f"line {layout.header_row + 1} as header"
    return (
        f"It was read as {len(layout.names)} columns between {between}, with {header} and rows "
        f"from line {layout.first_row + 1}. --delimiter, --header and --names change that."
    )
