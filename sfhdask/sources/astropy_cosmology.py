"""Astropy cosmologies, which may have radiation, neutrinos, curvature or other dark energy."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from sfhdask.cosmology import Cosmology
from sfhdask.errors import SfhdaskError

_LARGEST_ERROR = 0.01  # in H(z), up to z = 10


def nearest_flat(cosmology: Any) -> Cosmology:
    """The flat Lambda-CDM that a store records, if its expansion history is close enough."""
    redshifts = np.linspace(0, 10, 41)
    # Massive neutrinos count as matter at these redshifts, and astropy leaves them out of Om0.
    omega_m = cosmology.Om0 + (cosmology.Onu0 if cosmology.has_massive_nu else 0)
    flat = Cosmology(
        float(cosmology.h),
        float(omega_m),
        float(cosmology.Ob0 or 0) or None,
        cosmology.meta.get("sigma8"),
        cosmology.meta.get("n"),
    )
    error = np.abs(flat.hubble(redshifts) / cosmology.H(redshifts).to_value("km/(s Mpc)") - 1).max()
    if error > _LARGEST_ERROR:
        raise SfhdaskError(
            f"sfhdask assumes flat Lambda-CDM, whose H(z) differs from this cosmology's by up to "
            f"{error:.1%}. Leave the cosmology out, and give cosmic ages as `time` and units "
            "without h. Fits and PCA need nothing more."
        )
    return flat


@dataclass(frozen=True)
class AstropyAges:
    """Ages in Gyr, and their inverse, as the cosmology itself gives them."""

    cosmology: Any

    def age(self, redshift: Any) -> np.ndarray:
        return np.asarray(self.cosmology.age(redshift).to_value("Gyr"))

    def redshift(self, age: Any) -> np.ndarray:
        from scipy.interpolate import CubicSpline

        log_growth = np.linspace(6, -0.6, 67)  # ln(1 + z), with zero among them
        spline = CubicSpline(np.log(self.age(np.expm1(log_growth))), log_growth)
        return np.expm1(spline(np.log(age)))
