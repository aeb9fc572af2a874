"""The radius and circular velocity of a halo of given mass."""

from typing import Any

import numpy as np

from sfhdask.cosmology import Cosmology

_G = 4.30091727e-9  # Mpc (km/s)^2 / Msun


def halo_radius(mass: Any, redshift: Any, cosmology: Cosmology, definition: str | None) -> Any:
    """In comoving Mpc, for masses in Msun."""
    return (1 + redshift) * np.cbrt(2 * _G * mass / _rate_squared(redshift, cosmology, definition))


def circular_velocity(
    mass: Any, redshift: Any, cosmology: Cosmology, definition: str | None
) -> Any:
    """At that radius, in km/s."""
    return np.cbrt(_G * mass * np.sqrt(_rate_squared(redshift, cosmology, definition) / 2))


def _rate_squared(redshift: Any, cosmology: Cosmology, definition: str | None) -> np.ndarray:
    """H^2 times the halo's density over the critical one.

    A friends-of-friends halo is taken as 200m, and one of unknown definition as virial, which
    follows Bryan & Norman (1998).
    """
    hubble_squared = cosmology.hubble(redshift) ** 2
    matter = 1 - (1 - cosmology.omega_m) * (100 * cosmology.h) ** 2 / hubble_squared
    if definition in (None, "vir"):
        return hubble_squared * (18 * np.pi**2 + 82 * (matter - 1) - 39 * (matter - 1) ** 2)
    named = "200m" if definition == "fof" else str(definition)
    return hubble_squared * float(named[:-1]) * (matter if named.endswith("m") else 1)
