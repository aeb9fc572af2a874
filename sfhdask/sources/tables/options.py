"""Options of the formats whose columns the user can map."""

import re
from collections.abc import Collection
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import AfterValidator, BeforeValidator, Field

from sfhdask.sources.ingest.options import IngestOptions
from sfhdask.sources.tables.layout import MISSING, Form, is_number


def _pairs(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: str(text) for name, text in value.items()}
    entries = [
        str(entry).partition("=") for entry in ([value] if isinstance(value, str) else value)
    ]
    if not all(sign for _, sign, _ in entries):
        raise ValueError("Write each as NAME=VALUE, such as stellar_mass=Mstar")
    if len({name.strip() for name, _, _ in entries}) < len(entries):
        raise ValueError("Give each name once")
    return {name.strip(): text.strip() for name, _, text in entries}


def _numbers(value: Any) -> Any:
    if isinstance(value, str | Path):
        is_list = re.fullmatch(r"[-+\d\s.,eE]+", str(value))
        if not (is_list or Path(value).is_file()):
            raise ValueError("Give numbers between commas, or a file of them")
        text = str(value) if is_list else Path(value).read_text("utf-8-sig", "replace")
        value = re.findall(r"[^\s,;]+", re.sub("#.*", "", text))
    return np.asarray(value, float).tolist()


def _delimiter(text: str) -> str:
    mark = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}.get(text, text)
    if len(mark) != 1 or not mark.isascii() or mark.isalnum() or mark in '"#.+-\r\n':
        raise ValueError("Give one mark such as ',' or '|', or the word space or tab")
    return mark


def _listed(value: Any) -> list[str]:
    """Unlike with ``Names``, an entry may be empty or repeated."""
    items = value if isinstance(value, list | tuple) else [value]
    return [word.strip() for item in items for word in str(item).split(",")]


Pairs = Annotated[dict[str, str], BeforeValidator(_pairs)]
Numbers = Annotated[list[float], BeforeValidator(_numbers)]


class MappingOptions(IngestOptions):
    column: Pairs = Field(
        {}, description="VARIABLE=COLUMN, such as stellar_mass=Mstar or sfr=col2. Repeat it."
    )
    unit: Pairs = Field(
        {}, description="VARIABLE=UNIT, such as stellar_mass='log10 Msun/h'. Repeat it."
    )

    @property
    def covers_box(self) -> bool:
        """Tables do not say what they cover, so only a box size that the user typed counts."""
        return self.box_size is not None and not self.allow_partial


class FileOptions(MappingOptions):
    """How to open a table of any kind."""

    table: str | None = Field(None, description="The FITS extension, or HDF5 group or dataset.")
    delimiter: Annotated[str, AfterValidator(_delimiter)] | None = Field(
        None, description="What separates the values of a text table: a mark, space or tab."
    )
    header: int | None = Field(
        None, ge=0, description="The number of the line that names the columns, or 0 for none."
    )
    names: Annotated[list[str], BeforeValidator(_listed)] = Field(
        [], description="A name for each column of a text table, in place of any header's."
    )
    missing: Annotated[list[str], BeforeValidator(_listed)] = Field(
        [], description="Numbers or words that stand for no value, such as -99."
    )

    @property
    def missing_numbers(self) -> tuple[float, ...]:
        return tuple(float(mark) for mark in self.missing if is_number(mark))

    def form(self, expected: Collection[str]) -> Form:
        """Of a text table whose header may hold the ``expected`` names."""
        asked = [name for name in (*self.column.values(), *self.columns) if name]
        missing = [*MISSING, *(mark for mark in self.missing if not is_number(mark))]
        return Form(expected, asked, self.delimiter, self.header, self.names, missing)


class TableOptions(FileOptions):
    catalog_units: bool = Field(
        False,
        description="Unit-less columns are in Msun, Msun/yr, Gyr, kpc or comoving Mpc.",
    )
    centrals: bool = Field(False, description="Every row is a central galaxy, or a host halo.")
    redshift: float | None = Field(
        None, gt=-0.5, description="Of every galaxy, or of the end of the histories."
    )
    times: Numbers | None = Field(
        None, description="Cosmic ages in Gyr, of the steps' edges or ends: a list or a file."
    )
    redshifts: Numbers | None = Field(
        None, description="The same as redshifts. Without such steps, each file's redshift."
    )
    times_at: Literal["ends", "centres"] | None = Field(
        None, description="Where in its step each time lies, if there is one time for each."
    )
    rates: Literal["mean", "instantaneous"] = Field(
        "mean", description="Whether a history's SFR is the mean over its step, or that at its end."
    )
    h2_includes_helium: bool | None = Field(
        None, description="Whether h2_mass counts the helium in the molecular gas."
    )
    halo_mass_definition: Annotated[str, Field(pattern=r"^(vir|fof|\d+[cm])$")] | None = Field(
        None, description="200c, 200m, vir or fof. Model halo mass functions need it."
    )
    sampling: Literal["box", "grid"] = Field(
        "box", description="A grid samples halos evenly in mass."
    )
    light_cone: bool = Field(False, description="Every galaxy has a redshift of its own.")

    def has_value_for_each(self, n_files: int) -> bool:
        return len(self.redshifts or ()) == n_files
