"""What the relations need from the histories of halos."""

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
    OutFloat64_2D,
    OutUInt8_1D,
    kernel,
)
from sfhdask.kernels.formed import load_block
from sfhdask.kernels.simd import LANES, aligned_zeros, load, splat, store, where

UInt8_2D = Annotated[np.ndarray, types.Array(types.uint8, 2, "C", readonly=True)]


def halo_growth(
    mass: np.ndarray, time: np.ndarray, clock: np.ndarray, when: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The reading of ``clock`` when each halo first had half its final mass, and its mass ``when``.

    Both interpolate linearly between steps, and hold at the first step before it. The first is
    NaN without a positive final mass, and the second after the last step.
    """
    padded = np.zeros((2, len(mass) + LANES), np.float32)
    padded[1, : len(mass)] = when
    steps = time.astype(np.float32), clock.astype(np.float32)
    block = aligned_zeros(len(time), LANES)
    _halo_growth(np.ascontiguousarray(mass, np.float32), *steps, block, *padded)
    return padded[0, : len(mass)], padded[1, : len(mass)]


@kernel
def _halo_growth(
    mass: Float32_2D,
    time: Float32_1D,
    clock: Float32_1D,
    block: OutFloat32_2D,
    half_way: OutFloat32_1D,
    when_then_mass: OutFloat32_1D,
) -> None:
    last = len(time) - 1
    for start in range(0, len(mass), LANES):
        load_block(mass, start, block)
        when = load(when_then_mass, start)
        later = load(block, (last, 0))
        half = where(later > 0, 0.5 * later, np.nan)
        reading, found = splat(np.nan), splat(np.nan)
        for step in range(last, 0, -1):  # backwards, so that the earliest match stands
            earlier = load(block, (step - 1, 0))
            back = (later - half) / (later - earlier) * (clock[step] - clock[step - 1])
            reading = where(later >= half, clock[step] - back, reading)
            ahead = (when - time[step - 1]) * (1 / (time[step] - time[step - 1]))
            found = where(when <= time[step], earlier + ahead * (later - earlier), found)
            later = earlier
        store(half_way, start, where(later >= half, clock[0], reading))
        store(when_then_mass, start, where(when <= time[0], later, found))


def never(flags: np.ndarray) -> np.ndarray:
    """``~flags.any(axis=1)``, which NumPy is slow at for short rows."""
    ever = np.empty(len(flags), np.uint8)
    _ever(np.ascontiguousarray(flags, bool).view(np.uint8), ever)
    return ever == 0


@kernel
def _ever(flags: UInt8_2D, ever: OutUInt8_1D) -> None:
    for galaxy in range(len(flags)):
        seen = np.uint8(0)
        for step in range(flags.shape[1]):
            seen |= flags[galaxy, step]
        ever[galaxy] = seen


def sum_positive(mass: np.ndarray, rows: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    """The weighted sum and number of positive masses at each step, among some rows."""
    sums = np.zeros((2, mass.shape[1]))
    _sum_positive(
        np.ascontiguousarray(mass, np.float32),
        rows,
        np.ones(len(rows)) if weights is None else weights,
        sums,
    )
    return sums


@kernel
def _sum_positive(
    mass: Float32_2D, rows: Int64_1D, weights: Float64_1D, sums: OutFloat64_2D
) -> None:
    total, count = sums[0], sums[1]
    for i in range(len(rows)):
        history, weight = mass[rows[i]], weights[i]
        for step in range(len(history)):
            total[step] += weight * history[step] if history[step] > 0 else 0.0
        for step in range(len(history)):
            count[step] += weight if history[step] > 0 else 0.0
