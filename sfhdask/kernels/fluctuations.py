"""How far ln SFR strays from a galaxy's smooth history.

The smooth history is a parabola in ln t, which is the shape of a lognormal, fitted to ln SFR by
least squares with each step weighted by its width. Unlike a fit of the formed mass, it follows
the faint ends of a history too, and it needs no search.
"""

import numpy as np

from sfhdask.kernels.compiler import (
    Float32_1D,
    Float32_2D,
    OutFloat32_1D,
    OutFloat32_2D,
    OutFloat32_3D,
    inline,
    kernel,
)
from sfhdask.kernels.formed import load_block, running_sum
from sfhdask.kernels.simd import LANES, Lanes, load, splat, store, where
from sfhdask.kernels.simd_math import log

FAINTEST = 1e-3
"""Steps below this share of the galaxy's mean SFR are pauses, whose logarithms would rule."""
FEWEST_STEPS = 6


@inline
def detrend(
    block: np.ndarray, formed: Lanes, dt: np.ndarray, log_time: np.ndarray, weights: np.ndarray
) -> tuple[Lanes, Lanes]:
    """Turn a block of rates into residual x dt, which is 0 in a pause.

    Returns the residuals' variance, NaN with too few steps, and the time that they cover.
    """
    span = 0.0
    for step in range(len(dt)):
        span += dt[step]
    per_mean = span / formed
    count, covered, mean_x, mean_y = splat(0), splat(0), splat(0), splat(0)
    for step in range(len(dt)):
        rate = load(block, (step, 0)) * per_mean
        counts = rate > FAINTEST
        weight, y = where(counts, dt[step], 0), log(where(counts, rate, 1))
        store(weights, (step, 0), weight)
        store(block, (step, 0), y)
        count += where(counts, 1, 0)
        covered += weight
        mean_x += weight * log_time[step]
        mean_y += weight * y
    mean_x, mean_y = mean_x / covered, mean_y / covered

    # Polynomials that are orthogonal over the galaxy's own steps keep float32 accurate.
    xx, xxx, xy = splat(0), splat(0), splat(0)
    for step in range(len(dt)):
        x = log_time[step] - mean_x
        weighted = load(weights, (step, 0)) * x
        xx += weighted * x
        xxx += weighted * x * x
        xy += weighted * (load(block, (step, 0)) - mean_y)
    slope, skew, spread = xy / xx, xxx / xx, xx / covered
    qq, qy = splat(0), splat(0)
    for step in range(len(dt)):
        x = log_time[step] - mean_x
        q, y = x * (x - skew) - spread, load(block, (step, 0)) - mean_y - slope * x
        store(block, (step, 0), y)
        weighted = load(weights, (step, 0)) * q
        qq += weighted * q
        qy += weighted * y
    curvature, squares = qy / qq, splat(0)
    for step in range(len(dt)):
        x = log_time[step] - mean_x
        residual = load(block, (step, 0)) - curvature * (x * (x - skew) - spread)
        weighted = load(weights, (step, 0)) * residual
        store(block, (step, 0), weighted)
        squares += weighted * residual
    variance = squares / covered * count / (count - 3)
    return where(count >= FEWEST_STEPS, variance, np.nan), covered


@kernel
def periodograms(
    sfr: Float32_2D,
    dt: Float32_1D,
    log_time: Float32_1D,
    cosines: Float32_2D,
    sines: Float32_2D,
    blocks: OutFloat32_3D,
    power: OutFloat32_2D,
    covered: OutFloat32_1D,
) -> None:
    """The squared Fourier transform of the residuals, on (frequency, galaxy).

    It and the time that the residuals cover are 0 for a galaxy that has none.
    """
    block, work = blocks[0], blocks[1]
    for start in range(0, len(sfr), LANES):
        load_block(sfr, start, block)
        variance, time = detrend(block, running_sum(block, dt, work), dt, log_time, work)
        store(covered, start, where(variance >= 0, time, 0))
        for frequency in range(len(cosines)):
            real, imaginary = splat(0), splat(0)
            for step in range(len(dt)):
                real += load(block, (step, 0)) * cosines[frequency, step]
                imaginary += load(block, (step, 0)) * sines[frequency, step]
            squared = real * real + imaginary * imaginary
            store(power, (frequency, start), where(variance >= 0, squared, 0))
