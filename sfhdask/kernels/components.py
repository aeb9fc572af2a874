"""Moments and projections of normalised histories, straight from the stored values."""

from collections.abc import Sequence

import numpy as np

from sfhdask.kernels.compiler import (
    Float32_1D,
    Float32_2D,
    Int64_1D,
    OutFloat32_2D,
    OutFloat64_1D,
    OutFloat64_2D,
    inline,
    kernel,
)
from sfhdask.kernels.formed import accumulate, as_float32, load_block
from sfhdask.kernels.prefetch import prefetch
from sfhdask.kernels.simd import (
    LANES,
    Lanes,
    aligned_zeros,
    load,
    maximum,
    registers,
    splat,
    sqrt,
    store,
    total,
    where,
)

# How a row is normalised.
CUMULATIVE = 0  # the running sum of value x dt, over its last value
RATE = 1  # the value, over the sum of value x dt
MASS = 2  # the value, over the last value
PEAK_MASS = 3  # the value, over the largest value

_TILE = 1024  # galaxies whose products are summed in float32: 64 in each lane
_AHEAD = 32  # rows asked of memory before they are needed
_SIDE = 4  # components projected on at once
_DOWN, _ACROSS = 2, 3  # steps multiplied at once: AVX2 has registers for no more sums
_PATCH = _DOWN * _ACROSS


@inline
def gather(values: np.ndarray, rows: np.ndarray, start: int, picked: np.ndarray) -> None:
    """Copy the sixteen rows listed from ``start``. Those past the end of the list are zero."""
    n_steps = values.shape[1]
    for lane in range(LANES):
        if start + lane >= len(rows):
            for step in range(n_steps):
                picked[lane, step] = 0
        elif n_steps < LANES:
            for step in range(n_steps):
                picked[lane, step] = values[rows[start + lane], step]
        else:
            row, later = rows[start + lane], rows[min(start + lane + _AHEAD, len(rows) - 1)]
            for corner in range(0, n_steps, LANES):
                step = min(corner, n_steps - LANES)
                store(picked, (lane, step), load(values, (row, step)))
                prefetch(values, later * n_steps + step)
            prefetch(values, (later + 1) * n_steps - 1)  # a row seldom starts on a cache line


@inline
def normalise(values: np.ndarray, start: int, dt: np.ndarray, how: int, block: np.ndarray) -> Lanes:
    """Fill a block with sixteen normalised rows, and return what each was divided by.

    That is 0 for an empty history and NaN for an invalid one. Both are left as zeros.
    """
    divisor = splat(0)
    for reload in range(2):  # a loop, so that load_block is compiled once
        load_block(values, start, block)
        if not reload:
            divisor = accumulate(block, dt)
        if how == CUMULATIVE:
            return divisor
    if how == MASS:
        last = load(block, (len(dt) - 1, 0))
        # A final mass that is next to nothing is none: the ratios' squares would overflow.
        divisor = where(last * 1e12 > divisor, last, divisor * 0)
    if how == PEAK_MASS:
        peak = splat(0)
        for step in range(len(dt)):
            peak = maximum(load(block, (step, 0)), peak)
        divisor = where(divisor > 0, peak, divisor)
    for step in range(len(dt)):
        store(block, (step, 0), where(divisor > 0, load(block, (step, 0)) / divisor, 0))
    return divisor


