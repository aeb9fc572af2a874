"""What the fields of SAGE mean."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Protocol

import numpy as np
from pydantic import Field

from sfhdask.sources.ingest.options import File, IngestOptions
from sfhdask.sources.ingest.source import find_columns
from sfhdask.sources.ingest.units import (
    GADGET_MASS,
    HALF_MASS_SCALE_LENGTHS,
    KPC_PER_MPC,
    fraction,
    motion,
    scaled,
)
from sfhdask.store.pieces import Columns

_MASSES = {
    "stellar_mass": "StellarMass",
    "halo_mass": "Mvir",
    "host_halo_mass": "CentralMvir",
    "cold_gas_mass": "ColdGas",
}
_OTHERS = ("GalaxyIndex", "Type", "SfrDisk", "SfrBulge", "MetalsColdGas")
_SPIN = "Spinx", "Spiny", "Spinz"
_OPTIONAL = {
    *("CentralGalaxyIndex", "Vmax", "Vvir", "Rvir"),
    *(kind + axis for kind in ("Pos", "Vel", "Spin") for axis in ("", "x", "y", "z")),
}


class SageOptions(IngestOptions):
    layout: File | None = Field(
        None, description="For a modified binary record: a CSV file or C struct of its fields."
    )
    disrupted: bool = Field(False, description="Count disrupted satellites in full histories.")
    halo_mass_definition: Literal["200c", "200m", "vir", "fof"] | None = Field(
        None,
        description="What Mvir is in the input trees. By default vir for consistent-trees, and "
        "otherwise 200c.",
    )


class SnapshotRows(Protocol):
    """The galaxies of some trees at one snapshot, tree by tree."""

    @property
    def path(self) -> Path: ...
    @property
    def rows(self) -> int: ...
    @property
    def redshift(self) -> float: ...
    @property
    def names(self) -> Collection[str]: ...

    def read(self, names: Collection[str], start: int, stop: int) -> Columns: ...

    def trees(self, start: int, stop: int) -> np.ndarray:
        """The tree of each of these rows, as a number that is the same at every snapshot."""

    def first_row(self, tree: int) -> int:
        """The first row whose tree is this one or a later one."""


@dataclass(frozen=True)
class RowDecoder:
    """Turns rows of SAGE into rows of a catalogue."""

    h: float
    extra: list[str]
    scale_radius: str
    optional: set[str]

    @classmethod
    def of(cls, table: SnapshotRows, h: float, extra: list[str]) -> RowDecoder:
        radius = "DiskRadius" if "DiskRadius" in table.names else "DiskScaleRadius"
        galaxies = cls(h, extra, radius, _OPTIONAL.intersection(table.names))
        find_columns(galaxies.fields, table.names, table.path)
        return galaxies

    @property
    def fields(self) -> set[str]:
        return {*_MASSES.values(), *_OTHERS, self.scale_radius, *self.extra, *self.optional}

    def decode(self, rows: Columns, redshift: float) -> Columns:
        to_radius = HALF_MASS_SCALE_LENGTHS * KPC_PER_MPC / self.h
        return {
            "galaxy_id": rows["GalaxyIndex"],
            "redshift": redshift,
            **{name: scaled(rows[field], GADGET_MASS / self.h) for name, field in _MASSES.items()},
            "sfr": rows["SfrDisk"] + rows["SfrBulge"],
            "is_central": rows["Type"] == 0,
            "gas_metallicity": fraction(rows["MetalsColdGas"], rows["ColdGas"]),
            "radius": scaled(rows[self.scale_radius], to_radius),
            **self._places(rows),
            **_halo_structure(rows),
            **{name: rows[name] for name in self.extra},
        }

    def _places(self, rows: Columns) -> Columns:
        """HDF5 files have a dataset for each axis, and binary ones a vector."""
        columns = motion(rows, "Pos", "Vel", 1 / self.h)
        for axis in "xyz":
            if f"Pos{axis}" in rows:
                columns[f"position_{axis}"] = scaled(rows[f"Pos{axis}"], 1 / self.h)
            if f"Vel{axis}" in rows:
                columns[f"velocity_{axis}"] = rows[f"Vel{axis}"]
        if "CentralGalaxyIndex" in rows:
            columns["host_id"] = rows["CentralGalaxyIndex"]
        return columns


def _halo_structure(rows: Columns) -> Columns:
    """SAGE's Spin is the halo's angular momentum over its mass."""
    columns = {"halo_vmax": rows["Vmax"]} if "Vmax" in rows else {}
    spin = rows["Spin"].T if "Spin" in rows else [rows[n] for n in _SPIN if n in rows]
    if len(spin) == 3 and {"Vvir", "Rvir"} <= rows.keys():
        momentum = np.sqrt(sum(component**2 for component in spin) / 2)
        columns["halo_spin"] = fraction(momentum, rows["Vvir"] * rows["Rvir"])
    return columns
