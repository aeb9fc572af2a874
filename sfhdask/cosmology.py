"""Flat Lambda-CDM without radiation, the background that the simulations themselves integrate."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from sfhdask.errors import SfhdaskError

if TYPE_CHECKING:
    from astropy.cosmology import FlatLambdaCDM

GYR_PER_INVERSE_KM_S_MPC = 977.7922216807891


@dataclass(frozen=True)
class Cosmology:
    """Cosmological parameters. Only halo mass functions need the last three.

    Parameters
    ----------
    h, omega_m
        H0 in units of 100 km/s/Mpc, and the matter density.
    omega_b, sigma8, n_s
        The baryon density, and the amplitude and index of the power spectrum.

    Examples
    --------
    >>> round(float(sfhdask.Cosmology(h=0.7, omega_m=0.3).age(0)), 2)
    13.47
    """

    h: float
    omega_m: float
    omega_b: float | None = None
    sigma8: float | None = None
    n_s: float | None = None

    def __post_init__(self) -> None:
        if not 0.1 < self.h < 2:
            raise SfhdaskError(f"h is {self.h}. Give H0 in units of 100 km/s/Mpc, such as 0.7.")
        if not 0 < self.omega_m < 1:
            raise SfhdaskError(f"omega_m is {self.omega_m}. It must lie between 0 and 1.")

    def hubble(self, redshift: ArrayLike) -> np.ndarray:
        """H(z) in km/s/Mpc."""
        growth = (1 + np.asarray(redshift, float)) ** 3
        return 100 * self.h * np.sqrt(self.omega_m * growth + 1 - self.omega_m)

    def hubble_time(self, redshift: ArrayLike) -> np.ndarray:
        """1 / H(z) in Gyr."""
        return GYR_PER_INVERSE_KM_S_MPC / self.hubble(redshift)

    def age(self, redshift: ArrayLike) -> np.ndarray:
        """The age of the universe in Gyr."""
        scale_factor = 1 / (1 + np.asarray(redshift, float))
        return self._lambda_time * np.arcsinh((scale_factor / self._equality) ** 1.5)

    def redshift(self, age: ArrayLike) -> np.ndarray:
        """The redshift at an age in Gyr."""
        growth = np.sinh(np.asarray(age, float) / self._lambda_time) ** (2 / 3)
        return 1 / (self._equality * growth) - 1

    def to_astropy(self) -> "FlatLambdaCDM":
        from astropy.cosmology import FlatLambdaCDM

        return FlatLambdaCDM(H0=100 * self.h, Om0=self.omega_m, Ob0=self.omega_b or 0.0)

    @property
    def _lambda_time(self) -> float:
        return 2 / 3 * GYR_PER_INVERSE_KM_S_MPC / (100 * self.h * (1 - self.omega_m) ** 0.5)

    @property
    def _equality(self) -> float:
        """The scale factor at which matter and Lambda are equally dense."""
        return (self.omega_m / (1 - self.omega_m)) ** (1 / 3)
