"""What the header of a group catalogue, snapshot or cutout says of its run."""

from collections import ChainMap
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import h5py

from sfhdask.sources.ingest.units import KPC_PER_MPC

_USUAL_UNITS = {
    "length": ("UnitLength_in_cm", 3.085678e21),
    "mass": ("UnitMass_in_g", 1.989e43),
    "velocity": ("UnitVelocity_in_cm_per_s", 1e5),
}


@dataclass(frozen=True)
class Header:
    """The original Illustris states no cosmology, but its name. What is not stated is None."""

    time: float
    """The scale factor."""
    h: float | None
    omega_m: float | None
    box_size: float | None
    """In comoving Mpc/h."""
    name: str | None
    length: float
    mass: float
    velocity: float
    """The code's units, in kpc/h, 1e10 Msun/h and km/s."""

    @classmethod
    def of(cls, file: h5py.File) -> Header:
        stated: Mapping[str, Any] = ChainMap(
            file["Header"].attrs, file["Parameters"].attrs if "Parameters" in file else {}
        )
        # Three digits, since codes differ in the fourth of a solar mass.
        units = {
            unit: float(f"{stated.get(name, usual) / usual:.3g}")
            for unit, (name, usual) in _USUAL_UNITS.items()
        }
        h, omega_m, box_size = (
            None if (value := stated.get(name)) is None else float(value)
            for name in ("HubbleParam", "Omega0", "BoxSize")
        )
        name = stated.get("SimulationName")
        return cls(
            float(stated["Time"]),
            h,
            omega_m,
            box_size and box_size * units["length"] / KPC_PER_MPC,
            name.decode() if isinstance(name, bytes) else name,
            **units,
        )

    @property
    def redshift(self) -> float:
        return round(1 / self.time - 1, 12) + 0.0

    @property
    def run(self) -> dict[str, float | None]:
        """As keys of a ``Simulation``."""
        return {"h": self.h, "omega_m": self.omega_m, "box_size": self.box_size}
