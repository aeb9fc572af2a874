"""The halo counts of a redshift between two snapshots."""

import numpy as np

_PEAK_POWER = 0.7  # between the 1 of Press and Schechter and the 0.4 of light ellipsoidal halos
_FEW_HALOS = 100


def halos_between(
    masses: np.ndarray, one: np.ndarray, other: np.ndarray, share: float, ends: np.ndarray
) -> np.ndarray:
    """Halos in even cells of log mass, ``share`` of the way in log(1 + z) between two counts.

    ``ends`` holds 1 + z for the two.
    """
    if not (one.any() and other.any()):
        return (1 - share) * one + share * other
    step = masses[1] - masses[0]
    edges = np.append(masses - step / 2, masses[-1] + step / 2)[::-1]
    above = np.array([np.append(0, counts[::-1].cumsum()) for counts in (one, other)])
    x = ends[0] ** (1 - share) * ends[1] ** share

    # The number above a mass goes as a power of the peak height, which grows as 1 + z, times a
    # Gaussian in it. Two snapshots fix both constants, where both have halos.
    later = (x**2 - ends[0] ** 2) / (ends[1] ** 2 - ends[0] ** 2)
    scaled = above * (x / ends[:, None]) ** _PEAK_POWER
    by_peaks = scaled[0] ** (1 - later) * scaled[1] ** later
    by_rank = _by_rank(edges, above, (x - ends[0]) / (ends[1] - ends[0]))
    trust = above.min(axis=0) / (above.min(axis=0) + _FEW_HALOS)
    return np.diff(np.maximum.accumulate(trust * by_peaks + (1 - trust) * by_rank))[::-1]


def _by_rank(edges: np.ndarray, above: np.ndarray, share: float) -> np.ndarray:
    """The number above each edge, if the nth most massive halo grows steadily."""
    ranks = np.unique(above)
    heights = []
    for counts in above:
        filled = np.flatnonzero(np.diff(counts))
        sides = np.column_stack([filled, filled + 1]).ravel()
        heights.append(np.interp(ranks, counts[sides], edges[sides]))
    return np.interp(-edges, -np.dot([1 - share, share], heights), ranks, left=0)
