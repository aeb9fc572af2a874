"""Count the rows in each cell, and draw some from each."""

import numpy as np

from sfhdask.kernels.compiler import (
    Float64_1D,
    Int32_1D,
    Int64_1D,
    OutFloat64_2D,
    OutInt64_1D,
    kernel,
)
from sfhdask.kernels.hashing import unit_interval

NOT_IN_SAMPLE, IN_NO_CELL = -2, -1


@kernel
def draw_from_cells(
    key: int, rows: Int64_1D, cells: Int64_1D, size: int, counts: OutInt64_1D, kept: OutInt64_1D
) -> int:
    """Count each cell's rows, list those whose random number is under size / count, and count them.

    ``counts`` starts with two entries for the rows in no cell.
    """
    for i in range(len(cells)):
        counts[np.uint64(cells[i] + 2)] += 1
    n_kept = 0
    for i in range(len(cells)):
        is_low = unit_interval(key, rows[i]) * counts[np.uint64(cells[i] + 2)] < size
        kept[np.uint64(n_kept)] = i
        n_kept += is_low & (cells[i] >= 0)
    return n_kept


@kernel
def weigh_cells(
    cells: Int64_1D, blocks: Int32_1D, weights: Float64_1D, sums: OutFloat64_2D
) -> None:
    """Add up (cell + 2, block). ``weights`` is empty if each row counts once."""
    for i in range(len(cells)):
        sums[np.uint64(cells[i] + 2), np.uint32(blocks[i])] += weights[i] if len(weights) else 1.0
