"""Number the block that each galaxy is in, by its position or by its halo."""

import numpy as np

from sfhdask.kernels.compiler import Float32_1D, Int64_1D, OutInt32_1D, kernel
from sfhdask.kernels.hashing import split_mix


@kernel
def halve(positions: Float32_1D, cuts: Float32_1D, regions: OutInt32_1D) -> None:
    """Split each region in two at its own cut, and renumber the galaxies in it."""
    for i in range(len(regions)):
        regions[i] = 2 * regions[i] + np.int32(positions[i] >= cuts[np.uint32(regions[i])])


@kernel
def deal(hosts: Int64_1D, rows: Int64_1D, n_blocks: int, blocks: OutInt32_1D) -> None:
    """Deal halos out at random. A galaxy whose host is unknown goes by its row."""
    for i in range(len(blocks)):
        bits = split_mix(0, hosts[i] if hosts[i] >= 0 else -1 - rows[i]) >> np.uint64(32)
        blocks[i] = np.int32((bits * np.uint64(n_blocks)) >> np.uint64(32))
