"""Number the block that each galaxy is in, by its position or by its halo, and sum in blocks."""

import numpy as np

from sfhdask.kernels.compiler import (
    Float32_1D,
    Float32_2D,
    Float64_1D,
    Int64_1D,
    OutFloat64_1D,
    OutFloat64_2D,
    OutFloat64_3D,
    OutInt32_1D,
    kernel,
)
from sfhdask.kernels.hashing import split_mix


@kernel
def halve(positions: Float32_1D, cuts: Float32_1D, regions: OutInt32_1D) -> None:
    """Split each region in two at its own cut, and renumber the galaxies in it."""
    for i in range(len(regions)):
        regions[i] = 2 * regions[i] + np.int32(positions[i] >= cuts[np.uint32(regions[i])])


@kernel
def slice_all(positions: Float32_1D, cuts: Float32_1D, regions: OutInt32_1D) -> None:
    """Split every region at all the cuts. With no cut to look up, this vectorises."""
    for start in range(0, len(regions), 2048):
        own, places = regions[start : start + 2048], positions[start : start + 2048]
        for i in range(len(own)):
            own[i] *= np.int32(len(cuts) + 1)
        for cut in cuts:
            for i in range(len(own)):
                own[i] += np.int32(places[i] >= cut)


@kernel
def deal(hosts: Int64_1D, rows: Int64_1D, n_blocks: int, blocks: OutInt32_1D) -> None:
    """Deal halos out at random. A galaxy whose host is unknown goes by its row."""
    for i in range(len(blocks)):
        bits = split_mix(0, hosts[i] if hosts[i] >= 0 else -1 - rows[i]) >> np.uint64(32)
        blocks[i] = np.int32((bits * np.uint64(n_blocks)) >> np.uint64(32))


@kernel
def cell_moments(
    rows: Float32_2D,
    weights: Float64_1D,
    cells: Int64_1D,
    centred: OutFloat64_1D,
    counts: OutFloat64_2D,
    means: OutFloat64_2D,
    scatters: OutFloat64_3D,
) -> None:
    """Each cell's weight and number of finite rows, their mean, and their centred products.

    ``weights`` is empty if each row counts once. Cell -1 is left out.
    """
    width = len(centred)
    for i in range(len(rows)):
        if cells[i] >= 0:
            cell, weight = np.uint64(cells[i]), weights[i] if len(weights) else 1.0
            counts[0, cell] += weight
            counts[1, cell] += 1
            for j in range(width):
                means[cell, j] += weight * rows[i, j]
    for k in range(len(means)):
        for j in range(width if counts[0, k] else 0):
            means[k, j] /= counts[0, k]
    for i in range(len(rows)):
        if cells[i] >= 0:
            cell, weight = np.uint64(cells[i]), weights[i] if len(weights) else 1.0
            for j in range(width):
                centred[j] = rows[i, j] - means[cell, j]
            for j in range(width):
                factor = weight * centred[j]
                for k in range(width):
                    scatters[cell, j, k] += factor * centred[k]
