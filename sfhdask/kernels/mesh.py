"""Share points among the cells of a periodic cube."""

import numpy as np

from sfhdask.kernels.compiler import Float32_2D, OutFloat64_3D, kernel


@kernel
def deposit(points: Float32_2D, is_cloud: bool, cube: OutFloat64_3D) -> None:
    """Add points, as (point, x y z value) in cells, to the cell of each or by cloud in cell."""
    n = len(cube)
    for point in points:
        if not is_cloud:
            i, j, k = int(np.floor(point[0])), int(np.floor(point[1])), int(np.floor(point[2]))
            cube[i % n, j % n, k % n] += point[3]
            continue
        x, y, z = point[0] - 0.5, point[1] - 0.5, point[2] - 0.5
        i, j, k = int(np.floor(x)), int(np.floor(y)), int(np.floor(z))
        x, y, z = x - i, y - j, z - k
        for a, along_x in (i % n, 1 - x), ((i + 1) % n, x):
            for b, along_y in (j % n, 1 - y), ((j + 1) % n, y):
                cube[a, b, k % n] += point[3] * along_x * along_y * (1 - z)
                cube[a, b, (k + 1) % n] += point[3] * along_x * along_y * z
