"""The ways in which tables tell time, and the steps that their histories take."""

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from sfhdask.catalog.time_grid import TimeGrid
from sfhdask.errors import SfhdaskError
from sfhdask.sources.simulation import Simulation
from sfhdask.store.pieces import Columns

CLOCKS = ("time", "lookback_time", "snapshot", "redshift", "scale_factor")
"""In order of preference as a measure of cosmic age."""

REDSHIFT_TOLERANCE = 0.01  # of 1 + z
_EARLIEST_AGE = 1e-3  # Gyr
AGE_TOLERANCE = 0.01
"""Radiation and rounding move an age by a smaller share than this."""


class Background(Protocol):
    def age(self, redshift: Any) -> np.ndarray: ...

    def redshift(self, age: Any) -> np.ndarray: ...


@dataclass(frozen=True)
class Clock:
    simulation: Simulation
    background: Background | None = None
    """Stands in for the simulation's cosmology."""
    origin: float = 0.0
    """The redshift from which look-back times count."""

    @property
    def has_cosmology(self) -> bool:
        return self.simulation.cosmology is not None

    def age_at(self, redshift: Any) -> np.ndarray:
        return (self.background or self.simulation).age(redshift)

    def ages(self, kind: str, values: np.ndarray, path: str) -> np.ndarray:
        """Cosmic ages in Gyr."""
        if kind == "time":
            return np.asarray(values, np.float64)
        if kind == "lookback_time":
            latest = self.age_at(self.origin)
            ages = latest - np.asarray(values, np.float64)
            return np.where((ages < 0) & (ages > -AGE_TOLERANCE * latest), 0, ages)
        return self.age_at(self.redshifts({kind: values}, path))

    def redshifts(self, rows: Columns, path: str) -> Any:
        """From whichever clock the rows have. None if that needs a cosmology which is unknown."""
        if "snapshot" in rows and (self.simulation.scale_factors or not rows.keys() & CLOCKS[3:]):
            return self._of_snapshots(rows, path)
        if "redshift" in rows:
            redshift = np.asarray(rows["redshift"], np.float64)
        elif "scale_factor" in rows:
            with np.errstate(divide="ignore"):
                redshift = np.round(1 / np.asarray(rows["scale_factor"], np.float64) - 1, 12) + 0.0
        elif (kinds := [kind for kind in CLOCKS[:2] if kind in rows]) and self.has_cosmology:
            background: Any = self.background or self.simulation.cosmology
            ages = self.ages(kinds[0], rows[kinds[0]], path)
            with np.errstate(all="ignore"):  # t = 0 may label a rate, so it gets a finite redshift
                redshift = background.redshift(np.where(ages == 0, _EARLIEST_AGE, ages))
            redshift = np.round(redshift, 6) + 0.0
        else:
            return None
        if redshift.size and not -0.5 < redshift.min() <= redshift.max() < np.inf:
            worst = redshift.min() if not redshift.min() > -0.5 else redshift.max()
            raise SfhdaskError(
                f"{path} has a row whose redshift is empty or impossible ({worst:g}). Correct it, "
                "and check the column and its unit."
            )
        return redshift

    def check_agrees(self, rows: Columns, redshift: float, path: str) -> None:
        """Refuse a redshift that the user gave, if the rows' own clocks contradict it."""
        usable = {k: v for k, v in rows.items() if k != "snapshot" or self.simulation.scale_factors}
        own = self.redshifts(usable, path)
        if own is None:
            wrong = {kind: v for kind, v in rows.items() if len(v) and v.min() != v.max()}
        else:
            is_off = np.any(np.abs(own - redshift) > REDSHIFT_TOLERANCE * (1 + redshift))
            wrong = {kind: usable[kind] for kind in CLOCKS[::-1] if is_off and kind in usable}
        if wrong:
            kind, values = next(iter(wrong.items()))
            raise SfhdaskError(
                f"z = {redshift:g} was given for {path}, whose {kind} runs from {values.min():g} "
                f"to {values.max():g}. Leave out that option to use the column, or set the column "
                f"aside with --column {kind}=."
            )

    def _of_snapshots(self, rows: Columns, path: str) -> np.ndarray:
        table, snapshot = self.simulation.redshifts, rows["snapshot"].astype(np.intp, copy=False)
        name = self.simulation.name or "the simulation"
        if snapshot.size and not 0 <= snapshot.min() <= snapshot.max() < len(table):
            raise SfhdaskError(
                f"{path} has snapshots {snapshot.min()} to {snapshot.max()}, but {name} has 0 to "
                f"{len(table) - 1}. Correct --simulation."
            )
        redshift = table[snapshot]
        if "redshift" in rows:
            some = slice(None, None, 1 + len(snapshot) // 1000)
            stated = rows["redshift"][some]
            differs = np.abs(stated - redshift[some]) > REDSHIFT_TOLERANCE * (1 + stated)
            if differs.any():
                row = differs.argmax()
                raise SfhdaskError(
                    f"{path} puts snapshot {snapshot[some][row]} at z = {stated[row]:.3f}, but in "
                    f"{name} it is at z = {redshift[some][row]:.3f}. Correct --simulation."
                )
        return redshift


def ending_at(grid: TimeGrid, age: float) -> TimeGrid:
    """The steps up to a cosmic age. A last step that would be a sliver joins the one before."""
    count = max(1, np.count_nonzero(grid.time - 0.75 * grid.dt < age))
    time, dt = grid.time[:count].copy(), grid.dt[:count].copy()
    time[-1], dt[-1] = age, dt[-1] + age - time[-1]
    return TimeGrid(time, dt)


def rates_until(rates: np.ndarray, grid: TimeGrid, ended: TimeGrid, path: str) -> np.ndarray:
    """Rates on the shortened grid, with the same formed mass."""
    count = len(ended.time)
    if (late := np.flatnonzero((rates[:, count + 1 :] > 0).any(axis=0))).size:
        raise SfhdaskError(
            f"{path} has stars forming until {grid.time[count + 1 + late[-1]]:.3f} Gyr, but at "
            f"its redshift the universe is {ended.time[-1]:.3f} Gyr old. Correct the cosmology, "
            "the redshift or the times."
        )
    last = slice(count - 1, count + 1)
    kept = rates[:, :count].copy()
    kept[:, -1] = np.nansum(rates[:, last] * grid.dt[last], axis=1) / ended.dt[-1]
    return kept
