"""The EM loop, as a state that advances each time it is given sufficient statistics.

So one loop serves rows in memory, where a kernel runs it to the end, and rows summed across a
cluster, and its state can be saved at any step. Every third step is a SQUAREM leap (Varadhan and
Roland 2008), which is kept only if it raises the likelihood.

A run's state is a few mixtures (see ``mixture_sums``) and a row of progress.
"""

import functools
import math
from typing import Annotated

import numpy as np
from numba import types

from sfhdask.kernels.compiler import (
    Float32_2D,
    Float64_1D,
    OutFloat32_3D,
    OutFloat64_1D,
    OutFloat64_2D,
    OutFloat64_3D,
    inline,
    kernel,
)
from sfhdask.kernels.mixture_sums import factorise, invert, sum_rows
from sfhdask.kernels.simd import registers

OutFloat64_4D = Annotated[np.ndarray, types.float64[:, :, :, ::1]]
OutFloat64_5D = Annotated[np.ndarray, types.float64[:, :, :, :, ::1]]

# A run's mixtures: the one whose sums are wanted, the two before it, and the last M step.
CURRENT, _PREVIOUS, _EARLIER, _STEPPED, N_MIXTURES = range(5)
# Its progress, all zero at the start. Likelihoods are per unit weight.
OUTCOME, STEPS, LIKELIHOOD, _PHASE, _CYCLE_LIKELIHOOD, _LAST_GAIN, _REACH, N_PROGRESS = range(8)
RUNNING, CONVERGED, OUT_OF_STEPS, COLLAPSED = range(4)
_FIRST_STEP, _SECOND_STEP, _LEAP = range(3)
_LEAP_WORTH = 16  # on a flat ridge, a leap (an extrapolation) multiplies the gain by about this
# The rule that it follows. The rest of that array is the ridge added to each variance.
_TOLERANCE, _MOST_STEPS, _ACCELERATE, _LEAST_WEIGHT = range(4)


@kernel
def advance(
    mixtures: OutFloat64_4D,
    progress: OutFloat64_1D,
    rule: Float64_1D,
    factors: OutFloat64_3D,
    sums: OutFloat64_3D,
    likelihood: float,
) -> None:
    """Move a run on, given the sums and log-likelihood of its current mixture."""
    factorise(mixtures[CURRENT], factors)
    _advance(mixtures, progress, rule, factors, sums, likelihood)


@functools.cache
def runs_kernel(size: int) -> kernel:
    """Take each of several runs to its end, on rows of ``size - 1`` properties in memory.

    The sums that it leaves are those of the last run's final mixture.
    """
    axes, n_held = (0,) * size, size * (size + 1)

    def finish_runs(
        rows: Float32_2D,
        mixtures: OutFloat64_5D,
        progress: OutFloat64_2D,
        rule: Float64_1D,
        factors: OutFloat64_3D,
        inverses: OutFloat64_3D,
        sums: OutFloat64_3D,
        work: OutFloat32_3D,
    ) -> None:
        held = registers(n_held)
        for run in range(len(progress)):
            current = mixtures[run, CURRENT]
            factorise(current, factors)
            while progress[run, OUTCOME] == RUNNING:
                invert(current, factors, inverses)
                likelihood = sum_rows(rows, inverses, sums, work, axes, held)
                _advance(mixtures[run], progress[run], rule, factors, sums, likelihood)

    return kernel(finish_runs)


# Named so that they are compiled ahead: for the default mixtures, and for the default model.
FIVE_PROPERTIES, EIGHT_PROPERTIES = runs_kernel(6), runs_kernel(9)


