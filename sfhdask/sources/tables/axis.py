"""The steps that a list of times stands for: their edges, ends or centres, or sampling points."""

from dataclasses import dataclass, replace

import numpy as np

from sfhdask.catalog.time_grid import TimeGrid
from sfhdask.errors import SfhdaskError
from sfhdask.sources.tables.clock import AGE_TOLERANCE, CLOCKS, Clock
from sfhdask.sources.tables.options import TableOptions

_EVEN = 0.02  # steps that differ by less than this share are of one width
_SLIVER = 0.1  # of the gap between two times; rounding can leave a step so narrow
_OLDEST = 14.5  # Gyr, beyond the age of any simulated universe


@dataclass(frozen=True)
class Axis:
    grid: TimeGrid
    ages: np.ndarray
    """Rising, and one for each value of a history: the grid's times, after any sample at t = 0."""
    order: slice
    """Puts a history's values in that order."""
    clock: Clock

    @property
    def first(self) -> int:
        """The first value that ends a step."""
        return len(self.ages) - len(self.grid.time)

    @classmethod
    def of(
        cls,
        kind: str,
        times: np.ndarray,
        n_values: int,
        widths: np.ndarray | None,
        redshift: float | None,
        options: TableOptions,
        clock: Clock,
        path: str,
    ) -> Axis:
        """From ``n_values`` times on one of the ``CLOCKS``, or one more, and any stated end."""
        are_edges, is_sampled = len(times) > n_values, options.rates == "instantaneous"
        if kind == "lookback_time":
            clock = _counting_back(clock, times, redshift, are_edges, path)
        ages = clock.ages(kind, times, path)
        order = slice(None, None, -1 if ages[0] > ages[-1] else 1)
        ages, widths = ages[order].copy(), None if widths is None else widths[order]
        if ages[0] < 0:
            raise SfhdaskError(
                f"The times of {path} begin {-ages[0]:.4g} Gyr before the Big Bang. Correct their "
                "unit, the redshift or the cosmology."
            )
        if are_edges:
            because = f"the {len(ages)} times are the edges of {n_values} steps"
            unused = ["times_at", "rates"] if is_sampled else ["times_at"]
            options.refuse(*unused, because=because)
            if widths is not None and not np.allclose(widths[:n_values], np.diff(ages), 1e-3):
                raise SfhdaskError(f"In {path}, dt contradicts the edges. Leave one of them out.")
            return cls(TimeGrid(ages[1:], np.diff(ages)), ages[1:], order, clock)
        if is_sampled:
            options.refuse("times_at", because="instantaneous rates are those at their times")
            first = int(ages[0] == 0 and len(ages) > 1)
            grid = TimeGrid.from_times(ages[first:], None if widths is None else widths[first:])
            return cls(grid, ages, order, clock)
        if options.times_at == "centres":
            widths = _widths_around(ages) if widths is None else widths
            if widths is None:
                raise SfhdaskError(
                    f"The steps of {path} are uneven, so their centres do not fix their edges. "
                    f"Give the {n_values + 1} edges, or map the widths to dt."
                )
            ages = ages + widths / 2
        elif ages[0] == 0:
            raise SfhdaskError(
                f"The first time in {path} is t = 0, where no step can end. If the rates are "
                "sampled at these times, give --rates instantaneous. If each time starts a step, "
                "add the end of the last."
            )
        elif options.times_at is None and kind in CLOCKS[:2]:
            end = clock.origin if redshift is None else redshift
            end_age = float(clock.age_at(end)) if clock.has_cosmology else None
            if _could_be_centres(ages, widths, end_age, kind):
                raise SfhdaskError(
                    f"The times of {path}, {np.array2string(times, threshold=4, precision=4)}, "
                    "could be the centres of the steps or their ends. Say which with --times-at "
                    f"centres or --times-at ends, or give the {n_values + 1} edges."
                )
        return cls(TimeGrid.from_times(ages, widths), ages, order, clock)


def _counting_back(
    clock: Clock, lookback: np.ndarray, redshift: float | None, are_edges: bool, path: str
) -> Clock:
    """The clock whose look-back times start at the galaxies' redshift, or else at z = 0."""
    today = float(clock.age_at(0.0))
    if redshift is None:
        # Only those that count from z = 0 reach back to within a step of its Big Bang.
        step = 0 if are_edges else np.abs(np.diff(lookback)).max(initial=0)
        if today - lookback.max() > step + AGE_TOLERANCE * today:
            raise SfhdaskError(
                f"The look-back times of {path} reach {lookback.max():.4g} Gyr, and could count "
                "from any epoch. Give the galaxies' redshift with --redshift, also if it is 0."
            )
        return clock
    age = float(clock.age_at(redshift))
    fits = lookback.max() <= age * (1 + AGE_TOLERANCE) and lookback.min() < (today - age) / 2
    return replace(clock, origin=redshift) if fits else clock


def _widths_around(centres: np.ndarray) -> np.ndarray | None:
    """Of even steps, or of steps from t = 0 that grow or shrink steadily, with these centres."""
    gaps = np.diff(centres)
    if len(gaps) and np.allclose(gaps, gaps.mean(), _EVEN) and centres[0] > (0.5 - _EVEN) * gaps[0]:
        return np.full(len(centres), gaps.mean())
    widths = _widths_from_zero(centres)
    is_steady = len(set(np.sign(np.diff(widths)))) == 1 and min(widths) > 0
    return widths if is_steady and len(widths) > 5 else None


def _widths_from_zero(centres: np.ndarray) -> np.ndarray:
    """Of adjoining steps from t = 0. Some are not positive unless these can be their centres."""
    widths = [2 * centres[0]]
    for gap in np.diff(centres):
        widths.append(2 * gap - widths[-1])
    return np.array(widths)


def _could_be_centres(
    ages: np.ndarray, widths: np.ndarray | None, end_age: float | None, kind: str
) -> bool:
    """Whether steps around these ages would start at t = 0, or finish at the stated end."""
    gaps = np.diff(ages)
    if widths is not None:
        is_between = np.allclose(gaps, (widths[1:] + widths[:-1]) / 2, 1e-3)
        return ages[0] < 0.9 * widths[0] or (
            is_between and not np.allclose(gaps, widths[1:], _EVEN)
        )
    if len(ages) < 3:
        return False
    # What is left until the end, as a share of the last step.
    left = np.nan if end_age is None else (end_age - ages[-1]) / gaps[-1]
    around, implied = _widths_around(ages), _widths_from_zero(ages)
    fits = np.all(implied[1:] > _SLIVER * gaps) and implied.sum() < _OLDEST
    if fits or (around is not None and abs(ages[0] / around[0] - 0.5) < _EVEN):
        return not abs(left) < _EVEN
    # Look-back bins grow with age, and are also labelled by their older edges.
    least, most = (0.4, 0.7) if kind == "time" else (0.15, 1.05)
    return least < left < most
