"""The correlation function of a bounded number of galaxies, in a block of a periodic box."""

import numpy as np

_NODES, _NODE_WEIGHTS = np.polynomial.legendre.leggauss(4)


def correlation_function(
    positions: np.ndarray,
    edges: np.ndarray,
    box_size: float,
    *,
    block: np.ndarray | None = None,
    weights: np.ndarray | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """xi(r) between edges, and the pairs counted there, for positions as (galaxy, axis).

    ``block`` has the sides of the part of the box that the galaxies fill, by default all of it.
    No edge may exceed half the box, or a side of the block. Lengths are in any one unit.
    """
    from scipy.spatial import KDTree

    weights = np.ones(len(positions)) if weights is None else weights
    all_pairs = weights.sum() ** 2 - weights @ weights
    if not all_pairs > 0:
        return np.full(len(edges) - 1, np.nan), np.zeros(len(edges) - 1)
    # Twice, since a tiny negative position wraps onto the far face itself.
    tree = KDTree(positions.astype(float) % box_size % box_size, boxsize=box_size)
    counted = None if (weights == 1).all() else weights
    pairs = tree.count_neighbors(tree, edges, weights=counted, cumulative=False)[1:]
    sides = np.full(3, box_size) if block is None else np.asarray(block, float)
    return pairs / (all_pairs * _chance_of_pair(edges, sides, box_size)) - 1, pairs / 2


def _chance_of_pair(edges: np.ndarray, sides: np.ndarray, box_size: float) -> np.ndarray:
    """That two random points in the block are so far apart. A side as long as the box wraps."""
    a, b, c = np.where(sides < box_size, 1 / sides, 0)
    half = np.diff(edges)[:, None] / 2
    r = edges[:-1, None] + half * (1 + _NODES)
    # The overlap of the block with itself, moved by r, averaged over directions.
    overlap = 1 - r * (a + b + c) / 2 + r**2 * 2 / (3 * np.pi) * (a * b + b * c + a * c)
    overlap -= r**3 * a * b * c / (4 * np.pi)
    return (4 * np.pi * r**2 * overlap * half) @ _NODE_WEIGHTS / sides.prod()
