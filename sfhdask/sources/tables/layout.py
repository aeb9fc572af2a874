"""How a text table is laid out: by a few fixed rules, each of which an option overrules.

The last lines seen give the delimiter, the number of columns, and which of those hold numbers. A
line above the rows that has one name for each column is the header. What that leaves open is asked.
"""

import csv
import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from sfhdask.errors import SfhdaskError
from sfhdask.sources.tables.table import plain
from sfhdask.sources.units import LIKE_A_UNIT, is_unit, split_label

BLANKS = " "
MISSING = ("", "-", "--", "na", "NA", "n/a", "N/A", "#N/A", "null", "NULL", "None", "nan", "NaN")

_DELIMITERS = "\t;|,"  # the likelier one is to occur within a value, the later it is tried
_LINES_TO_JUDGE = 200
_NUMBER = re.compile(r"[+-]?((\d+[.,]?\d*|[.,]\d+)([ed][+-]?\d+)?|\d*\.\d+[+-]\d{3}|nan|inf)", re.I)
_NAME = re.compile(r'"[^"]*"|\S+?(?:\s*\[.*?\]|\s*\(.*?\))?(?=\s|$)')
_UNIT = re.compile(r"\[.*?\]|\(.*?\)(?=\s|$)|\S+")
_LISTED = re.compile(r"#\s*(col(umn)?\s*)?\d+[.:)]*\s+[a-z]", re.I)  # a line for each column
_WORD = re.compile(r"[A-Z]?[a-z]{3,}")  # unlike M200, x, SFR or SubhaloMass, it could be prose
_PROSE = {
    *("the", "this", "and", "not", "is", "are", "was", "has", "=", "vs", "versus"),
    *("of", "in", "for", "with", "from", "at", "by", "to", "on", "over"),
}


@dataclass(frozen=True)
class Form:
    """What is known of a text table before it is opened. None leaves it to the rules."""

    expected: Collection[str] = ()
    """Names that its header may hold."""
    asked: Collection[str] = ()
    """Columns that the user names. FIRST:LAST is a history, so the header may be its times."""
    delimiter: str | None = None
    header: int | None = None
    """A line number, from 1, or 0 for no header."""
    names: Sequence[str] = ()
    missing: Sequence[str] = MISSING


@dataclass(frozen=True)
class Layout:
    """Rows are indices of lines."""

    delimiter: str
    names: list[str]
    units: list[str]
    header_row: int | None
    first_row: int


def split(line: str, delimiter: str) -> list[str]:
    if delimiter == BLANKS:
        line = line.partition(" #")[0].replace("\t", BLANKS).strip()
    if '"' in line:
        fields = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    else:
        fields = line.split(None if delimiter == BLANKS else delimiter)
    return [field.strip() for field in fields]


def is_comment(line: str) -> bool:
    return line.lstrip().startswith("#") and not line.lstrip().startswith("#N/A")


def is_filled(line: str) -> bool:
    return bool(re.search(r"\w", line)) and not is_comment(line)


def is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


def find_layout(path: str, lines: Sequence[str], form: Form) -> Layout:
    """From a file's first lines."""
    if (form.header or 0) > len(lines):
        raise SfhdaskError(f"{path} has no header on line {form.header}. Correct --header.")
    filled = [i for i in range(form.header or 0, len(lines)) if is_filled(lines[i])]
    numbered = (i for i in filled[::-1] if any(map(is_number, re.split(r'[][\s,;|"]', lines[i]))))
    last = [i for _, i in zip(range(5), numbered, strict=False)]
    # In a short file these reach up to the header and the units.
    last = [i for i in last if i != filled[0] and not LIKE_A_UNIT.search(lines[i])] or last[:1]
    sample = [lines[i] for i in last or filled[-1:]]
    delimiter = form.delimiter or _delimiter(sample)
    body = [split(line, delimiter) for line in sample]
    width = Counter(map(len, body)).most_common(1)[0][0] if body else 0
    columns = zip(*(row for row in body if len(row) == width), strict=True)
    is_numeric = [not (last and any(_is_word(c, form) for c in column)) for column in columns]

    def is_row(cells: list[str]) -> bool:
        words = (n and _is_word(c, form) for c, n in zip(cells, is_numeric, strict=True))
        return len(cells) == width and sum(map(bool, cells)) >= min(2, width) and not any(words)

    rows = {i: split(lines[i], delimiter) for i in filled[:_LINES_TO_JUDGE]}
    top = _Top(path, lines, delimiter, width, form)
    end = next((i for i, cells in rows.items() if is_row(cells)), len(lines))
    header = top.header(end) if form.header is None else form.header - 1 if form.header else None
    if form.header is None and end in rows and (header is None or is_comment(lines[header])):
        header = end if top.is_numbering(end, body) else header
    units_row, units = top.units(header, end)
    names = top.names(header) if header is not None else [""] * width

    # Below the header no line is passed over. Without one, only titles are.
    below = [i for i in filled if i > (-1 if header is None else header) and i != units_row]
    if header is None or is_comment(lines[header]):
        titles = {i for i, c in rows.items() if i < end and _is_title(c, width)}
        below = [i for i in below if i not in titles]
    return Layout(delimiter, names, units, header, below[0] if below else len(lines))


