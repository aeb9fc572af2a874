"""Count values into a histogram that is fine only inside a few windows."""

import functools
from typing import Any

import numpy as np

from sfhdask.kernels.compiler import (
    Float32_2D,
    Float64_2D,
    Int32_1D,
    Int64_1D,
    OutFloat32_2D,
    OutFloat64_1D,
    OutFloat64_2D,
    OutFloat64_3D,
    OutInt32_1D,
    inline,
    kernel,
)
from sfhdask.kernels.prefetch import prefetch

TILE = 512
_AHEAD = 8


@functools.cache
def level_counter(is_double: bool) -> kernel:
    """The kernel that compares values in float32, which is quicker, or in float64."""
    Table: Any = OutFloat64_2D if is_double else OutFloat32_2D
    real: Any = np.float64 if is_double else np.float32

    @kernel
    def count_levels(
        singles: Float32_2D,
        doubles: Float64_2D,
        rows: Int64_1D,
        weights: OutFloat64_1D,
        blocks: Int32_1D,
        windows: OutFloat64_3D,
        bits: int,
        tile: Table,
        spare: OutFloat64_1D,
        levels: OutInt32_1D,
        counts: OutFloat64_2D,
        by_block: OutFloat64_2D,
        extremes: OutFloat64_2D,
    ) -> None:
        """Add some rows of (galaxy, column) values, from ``singles`` or else from ``doubles``.

        A column's ``windows`` are (start, end, levels per unit), each with 2**bits edges. A value's
        level is the number of edges that it has reached. For each block in turn, ``by_block`` gets
        the weights in each half window and then the weighted sum. ``extremes`` holds the least and
        greatest finite value, and how many are not NaN.
        """
        index, n_inside = np.uint32, real((1 << bits) - 3)
        last, shift = index(2 * windows.shape[1] + 1), index(bits - 1)
        stride = last + index(1)
        for first in range(0, len(rows), TILE):
            own = rows[first : first + TILE]
            given, own_blocks = weights[first : first + TILE], blocks[first : first + TILE]
            if len(singles):
                _transpose(singles, own, tile)
            else:
                _transpose(doubles, own, tile)
            for column in range(len(extremes)):
                values, fine, coarse = tile[column, : len(own)], counts[column], by_block[column]
                known = extremes[column]
                n_values = _note_extremes(values, real(known[0]), real(known[1]), known)
                own_weights = given
                if n_values < len(values):
                    own_weights = spare
                    for i in range(len(values)):
                        own_weights[i] = given[i] if values[i] == values[i] else 0.0
                        values[i] = values[i] if values[i] == values[i] else 0
                levels[:] = 0
                for window in range(windows.shape[1]):
                    start, end, scale = windows[column, window]
                    numbers = real(start), real(end), real(scale), n_inside, real(0), real(1)
                    _climb(values, numbers, levels)
                for i in range(len(values)):
                    level, block, weight = index(levels[i]), index(own_blocks[i]), own_weights[i]
                    fine[level] += weight
                    coarse[block * stride + (level >> shift)] += weight
                    coarse[block * stride + last] += weight * values[i]

    return count_levels


@inline
def _transpose(values: np.ndarray, rows: np.ndarray, tile: np.ndarray) -> None:
    width = values.shape[1]
    if width == 1:
        for i in range(len(rows)):
            tile[0, i] = values[np.uint64(rows[i]), 0]
        return
    for i in range(len(rows)):
        row, later = np.uint64(rows[i]), rows[min(i + _AHEAD, len(rows) - 1)]
        for column in range(0, width, 16):
            prefetch(values, later * width + column)
        for column in range(width):
            tile[column, i] = values[row, column]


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
def _climb(values: np.ndarray, window: tuple[float, ...], levels: np.ndarray) -> None:
    """Add the edges of one window. Each end has its own level, so that a pile there is exact."""
    start, end, scale, n_inside, zero, one = window
    for i in range(len(values)):
        value = values[i]
        level = np.ceil((value - start) * scale)
        level = (level if level < n_inside else n_inside) + one
        level = level if value >= start else zero
        level = level + one if value >= end else level
        levels[i] += np.int32(n_inside + one + one + one if value > end else level)
