"""The best way to cut a row of bins into families, by dynamic programming."""

import numpy as np


def optimal_cuts(
    counts: np.ndarray, sums: np.ndarray, most: int, n_rows: np.ndarray, fewest: int
) -> dict[int, np.ndarray]:
    """For 2 to ``most`` families, the first bin of each but the first.

    ``sums`` holds each bin's summed histories, on (bin, time). The cuts minimise the total squared
    distance of galaxies from their family's mean. Each family has at least ``fewest`` of the bins'
    ``n_rows``, so a number of families that the bins cannot supply is absent.
    """
    occupied = np.flatnonzero(counts)
    if len(occupied) < 2:
        return {}
    counts, sums = counts[occupied], sums[occupied]
    centred = sums - np.outer(counts, sums.sum(axis=0) / counts.sum())
    # A family of bins i to j - 1 takes |its centred sum|^2 / its count off that total.
    before = np.vstack([np.zeros(sums.shape[1]), centred.cumsum(axis=0)])
    products = before @ before.T
    squares = np.diag(products)
    below = np.append(0, counts.cumsum())
    size = below[:, None] - below  # on (j, i)
    rows_below = np.append(0, n_rows[occupied].cumsum())
    is_allowed = (size > 0) & (rows_below[:, None] - rows_below >= fewest)
    gain = (squares[:, None] + squares - 2 * products) / np.where(is_allowed, size, 1)
    gain[~is_allowed] = -np.inf

    best, starts, cuts = gain[:, 0], [], {}
    for n_families in range(2, min(most, len(occupied)) + 1):
        options = gain + best
        starts.append(options.argmax(axis=1))
        best = options.max(axis=1)
        if best[-1] == -np.inf:
            break
        path = [len(occupied)]
        for start in reversed(starts):
            path.append(start[path[-1]])
        cuts[n_families] = occupied[path[:0:-1]]
    return cuts
