"""S(t), the share of its final mass that a galaxy has formed by each time.

Kernels work on blocks: (time, lane) float32 arrays that hold sixteen galaxies side by side.
"""

import numpy as np

from sfhdask.kernels.compiler import (
    Float32_1D,
    Float32_2D,
    Float64_2D,
    OutFloat32_1D,
    OutFloat32_2D,
    OutFloat64_1D,
    inline,
    kernel,
)
from sfhdask.kernels.simd import (
    LANES,
    Lanes,
    interleave,
    load,
    minimum,
    registers,
    splat,
    store,
    where,
)


@inline
def load_block(values: np.ndarray, start: int, block: np.ndarray) -> None:
    """Copy sixteen rows of (galaxy, time) values into a block. Rows past the end are zero."""
    n_galaxies, n_steps = values.shape
    if n_steps < LANES or start + LANES > n_galaxies:
        for lane in range(LANES):
            for step in range(n_steps):
                block[step, lane] = values[start + lane, step] if start + lane < n_galaxies else 0
        return
    tile, shuffled = registers(LANES), registers(LANES)
    for corner in range(0, n_steps, LANES):
        first = min(corner, n_steps - LANES)  # the last tile may overlap the one before
        for lane in range(LANES):
            tile[lane] = load(values, (start + lane, first))
        for _ in range(2):  # four perfect shuffles transpose a 16 x 16 tile
            for i in range(LANES // 2):
                shuffled[2 * i], shuffled[2 * i + 1] = interleave(tile[i], tile[i + LANES // 2])
            for i in range(LANES // 2):
                tile[2 * i], tile[2 * i + 1] = interleave(shuffled[i], shuffled[i + LANES // 2])
        for step in range(LANES):
            store(block, (first + step, 0), tile[step])


@inline
def running_sum(block: np.ndarray, dt: np.ndarray, so_far: np.ndarray) -> Lanes:
    """Fill ``so_far`` with the running sums of rate x dt, and return the last.

    That is 0 for a galaxy without star formation, and NaN for one with a negative or
    non-finite rate.
    """
    formed, lowest = splat(0), splat(0)
    for step in range(len(dt)):
        rate = load(block, (step, 0))
        lowest = minimum(rate, lowest)
        formed += rate * dt[step]
        store(so_far, (step, 0), formed)
    return where((lowest >= 0) & (formed < np.inf), formed, np.nan)


@inline
def accumulate(block: np.ndarray, dt: np.ndarray) -> Lanes:
    """Turn a block of rates into S(t), and return ``running_sum``: S(t) is 0 unless that is > 0."""
    formed = running_sum(block, dt, block)
    for step in range(len(dt)):
        store(block, (step, 0), where(formed > 0, load(block, (step, 0)) / formed, 0))
    return formed


def as_float32(values: np.ndarray) -> tuple[np.ndarray, np.ndarray | float]:
    """(galaxy, time) values as kernels take them, and the factor taken out of each row.

    Wider types are scaled row by row, so that any units fit within the range of float32.
    """
    if values.dtype == np.float32:
        return np.ascontiguousarray(values), 1.0
    scaled, factor = np.empty(values.shape, np.float32), np.empty(len(values))
    _scale_rows(np.ascontiguousarray(values, np.float64), scaled, factor)
    return scaled, factor


@kernel
def _scale_rows(values: Float64_2D, scaled: OutFloat32_2D, factor: OutFloat64_1D) -> None:
    for galaxy in range(len(values)):
        size = 0.0
        for step in range(values.shape[1]):
            size += abs(values[galaxy, step])
        factor[galaxy] = 1.0 if size == 0 or 1e-20 < size < 1e20 else size
        inverse = 1 / factor[galaxy]
        for step in range(values.shape[1]):
            scaled[galaxy, step] = values[galaxy, step] * inverse


def formed_share(sfr: np.ndarray, dt: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """S(t) on (galaxy, time) in float32, and each galaxy's sum of rate x dt.

    S(t) is NaN for a galaxy whose sum is 0 (no star formation) or NaN (invalid rates).
    """
    rates, factor = as_float32(sfr)
    share = np.empty(rates.shape, np.float32)
    formed = np.empty(len(rates) + LANES, np.float32)
    _formed_share(
        rates, dt.astype(np.float32), np.empty((len(dt), LANES), np.float32), share, formed
    )
    return share, formed[: len(rates)].astype(np.float64) * factor


@kernel
def _formed_share(
    sfr: Float32_2D,
    dt: Float32_1D,
    block: OutFloat32_2D,
    share: OutFloat32_2D,
    formed: OutFloat32_1D,
) -> None:
    for start in range(0, len(sfr), LANES):
        load_block(sfr, start, block)
        store(formed, start, accumulate(block, dt))
        for galaxy in range(start, min(start + LANES, len(sfr))):
            for step in range(len(dt)):
                share[galaxy, step] = block[step, galaxy - start] if formed[galaxy] > 0 else np.nan
