"""Add star particles to their galaxies' histories."""

import math
from typing import Annotated

import numpy as np
from numba import types

from sfhdask.kernels.compiler import (
    Float32_1D,
    Float64_1D,
    Int32_1D,
    Int64_1D,
    OutFloat32_1D,
    OutFloat32_2D,
    OutFloat32_3D,
    OutFloat64_3D,
    OutInt32_1D,
    OutInt64_1D,
    kernel,
)

MASS, SQUARES, METALS, COUNT = range(4)

_Strided = Annotated[np.ndarray, types.Array(types.float32, 1, "A", readonly=True)]


@kernel
def find_steps(
    birth: Float64_1D, edges: Float64_1D, first_step: Int32_1D, steps: OutFloat32_1D
) -> None:
    """One step more takes the stars born outside the edges. What has no positive birth gets -1.

    ``first_step`` spares a bisection: for each of many equal cells up to the last edge, it holds
    the earliest step that reaches into the cell.
    """
    earliest, latest, outside = edges[0], edges[-1], len(edges) - 1
    cells_per_time = (len(first_step) - 1) / latest
    for star in range(len(birth)):
        time, step = birth[star], outside
        if earliest <= time <= latest:
            step = first_step[int(time * cells_per_time)]
            while time > edges[step + 1]:
                step += 1
        steps[star] = step if time > 0 else -1


@kernel
def pack_stars(
    galaxy: Int64_1D,
    steps: Float32_1D,
    mass: Float32_1D,
    metallicity: Float32_1D,
    places: OutInt64_1D,
    packed: OutFloat32_2D,
) -> None:
    """A counting sort: each particle goes to the next of its galaxy's ``places`` in ``packed``.

    Side by side, its values cost one miss of the cache. ``metallicity`` may be empty.
    """
    for star in range(len(galaxy)):
        row = places[galaxy[star]]
        places[galaxy[star]] = row + 1
        packed[row, 0], packed[row, 1] = steps[star], mass[star]
        if len(metallicity):
            packed[row, 2] = metallicity[star]


@kernel
def add_stars(
    galaxy: Int64_1D,
    starts: Int64_1D,
    stops: Int64_1D,
    steps: _Strided,
    mass: _Strided,
    metallicity: _Strided,
    sums: OutFloat64_3D,
) -> None:
    """Add runs of particles, each of one galaxy, to ``sums`` on (galaxy, step, quantity)."""
    for run in range(len(galaxy)):
        own = sums[galaxy[run]]
        for star in range(starts[run], stops[run]):
            step, weight = int(steps[star]), np.float64(mass[star])
            if step >= 0:
                own[step, MASS] += weight
                own[step, SQUARES] += weight * weight
                own[step, METALS] += weight * metallicity[star]
                own[step, COUNT] += 1


@kernel
def to_histories(
    sums: OutFloat64_3D, per_mass: Float64_1D, tracks: OutFloat32_3D, counts: OutInt32_1D
) -> None:
    """Rates, their shot noise and metallicities on (3, galaxy, step), and flattened counts."""
    n_steps = len(per_mass)
    for galaxy in range(len(sums)):
        for step in range(n_steps):
            mass = sums[galaxy, step, MASS]
            tracks[0, galaxy, step] = mass * per_mass[step]
            tracks[1, galaxy, step] = math.sqrt(sums[galaxy, step, SQUARES]) * per_mass[step]
            tracks[2, galaxy, step] = sums[galaxy, step, METALS] / mass
            counts[galaxy * n_steps + step] = sums[galaxy, step, COUNT]
