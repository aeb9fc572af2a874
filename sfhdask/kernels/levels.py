"""Count values into a histogram that is fine only inside a few windows."""

import numpy as np

from sfhdask.kernels.compiler import (
    Float32_2D,
    Float64_1D,
    Float64_2D,
    Int32_1D,
    Int64_1D,
    OutFloat64_2D,
    OutFloat64_3D,
    OutInt32_1D,
    inline,
    kernel,
)
from sfhdask.kernels.prefetch import prefetch

TILE = 512
_AHEAD = 8


@kernel
def count_levels(
    narrow: Float32_2D,
    wide: Float64_2D,
    rows: Int64_1D,
    weights: Float64_1D,
    blocks: Int32_1D,
    starts: Float64_2D,
    ends: Float64_2D,
    bits: int,
    tile: OutFloat64_2D,
    levels: OutInt32_1D,
    counts: OutFloat64_2D,
    by_block: OutFloat64_3D,
    extremes: OutFloat64_2D,
) -> None:
    """Add some rows of (galaxy, column) values, which are in ``narrow`` or else in ``wide``.

    Each window of a column has 2**bits edges, and a value's level is the number of edges that it
    has reached. ``by_block`` gets the weights in each half window, and last the weighted sum.
    ``extremes`` holds the least and greatest finite value, and how many are not NaN.
    """
    last = np.uint32(by_block.shape[2] - 1)
    for first in range(0, len(rows), TILE):
        own = rows[first : first + TILE]
        own_weights, own_blocks = weights[first : first + TILE], blocks[first : first + TILE]
        if len(narrow):
            _transpose(narrow, own, tile)
        else:
            _transpose(wide, own, tile)
        for column in range(len(tile)):
            values, fine, coarse = tile[column, : len(own)], counts[column], by_block[column]
            n_odd = 0
            for i in range(len(values)):
                levels[i] = 0
                n_odd += not abs(values[i]) < np.inf
            for window in range(starts.shape[1]):
                _climb(values, starts[column, window], ends[column, window], bits, levels)
            least, greatest, n_values = extremes[column, 0], extremes[column, 1], len(values)
            for i in range(len(values)):
                value, weight = values[i], own_weights[i]
                if n_odd and value != value:
                    n_values -= 1
                    continue
                if not n_odd or abs(value) < np.inf:
                    least = value if value < least else least
                    greatest = value if value > greatest else greatest
                level, block = np.uint32(levels[i]), np.uint32(own_blocks[i])
                fine[level] += weight
                coarse[block, level >> np.uint32(bits - 1)] += weight
                coarse[block, last] += weight * value
            extremes[column, 0], extremes[column, 1] = least, greatest
            extremes[column, 2] += n_values


@inline
def _transpose(values: np.ndarray, rows: np.ndarray, tile: np.ndarray) -> None:
    width = values.shape[1]
    for i in range(len(rows)):
        row, later = np.uint64(rows[i]), rows[min(i + _AHEAD, len(rows) - 1)]
        for column in range(0, width, 16):
            prefetch(values, later * width + column)
        for column in range(width):
            tile[column, i] = values[row, column]


@inline
def _climb(values: np.ndarray, start: float, end: float, bits: int, levels: np.ndarray) -> None:
    """Add the edges of one window. Each end has its own level, so that a pile there is exact."""
    n_inside = float((1 << bits) - 3)
    scale = min(n_inside / (end - start), 1e308)
    for i in range(len(values)):
        value = values[i]
        inside = np.ceil((value - start) * scale)
        inside = inside + 1 if value >= start else 0.0
        inside = inside if inside < n_inside + 1 else n_inside + 1
        inside = inside + 1 if value >= end else inside
        levels[i] += np.int32(n_inside + 3 if value > end else inside)