def history_moments(
    values: np.ndarray,
    rows: np.ndarray,
    weights: np.ndarray | None,
    groups: Sequence[np.ndarray | slice],
    dt: np.ndarray,
    how: int,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each group among some rows of float32 values: its counts, mean and centred products.

    The counts are the weights of the usable, empty and invalid rows, and the number of usable ones.
    """
    n_steps, size, dt = len(dt), len(groups), dt.astype(np.float32)
    counts, mean = np.zeros((size, 4)), np.zeros((size, n_steps))
    scatter = np.zeros((size, n_steps, n_steps))
    # Rows of the tile are one vector too long, or they would all compete for the same cache sets.
    tile = aligned_zeros(n_steps + _ACROSS, min(_TILE, -(-len(rows) // LANES) * LANES) + LANES)
    picked, block = aligned_zeros(LANES, n_steps), aligned_zeros(n_steps, LANES)
    scratch = picked, block, tile, aligned_zeros(2, _TILE), np.zeros(n_steps)
    in_lanes = np.zeros(0 if weights is None else len(rows) + LANES, np.float32)
    for group, *found in zip(groups, counts, mean, scatter, strict=True):
        if len(own := rows[group]):
            if weights is not None:
                in_lanes[: len(own)], in_lanes[len(own) : len(own) + LANES] = weights[group], 0
            _history_moments(values, own, in_lanes, dt, how, *scratch, *found)
    return counts, mean, scatter


@kernel
def _history_moments(
    values: Float32_2D,
    rows: Int64_1D,
    weights: Float32_1D,
    dt: Float32_1D,
    how: int,
    picked: OutFloat32_2D,
    block: OutFloat32_2D,
    tile: OutFloat32_2D,
    usable: OutFloat32_2D,
    shift: OutFloat64_1D,
    counts: OutFloat64_1D,
    mean: OutFloat64_1D,
    scatter: OutFloat64_2D,
) -> None:
    """``weights`` is empty if each row counts once. ``usable`` takes weights and their roots."""
    for first in range(0, len(rows), _TILE):
        width = min(_TILE, len(rows) - first)
        n_usable = n_empty = n_invalid = n_rows = splat(0)
        for at in range(0, width, LANES):
            gather(values, rows, first + at, picked)
            divisor = normalise(picked, 0, dt, how, block)
            weight = load(weights, first + at) if len(weights) else splat(1)
            store(usable, (0, at), where(divisor > 0, weight, 0))
            store(usable, (1, at), where(divisor > 0, sqrt(weight), 0))
            n_usable += where(divisor > 0, weight, 0)
            n_empty += where((divisor >= 0) & (divisor <= 0), weight, 0)
            n_invalid += where(divisor >= 0, 0, weight)
            n_rows += where(divisor > 0, 1, 0)
            for step in range(len(dt)):
                store(tile, (step, at), load(block, (step, 0)))
        count = float(total(n_usable))
        counts[1] += total(n_empty) - (0 if len(weights) else -width % LANES)  # less the padding
        counts[2] += total(n_invalid)
        counts[3] += total(n_rows)
        if count == 0:
            continue
        # The tile joins those before it as two sets of moments do, in float64.
        share = count / (counts[0] + count)
        for step in range(len(dt)):
            shift[step] = _centre(tile, step, usable, width, count) - mean[step]
            mean[step] += shift[step] * share
        _add_products(tile, width, shift, counts[0] * share, scatter)
        counts[0] += count
    for i in range(len(dt)):
        for j in range(i):
            scatter[i, j] = scatter[j, i]


@inline
def _centre(tile: np.ndarray, step: int, usable: np.ndarray, width: int, count: float) -> float:
    """Subtract one step's weighted mean, scale by the roots of the weights, and return the mean."""
    sums = splat(0)
    for at in range(0, width, LANES):
        sums += load(tile, (step, at)) * load(usable, (0, at))
    centre = np.float32(total(sums) / count)
    remainder = splat(0)
    for at in range(0, width, LANES):
        centred = load(tile, (step, at)) - centre
        store(tile, (step, at), centred * load(usable, (1, at)))
        remainder += centred * load(usable, (0, at))
    return float(centre) + total(remainder) / count


@inline
def _add_products(
    tile: np.ndarray, width: int, shift: np.ndarray, weight: float, scatter: np.ndarray
) -> None:
    """Add tile x tile' and weight x shift x shift' to the upper triangle of ``scatter``."""
    sums, n_steps = registers(_PATCH), len(shift)
    for left in range(0, n_steps, _ACROSS):
        for top in range(0, min(left + _ACROSS, n_steps), _DOWN):
            for k in range(_PATCH):
                sums[k] = splat(0)
            for at in range(0, width, LANES):
                for i in range(_DOWN):
                    for j in range(_ACROSS):
                        product = load(tile, (top + i, at)) * load(tile, (left + j, at))
                        sums[i * _ACROSS + j] += product
            for i in range(_DOWN):
                for j in range(_ACROSS):
                    if top + i <= left + j < n_steps:
                        between = weight * shift[top + i] * shift[left + j]
                        scatter[top + i, left + j] += total(sums[i * _ACROSS + j]) + between


def project(
    values: np.ndarray, dt: np.ndarray, how: int, mean: np.ndarray, components: np.ndarray
) -> np.ndarray:
    """Each row's coefficients on (galaxy, component): NaN for an empty or invalid history."""
    padded = np.zeros((-(-len(components) // _SIDE) * _SIDE, len(dt)), np.float32)
    padded[: len(components)] = components
    coefficients = np.empty((len(values), len(components)), np.float32)
    scratch = aligned_zeros(len(dt), LANES), aligned_zeros(len(padded), LANES)
    vectors = dt.astype(np.float32), mean.astype(np.float32), padded
    _project(as_float32(values)[0], how, *vectors, *scratch, coefficients)
    return coefficients


@kernel
def _project(
    values: Float32_2D,
    how: int,
    dt: Float32_1D,
    mean: Float32_1D,
    components: Float32_2D,
    block: OutFloat32_2D,
    found: OutFloat32_2D,
    coefficients: OutFloat32_2D,
) -> None:
    sums = registers(_SIDE)
    for start in range(0, len(values), LANES):
        for element in range((start + _AHEAD) * len(dt), (start + _AHEAD + LANES) * len(dt), LANES):
            prefetch(values, element)
        zero_or_nan = where(normalise(values, start, dt, how, block) > 0, 0, np.nan)
        for first in range(0, len(components), _SIDE):
            for i in range(_SIDE):
                sums[i] = zero_or_nan
            for step in range(len(dt)):
                centred = load(block, (step, 0)) - mean[step]
                for i in range(_SIDE):
                    sums[i] += centred * components[first + i, step]
            for i in range(_SIDE):
                store(found, (first + i, 0), sums[i])
        for component in range(coefficients.shape[1]):
            for lane in range(min(LANES, len(values) - start)):
                coefficients[start + lane, component] = found[component, lane]
