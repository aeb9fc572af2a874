"""Add star particles to their galaxies' histories."""

import math

import numpy as np

from sfhdask.kernels.compiler import (
    Float32_1D,
    Float32_2D,
    Float64_1D,
    Int32_1D,
    Int64_1D,
    OutFloat32_2D,
    OutFloat32_3D,
    OutFloat64_3D,
    OutInt32_1D,
    OutInt64_1D,
    inline,
    kernel,
)

MASS, SQUARES, METALS, COUNT = range(4)


@inline
def _step(time: float, edges: Float64_1D, first_step: Int32_1D, cells_per_time: float) -> int:
    """One step more takes the stars that were born outside the edges.

    ``first_step`` spares a bisection: for each of many equal cells up to the last edge, it holds
    the earliest step that reaches into the cell.
    """
    if not edges[0] <= time <= edges[-1]:
        return len(edges) - 1
    step = first_step[int(time * cells_per_time)]
    while time > edges[step + 1]:
        step += 1
    return step


@inline
def _add(sums: OutFloat64_3D, galaxy: int, step: int, mass: float, metallicity: float) -> None:
    sums[galaxy, step, MASS] += mass
    sums[galaxy, step, SQUARES] += mass * mass
    sums[galaxy, step, METALS] += mass * metallicity
    sums[galaxy, step, COUNT] += 1


@kernel
def add_stars(
    galaxy: Int64_1D,
    starts: Int64_1D,
    stops: Int64_1D,
    birth: Float64_1D,
    mass: Float32_1D,
    metallicity: Float32_1D,
    edges: Float64_1D,
    first_step: Int32_1D,
    sums: OutFloat64_3D,
) -> None:
    """Add runs of particles, each of one galaxy, to ``sums`` on (galaxy, step, quantity).

    A particle whose birth is not positive is no star.
    """
    cells_per_time = (len(first_step) - 1) / edges[-1]
    for run in range(len(galaxy)):
        births, masses = birth[starts[run] : stops[run]], mass[starts[run] : stops[run]]
        metals = metallicity[starts[run] : stops[run]]
        for star in range(len(births)):
            if births[star] > 0:
                step = _step(births[star], edges, first_step, cells_per_time)
                _add(sums, galaxy[run], step, np.float64(masses[star]), metals[star])


@kernel
def pack_stars(
    galaxy: Int64_1D,
    birth: Float64_1D,
    mass: Float32_1D,
    metallicity: Float32_1D,
    edges: Float64_1D,
    first_step: Int32_1D,
    places: OutInt64_1D,
    packed: OutFloat32_2D,
) -> None:
    """A counting sort: each particle goes to the next of its galaxy's ``places`` in ``packed``.

    A row there is the step, or -1 for no star, the mass and any metallicity. Side by side, they
    cost one miss of the cache.
    """
    cells_per_time = (len(first_step) - 1) / edges[-1]
    for star in range(len(galaxy)):
        row, time = places[galaxy[star]], birth[star]
        places[galaxy[star]] += 1
        packed[row, 0] = _step(time, edges, first_step, cells_per_time) if time > 0 else -1
        packed[row, 1] = mass[star]
        if len(metallicity):
            packed[row, 2] = metallicity[star]


@kernel
def add_packed(
    galaxy: Int64_1D, starts: Int64_1D, stops: Int64_1D, packed: Float32_2D, sums: OutFloat64_3D
) -> None:
    """As ``add_stars``, for what ``pack_stars`` made."""
    for run in range(len(galaxy)):
        for row in range(starts[run], stops[run]):
            if packed[row, 0] >= 0:
                metallicity = packed[row, 2] if packed.shape[1] > 2 else math.nan
                _add(
                    sums, galaxy[run], int(packed[row, 0]), np.float64(packed[row, 1]), metallicity
                )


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
