"""What forests learn from and what they predict (Cohn 2018, section 4.3)."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated

import numpy as np

from sfhdask.errors import SfhdaskError, suggest
from sfhdask.histories.quality.schema import SFR_FLOOR
from sfhdask.kernels.components import MASS, PEAK_MASS, project
from sfhdask.options import checked_by

INPUT_SETS: Mapping[str, tuple[str, ...]] = {
    "sfr": ("sfr",),
    "stellar_mass": ("stellar_mass",),
    "halo_mass": ("halo_mass",),
    "sfr+stellar_mass": ("sfr", "stellar_mass"),
    "sfr+stellar_mass+halo_mass": ("sfr", "stellar_mass", "halo_mass"),
    "halo_pca": ("halo_mass_history",),
    "halo_history": ("halo_mass_history",),
}
"""The catalogue variables behind each set of inputs."""

LOGNORMAL_TARGETS = "t_peak", "sigma_t", "sfr_peak"
COEFFICIENTS = "a0", "a1", "a2"
TARGETS = *LOGNORMAL_TARGETS, *COEFFICIENTS, "formed_mass", "stellar_mass"

_MASS_FLOOR = 1e5  # Msun; stands for a halo or galaxy that has yet to appear


def check_input_set(name: str) -> None:
    if name not in INPUT_SETS:
        raise SfhdaskError(f"{name!r} is no set of inputs. {suggest(name, INPUT_SETS)}")


@dataclass(frozen=True)
class Features:
    """Turns catalogue variables into one set of inputs. Only "halo_pca" needs the halo basis."""

    name: str
    halo_mean: np.ndarray | None = None
    halo_components: np.ndarray | None = None
    halos_over: str = "peak"

    def __call__(self, galaxies: Mapping[str, np.ndarray]) -> np.ndarray:
        """A float32 (galaxy, feature) array, not finite where an input is not."""
        if self.name == "halo_pca":
            assert self.halo_mean is not None and self.halo_components is not None
            unused_dt = np.ones(len(self.halo_mean))
            histories = galaxies["halo_mass_history"]
            how = PEAK_MASS if self.halos_over == "peak" else MASS
            return project(histories, unused_dt, how, self.halo_mean, self.halo_components)
        logs = [
            np.maximum(galaxies[name], SFR_FLOOR if name == "sfr" else _MASS_FLOOR, dtype="f4")
            for name in INPUT_SETS[self.name]
        ]
        table = logs[0] if logs[0].ndim == 2 else np.column_stack(logs)
        return np.log10(table, out=table)

    def defining(self, table: np.ndarray) -> np.ndarray:
        """The features that tell what kind of galaxy a row is: of a history, only its end."""
        return table[:, -1:] if self.name == "halo_history" else table

    def span(self, galaxies: Mapping[str, np.ndarray]) -> np.ndarray:
        """The lowest and the highest of each defining feature."""
        return np.quantile(self.defining(self(galaxies)), [0, 1], axis=0)


def are_finite(features: np.ndarray) -> np.ndarray:
    return np.isfinite(np.einsum("ij->i", features))


def as_learned(target: str, values: np.ndarray) -> np.ndarray:
    """Times, rates and masses are learned as logarithms, which a value of zero does not have."""
    values = values.astype(np.float64)
    return values if target in COEFFICIENTS else np.log10(np.where(values > 0, values, np.nan))


def as_given(target: str, learned: np.ndarray) -> np.ndarray:
    return learned if target in COEFFICIENTS else 10**learned


InputSet = Annotated[str, checked_by(check_input_set)]
"""The type of an option that names a set of inputs."""
