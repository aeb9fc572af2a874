"""Smooth trends through values that were measured in bins of host mass."""

import numpy as np

from sfhdask.distribution.gaussians import ratio

_WIDTH = 1.5  # in bins: how far away one still bears on the trend
_ENOUGH_GALAXIES = 100  # a bin with more says no more


def local_lines(
    at: np.ndarray, masses: np.ndarray, counts: np.ndarray, values: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The level and the slope at each mass, by local linear regression.

    ``counts`` and ``values`` are on (bin, variable), and the results on (mass, variable).
    """
    steps = np.diff(masses[counts.any(axis=1)])
    width = _WIDTH * np.median(steps) if len(steps) else 1.0
    offsets = (masses - at[:, None])[..., None]
    weights = np.exp(-np.minimum((offsets / width) ** 2, 20 + abs(offsets) / width))
    weights = weights * np.minimum(counts, _ENOUGH_GALAXIES)
    total = weights.sum(axis=1, keepdims=True)
    shares = ratio(weights, total, otherwise=0)
    centre = np.sum(shares * offsets, axis=1, keepdims=True)
    # The small addition flattens the slope where one bin stands alone.
    spread = np.sum(weights * (offsets - centre) ** 2, axis=1, keepdims=True) + 1e-2
    slopes = np.einsum("abv,bv->av", weights * (offsets - centre) / spread, values)
    level = np.einsum("abv,bv->av", shares, values)
    return level - slopes * centre[:, 0].clip(-width, width), slopes
