"""When a fit's peak and width mean something. Fits, statistics and mixtures go by this."""

from dataclasses import dataclass

import numpy as np
import xarray as xr

from sfhdask.variables import Variable

PRESENT = 13.8  # Gyr

# Beyond these, a history sees only one tail of its fit, whose parameters run wild. They are in Gyr
# for a history that ends at present, and shrink in proportion for one that ends earlier.
EARLIEST_PEAK, LATEST_PEAK = 0.1, 30.0

IS_USABLE = Variable(
    "is_usable", "1", "the peak and width are resolved, and not far in the future", dtype="bool"
)


@dataclass(frozen=True)
class PeakLimits:
    """What histories can tell of a fit, given the cosmic ages in Gyr at which their steps end."""

    time: np.ndarray

    @classmethod
    def of(cls, *datasets: xr.Dataset) -> PeakLimits:
        """Of the first of some histories or fits that knows its steps, or else of the finest."""
        known = (dataset.get("time", dataset.attrs.get("time")) for dataset in datasets)
        finest = np.linspace(EARLIEST_PEAK, PRESENT, 10_000)
        return cls(np.array(next((time for time in known if time is not None), finest), ndmin=1))

    @property
    def earliest(self) -> float:
        return float(max(self.time[0], EARLIEST_PEAK * self.time[-1] / PRESENT))

    @property
    def latest(self) -> float:
        return float(LATEST_PEAK * self.time[-1] / PRESENT)

    def is_unresolved(self, t_peak: np.ndarray, sigma_t: np.ndarray) -> np.ndarray:
        """It peaks by the end of the first step, or is under half as wide as its peak's step."""
        half_steps = np.diff(self.time, prepend=0) / 2
        unresolved = t_peak <= self.earliest
        narrow = np.flatnonzero(sigma_t < half_steps.max())  # few, so the search costs nothing
        step = np.searchsorted(self.time[:-1], t_peak[narrow])
        unresolved[narrow] |= sigma_t[narrow] < half_steps[step]
        return unresolved & (t_peak < self.latest)

    def is_usable(self, t_peak: np.ndarray, sigma_t: np.ndarray) -> np.ndarray:
        """False too for a galaxy without a fit."""
        return (t_peak < self.latest) & ~self.is_unresolved(t_peak, sigma_t)


def with_usable_flag(fits: xr.Dataset, *histories: xr.Dataset) -> xr.Dataset:
    """Fits whose ``is_usable`` holds, even if they were masked or come from a store of format 1."""
    if "t_peak" not in fits or "sigma_t" not in fits:
        return fits
    flag = xr.apply_ufunc(
        PeakLimits.of(fits, *histories).is_usable,
        fits["t_peak"].variable,
        fits["sigma_t"].variable,
        dask="parallelized",
        output_dtypes=[bool],
    )
    if IS_USABLE.name in fits:
        flag = flag & (fits[IS_USABLE.name].variable == 1)
    return fits.assign({IS_USABLE.name: IS_USABLE.wrap(flag)})


def unusable_fits(galaxies: xr.Dataset) -> dict[str, xr.DataArray]:
    """Masks of the two kinds, for a catalogue that has been joined to its fits."""
    if "t_peak" not in galaxies:
        return {}
    limits, t_peak = PeakLimits.of(galaxies), galaxies["t_peak"]
    is_usable = with_usable_flag(galaxies).get(IS_USABLE.name, t_peak > limits.earliest)
    return {
        "<unresolved>": ~is_usable & (t_peak < limits.latest),
        "<late peak>": t_peak >= limits.latest,
    }
