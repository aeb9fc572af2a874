"""Sums over the points near each point, found through a grid of cells."""

import numpy as np

from sfhdask.kernels.compiler import (
    Float64_2D,
    Int64_1D,
    OutFloat64_1D,
    OutInt64_1D,
    kernel,
)


@kernel
def sort_by_cell(cells: Int64_1D, starts: OutInt64_1D, order: OutInt64_1D) -> None:
    """A stable counting sort. ``starts`` comes as zeros, two more than there are cells."""
    for cell in cells:
        starts[cell + 2] += 1
    for i in range(2, len(starts)):
        starts[i] += starts[i - 1]
    for i in range(len(cells)):
        order[starts[cells[i] + 1]] = i
        starts[cells[i] + 1] += 1


@kernel
def add_mass_nearby(
    points: Float64_2D, starts: Int64_1D, ny: int, nz: int, reach: float, total: OutFloat64_1D
) -> None:
    """Give each point the mass of the others, weighted by (1 - (distance / reach)^2)^2.

    ``points`` is (x y z mass, point), sorted by cell. Cells are at least ``reach`` wide, and
    those on the grid's faces are empty.
    """
    x, y, z, mass = points[0], points[1], points[2], points[3]
    scale = 1 / reach**2
    for cell in range(len(starts) - 2):
        if starts[cell] == starts[cell + 1]:
            continue
        for column in range(9):
            middle = cell + ((column // 3 - 1) * ny + column % 3 - 1) * nz
            first, stop = np.uint64(starts[middle - 1]), np.uint64(starts[middle + 2])
            # Giving to a run of neighbours vectorises, where summing over them would not.
            for j in range(starts[cell], starts[cell + 1]):
                xj, yj, zj, mj, itself = x[j], y[j], z[j], mass[j], np.uint64(j)
                for i in range(first, stop):
                    room = 1 - scale * ((x[i] - xj) ** 2 + (y[i] - yj) ** 2 + (z[i] - zj) ** 2)
                    total[i] += mj * room * room if (room > 0) & (i != itself) else 0.0
