"""Measures of histories that need no model, sixteen galaxies at a time.

Masses here are sums of rate x dt, and ``measures`` has a row for each of ``ROWS``.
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
from sfhdask.kernels.fluctuations import detrend
from sfhdask.kernels.formed import load_block, running_sum
from sfhdask.kernels.simd import (
    LANES,
    Lanes,
    load,
    maximum,
    minimum,
    registers,
    splat,
    sqrt,
    store,
    where,
)

ROWS = (
    *("t10", "t50", "t90", "mass_weighted_age", "sfr_10myr", "sfr_100myr", "sfr_1gyr"),
    *("formed_mass", "burstiness", "ssfr", "t_quench_first", "t_quench_last"),
    *("quenching_duration", "rejuvenated_mass", "n_rejuvenations", "is_quiescent"),
)
_T10, _AGE, _FORMED, _BURSTINESS, _SSFR = 0, 3, 7, 8, 9
_FIRST, _LAST, _DURATION, _REGAINED, _EPISODES, _QUIESCENT = range(10, 16)

# Rows of the table of steps. The last is the first of four, whose products with the rates give
# the age and the recent SFRs.
END, DT, LOG_TIME, YEARS, FACTORS = range(5)

_SHARES = 0.1, 0.5, 0.9
_TIE = 1 - 1e-6  # so that rounding cannot carry a share that is just reached across a pause
_DEX = 1 / np.log(10)


@kernel
def measure(
    sfr: Float32_2D,
    stellar_mass: Float32_2D,  # in Msun; if empty, ``kept`` x the sum of rate x dt stands in
    kept: Float32,
    steps: Float32_2D,
    blocks: OutFloat32_3D,
    measures: OutFloat32_2D,
) -> None:
    rates, work, dt = blocks[0], blocks[1], steps[DT]
    for start in range(0, len(sfr), LANES):
        load_block(sfr, start, rates)
        formed = running_sum(rates, dt, work)
        store(measures, (_FORMED, start), formed)
        _formation_times(work, formed, steps[END], dt, measures, start)
        _age_and_recent_rates(rates, formed, steps, measures, start)
        if len(stellar_mass):
            load_block(stellar_mass, start, work)
        _quenching(rates, work, splat(kept), formed, steps, measures, start)
        variance, _ = detrend(rates, formed, dt, steps[LOG_TIME], work)
        store(measures, (_BURSTINESS, start), sqrt(variance) * _DEX)


@inline
def _formation_times(
    so_far: np.ndarray,
    formed: Lanes,
    end: Float32_1D,
    dt: Float32_1D,
    measures: np.ndarray,
    start: int,
) -> None:
    for row in range(len(_SHARES)):
        goal = formed * _SHARES[row]
        nearly, steps_before = goal * _TIE, splat(0)
        for step in range(len(dt) - 1):
            steps_before += where(load(so_far, (step, 0)) < nearly, 1, 0)
        store(measures, (_T10 + row, start), steps_before)
        store(measures, (_AGE, start), goal)  # a row that is not yet in use
        for lane in range(LANES):
            step = int(measures[_T10 + row, start + lane])
            before, after = so_far[step - 1, lane] if step else np.float32(0), so_far[step, lane]
            left = (after - measures[_AGE, start + lane]) / (after - before)
            measures[_T10 + row, start + lane] = end[step] - dt[step] * max(left, np.float32(0))
        time = load(measures, (_T10 + row, start))
        store(measures, (_T10 + row, start), where(formed > 0, time, np.nan))


@inline
def _age_and_recent_rates(
    rates: np.ndarray, formed: Lanes, steps: np.ndarray, measures: np.ndarray, start: int
) -> None:
    sums = registers(4)
    for row in range(4):
        sums[row] = splat(0)
    for step in range(len(rates)):
        for row in range(4):
            sums[row] += load(rates, (step, 0)) * steps[FACTORS + row, step]
    sums[0] /= formed
    for row in range(4):
        store(measures, (_AGE + row, start), where(formed >= 0, sums[row], np.nan))


@inline
def _quenching(
    rates: np.ndarray,
    masses: np.ndarray,
    kept: Lanes,
    formed: Lanes,
    steps: np.ndarray,
    measures: np.ndarray,
    start: int,
) -> None:
    """``YEARS`` holds 3 t_H, so a galaxy is star-forming where rate x years exceeds its mass."""
    last_active, first_fall, last_high = splat(np.nan), splat(np.inf), splat(np.nan)
    duration, lowest, summed = splat(np.nan), splat(0), splat(0)
    is_dormant, is_revived, episodes, regained = splat(0), splat(0), splat(0), splat(0)
    for step in range(len(rates)):
        rate, mass = load(rates, (step, 0)), load(masses, (step, 0)) * kept
        lowest, summed = minimum(mass, lowest), summed + mass
        growth, end = rate * steps[YEARS, step], steps[END, step]
        is_active, is_low = growth > mass, growth * (20 / 3) < mass

        last_active = where(is_active, end, last_active)
        first_fall = where(is_active, first_fall, minimum(last_active, first_fall))

        duration = where(is_low & (last_high > 0), (end - steps[DT, step]) - last_high, duration)
        last_high = where(growth > 3 * mass, end, where(is_low, np.nan, last_high))

        episodes += where(is_active, is_dormant, 0)
        is_revived = where(is_active, maximum(is_revived, is_dormant), 0)
        regained += is_revived * rate * steps[DT, step]
        is_dormant = where(is_active, 0, where(is_low & (last_active > 0), 1, is_dormant))

    last = len(rates) - 1
    rate, mass = load(rates, (last, 0)), load(masses, (last, 0)) * kept
    is_active = last_active == steps[END, last]
    # Adding this spoils the measures of a galaxy with a bad rate or mass.
    bad = where((formed >= 0) & (lowest >= 0) & (summed < np.inf), 0, np.nan)
    store(measures, (_SSFR, start), where(mass > 0, rate / mass, np.nan) + bad)
    store(measures, (_FIRST, start), where(first_fall < np.inf, first_fall, np.nan) + bad)
    store(measures, (_LAST, start), where(is_active, np.nan, last_active) + bad)
    store(measures, (_DURATION, start), where(duration < 1e-5, 0, duration) + bad)
    store(measures, (_REGAINED, start), regained + bad)
    store(measures, (_EPISODES, start), where(bad == 0, episodes, 0))
    store(measures, (_QUIESCENT, start), where(is_active, 0, 1) + bad)
