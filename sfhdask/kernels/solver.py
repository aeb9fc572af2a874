"""Bounded Levenberg-Marquardt fits of one curve shape to many histories.

The amplitude is linear, so it is solved exactly at each trial and only the shape is searched.
Sixteen fits advance side by side, and a lane takes the next fit as soon as its own ends.
"""

import functools
from typing import Any

import numpy as np

from sfhdask.kernels.compiler import (
    Float32_2D,
    Float32_3D,
    Int32_1D,
    Int32_2D,
    OutFloat32_1D,
    OutFloat32_2D,
    OutFloat32_3D,
    OutInt32_1D,
    inline,
    kernel,
    unrolled,
)
from sfhdask.kernels.simd import (
    LANES,
    Lanes,
    Mask,
    bits,
    load,
    lowest_bit,
    maximum,
    registers,
    splat,
    sqrt,
    store,
    where,
)
from sfhdask.kernels.solver_lognormal import apply_prior, follow_valley, lognormal_curves
from sfhdask.kernels.solver_power_law import power_law_curves
from sfhdask.kernels.solver_step import (
    MATRIX_SIZE,
    MAX_PARAMETERS,
    choose_step,
    correct_curvature,
    take_step,
)
from sfhdask.kernels.tape import SMALLEST_CURVE, run_tape

MAX_TRIALS = 200
TAPE, LOGNORMAL, POWER_LAW = range(3)

# Rows of the fits, which their parameters follow. On entry COST is an earlier fit's, or infinite.
COST, AMPLITUDE, D2, LARGEST, TRIALS, PARAMETERS = range(6)

_TOLERANCE = 3e-6  # on the relative drop in cost that one more step would bring
_LOSER_TOLERANCE = 1e-3  # the same, for a retry that is not on course to beat the earlier fit
_EXACT = 1e-7  # a cost that counts as a perfect fit
_SLOW_GAIN = 0.02
_FIRST_DAMPING = 1e-5
_LEAST_DAMPING = 1e-6  # any less is lost in float32


@functools.cache
def solver(shape: int) -> kernel:
    """The solver for any tape, or for a shape that is compiled in and whose loops unroll."""
    is_lognormal, is_power_law = shape == LOGNORMAL, shape == POWER_LAW

    @kernel
    def solve(
        has_prior: bool,
        is_weighted: bool,
        root_weight: Float32_2D,  # and in a second row, its inverse
        bounds: Float32_2D,
        tape: Int32_2D,
        n_fixed: int,
        table: Float32_2D,
        shares: Float32_3D,
        galaxies: Int32_1D,
        fits: OutFloat32_2D,
        fitted: OutFloat32_3D,  # receives each fit's last curve, unless it is empty
        slots: OutFloat32_1D,  # this and the rest are working memory, with lanes last
        curves: OutFloat32_3D,
        target: OutFloat32_2D,
        trial: OutFloat32_2D,
        best: OutFloat32_2D,
        fit_in_lane: OutInt32_1D,
    ) -> None:
        n = 2 if is_lognormal else 3 if is_power_law else bounds.shape[1]
        gradient, hessian = registers(MAX_PARAMETERS), registers(MATRIX_SIZE)
        new_gradient, new_hessian = registers(MAX_PARAMETERS), registers(MATRIX_SIZE)
        step = registers(MAX_PARAMETERS)
        position, to_beat = best[PARAMETERS:], best[PARAMETERS + n]
        damping, promised = splat(0), splat(0)
        ended, busy, next_fit = 2**LANES - 1, 0, 0
        while True:
            while ended:
                lane = lowest_bit(ended)
                ended &= ended - 1
                if busy >> lane & 1:
                    fit = fit_in_lane[lane]
                    for row in range(PARAMETERS + n):
                        fits[row, fit] = best[row, lane]
                    if len(fitted):
                        _copy_column(curves, lane, fitted, fit, len(target))
                busy &= ~(1 << lane)
                if next_fit < len(galaxies):
                    busy |= 1 << lane
                    fit_in_lane[lane] = next_fit
                    _copy_column(shares, np.int64(galaxies[next_fit]), target, lane, len(target))
                    for i in range(n):
                        trial[i, lane] = fits[PARAMETERS + i, next_fit]
                    best[TRIALS, lane], to_beat[lane] = 0, fits[COST, next_fit]
                    next_fit += 1
            if not busy:
                return

            if is_lognormal:
                scale = splat(1)
                lognormal_curves(table, bounds, trial, curves)
            else:
                if is_power_law:
                    power_law_curves(table, trial, curves)
                else:
                    run_tape(tape, n_fixed, table, trial, slots, curves)
                final = load(curves, (0, len(target) - 1, 0))
                scale = where(final > SMALLEST_CURVE, 1 / final, np.nan)
            if is_weighted or not is_lognormal:
                _rescale(scale, root_weight, curves)
            cost, amplitude, largest = _linearise(n, curves, target, new_gradient, new_hessian)
            d2 = cost
            if is_weighted:
                d2, largest = _unweighted_errors(amplitude, curves, target, root_weight)
            if is_lognormal and has_prior:
                cost = apply_prior(trial, bounds, cost, new_gradient, new_hessian)

            trials = load(best, (TRIALS, 0))
            store(best, (TRIALS, 0), trials + 1)
            is_first = trials == 0
            gained = where(is_first, np.inf, load(best, (COST, 0)) - cost)
            accepted = gained > 0
            # Slow progress means large residuals, whose curvature Gauss-Newton leaves out.
            correct_curvature(
                n, gained < _SLOW_GAIN * cost, step, gradient, new_gradient, new_hessian
            )
            cost = _keep(accepted, cost, best, COST)
            _keep(accepted, amplitude * scale, best, AMPLITUDE)
            _keep(accepted, d2, best, D2)
            _keep(accepted, largest, best, LARGEST)
            for i in range(n):
                _keep(accepted, load(trial, (i, 0)), position, i)
                gradient[i] = where(accepted, new_gradient[i], gradient[i])
                for j in range(i + 1):
                    hessian[n * i + j] = where(accepted, new_hessian[n * i + j], hessian[n * i + j])

            change = where(gained > 0.5 * promised, 0.1, where(gained > 0.2 * promised, 1, 4))
            damping = where(accepted, damping * change, maximum(damping * 10, 1e-3))
            damping = where(is_first, _FIRST_DAMPING, maximum(damping, _LEAST_DAMPING))
            within_reach = choose_step(n, gradient, hessian, damping, position, bounds, step)
            promised = take_step(n, gradient, hessian, step, position, bounds, trial)
            if is_lognormal:
                follow_valley(position, bounds, trial)

            is_losing = cost - within_reach > load(to_beat, 0) * (1 - _LOSER_TOLERANCE)
            rounding = 2e-7 * sqrt(cost) + 1e-12
            negligible = where(is_losing, _LOSER_TOLERANCE, _TOLERANCE) * cost + rounding
            # Damping hides what lies along a flat valley, so go on while damped steps succeed.
            settled = ~(within_reach > negligible) & ((damping < 2 * _LEAST_DAMPING) | ~accepted)
            # A curve that only tends to a perfect fit would approach it for ever.
            settled |= (cost < _EXACT) & (trials > 10)
            ended = bits(settled | (trials + 1 >= MAX_TRIALS)) & busy

    return solve


