"""From a comoving luminosity density to what a line-intensity map measures."""

import numpy as np

from sfhdask.cosmology import Cosmology
from sfhdask.errors import NotApplicableError, SfhdaskError

# In SI units.
SPEED_OF_LIGHT = 299_792_458.0
_BOLTZMANN = 1.380649e-23
_SOLAR_LUMINOSITY = 3.828e26
_PARSEC = 3.085677581491367e16
_MPC = 1e6 * _PARSEC
_JANSKY = 1e-26

LUMINOSITY_UNITS = ("Lsun", "erg/s", "K km/s pc2")
POWER_UNITS = {"Jy/sr": "Jy2 Mpc3/sr2", "uK": "uK2 Mpc3"}
INTENSITY_UNITS = tuple(POWER_UNITS)
WAVENUMBER = {"units": "1/Mpc", "long_name": "comoving wavenumber"}


def solar_luminosities(units: str, rest_frequency: float) -> float:
    """One of ``LUMINOSITY_UNITS`` in Lsun, for a line at ``rest_frequency`` GHz."""
    # L' is brightness temperature times velocity width times area.
    prime = 8 * np.pi * _BOLTZMANN * (1e9 * rest_frequency / SPEED_OF_LIGHT) ** 3 * 1e3 * _PARSEC**2
    watts = {"Lsun": _SOLAR_LUMINOSITY, "erg/s": 1e-7, "K km/s pc2": prime}
    return watts[units] / _SOLAR_LUMINOSITY


def intensity_factor(
    rest_frequency: float, redshift: np.ndarray, cosmology: Cosmology | None, units: str
) -> np.ndarray:
    """The mean intensity, or Rayleigh-Jeans temperature, of 1 Lsun per comoving Mpc^3."""
    if units not in INTENSITY_UNITS:
        raise SfhdaskError(f"units is {units!r}. Choose from: {', '.join(INTENSITY_UNITS)}.")
    if cosmology is None:
        raise NotApplicableError(
            "A line intensity needs H(z), but the catalogue records no cosmology. "
            "State it, as in CGPD(mixtures, cosmology=sfhdask.Cosmology(h=0.7, omega_m=0.3))."
        )
    frequency, hubble = 1e9 * rest_frequency, 1e3 * cosmology.hubble(redshift) / _MPC
    intensity = SPEED_OF_LIGHT * _SOLAR_LUMINOSITY / _MPC**3 / (4 * np.pi * frequency * hubble)
    if units == "Jy/sr":
        return intensity / _JANSKY
    wavelength = SPEED_OF_LIGHT * (1 + redshift) / frequency
    return 1e6 * intensity * wavelength**2 / (2 * _BOLTZMANN)