def _delimiter(lines: Sequence[str]) -> str:
    def separates(delimiter: str, line: str) -> bool:
        cells = re.sub(r'"[^"]*"|\[.*?\]', "0", line).split(delimiter)
        # Splitting "1,5 2,5" at its commas leaves "5 2".
        joined = (len(words := cell.split()) > 1 and all(map(is_number, words)) for cell in cells)
        return len(cells) > 1 and not any(joined) and not all(" " in c.strip() for c in cells)

    for delimiter in _DELIMITERS:
        verdicts = [separates(delimiter, line) for line in lines]
        if verdicts and 2 * sum(verdicts) + verdicts[0] > len(lines):
            return delimiter
    return BLANKS


def _is_word(cell: str, form: Form) -> bool:
    """Unlike a number, also a mistyped one, and unlike an array of them."""
    is_value = re.match(r"[-+.*\d]|\[\s*([-+.\d]|nan|null)", cell) and not LIKE_A_UNIT.search(cell)
    return not (is_value or cell in form.missing or is_number(cell))


def _is_just_a_unit(cell: str) -> bool:
    is_time = re.fullmatch(r"[\d.]+ ?[GM]yr", cell)
    return (
        bool(LIKE_A_UNIT.search(cell))
        and not is_time
        and (is_unit(cell) or not split_label(cell)[1])
    )


def _is_title(cells: list[str], width: int) -> bool:
    words = [cell for cell in cells if cell and not is_number(cell)]
    is_prose = not _PROSE.isdisjoint(cells) or len(words) == sum(map(bool, cells))
    return bool(words) and (is_prose or len(cells) != width)


def _counts_from(cells: list[str]) -> bool:
    """From 0 or from 1."""
    return any(cells == [str(first + n) for n in range(len(cells))] for first in (0, 1))


def is_monotonic(cells: Sequence[str]) -> bool:
    numbers = [float(cell) for cell in cells if re.fullmatch(r"-?\d+\.?\d*([eE][+-]?\d+)?", cell)]
    return len(numbers) == len(cells) > 1 and abs(np.sign(np.diff(numbers)).sum()) == len(cells) - 1


