"""Clustered positions and velocities for mock galaxies, from their row numbers alone.

A halo lies in one of many clumps, the likelier the more massive it is, or else anywhere in the
box. Its central sits at its centre, and its satellites orbit within its virial radius.
"""

import numpy as np

from sfhdask.kernels.compiler import Float32_1D, Int64_1D, OutFloat32_2D, inline, kernel
from sfhdask.kernels.hashing import split_mix

_CLUMP_VOLUME = 4000.0  # Mpc^3 of the box for each
_CLUMP_RADIUS = 2.5  # Mpc
_CLUMP_SPEED, _HALO_SPEED = 220.0, 150.0  # km/s along each axis
_DRAWS = 32  # for each row: the first twelve are its clump's, and the rest its own


@inline
def _uniform(key: int, row: int, draw: int) -> float:
    return np.int64(split_mix(key, row * _DRAWS + draw) >> np.uint64(11)) * 2.0**-53


@inline
def _normal(key: int, row: int, draw: int) -> float:
    """Nearly: the sum of four uniform numbers."""
    bits, total = split_mix(key, row * _DRAWS + draw), np.int64(0)
    for part in range(4):
        total += np.int64((bits >> np.uint64(16 * part)) & np.uint64(0xFFFF))
    return (total * 2.0**-16 - 2) * 3**0.5


@kernel
def place_galaxies(
    key: int,
    side: float,
    rows: Int64_1D,
    hosts: Int64_1D,
    clumped_share: Float32_1D,
    radius: Float32_1D,
    speed: Float32_1D,
    places: OutFloat32_2D,
) -> None:
    """Fill in three positions and three velocities, given each host's row, radius and speed."""
    n_clumps = max(int(side**3 / _CLUMP_VOLUME), 1)
    for i in range(len(rows)):
        row, host = rows[i], hosts[i]
        clump = int(_uniform(key, host, 12) * n_clumps)
        is_clumped = _uniform(key, host, 13) < clumped_share[i]
        reach = 0.0 if row == host else _uniform(key, row, 14) * radius[i] * 0.4
        for axis in range(3):
            velocity = _HALO_SPEED * _normal(key, host, 15 + axis)
            if is_clumped:
                position = side * _uniform(key, clump, axis) + _CLUMP_RADIUS * _normal(
                    key, host, 18 + axis
                )
                velocity += _CLUMP_SPEED * _normal(key, clump, 3 + axis)
            else:
                position = side * _uniform(key, host, 18 + axis)
            if row != host:
                position += reach * _normal(key, row, 21 + axis)
                velocity += 0.6 * speed[i] * _normal(key, row, 24 + axis)
            position -= side * np.floor(position / side)
            places[axis, i] = position if np.float32(position) < np.float32(side) else 0
            places[3 + axis, i] = velocity