@inline
def _copy_column(source: np.ndarray, i: Any, destination: np.ndarray, j: int, n_steps: int) -> None:
    """Copy galaxy i of some (time, lane) blocks to galaxy j of others."""
    start = i // LANES * n_steps * LANES + i % LANES
    new_start = j // LANES * n_steps * LANES + j % LANES
    for time in range(n_steps):
        destination.flat[new_start + time * LANES] = source.flat[start + time * LANES]


@inline
def _rescale(scale: Lanes, root_weight: np.ndarray, curves: np.ndarray) -> None:
    for time in range(curves.shape[1]):
        factor = scale * root_weight[0, time]
        for i in range(len(curves)):
            store(curves, (i, time, 0), load(curves, (i, time, 0)) * factor)


@unrolled
def _linearise(
    n: int, curves: np.ndarray, target: np.ndarray, gradient: Any, hessian: Any
) -> tuple[Lanes, Lanes, Lanes]:
    """Return the cost, amplitude and largest residual, and form the Gauss-Newton equations.

    Residuals and projected derivatives are formed before they are multiplied. Expanding the
    products instead would save a pass, and lose a good fit's cost to cancellation.
    """
    along, slope = registers(MAX_PARAMETERS), registers(MAX_PARAMETERS)
    downhill, products = registers(MAX_PARAMETERS), registers(MATRIX_SIZE)
    norm, overlap = splat(0), splat(0)
    for time in range(len(target)):
        curve = load(curves, (0, time, 0))
        norm += curve * curve
        overlap += curve * load(target, (time, 0))
        for i in range(n):
            along[i] += curve * load(curves, (i + 1, time, 0))
    amplitude = overlap / norm
    for i in range(n):
        along[i] /= norm

    cost, largest = splat(0), splat(0)
    for time in range(len(target)):
        curve = load(curves, (0, time, 0))
        residual = load(target, (time, 0)) - amplitude * curve
        cost += residual * residual
        largest = maximum(abs(residual), largest)
        for i in range(n):
            slope[i] = load(curves, (i + 1, time, 0)) - along[i] * curve
            downhill[i] += slope[i] * residual
            for j in range(i + 1):
                products[n * i + j] += slope[i] * slope[j]
    for i in range(n):
        gradient[i] = downhill[i] * amplitude
        for j in range(i + 1):
            hessian[n * i + j] = products[n * i + j] * amplitude * amplitude
    return cost, amplitude, largest


@inline
def _unweighted_errors(
    amplitude: Lanes, curves: np.ndarray, target: np.ndarray, root_weight: np.ndarray
) -> tuple[Lanes, Lanes]:
    d2, largest = splat(0), splat(0)
    for time in range(len(target)):
        residual = load(target, (time, 0)) - amplitude * load(curves, (0, time, 0))
        residual *= root_weight[1, time]
        d2 += residual * residual
        largest = maximum(abs(residual), largest)
    return d2, largest


@inline
def _keep(accepted: Mask, value: Lanes, rows: np.ndarray, row: int) -> Lanes:
    kept = where(accepted, value, load(rows, (row, 0)))
    store(rows, (row, 0), kept)
    return kept
