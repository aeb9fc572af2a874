"""The double power law as the solver sees it, compiled in.

It has no closed integral, so each trial visits several nodes for every step. Run from a tape,
those would take four times as long.
"""

import numpy as np

from sfhdask.kernels.compiler import inline
from sfhdask.kernels.simd import load, minimum, splat, store, where
from sfhdask.kernels.simd_math import exp, exp2
from sfhdask.kernels.tape import STEP_ROW, WEIGHT_ROW

LOG_TIME_ROW = WEIGHT_ROW + 1

_LOG2_E = 1.4426950408889634
_FAINTEST, _NEGLIGIBLE = 80.0, 25.0  # halvings: of the peak rate, and of the larger power


@inline
def power_law_curves(table: np.ndarray, trial: np.ndarray, curves: np.ndarray) -> None:
    """The integral of 1 / (e^(alpha x) + e^(-beta x)), where x = ln(t / tau).

    Its derivatives follow, in the logarithms of tau, alpha and beta.
    """
    centre, alpha, beta = load(trial, (0, 0)), exp(load(trial, (1, 0))), exp(load(trial, (2, 0)))
    fall, rise = alpha * _LOG2_E, beta * _LOG2_E
    # The rate is split between the two powers, in proportion to their sizes.
    falling, rising, falling_x, rising_x = splat(0), splat(0), splat(0), splat(0)
    n_nodes = table.shape[1]
    for node in range(n_nodes):
        x = table[LOG_TIME_ROW, node] - centre
        is_late, distance = x > 0, abs(x)
        ratio = exp2(-minimum((fall + rise) * distance, _NEGLIGIBLE))
        inverse = exp2(-minimum(where(is_late, fall, rise) * distance, _FAINTEST))
        larger = inverse * table[WEIGHT_ROW, node] / ((1 + ratio) * (1 + ratio))
        smaller = larger * ratio
        of_fall, of_rise = where(is_late, larger, smaller), where(is_late, smaller, larger)
        falling += of_fall
        rising += of_rise
        falling_x += of_fall * x
        rising_x += of_rise * x
        if node + 1 == n_nodes or table[STEP_ROW, node + 1] > table[STEP_ROW, node]:
            step = int(table[STEP_ROW, node])
            store(curves, (0, step, 0), falling + rising)
            store(curves, (1, step, 0), alpha * falling - beta * rising)
            store(curves, (2, step, 0), -alpha * falling_x)
            store(curves, (3, step, 0), beta * rising_x)
