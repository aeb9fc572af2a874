"""Normalised histories against their approximations.

Per-galaxy arrays hold sixteen galaxies a block: (block, time, lane) for curves, (block, row, lane)
for parameters and (block, lane) for single values. Sums over blocks are kept lane by lane.
"""

from typing import Any

import numpy as np

from sfhdask.kernels.compiler import (
    Float32,
    Float32_1D,
    Float32_2D,
    Float32_3D,
    OutFloat32_2D,
    OutFloat32_3D,
    inline,
    kernel,
)
from sfhdask.kernels.formed import accumulate, load_block
from sfhdask.kernels.simd import LANES, Lanes, load, maximum, registers, splat, store, where
from sfhdask.kernels.simd_math import normal

MODES_AT_ONCE = 12  # enough independent sums to keep the multipliers busy


def in_blocks(*rows: Any) -> np.ndarray:
    """Per-galaxy values as a (block, row, lane) array, padded with NaN."""
    size = len(rows[0])
    table = np.empty((len(rows), -(-size // LANES) * LANES), np.float32)
    table[:, size:] = np.nan
    for padded, row in zip(table, rows, strict=True):
        padded[:size] = row
    return np.ascontiguousarray(table.reshape(len(rows), -1, LANES).swapaxes(0, 1))


@inline
def _add(sums: OutFloat32_2D, row: int, values: Lanes) -> None:
    store(sums, (row, 0), load(sums, (row, 0)) + values)


@kernel
def true_curves(
    sfr: Float32_2D, dt: Float32_1D, curves: OutFloat32_3D, formed: OutFloat32_2D
) -> None:
    for block in range(len(formed)):
        load_block(sfr, block * LANES, curves[block])
        store(formed, (block, 0), accumulate(curves[block], dt))


@kernel
def lognormal_curves(parameters: Float32_3D, log_time: Float32_1D, curves: OutFloat32_3D) -> None:
    """From rows of amplitude, T0 and 1 / tau."""
    for block in range(len(parameters)):
        amplitude = load(parameters, (block, 0, 0))
        centre, slope = load(parameters, (block, 1, 0)), load(parameters, (block, 2, 0))
        for step in range(len(log_time)):
            share, _ = normal((log_time[step] - centre) * slope)
            store(curves, (block, step, 0), amplitude * share)


@kernel
def lognormal_last_rise(parameters: Float32_3D, log_time: Float32_1D, rise: OutFloat32_2D) -> None:
    for block in range(len(parameters)):
        centre, slope = load(parameters, (block, 1, 0)), load(parameters, (block, 2, 0))
        before, end = (log_time[-2] - centre) * slope, (log_time[-1] - centre) * slope
        mirror = where(before > 0, -1, 1)  # only the lower tail has digits to spare
        share = abs(normal(mirror * end)[0] - normal(mirror * before)[0])
        store(rise, (block, 0), load(parameters, (block, 0, 0)) * share)


@kernel
def pca_curves(
    coefficients: Float32_3D, mean: Float32_1D, components: Float32_2D, curves: OutFloat32_3D
) -> None:
    for block in range(len(coefficients)):
        for step in range(len(mean)):
            curve = splat(mean[step])
            for n in range(len(components)):
                curve += load(coefficients, (block, n, 0)) * components[n, step]
            store(curves, (block, step, 0), curve)


@kernel
def sum_residuals(
    true: Float32_3D,
    fitted: Float32_3D,
    weights: Float32_2D,
    centre: Float32_1D,
    sums: OutFloat32_3D,
    d2: OutFloat32_2D,
    D: OutFloat32_2D,
) -> None:
    """Write each galaxy's d2 and D, and add it to ``sums`` if it has a positive weight.

    With x = true - fitted - centre, the sums on (4, time, lane) are of x, of 1 where x > 0, of x^2
    where x > 0, and of x^2 elsewhere.
    """
    offsets, n_above, squares_above, squares_below = sums[0], sums[1], sums[2], sums[3]
    for block in range(len(weights)):
        weight = load(weights, (block, 0))
        is_kept = weight > 0
        squares, largest = splat(0), splat(0)
        for step in range(len(centre)):
            residual = load(true, (block, step, 0)) - load(fitted, (block, step, 0))
            squares += residual * residual
            largest = maximum(abs(residual), largest)
            x = where(is_kept, residual - centre[step], 0)
            weighted = weight * x
            _add(offsets, step, weighted)
            _add(n_above, step, where(x > 0, weight, 0))
            _add(squares_above, step, where(x > 0, weighted * x, 0))
            _add(squares_below, step, where(x > 0, 0, weighted * x))
        store(d2, (block, 0), squares)
        store(D, (block, 0), largest)


@kernel
def count_by_components(
    true: Float32_3D,
    formed: Float32_2D,
    mean: Float32_1D,
    modes: Float32_3D,
    galaxies: Float32_3D,
    floor: Float32,
    counts: OutFloat32_3D,
) -> None:
    """Count the galaxies whose final SFR is low when only the first n modes are kept.

    ``modes`` is on (group, time, mode), in groups of ``MODES_AT_ONCE``. The rows of
    ``galaxies`` are the true final SFR, the highest SFR that is low, the factor from ``formed`` to
    an SFR, and the weight. ``counts`` on (2, n, lane) are of SFRs up to ``floor``, and low ones.
    Modes are taken away from the truth, weakest first, so that keeping all of them is exact.
    """
    quiescent, green = counts[0], counts[1]
    coefficients = registers(MODES_AT_ONCE)
    for block in range(len(formed)):
        sfr, ceiling = load(galaxies, (block, 0, 0)), load(galaxies, (block, 1, 0))
        mass, weight = load(formed, (block, 0)), load(galaxies, (block, 3, 0))
        scale = where(mass > 0, mass, np.nan) * load(galaxies, (block, 2, 0))
        for group in range(len(modes) - 1, -1, -1):
            weights, first = modes[group], group * MODES_AT_ONCE
            for i in range(MODES_AT_ONCE):
                coefficients[i] = splat(0)
            for step in range(len(mean)):
                centred = load(true, (block, step, 0)) - mean[step]
                for i in range(MODES_AT_ONCE):
                    coefficients[i] += centred * weights[step, i]
            for i in range(MODES_AT_ONCE - 1, -1, -1):
                sfr -= scale * coefficients[i] * (weights[-1, i] - weights[-2, i])
                _add(quiescent, first + i, where(sfr <= floor, weight, 0))
                _add(green, first + i, where((sfr > floor) & (sfr < ceiling), weight, 0))
