"""Add star particles to their galaxies' histories."""

import math

from sfhdask.kernels.compiler import (
    Float32_1D,
    Float64_1D,
    Int32_1D,
    Int64_1D,
    OutFloat32_3D,
    OutFloat64_3D,
    OutInt32_1D,
    OutInt64_1D,
    kernel,
)

MASS, SQUARES, METALS, COUNT = range(4)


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

    One step more takes the stars that were born outside the edges. A particle whose birth is not
    positive is no star. ``first_step`` spares a bisection: for each of many equal cells up to the
    last edge, it holds the earliest step that reaches into the cell.
    """
    earliest, latest, outside = edges[0], edges[-1], len(edges) - 1
    cells_per_time = (len(first_step) - 1) / latest
    for run in range(len(galaxy)):
        own = sums[galaxy[run]]
        births, masses = birth[starts[run] : stops[run]], mass[starts[run] : stops[run]]
        metals = metallicity[starts[run] : stops[run]]
        for star in range(len(births)):
            time, weight = births[star], float(masses[star])
            if not time > 0:
                continue
            step = outside
            if earliest <= time <= latest:
                step = first_step[int(time * cells_per_time)]
                while time > edges[step + 1]:
                    step += 1
            own[step, MASS] += weight
            own[step, SQUARES] += weight * weight
            own[step, METALS] += weight * metals[star]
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


@kernel
def order_by_galaxy(galaxy: Int64_1D, starts: OutInt64_1D, order: OutInt64_1D) -> None:
    """A counting sort of rows by galaxy number. ``starts`` moves on to where each galaxy ends."""
    for row in range(len(galaxy)):
        order[starts[galaxy[row]]] = row
        starts[galaxy[row]] += 1
