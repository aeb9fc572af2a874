"""Count values into even bins whose first and last are open-ended, and sort rows into bins."""

import numpy as np

from sfhdask.kernels.compiler import (
    Float32_1D,
    Float64_1D,
    Int64_1D,
    OutFloat64_1D,
    OutInt32_1D,
    OutInt64_1D,
    kernel,
)


@kernel
def count_cells(
    x: Float32_1D,
    x_bins: Float32_1D,
    y: Float32_1D,
    y_bins: Float32_1D,
    weights: Float64_1D,
    cells: OutInt32_1D,
    counts: OutFloat64_1D,
) -> None:
    """Add pairs to a flattened table. Bins are (low edge, bins per unit, number of bins).

    ``weights`` is empty if each pair counts once, and ``cells`` is scratch space. Pairs with a NaN
    go to one more count, after the table.
    """
    x_low, x_scale, x_last = x_bins[0], x_bins[1], x_bins[2] - np.float32(1)
    y_low, y_scale, y_last = y_bins[0], y_bins[1], y_bins[2] - np.float32(1)
    width, spare, zero = np.int32(y_bins[2]), np.int32(len(counts) - 1), np.float32(0)
    for start in range(0, len(x), len(cells)):
        xs, ys = x[start : start + len(cells)], y[start : start + len(cells)]
        for i in range(len(xs)):  # apart from the counting, so that it vectorises
            row = np.int32(min(x_last, max(zero, (xs[i] - x_low) * x_scale)))
            column = np.int32(min(y_last, max(zero, (ys[i] - y_low) * y_scale)))
            cells[i] = row * width + column if (xs[i] == xs[i]) & (ys[i] == ys[i]) else spare
        for i in range(len(xs)):
            counts[np.uint32(cells[i])] += weights[start + i] if len(weights) else 1.0


@kernel
def sort_into_bins(bins: Int64_1D, ends: OutInt64_1D, order: OutInt64_1D) -> None:
    """A stable counting sort. ``ends`` has a zero for bin -1, each bin, and all beyond the last."""
    last = len(ends) - 1
    for i in range(len(bins)):
        ends[np.uint64(max(min(bins[i] + 1, last), 0))] += 1
    start = 0
    for k in range(len(ends)):
        start, ends[k] = start + ends[k], start
    for i in range(len(bins)):
        slot = np.uint64(max(min(bins[i] + 1, last), 0))
        place = ends[slot]
        order[np.uint64(place)], ends[slot] = i, place + 1


@kernel
def locate_among_few(
    edges: Float32_1D, values: Float32_1D, reached: OutInt32_1D, bins: OutInt64_1D
) -> None:
    """Each value's bin, or -1, from the number of edges that it has reached."""
    for start in range(0, len(values), len(reached)):
        block, found = values[start : start + len(reached)], bins[start : start + len(reached)]
        reached[:] = 0
        for edge in edges:
            for i in range(len(block)):
                reached[i] += np.int32(block[i] >= edge)
        for i in range(len(block)):
            found[i] = reached[i] - 1 if reached[i] < len(edges) else -1
