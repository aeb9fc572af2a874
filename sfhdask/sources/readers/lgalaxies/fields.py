"""What the fields of L-Galaxies mean."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from sfhdask.errors import SfhdaskError
from sfhdask.sources.ingest.source import find_columns
from sfhdask.sources.ingest.units import (
    GADGET_MASS,
    HALF_MASS_SCALE_LENGTHS,
    KPC_PER_MPC,
    fraction,
    mass_weighted_radius,
    motion,
    scaled,
)
from sfhdask.sources.readers.records import RecordFile
from sfhdask.store.pieces import Columns

HALO_MASS_DEFINITION = "200c"

_MASSES = {
    "stellar_mass": "StellarMass",
    "halo_mass": "Mvir",
    "host_halo_mass": "CentralMvir",
    "cold_gas_mass": "ColdGas",
}
_RADIUS_PARTS = ("StellarDiskRadius", "DiskMass", "BulgeSize", "BulgeMass")
_OTHERS = (
    "Type",
    "SnapNum",
    "Sfr",
    "MetalsColdGas",
    "H2fraction",
    "StellarHalfMassRadius",
    "Vmax",
    "Pos",
    "Vel",
)


def used_fields(available: Collection[str]) -> list[str]:
    """Those of a source's fields that ``galaxies`` reads."""
    parts = () if "StellarHalfMassRadius" in available else _RADIUS_PARTS
    return [name for name in (*_MASSES.values(), *_OTHERS, *parts) if name in available]


def galaxies(fields: Mapping[str, np.ndarray], h: float) -> Columns:
    """Whichever catalogue variables these fields can give."""
    columns = {n: scaled(fields[f], GADGET_MASS / h) for n, f in _MASSES.items() if f in fields}
    if "Sfr" in fields:
        columns["sfr"] = fields["Sfr"]
    if "Vmax" in fields:
        columns["halo_vmax"] = fields["Vmax"]
    if "Type" in fields:
        columns["is_central"] = fields["Type"] == 0
    if {"ColdGas", "H2fraction"} <= fields.keys():
        columns["h2_mass"] = columns["cold_gas_mass"] * fields["H2fraction"]
    if {"ColdGas", "MetalsColdGas"} <= fields.keys():
        metals = fields["MetalsColdGas"]
        total = metals if metals.ndim == 1 else sum(metals.T)  # over the enrichment channels
        columns["gas_metallicity"] = fraction(total, fields["ColdGas"])
    if "StellarHalfMassRadius" in fields:
        columns["radius"] = scaled(fields["StellarHalfMassRadius"], KPC_PER_MPC / h)
    elif fields.keys() >= set(_RADIUS_PARTS):
        three_scale_lengths, *rest = (fields[name] for name in _RADIUS_PARTS)
        disk = scaled(three_scale_lengths, HALF_MASS_SCALE_LENGTHS / 3)
        columns["radius"] = scaled(mass_weighted_radius(disk, *rest), KPC_PER_MPC / h)
    return columns | motion(fields, "Pos", "Vel", 1 / h)


def h2_includes_helium(available: Collection[str]) -> bool | None:
    """H2fraction is a share of ColdGas, which is of all elements."""
    return True if "H2fraction" in available else None


def meanings(available: Collection[str]) -> dict[str, Any]:
    """How the derived variables were made, for the store's record."""
    notes = {"radius": "mass-weighted mean of the disk's and bulge's half-mass radii"}
    if "StellarHalfMassRadius" in available:
        notes["radius"] = "StellarHalfMassRadius"
    if "H2fraction" in available:
        notes["h2_mass"] = "ColdGas x H2fraction"
    return notes


def check_files(files: Sequence[RecordFile], needed: Sequence[str], extra: list[str]) -> list[str]:
    """Check that files of one build were read with its layout. Returns the extra columns' names."""
    first = files[0]
    find_columns(["StellarMass", "Sfr", *needed], first.layout.names, first.layout.origin)
    for file in files:
        if file.layout.dtype != first.layout.dtype:
            raise SfhdaskError(
                f"{first.path} and {file.path} have different layouts, so different builds wrote "
                "them. Ingest them separately."
            )
        _check_units(file)
    return find_columns(extra, first.layout.names, first.path)


def _check_units(file: RecordFile) -> None:
    """FIX_OUTPUT_UNITS divides the disk's and the bulge's mass by h, but not their sum."""
    masses = file.sample("Type", "StellarMass", "DiskMass", "BulgeMass")
    if len(masses) < 4:
        return
    with np.errstate(all="ignore"):
        parts, whole = masses["DiskMass"] + masses["BulgeMass"], masses["StellarMass"]
        ratios = (whole / parts)[(whole != 0) | (parts != 0)]
    if not len(ratios) or np.mean(np.abs(ratios - 1) < 0.01) >= 0.5:
        return
    if 0.5 < ratios[0] < 1 and np.allclose(ratios, ratios[0], rtol=1e-3):
        raise SfhdaskError(
            f"{file.path} is from a build with FIX_OUTPUT_UNITS, which takes h = {ratios[0]:.3g} "
            "out of some masses and sizes but not others. Run L-Galaxies again without that option."
        )
    raise file.misread("StellarMass is not DiskMass + BulgeMass")
