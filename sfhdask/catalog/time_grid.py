"""The time steps that all the histories of a dataset share."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from sfhdask.catalog.schema import require
from sfhdask.errors import SfhdaskError

YEARS_PER_GYR = 1e9
MOST_STEPS = 10_000  # a PCA's memory grows as their square, and its time as their cube
_LATEST_AGE = 1e3  # Gyr; anything later is surely in Myr or years


@dataclass(frozen=True)
class TimeGrid:
    """Each step covers (time - dt, time], in Gyr of cosmic age."""

    time: np.ndarray
    dt: np.ndarray

    def __post_init__(self) -> None:
        if self.time.size > MOST_STEPS:
            raise SfhdaskError(
                f"The histories have {self.time.size:,} time steps, and sfhdask takes up to "
                f"{MOST_STEPS:,}. Average them over wider steps."
            )
        steps = np.diff(self.time, prepend=0)
        if not (len(steps) and np.all(steps > 0) and self.time[-1] < _LATEST_AGE):
            raise SfhdaskError(
                "`time` must be the cosmic age in Gyr at the end of each step: positive and "
                f"increasing. It is {np.array2string(self.time, threshold=6)}. Convert look-back "
                "times, redshifts or other units, and sort the steps."
            )
        if self.dt.shape != self.time.shape or not np.all((self.dt > 0) & (self.dt < _LATEST_AGE)):
            raise SfhdaskError(
                "`dt` must hold one positive width in Gyr for each time. Correct it, or leave it "
                "out to let each step run back to the time before."
            )

    @classmethod
    def from_times(cls, time: Any, dt: Any = None) -> TimeGrid:
        """Without ``dt``, steps run back to the previous time, and the first to t = 0."""
        time = np.asarray(time, np.float64)
        return cls(time, np.diff(time, prepend=0) if dt is None else np.asarray(dt, np.float64))

    @classmethod
    def of(cls, histories: xr.Dataset) -> TimeGrid:
        require(histories, ["time"], "A history")
        return cls.from_times(histories["time"], histories.get("dt"))

    @property
    def coords(self) -> dict[str, np.ndarray]:
        return {"time": self.time, "dt": self.dt}


def rates(histories: xr.Dataset, history: str) -> xr.DataArray:
    """The SFR of the "full" or "main" history, on (galaxy, time)."""
    if history not in ("full", "main"):
        raise SfhdaskError(f"history is {history!r}. Choose 'full' or 'main'.")
    name = f"sfr_{history}"
    require(histories, [name], f"The {history} history")
    if set(histories[name].dims) != {"galaxy", "time"}:
        raise SfhdaskError(
            f"{name} has the dimensions {histories[name].dims}, and needs ('galaxy', 'time'). "
            "Rename them, or select galaxies with a list or slice."
        )
    return histories[name].transpose("galaxy", "time")
