"""The columns of a text table: names and units from its head, and types from its first rows."""

import contextlib
import itertools
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from sfhdask.errors import SfhdaskError
from sfhdask.sources.tables.layout import MISSING, Form, Layout, is_comment, is_number
from sfhdask.sources.tables.table import Column, plain
from sfhdask.sources.units import LIKE_A_UNIT, split_label, trailing_unit

_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")
_ENTRY = re.compile(r"#\s*(?:(?:col(?:umn)?\s*)?(\d+)[.:)]*\s+)?([^\s:=]+)[\s:=]*(.*)", re.I)
"""A comment on one column: perhaps its number, then its name and a remark."""
_SEXTRACTOR = re.compile(r"#\s+\d+\s+[A-Z][A-Z\d_]+(\s.*)?")


def text_columns(
    path: str, top: list[str], rows: list[list[str]], layout: Layout, form: Form
) -> list[Column]:
    """From the lines above the rows, and the cells of some rows."""
    names, units = layout.names, layout.units
    comments = [line.strip() for i, line in enumerate(top) if i != layout.header_row]
    entries = [entry for line in comments if (entry := _ENTRY.fullmatch(line))]
    if top and top[0].startswith("# %ECSV"):
        names, units = _of_ecsv(path, top, len(names))
    elif not any(names) and form.header is None and rows:
        listed = [entry for entry in entries if entry[1]]
        numbers = [int(entry[1]) for entry in listed]
        if numbers[:1] == [1] and all(_SEXTRACTOR.fullmatch(entry[0]) for entry in listed):
            names, units = _of_sextractor(path, [entry[0] for entry in listed], len(names))
        elif numbers in ([*range(len(names))], [*range(1, len(names) + 1)]):
            names = [entry[2] for entry in listed]
    remarked = {plain(entry[2]): _unit_in(entry[3]) for entry in entries if _unit_in(entry[3])}
    units = [unit or remarked.get(plain(name), "") for name, unit in zip(names, units, strict=True)]
    if form.names and rows:
        if len(form.names) != len(names):
            raise SfhdaskError(
                f"{path} has {len(names)} columns, and --names gives {len(form.names)}. Give one "
                "name for each, or correct --delimiter."
            )
        units = [u or split_label(n)[1] or "" for n, u in zip(names, units, strict=True)]
        names = list(form.names)
    return [
        _column(name or f"col{i + 1}", unit, [row[i] for row in rows], form.missing)
        for i, (name, unit) in enumerate(zip(names, units, strict=True))
    ]


def decimal_point(path: str, rows: list[list[str]]) -> str:
    numerals = [cell for row in rows for cell in row if is_number(cell)]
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


def _column(name: str, unit: str, cells: list[str], missing: Sequence[str]) -> Column:
    stated = None if unit.strip("[]() ") in MISSING else unit
    given = [cell for cell in cells if cell not in missing]
    if given and given[0].startswith("["):
        shape = (len(given[0].strip("[]").replace(",", " ").split()),)
        return Column(name, np.dtype(object), shape, stated)
    numerals = list(filter(is_number, given))
    # A column of floats can start with zeros.
    is_whole = set(numerals) - {"0"} and all(re.fullmatch(r"-?\d{1,19}", n) for n in numerals)
    dtype: Any = object if 2 * len(numerals) < len(given) else np.int64 if is_whole else np.float64
    return Column(name, np.dtype(dtype), (), stated)


def _unit_in(remark: str) -> str:
    """That of "mass of the stars [Msun]", "mass in Msun" or just "Msun"."""
    if square := re.search(r"\[(.+)\]$", remark):
        return square[1] if LIKE_A_UNIT.search(remark) else ""
    unit = trailing_unit(f" {remark.rstrip('.')}") or ""
    before = remark.rstrip(".").removesuffix(unit)  # a limit may end in a unit too
    return unit if unit[:1] == "(" or before == "" or before.endswith(("in ", "units of ")) else ""


def _of_ecsv(path: str, top: list[str], width: int) -> tuple[list[str], list[str]]:
    from astropy.table.meta import YamlParseError, get_header_from_yaml

    yaml = [line[2:] for line in itertools.takewhile(is_comment, top[1:]) if line[:2] != "##"]
    with contextlib.suppress(YamlParseError, KeyError, TypeError, ValueError):
        if len(entries := get_header_from_yaml(yaml)["datatype"]) == width:
            return [e["name"] for e in entries], [e.get("unit") or "" for e in entries]
    raise SfhdaskError(f"{path} has a damaged ECSV header. Write it again.")


def _of_sextractor(path: str, top: list[str], width: int) -> tuple[list[str], list[str]]:
    from astropy.io.ascii import SExtractor

    header = SExtractor().header
    header.get_cols([*top, "0 " * width])
    if len(header.cols) != width or int(top[-1].split()[1]) > width:
        raise SfhdaskError(f"{path} lists more columns than the {width} in its rows. Correct it.")
    return header.names, [column.unit or "" for column in header.cols]
