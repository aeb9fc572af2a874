"""Draw the number of a halo's satellites, and each galaxy from the mixture of its host's cell."""

import functools
import math

import numpy as np

from sfhdask.kernels.compiler import (
    Float32_2D,
    Float32_3D,
    Float64_1D,
    Int64_1D,
    OutFloat32_1D,
    OutFloat32_2D,
    OutInt64_1D,
    inline,
    kernel,
)
from sfhdask.kernels.simd import LANES, load, maximum, minimum, splat, store, total
from sfhdask.kernels.simd_math import exp2

_UNDERFLOW = -600.0


@kernel
def draw_counts(
    means: Float64_1D, excess: Float64_1D, uniform: Float64_1D, most: int, counts: OutInt64_1D
) -> None:
    """Counts whose N (N - 1) averages (1 + excess) mean^2, by inverting their distribution.

    They are negative binomial, Poisson or binomial, as the excess is above, at or below zero.
    """
    for row in range(len(means)):
        mean, left, count = means[row], uniform[row], 0
        if left > 1 - mean:  # no such distribution has less than that at zero
            extra = max(excess[row] * mean, -0.5)
            log_chance = -mean * (math.log1p(extra) / extra if abs(extra) > 1e-9 else 1.0)
            while log_chance < _UNDERFLOW and count < most:
                log_chance += math.log((mean + extra * count) / ((1 + extra) * (count + 1)))
                count += 1
            chance = math.exp(log_chance)
            while left > chance and count < most and (count < mean or chance > 1e-17):
                left -= chance
                chance *= (mean + extra * count) / ((1 + extra) * (count + 1))
                count += chance > 0
        counts[row] = count


@inline
def _choose(
    gates: np.ndarray,
    first: int,
    count: int,
    known: np.ndarray,
    n_known: int,
    row: int,
    uniform: float,
    odds: np.ndarray,
) -> int:
    """A lane among ``count`` gates from ``first``, with the odds of its share times its density."""
    likeliest = splat(-1e30)
    for gate in range(count):
        at = np.uint64(first + gate)
        log_odds, term = load(gates, (at, 0, 0)), 1
        for i in range(1, n_known):
            deviate = load(gates, (at, term, 0))
            for j in range(i + 1):
                deviate += load(gates, (at, term + 1 + j, 0)) * known[j, row]
            log_odds, term = log_odds - deviate * deviate, term + i + 2
        store(odds, gate * LANES, log_odds)
        likeliest = maximum(likeliest, log_odds)
    highest = np.float32(0)
    if n_known > 1:
        store(odds, count * LANES, likeliest)
        highest = np.float32(-1e30)
        for lane in range(LANES):
            highest = max(highest, odds[np.uint64(count * LANES + lane)])
    running = splat(0.0)
    for gate in range(count):  # each lane sums its own odds
        running += exp2(maximum(load(odds, gate * LANES) - highest, -100.0))
        store(odds, gate * LANES, running)

    target, below, so_far, chosen = uniform * total(running), np.float32(0), np.float32(0), 0
    for lane in range(LANES - 1):
        so_far += odds[np.uint64((count - 1) * LANES + lane)]
        below = so_far if so_far < target else below
        chosen += so_far < target
    passed = 0
    for gate in range(count - 1):
        passed += odds[np.uint64(gate * LANES + chosen)] < target - below
    return (first + passed) * LANES + chosen


@functools.cache
def galaxy_drawer(n_known: int, n_drawn: int) -> kernel:
    """With these sizes fixed, its inner loops unroll."""

    @kernel
    def draw_galaxies(
        gates: Float32_3D,
        starts: Int64_1D,
        members: Int64_1D,
        shapes: Float32_3D,
        limits: Float32_3D,
        cells: Int64_1D,
        known: Float32_2D,
        noise: Float32_2D,
        odds: OutFloat32_1D,
        components: OutInt64_1D,
        drawn: OutFloat32_2D,
    ) -> None:
        """Fill ``drawn`` (variable, row), given what is ``known`` of each row, host mass first.

        ``mocks/tables.py`` describes the first five. ``noise`` has two rows of uniform numbers
        and then normal ones. ``odds`` is work space.
        """
        for row in range(len(cells)):
            cell = np.uint64(cells[row])
            first, count = starts[cell], starts[cell + np.uint64(1)] - starts[cell]
            lane = _choose(gates, first, count, known, n_known, row, noise[0, row], odds)
            components[row] = members[np.uint64(lane)]
        for row in range(len(cells)):
            cell, k = np.uint64(cells[row]), np.uint64(components[row])
            for start in range(0, n_drawn, LANES):
                galaxy = load(shapes, (k, 0, start))
                for j in range(n_known):
                    galaxy += load(shapes, (k, 1 + j, start)) * known[j, row]
                for j in range(n_drawn):
                    galaxy += load(shapes, (k, 1 + n_known + j, start)) * noise[2 + j, row]
                galaxy = maximum(galaxy, load(limits, (cell, 0, start)))
                galaxy = minimum(galaxy, load(limits, (cell, 1, start)))
                store(odds, start, galaxy + load(shapes, (k, 1 + n_known + n_drawn, start)))
            for i in range(n_drawn):
                drawn[i, row] = odds[i]

    return draw_galaxies
