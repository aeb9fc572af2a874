"""Work out from its first lines how a text table is laid out."""

import csv
import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from sfhdask.errors import SfhdaskError
from sfhdask.sources.tables.table import Column, plain

BLANKS = " "
MISSING = ["", "-", "--", "na", "NA", "n/a", "N/A", "#N/A", "null", "NULL", "None", "nan", "NaN"]

_DELIMITERS = (",", "\t", ";", "|", BLANKS)
_CELLS_TO_JUDGE = 5000
_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([ed][+-]?\d+)?|[+-]?(nan|inf|infinity)", re.I)
_WHOLE = re.compile(r"-?\d{1,19}")
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")
_LIKE_A_UNIT = re.compile(r"(\b|\d)(m_?sun|solmass|[gm]?yr|c?[km]?pc|km|dex)\b|^\W*1?\W*$", re.I)
_DEBRIS = re.compile(r"\d\s+-?\d|[;|\t]\s*-?\d|\d[,;|]$")
_NAME_AND_UNIT = re.compile(r"(.+?)\s*(?:\[(.+)\]|\s\((.+)\))")


@dataclass(frozen=True)
class Layout:
    delimiter: str
    columns: list[Column]
    first_row: int
    """The index of the line where the data begin."""
    header_row: int | None
    decimal_point: str = "."
    has_fortran_exponents: bool = False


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


def is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


