"""Conversions to the store's units that several formats share."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from sfhdask.catalog.schema import POSITIONS, VELOCITIES

GADGET_MASS = 1e10
"""The mass unit of the Millennium and Illustris families, in Msun/h."""
KPC_PER_MPC = 1e3
HALF_MASS_SCALE_LENGTHS = 1.678347
"""The half-mass radius of an exponential disk, in scale lengths."""


def scaled(values: Any, factor: Any) -> np.ndarray:
    """A float32 copy in other units."""
    return np.multiply(values, factor, dtype=np.float32)


def fraction(part: Any, whole: Any) -> np.ndarray:
    """``part / whole``, which is NaN where there is no whole, as for the metallicity of no gas."""
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        return np.where(whole > 0, np.divide(part, whole, dtype=np.float32), np.float32(np.nan))


def mass_weighted_radius(disk: Any, disk_mass: Any, bulge: Any, bulge_mass: Any) -> np.ndarray:
    """The mean of the disk's and the bulge's half-mass radii, standing in for the galaxy's."""
    from_bulge = np.where(bulge_mass > 0, bulge * bulge_mass, 0)  # no bulge can mean a NaN size
    return fraction(disk * disk_mass + from_bulge, disk_mass + bulge_mass)


def along_axes(
    names: Sequence[str], vectors: np.ndarray, factor: float = 1
) -> dict[str, np.ndarray]:
    """A column for each component of some positions or velocities."""
    return {name: scaled(vectors[:, axis], factor) for axis, name in enumerate(names)}


def motion(
    fields: Mapping[str, np.ndarray], position: str, velocity: str, to_mpc: float
) -> dict[str, np.ndarray]:
    """The position and velocity columns, from whichever of these two fields a source has."""
    columns = along_axes(POSITIONS, fields[position], to_mpc) if position in fields else {}
    return columns | (along_axes(VELOCITIES, fields[velocity]) if velocity in fields else {})
