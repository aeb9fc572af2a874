"""Count values into histograms that are fine only inside a few windows, and read off quantiles.

A series is one column of the galaxies in one cell. Its ``windows`` are (start, end, levels per
unit), in order and without overlap. Level 0 lies below them all. Each window then has 2**bits
levels: its start, even steps, its end, and what lies between that and the next start.
"""

import functools
from typing import Any

import numpy as np

from sfhdask.kernels.compiler import (
    Float32_2D,
    Float64_1D,
    Float64_2D,
    Int32_1D,
    Int64_1D,
    OutFloat32_1D,
    OutFloat64_1D,
    OutFloat64_2D,
    OutFloat64_3D,
    OutInt32_1D,
    inline,
    kernel,
)

TILE = 512


@functools.cache
def level_counter(is_double: bool) -> kernel:
    """The kernel that compares values in float32, which is quicker, or in float64."""
    Tile: Any = OutFloat64_1D if is_double else OutFloat32_1D
    real: Any = np.float64 if is_double else np.float32

    @kernel
    def count_levels(
        singles: Float32_2D,
        doubles: Float64_2D,
        weights: Float64_1D,
        blocks: Int32_1D,
        rows: Int64_1D,
        columns: Int64_1D,
        windows: OutFloat64_3D,
        bits: int,
        tile: Tile,
        spare: OutFloat64_2D,
        levels: OutInt32_1D,
        places: OutInt32_1D,
        counts: OutFloat64_2D,
        by_block: OutFloat64_2D,
        extremes: OutFloat64_2D,
    ) -> None:
        """Add some rows and columns of values, from ``singles`` or else from ``doubles``.

        ``weights`` is empty if each row counts once. For each block in turn, ``by_block`` gets the
        weights in each half window and then the weighted sum. ``extremes`` holds the least and
        greatest finite value, how many are not NaN, and the least weight.
        """
        index, n_inside = np.uint32, real((1 << bits) - 3)
        last, shift = index(2 * windows.shape[1] + 1), index(bits - 1)
        for first in range(0, len(rows), TILE):
            own, given, lightest = rows[first : first + TILE], spare[0], 1.0
            for i in range(len(own)):
                places[i] = blocks[np.uint64(own[i])] * (last + 1)
                given[i] = weights[np.uint64(own[i])] if len(weights) else 1.0
            for i in range(len(own) if len(weights) else 0):
                lightest = min(lightest, given[i])
            for series in range(len(columns)):
                values, fine, coarse = tile[: len(own)], counts[series], by_block[series]
                if len(singles):
                    _gather(singles, own, columns[series], values)
                else:
                    _gather(doubles, own, columns[series], values)
                known, own_weights = extremes[series], given
                known[3] = min(known[3], lightest)
                if _note_extremes(values, real(known[0]), real(known[1]), known) < len(values):
                    own_weights = spare[1]
                    for i in range(len(values)):
                        own_weights[i] = given[i] if values[i] == values[i] else 0.0
                        values[i] = values[i] if values[i] == values[i] else 0
                levels[:] = 0
                for window in range(windows.shape[1]):
                    start, end, scale = windows[series, window]
                    numbers = real(start), real(end), real(scale), n_inside, real(1)
                    _climb(values, numbers, np.int32((window << bits) + 1), levels)
                for i in range(len(values)):
                    level, place, weight = index(levels[i]), index(places[i]), own_weights[i]
                    fine[level] += weight
                    coarse[place + (level >> shift)] += weight
                    coarse[place + last] += weight * values[i]

    return count_levels


@inline
def _gather(table: np.ndarray, rows: np.ndarray, column: int, values: np.ndarray) -> None:
    for i in range(len(rows)):
        values[i] = table[np.uint64(rows[i]), np.uint64(column)]


@inline
def _note_extremes(values: np.ndarray, least: float, greatest: float, extremes: np.ndarray) -> int:
    """Returns how many values are not NaN."""
    are_within, n_values = True, len(values)
    for i in range(len(values)):  # this vectorises, and finding a minimum does not
        are_within &= (values[i] >= least) & (values[i] <= greatest)
    for i in range(0 if are_within else len(values)):
        n_values -= values[i] != values[i]
        if abs(values[i]) < np.inf:
            least, greatest = min(least, values[i]), max(greatest, values[i])
    extremes[0], extremes[1] = least, greatest
    extremes[2] += n_values
    return n_values


