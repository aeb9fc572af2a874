"""A table of a report, from which the numbers that an analysis withheld are left out."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import xarray as xr

from sfhdask.plot.labels import measured

WITHHELD = "—"


@dataclass(frozen=True)
class NumberTable:
    title: str
    heads: list[str]
    rows: list[list[str]]
    note: str = ""

    @classmethod
    def of(
        cls, title: str, heads: Iterable[str], rows: Mapping[str, Sequence[str]], note: str = ""
    ) -> NumberTable:
        """Rows by title. A cell is empty if it does not apply, and a row of such is dropped."""
        kept = [[name, *cells] for name, cells in rows.items() if set(cells) - {"", WITHHELD}]
        lost = [name for name, cells in rows.items() if set(cells) - {""} == {WITHHELD}]
        notes = [note]
        if any(WITHHELD in row for row in kept):
            notes.append(f"{WITHHELD} stands where the galaxies are too few for a number.")
        if lost:
            notes.append(f"Left out, as the galaxies are too few: {'; '.join(lost)}.")
        return cls(title, ["", *heads], kept, " ".join(notes).strip())

    def words(self) -> list[str]:
        return [self.title, *self.heads, *(row[0] for row in self.rows), self.note]


def cell(result: xr.Dataset, name: str, spec: str = ".2f") -> str:
    """A stored number with its standard error, if the result has it."""
    if name not in result.variables:
        return ""
    if not np.isfinite(result[name].values):
        return WITHHELD
    return measured(result, name, spec).replace("± ", "±\N{NO-BREAK SPACE}")
