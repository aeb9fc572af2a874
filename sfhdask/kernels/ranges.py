"""How far a lognormal's peak and width can move while it fits nearly as well.

The curve is Phi(a + b u), as in the solver. The fits that are good enough fill a long, bent
region around the best one. At a fixed b they span one interval of a, along which the peak time
and the width both change in one direction. So a walk along b, outwards each way from the best
fit, finds the extremes among the ends of those intervals.
"""

import numpy as np

from sfhdask.kernels.compiler import (
    Float32,
    Float32_1D,
    Float32_2D,
    OutFloat32_2D,
    OutFloat32_3D,
    inline,
    kernel,
)
from sfhdask.kernels.formed import accumulate, load_block
from sfhdask.kernels.simd import LANES, Lanes, load, maximum, minimum, splat, sqrt, store, where
from sfhdask.kernels.simd_math import exp, log, normal
from sfhdask.kernels.solver_lognormal import log_peak_and_width

_STOPS = 14  # on each walk
_CORRECTIONS = 3  # of a, at each stop and at each end of its interval
_ROUNDING = 1e-7  # of the cost
_SLACK = 1.05  # on the rise in cost, for an end to count


@kernel
def near_fits(
    sfr: Float32_2D,
    best: Float32_2D,  # a and b, with room for a whole last block
    steps: Float32_2D,  # dt, u, and the root of each time's weight
    bounds: Float32_1D,  # the least a, and the least and greatest b
    tolerance: Float32,
    blocks: OutFloat32_3D,
    extremes: OutFloat32_2D,  # the least and greatest ln(t_peak / t_final), then ln of the width
) -> None:
    shares, curves = blocks[0], blocks[1:]
    for start in range(0, len(sfr), LANES):
        load_block(sfr, start, shares)
        accumulate(shares, steps[0])
        a, b = load(best, (0, start)), load(best, (1, start))
        peak, width = log_peak_and_width(a, b)
        for row in range(2):
            store(extremes, (row, start), peak)
            store(extremes, (2 + row, start), width)
        for direction in range(-1, 2, 2):
            _walk(a, b, direction, shares, steps, bounds, tolerance, curves, extremes, start)


@inline
def _walk(
    a_best: Lanes,
    b_best: Lanes,
    direction: int,
    shares: np.ndarray,
    steps: np.ndarray,
    bounds: np.ndarray,
    tolerance: float,
    curves: np.ndarray,
    extremes: np.ndarray,
    start: int,
) -> None:
    """Distances are in ln b. ``inside`` is the furthest that fits, ``outside`` the nearest not."""
    least, _, _, drift = _cost(a_best, b_best, shares, steps, curves)
    allowed = tolerance * least + _ROUNDING
    furthest = abs(log(bounds[1 if direction < 0 else 2] / b_best))
    inside, outside, distance = splat(0), splat(np.inf), splat(0)
    a_inside, b_inside = a_best, b_best
    for _ in range(_STOPS):
        b = b_best * exp(direction * distance)
        trial = maximum(a_inside + drift * (b - b_inside), bounds[0])
        a, cost, curvature, new_drift = trial, splat(np.inf), splat(0), drift
        for _ in range(_CORRECTIONS):
            tried, downhill, bend, slope = _cost(trial, b, shares, steps, curves)
            is_better = tried < cost
            a, cost = where(is_better, trial, a), where(is_better, tried, cost)
            curvature = where(is_better, bend, curvature)
            new_drift = where(is_better, slope, new_drift)
            move = minimum(maximum(downhill / bend, -1.5), 1.5)
            trial = where(is_better, maximum(a + move, bounds[0]), (a + trial) * 0.5)

        room = least + allowed - cost
        fits = room > 0
        for side in range(-1, 2, 2):
            reach = minimum(sqrt(maximum(room, 0) / curvature), 1 + b * 0.1)
            for _ in range(_CORRECTIONS):
                end = maximum(a + side * reach, bounds[0])
                rise = _cost(end, b, shares, steps, curves)[0] - cost
                _widen(fits & (cost + rise < least + _SLACK * allowed), end, b, extremes, start)
                reach *= minimum(sqrt(maximum(room, 0) / maximum(rise, 1e-12)), 3)

        a_inside, b_inside = where(fits, a, a_inside), where(fits, b, b_inside)
        drift = where(fits, new_drift, drift)
        inside, outside = where(fits, distance, inside), where(fits, outside, distance)
        # In an ellipse, this would advance by even angles towards its tip.
        share = sqrt(maximum(1 - room / allowed, 1e-8))
        goal = where(fits, share + 0.25 * sqrt(maximum(1 - share * share, 0)), 1)
        distance = minimum(distance * minimum(goal, 0.999) / share, 4 * distance)
        distance = where(distance > 0, minimum(distance, inside + 0.5), 0.01)
        is_between = (distance > inside) & (distance < outside)
        distance = where(is_between, distance, minimum((inside + outside) * 0.5, inside + 0.01))
        distance = minimum(distance, furthest)


@inline
def _widen(counts: Lanes, a: Lanes, b: Lanes, extremes: np.ndarray, start: int) -> None:
    values = log_peak_and_width(a, b)
    for row in range(2):
        value = where(counts, values[row], np.nan)
        store(extremes, (2 * row, start), minimum(value, load(extremes, (2 * row, start))))
        store(extremes, (2 * row + 1, start), maximum(value, load(extremes, (2 * row + 1, start))))


@inline
def _cost(
    a: Lanes, b: Lanes, shares: np.ndarray, steps: np.ndarray, curves: np.ndarray
) -> tuple[Lanes, Lanes, Lanes, Lanes]:
    """The cost at the best amplitude, its Gauss-Newton terms in a, and how the best a follows b."""
    norm, overlap, along_a, along_b = splat(0), splat(0), splat(0), splat(0)
    for time in range(len(shares)):
        cdf, density = normal(a + b * steps[1, time])
        cdf, density = cdf * steps[2, time], density * steps[2, time]
        store(curves, (0, time, 0), cdf)
        store(curves, (1, time, 0), density)
        norm += cdf * cdf
        overlap += cdf * load(shares, (time, 0)) * steps[2, time]
        along_a += cdf * density
        along_b += cdf * density * steps[1, time]
    amplitude, along_a, along_b = overlap / norm, along_a / norm, along_b / norm
    cost, downhill, aa, ab = splat(0), splat(0), splat(0), splat(0)
    for time in range(len(shares)):
        cdf = amplitude * load(curves, (0, time, 0))
        density = amplitude * load(curves, (1, time, 0))
        residual, slope = load(shares, (time, 0)) * steps[2, time] - cdf, density - along_a * cdf
        cost += residual * residual
        downhill += slope * residual
        aa += slope * slope
        ab += slope * (density * steps[1, time] - along_b * cdf)
    aa += 1e-20
    return cost, downhill, aa, -ab / aa