@inline
def _climb(values: np.ndarray, window: tuple[float, ...], first: Any, levels: np.ndarray) -> None:
    """Move up the values that reach a window. Each end has a level, so a pile there is exact."""
    start, end, scale, n_inside, one = window
    for i in range(len(values)):
        value = values[i]
        step = np.ceil((value - start) * scale)
        step = step if step < n_inside else n_inside
        step = n_inside + one if value >= end else step
        step = step + one if value > end else step
        levels[i] = np.int32(first + np.int32(step)) if value >= start else levels[i]


@kernel
def read_quantiles(
    singles: Float32_2D,
    doubles: Float64_2D,
    windows: OutFloat64_3D,
    bits: int,
    cumulative: Float64_2D,
    extremes: Float64_2D,
    shares: Float64_2D,
    found: OutFloat64_3D,
) -> None:
    """Fill (1 or 5, series, share): each quantile, then the ends of the levels before and after.

    Each level is one sorted value of ``singles`` or ``doubles``, or else one of a histogram, whose
    values are spread evenly over it. ``cumulative`` is the weight up to each level, and is empty
    if each holds one galaxy. The least weight counts as one, as in ``weighted_quantile``.
    """
    for series in range(len(shares)):
        least, greatest, total, unit = extremes[series]
        total = cumulative[series, -1] if len(cumulative) else total
        for k in range(shares.shape[1] if total > 0 else 0):
            rank = min(max(shares[series, k], 0.0), 1.0) * (total - unit)
            value, low, high, mix, level = 0.0, 0.0, 0.0, 0.0, 0
            for side in range(2):
                reached = min(rank + (unit if side else 1e-9 * unit), total)
                if len(cumulative):
                    level = _first_reaching(cumulative[series], reached, level)
                    top = cumulative[series, level]
                    bottom = cumulative[series, level - 1] if level else 0.0
                else:
                    level = int(np.ceil(reached)) - 1
                    bottom, top = float(level), level + 1.0
                if len(singles):
                    low = high = np.float64(singles[series, level])
                elif len(doubles):
                    low = high = doubles[series, level]
                else:
                    low, high = _ends(windows[series], bits, level, least, greatest)
                place = min(max(rank + unit / 2, bottom + unit / 2), top - unit / 2)
                own = _between(low, high, (place - bottom) / (top - bottom))
                value = _between(value, own, mix) if side else own
                mix = min(max((rank - top) / unit + 1, 0.0), 1.0)
                if len(found) > 1:
                    found[1 + side, series, k], found[3 + side, series, k] = low, high
            found[0, series, k] = value


@inline
def _first_reaching(cumulative: np.ndarray, weight: float, level: int) -> int:
    """From ``level`` on, by a bisection with no branch to mispredict."""
    candidates = len(cumulative) - level if cumulative[level] < weight else 1
    while candidates > 1:
        half = candidates // 2
        level += half * (cumulative[np.uint64(level + half - 1)] < weight)
        candidates -= half
    return level


@inline
def _ends(
    windows: np.ndarray, bits: int, level: int, least: float, greatest: float
) -> tuple[float, float]:
    """The least and greatest value that a level may hold."""
    # Where no finite value lies beyond the windows, whatever does is infinite.
    if level == 0:
        return (least, windows[0, 0]) if least < windows[0, 0] else (-np.inf, -np.inf)
    window, step, n_inside = (level - 1) >> bits, (level - 1) & ((1 << bits) - 1), (1 << bits) - 3
    start, end = windows[window, 0], windows[window, 1]
    if step <= n_inside:
        width = (end - start) / n_inside
        return start + width * max(step - 1, 0), start + width * step
    if step == n_inside + 1:
        return end, end
    if window + 1 < len(windows):
        return end, windows[window + 1, 0]
    return (end, greatest) if greatest > end else (np.inf, np.inf)


@inline
def _between(first: float, second: float, share: float) -> float:
    return first if share == 0 or first == second else first * (1 - share) + second * share