@inline
def _advance(
    mixtures: np.ndarray,
    progress: np.ndarray,
    rule: np.ndarray,
    factors: np.ndarray,
    sums: np.ndarray,
    likelihood: float,
) -> None:
    """``factors`` are those of the current mixture, before and after. ``sums`` are used up."""
    weight, lightest = 0.0, math.inf
    for k in range(len(sums)):
        weight += sums[k, 0, 0]
        lightest = min(lightest, sums[k, 0, 0])
    likelihood /= weight
    is_sound = lightest >= rule[_LEAST_WEIGHT] * weight and likelihood > -math.inf
    phase, steps = progress[_PHASE], progress[STEPS]

    if phase != _LEAP:
        progress[LIKELIHOOD] = likelihood
        gain = likelihood - progress[_CYCLE_LIKELIHOOD]
        if not rule[_ACCELERATE]:  # plain EM loses likelihood only to rounding, so that ends it
            gain = abs(gain)
        # If the extrapolation was rejected the gain is small, so the last cycle's counts too.
        gain += min(progress[_LAST_GAIN], _LEAP_WORTH * gain) if progress[_LAST_GAIN] else 0
        if not is_sound:
            progress[OUTCOME] = COLLAPSED
        elif phase == _FIRST_STEP and steps > 0 and gain < rule[_TOLERANCE]:
            progress[OUTCOME] = CONVERGED
        elif steps >= rule[_MOST_STEPS]:
            progress[OUTCOME] = OUT_OF_STEPS
        if progress[OUTCOME] != RUNNING:
            return

    if phase == _LEAP and not (is_sound and likelihood >= progress[LIKELIHOOD]):
        progress[_REACH] /= 4  # extrapolate less far, and go back to the last plain step
    else:
        _maximise(sums, weight, factors, rule, mixtures[_STEPPED])
        if phase == _LEAP:
            progress[_LAST_GAIN] = 0
    if phase == _FIRST_STEP:
        if steps > 0 and rule[_ACCELERATE]:
            progress[_LAST_GAIN] = likelihood - progress[_CYCLE_LIKELIHOOD]
        progress[_CYCLE_LIKELIHOOD] = likelihood

    # A run always ends on an M step, since an extrapolation does not keep the rows' moments.
    leaps = phase == _SECOND_STEP and steps + 2 <= rule[_MOST_STEPS]
    _move(mixtures, progress, factors, leaps)
    goes_on = phase == _FIRST_STEP and rule[_ACCELERATE] > 0
    progress[_PHASE] = _LEAP if leaps else _SECOND_STEP if goes_on else _FIRST_STEP
    progress[STEPS] = steps + 1


@inline
def _maximise(
    sums: np.ndarray,
    weight: float,
    factors: np.ndarray,
    rule: np.ndarray,
    mixture: np.ndarray,
) -> None:
    """The M step: a component's raw moments are F S F^T, for its factor F and its sums S."""
    size = sums.shape[1]
    for k in range(len(sums)):
        scale = 1 / sums[k, 0, 0]
        mixture[k, 0, 0] = sums[k, 0, 0] / weight
        for i in range(size):
            for j in range(i):
                sums[k, j, i] = sums[k, i, j]
        for i in range(size - 1, 0, -1):  # F S in place, from the bottom since F is triangular
            for j in range(size):
                product = 0.0
                for m in range(i + 1):
                    product += factors[k, i, m] * sums[k, m, j]
                sums[k, i, j] = product
        for i in range(1, size):
            mixture[k, i, 0] = sums[k, i, 0] * scale
            for j in range(1, i + 1):
                product = 0.0
                for m in range(j + 1):
                    product += sums[k, i, m] * factors[k, j, m]
                mixture[k, i, j] = product * scale - mixture[k, i, 0] * mixture[k, j, 0]
            mixture[k, i, i] += rule[_LEAST_WEIGHT + i]


@inline
def _move(mixtures: np.ndarray, progress: np.ndarray, factors: np.ndarray, leaps: bool) -> None:
    """Go to the plain step, or leap beyond it along the parabola through the last three."""
    flat = mixtures.reshape(N_MIXTURES, factors.size)
    speed = bend = 0.0
    for i in range(factors.size):
        flat[_EARLIER, i], flat[_PREVIOUS, i] = flat[_PREVIOUS, i], flat[CURRENT, i]
        speed += (flat[_PREVIOUS, i] - flat[_EARLIER, i]) ** 2
        bend += (flat[_STEPPED, i] - 2 * flat[_PREVIOUS, i] + flat[_EARLIER, i]) ** 2
    length = 1.0  # the plain step
    if leaps and speed > bend:
        reach = max(progress[_REACH], 4.0)
        length = min(math.sqrt(speed / bend), reach)
        progress[_REACH] = 4 * reach if length == reach else reach
    while True:
        for i in range(factors.size):
            first = flat[_PREVIOUS, i] - flat[_EARLIER, i]
            change = flat[_STEPPED, i] - flat[_PREVIOUS, i] - first
            beyond = (length - 1) * (2 * first + (length + 1) * change)
            flat[CURRENT, i] = flat[_STEPPED, i] + beyond
        if factorise(mixtures[CURRENT], factors):
            return
        if length == 1:
            progress[OUTCOME] = COLLAPSED
            return
        length = max(length / 2, 1.0)
