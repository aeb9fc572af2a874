"""Sums of histories and counts of properties in the fine bins of several parameters at once."""

from typing import Annotated

import numpy as np
from numba import types

from sfhdask.kernels.compiler import (
    Float32_1D,
    Float32_2D,
    Float64_1D,
    Int64_1D,
    OutFloat32_1D,
    OutFloat32_2D,
    OutFloat32_3D,
    OutFloat64_1D,
    OutFloat64_3D,
    kernel,
)
from sfhdask.kernels.components import gather
from sfhdask.kernels.formed import accumulate, load_block
from sfhdask.kernels.simd import LANES, aligned_zeros, store

_Int16_2D = Annotated[np.ndarray, types.Array(types.int16, 2, "C", readonly=True)]


def sum_histories(
    sfr: np.ndarray,
    rows: np.ndarray,
    weights: np.ndarray,
    dt: np.ndarray,
    bins: np.ndarray,
    n_bins: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Weighted sums of [S(t), S(t)^2, 1] on (parameter, bin, column), and each row's rate x dt.

    ``bins`` is on (parameter, row). A galaxy is in no sum where it is -1, and in none at all
    if its history is empty or invalid.
    """
    n_steps = len(dt)
    width = -(-(2 * n_steps + 1) // 8) * 8  # whole cache lines
    sums = aligned_zeros(len(bins), n_bins, width, dtype=np.float64)
    formed = np.empty(len(rows) + LANES, np.float32)
    scratch = aligned_zeros(LANES, n_steps), aligned_zeros(n_steps, LANES)
    terms = aligned_zeros(width, dtype=np.float64)
    _sum_histories(sfr, rows, weights, dt.astype(np.float32), bins, *scratch, terms, formed, sums)
    return sums[..., : 2 * n_steps + 1], formed[: len(rows)]


@kernel
def _sum_histories(
    sfr: Float32_2D,
    rows: Int64_1D,
    weights: Float64_1D,
    dt: Float32_1D,
    bins: _Int16_2D,
    picked: OutFloat32_2D,
    block: OutFloat32_2D,
    terms: OutFloat64_1D,
    formed: OutFloat32_1D,
    sums: OutFloat64_3D,
) -> None:
    n_steps = len(dt)
    for start in range(0, len(rows), LANES):
        gather(sfr, rows, start, picked)
        load_block(picked, 0, block)
        store(formed, start, accumulate(block, dt))
        for lane in range(LANES):
            if not formed[start + lane] > 0:
                continue
            terms[2 * n_steps] = weight = weights[start + lane]
            # S(t) lies in [0, 1], so float64 sums of its squares lose nothing by not being centred.
            for step in range(n_steps):
                share = np.float64(block[step, lane])
                terms[step], terms[n_steps + step] = weight * share, weight * share * share
            for parameter in range(len(bins)):
                own = bins[parameter, start + lane]
                if own >= 0:
                    for column in range(len(terms)):
                        sums[parameter, own, column] += terms[column]


@kernel
def count_properties(
    bins: _Int16_2D, cells: _Int16_2D, weights: Float32_1D, counts: OutFloat32_3D
) -> None:
    """Count each galaxy's (property, row) cells on (parameter, bin, cell).

    A bin or cell of -1 is the last one, which is there to be thrown away.
    """
    for parameter in range(len(bins)):
        for row in range(bins.shape[1]):
            for column in range(len(cells)):
                counts[parameter, bins[parameter, row], cells[column, row]] += weights[row]


@kernel
def last_active_step(
    sfr: Float32_2D, mass: Float32_2D, years: Float32_1D, time: Float32_1D, end: OutFloat32_1D
) -> None:
    """The last time at which sfr x years > mass, unless a bad value comes later: else NaN."""
    for galaxy in range(len(sfr)):
        end[galaxy] = np.nan
        for step in range(len(time) - 1, -1, -1):
            rate, stars = sfr[galaxy, step], mass[galaxy, step]
            if not (0 <= rate < np.inf and 0 <= stars < np.inf):
                break
            if rate * years[step] > stars:
                end[galaxy] = time[step]
                break