def find_layout(path: str, lines: Sequence[str], expected: Collection[str] = ()) -> Layout:
    """Of several lines that could be the header, the one with most ``expected`` names is."""
    if not any(line.strip() for line in lines):
        raise SfhdaskError(f"{path} is empty. Fetch it again, or leave it out.")
    filled = [i for i, line in enumerate(lines) if re.search(r"\w", line) and not is_comment(line)]
    recent = [lines[i] for i in filled[-5:]]
    delimiter = max(_DELIMITERS, key=lambda delimiter: _fit(recent, delimiter))
    widths = Counter(len(split(line, delimiter)) for line in reversed(recent))
    width = max(widths, key=lambda width: (widths[width], width), default=0)

    numbers = max((_count_numbers(split(line, delimiter)) for line in recent), default=0)
    first = next((i for i in filled if _is_data(split(lines[i], delimiter), numbers)), len(lines))
    first += filled[:1] == [first] and _is_numbering(split(lines[first], delimiter))
    header_row, names = _find_header(path, lines[:first], delimiter, width, expected)
    units = [""] * width
    # Nothing between the header and the data may be dropped, but for a row of units.
    below = [i for i in filled if (header_row or 0) <= i < first and i != header_row]
    if header_row is None:
        below = [i for i in below if len(split(lines[i], delimiter)) == width]
    if below and _are_units(cells := split(lines[below[0]], delimiter), width):
        units, below = cells, below[1:]
    first = below[0] if below else first
    judged = [i for i in filled if i >= first][: 1 + _CELLS_TO_JUDGE // max(width, 20)]
    sample = [split(lines[i], delimiter) for i in judged]
    by_column = [[row[i] for row in sample if len(row) == width] for i in range(width)]
    numerals = [cell for column in by_column for cell in column if is_number(cell)]
    return Layout(
        delimiter,
        [_column(*column) for column in zip(names, units, by_column, strict=True)],
        first,
        header_row,
        _decimal_point(path, numerals),
        any("d" in cell.lower() for cell in numerals),
    )


def _count_numbers(fields: list[str]) -> int:
    return sum(is_number(field) or field.startswith("[") for field in fields)


def _fit(lines: list[str], delimiter: str) -> tuple[float, ...]:
    """How well a delimiter explains some lines: it should leave numbers, and little else."""
    rows = [split(line, delimiter) for line in lines]
    numbers = sum(map(_count_numbers, rows))
    # Splitting "1,5;2,5" at its commas also leaves numbers, but "5;2" too.
    has_debris = any(_DEBRIS.search(field) for row in rows for field in row if field[:1] != "[")
    widths = [len(row) for row in rows]
    is_clean = numbers > 0 and not has_debris
    # Spaces also occur within names, so any other delimiter that works is the true one.
    is_explicit = is_clean and delimiter != BLANKS and len(set(widths[-2:])) == 1
    return sum(widths) > len(rows), is_clean, is_explicit, numbers, sum(widths)


def _is_data(fields: list[str], usual_numbers: int) -> bool:
    """Mostly numbers where other rows have them, unlike a title that mentions a year."""
    numbers = _count_numbers(fields)
    words = sum(field not in MISSING for field in fields) - numbers
    is_padded_title = sum(map(bool, fields)) <= 1 + (words > 0) < usual_numbers
    is_units = any(field.startswith("[") and _LIKE_A_UNIT.search(field) for field in fields)
    has_few_words = words <= len(fields) - usual_numbers and len(fields) >= usual_numbers
    return numbers > 0 and (has_few_words or numbers > words) and not (is_padded_title or is_units)


def _find_header(
    path: str, lines: Sequence[str], delimiter: str, width: int, expected: Collection[str]
) -> tuple[int | None, list[str]]:
    """The header's line and its names."""
    rows = {i: split(re.sub(r"^\s*#+ *", "", line), delimiter) for i, line in enumerate(lines)}
    wanted = set(map(plain, expected))

    def merit(index: int) -> tuple[int, ...]:
        names = [plain(_column(name, "", []).name) for name in rows[index]]
        not_units = sum(not _LIKE_A_UNIT.search(name) for name in set(names))
        return len(wanted.intersection(names)), not is_comment(lines[index]), not_units, index

    fitting = [i for i, row in rows.items() if len(row) == width and _is_labels(row)]
    named = max(rows, key=lambda index: merit(index)[0], default=None)
    if not fitting and named is not None and merit(named)[0] and not is_comment(lines[named]):
        raise SfhdaskError(
            f"{path}: line {named + 1} names {len(rows[named])} columns, but the rows have {width} "
            "values. Give each column one name, with quotes around any that has a separator in it."
        )
    if not fitting:
        return None, [""] * width
    return (header := max(fitting, key=merit)), rows[header]


def _is_labels(cells: list[str]) -> bool:
    return _is_numbering(cells) or any(c not in MISSING and not is_number(c) for c in cells)


def _is_numbering(cells: list[str]) -> bool:
    """As pandas heads the columns of an array."""
    labels = cells[1:] if cells[:1] == [""] else cells
    return len(labels) > 3 and all(cell == str(i) for i, cell in enumerate(labels))


def _are_units(cells: list[str], width: int) -> bool:
    words = set(cells) - {"", "1"}
    has_unit = any(map(_LIKE_A_UNIT.search, words))
    return len(cells) == width and has_unit and not any(map(is_number, words))


def _column(name: str, unit: str, cells: list[str]) -> Column:
    if (labelled := _NAME_AND_UNIT.fullmatch(name)) and not is_number(labelled[2] or labelled[3]):
        name, unit = labelled[1], labelled[2] or labelled[3]
    unit = re.sub(r"^\[(.*)\]$", r"\1", unit)
    given = [cell for cell in cells if cell not in MISSING]
    if given and given[0].startswith("["):
        shape = (len(given[0].strip("[]").replace(",", " ").split()),)
        return Column(name, np.dtype(object), shape, unit or None)
    numerals = list(filter(is_number, given))
    is_numeric = 2 * len(numerals) >= len(given)
    # A column of floats can start with zeros.
    is_whole = given == cells and all(map(_WHOLE.fullmatch, numerals)) and set(numerals) - {"0"}
    dtype = (np.int64 if is_whole else np.float64) if is_numeric else object
    return Column(name, np.dtype(dtype), (), None if unit in MISSING else unit)


def _decimal_point(path: str, numerals: list[str]) -> str:
    with_commas = [cell for cell in numerals if "," in cell]
    if with_commas and all(map(_THOUSANDS.fullmatch, with_commas)):
        raise SfhdaskError(
            f"{path} has numbers such as {with_commas[0]!r}, whose comma could mark decimals or "
            "thousands. Save it with decimal points and no thousands separator."
        )
    if with_commas and (with_points := [cell for cell in numerals if "." in cell]):
        raise SfhdaskError(
            f"{path} has numbers with commas ({with_commas[0]!r}) and with points "
            f"({with_points[0]!r}). Save it with decimal points and no thousands separator."
        )
    return "," if with_commas else "."