@dataclass(frozen=True)
class _Top:
    """The lines above the rows."""

    path: str
    lines: Sequence[str]
    delimiter: str
    width: int
    form: Form

    def cells(self, index: int, word: re.Pattern[str] = _NAME) -> list[str]:
        """A header need not use the rows' delimiter, and its names may be followed by units."""
        line = re.sub(r"^\s*#+ *(\w[\w ]*: +)?", "", self.lines[index])
        ways = [split(line, mark) for mark in (self.delimiter, ",", "\t") if mark != BLANKS]
        words = [cell.strip('"') for cell in word.findall(line)]
        ways = [cells for cells in ways if len(cells) > 1] or [words]
        cells = next((cells for cells in ways if len(cells) == self.width), ways[0])
        if len(cells) == self.width - 1 and index + 1 < len(self.lines):
            if self.lines[index + 1].startswith('"') and line.startswith('"'):
                return ["", *cells]  # R names the rows, and not their column
            if split(self.lines[index + 1], self.delimiter)[-1:] == [""]:
                return [*cells, ""]
        return cells[: self.width] if not any(cells[self.width :]) else cells

    def _among(self, index: int, names: Collection[str]) -> list[str]:
        """The cells of a line that bear one of these names."""
        wanted = {plain(end) for name in names for end in name.split(":")}
        return [c for c in self.cells(index) if wanted & {plain(c), plain(split_label(c)[0])}]

    def known(self, index: int) -> list[str]:
        return self._among(index, [*self.form.expected, *self.form.asked])

    def header(self, end: int) -> int | None:
        """Of the lines that could be it, one with known names, and then one that is no comment."""
        could = [index for index in range(end) if self._could_be_header(index)]
        named = [index for index in could if self.known(index)]
        above = [index for index in range(end) if is_filled(self.lines[index])][-1:]
        if above and not named and self.known(above[0]):
            return above[0]  # though its names do not fit
        could = named or could
        if bare := [index for index in could if not is_comment(self.lines[index])]:
            could = [max(bare, key=lambda index: sum(map(bool, self.cells(index))) > 1)]
        if named and self.cells(could[0]) != self.cells(could[-1]):
            raise self._doubt(could[0], f"line {could[-1] + 1} could be the header just as well")
        if not (could and self._could_be_title(index := could[-1])):
            return could[-1] if could else None
        if named or LIKE_A_UNIT.search(self.lines[index]):
            raise self._doubt(index, "it could be a title, or name the columns")
        return None

    def _could_be_title(self, index: int) -> bool:
        """Unknown words between spaces, unless the user asks for one of them as a column."""
        cells, known = self.cells(index), self.known(index)
        words = [cell for cell in cells if _WORD.fullmatch(cell) and cell not in known]
        if not words or re.search(f"[{_DELIMITERS}]", self.lines[index]):
            return False
        opens_sentence = cells[0] == words[0] and words[0].istitle()
        if is_comment(self.lines[index]):
            names = known + [cell for cell in cells[:1] if plain(cell) == "id"]
            is_coded = any(re.search(r"_|[a-z][A-Z]|^[iI][dD]$", name) for name in names)
            is_like_title = opens_sentence or len(words) >= len(names) or not is_coded
        else:
            is_like_title = opens_sentence and any(map(str.islower, words))
        return is_like_title and not self._among(index, self.form.asked)

    def _could_be_header(self, index: int) -> bool:
        cells = self.cells(index)
        words = [cell for cell in cells if _is_word(cell, self.form)]
        numbers = [cell for cell in cells if is_number(cell)]
        line = self.lines[index].rstrip()
        is_prose = not _PROSE.isdisjoint(cells) or line.endswith((".", ":")) or _LISTED.match(line)
        if len(cells) != self.width or is_prose or not words or self._states_units(index):
            return False
        # Among unknown names, numbers must label steps. Otherwise this is a row with a mistake.
        are_steps = any(":" in name for name in self.form.asked) or _counts_from(numbers)
        return not numbers or bool(self.known(index)) or (are_steps and is_monotonic(numbers))

    def is_numbering(self, index: int, body: list[list[str]]) -> bool:
        """Whether what looks like the first row is a header of numbers."""
        cells = split(self.lines[index], self.delimiter)
        labels, others = cells[1:] if cells[0] == "" else cells, [r for r in body if r != cells]
        if not (others and _counts_from(labels)):
            return False
        is_told = len(cells) > 3 or cells[0] == "" or not any(row[0].isdigit() for row in others)
        if labels[0] == "0" and len(cells) > 1 and is_told:
            return True  # as pandas heads the columns of an array
        if len(cells) > 2 or self.delimiter != BLANKS or (cells == ["0"] and is_told):
            raise self._doubt(index, "it could be a row, or number the columns")
        return False

    def _doubt(self, index: int, doubt: str) -> SfhdaskError:
        return SfhdaskError(
            f"{self.path} has {self.width} columns. Line {index + 1} is "
            f"{self.lines[index][:80]!r}, and {doubt}. Give --header {index + 1} if it is the "
            "header, or --header 0 if the file has none."
        )

    def names(self, index: int) -> list[str]:
        cells = self.cells(index)
        if len(cells) == self.width or not self.width:
            return cells
        if self.form.names:
            return [""] * self.width
        raise SfhdaskError(
            f"{self.path}: line {index + 1} names {len(cells)} columns, but the rows have "
            f"{self.width} values. Give one name for each with --names, or correct --delimiter."
        )

    def _states_units(self, index: int) -> bool:
        cells = self.cells(index, _UNIT)
        given = [cell for cell in cells if cell not in (*self.form.missing, "1")]
        units = [cell for cell in given if cell[0] in "[(" or _is_just_a_unit(cell)]
        are_most = 2 * len(units) + (len(cells) == self.width) > len(given)
        return bool(units) and are_most and _PROSE.isdisjoint(cells)

    def units(self, header: int | None, end: int) -> tuple[int | None, list[str]]:
        """The row of units, which follows the header, and what it says."""
        first = 0 if header is None else header + 1
        written = [index for index in range(first, end) if re.search(r"\w", self.lines[index])]
        for index in written[-1:] if header is None else written:
            cells = self.cells(index, _UNIT)
            is_next = header is not None and index == written[0]
            fits = len(cells) == self.width and not _LISTED.match(self.lines[index])
            if (is_next or fits) and self._states_units(index):
                # Units that fit no columns are each column's, and so are refused when it is read.
                whole = f"one of {' '.join(cells)}"
                return index, cells if len(cells) == self.width else [whole] * self.width
        return None, [""] * self.width
