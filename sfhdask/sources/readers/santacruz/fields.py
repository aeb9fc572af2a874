"""What the Santa Cruz model's fields mean. Text and HDF5 files differ only in their names."""

from pathlib import Path
from typing import Any, Literal

import numpy as np
from pydantic import Field

from sfhdask.catalog.halo_counts import HaloCounts
from sfhdask.catalog.schema import POSITIONS, VELOCITIES
from sfhdask.sources.ingest.options import IngestOptions
from sfhdask.sources.ingest.source import Batch
from sfhdask.sources.ingest.units import (
    HALF_MASS_SCALE_LENGTHS,
    fraction,
    mass_weighted_radius,
    scaled,
)
from sfhdask.store.pieces import Columns

MASS_UNIT = 1e9  # Msun, with no h
IDS_PER_SUBVOLUME = 10**10

# By their names in text files, with those in HDF5 files after "Galprop".
_ALWAYS = {
    "halo_index": "HaloIndex",
    "birthhaloid": "BirthHaloID",
    "redshift": "Redshift",
    "sat_type": "SatType",
    "mhalo": "Mvir",
    "mstar": "Mstar",
    "mcold": "Mcold",
    "mH2": "MH2",
    "sfr": "Sfr",
}
_FOR_RADIUS = {"mbulge": "Mbulge", "r_disk": "Rdisk", "r_bulge": "Rbulge"}
MOTION = dict(
    zip(
        [*POSITIONS, *VELOCITIES],
        ["x_position", "y_position", "z_position", "vx", "vy", "vz"],
        strict=True,
    )
)
_MASSES = {
    "stellar_mass": "mstar",
    "halo_mass": "mhalo",
    "cold_gas_mass": "mcold",
    "h2_mass": "mH2",
}


class SantaCruzOptions(IngestOptions):
    redshift: float | None = Field(
        None, description="Take the histories that end here. By default, the latest."
    )
    disk_radius: Literal["half-mass", "scale-length"] | None = Field(
        None, description="What r_disk is in this run, in physical kpc. Gives the radius."
    )
    solar_metallicity: float | None = Field(
        None,
        gt=0,
        description="The metal mass fraction at which Metal_cold / mcold is 1, such as 0.02. "
        "Gives the gas metallicity.",
    )
    h2_includes_helium: bool | None = Field(
        None, description="Whether this run's mH2 counts the helium mixed with the hydrogen."
    )
    history_unit: str | None = Field(
        None, description="Of sfhist files without metallicities: '1e9 Msun' or 'Msun/yr', say."
    )


def used_fields(options: SantaCruzOptions) -> dict[str, str]:
    for_metals = {"Metal_cold": "Zcold"} if options.solar_metallicity else {}
    return _ALWAYS | (_FOR_RADIUS if options.disk_radius else {}) | for_metals


def galaxies(fields: Columns, options: SantaCruzOptions) -> Columns:
    columns = {name: scaled(fields[field], MASS_UNIT) for name, field in _MASSES.items()}
    columns |= {name: fields[name] for name in ("redshift", "sfr")}
    columns |= {name: fields[name].astype(np.int64) for name in ("halo_index", "birthhaloid")}
    columns |= {name: fields[field] for name, field in MOTION.items() if field in fields}
    columns["is_central"] = fields["sat_type"] == 0
    if options.solar_metallicity:
        metals = fields["Metal_cold"] * options.solar_metallicity
        columns["gas_metallicity"] = fraction(metals, fields["mcold"])
    if options.disk_radius:
        is_scale_length = options.disk_radius == "scale-length"
        disk = fields["r_disk"] * (HALF_MASS_SCALE_LENGTHS if is_scale_length else 1)
        disk_mass = np.maximum(fields["mstar"] - fields["mbulge"], 0)
        columns["radius"] = mass_weighted_radius(
            disk, disk_mass, fields["r_bulge"], fields["mbulge"]
        )
    return columns


def halo_batch(redshift: np.ndarray, mass: np.ndarray) -> Batch:
    """The model writes only galaxies above a mass, so its own list of halos is what counts."""
    nobody = {"galaxy_id": np.empty(0, np.int64), "stellar_mass": np.empty(0, np.float32)}
    return Batch(nobody, halos=HaloCounts.of(np.asarray(redshift, np.float64), mass))


def subvolume_of(name: Any) -> tuple[int, ...] | None:
    """The i, j and k that end the name of a folder, file or group."""
    words = Path(name).stem.split("_")[-3:]
    return tuple(map(int, words)) if len(words) == 3 and all(map(str.isdigit, words)) else None
