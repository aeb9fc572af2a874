"""A model made smooth in halo mass and redshift, as the tables that ``kernels.draws`` reads."""

from collections.abc import Sequence

import numpy as np

from sfhdask.distribution.gaussians import outer, ratio
from sfhdask.distribution.halos.mass_function import SAME_REDSHIFT
from sfhdask.distribution.model.components import Components
from sfhdask.kernels.simd import LANES

_TREND_WIDTH = 1.5  # in bins: how far away a bin's mean still bears on the local slope
_ENOUGH_GALAXIES = 100  # a bin with more says no more about the slope
_LEAST_RESIDUAL = 0.1  # the share of a bin's variance along its trend that always stays scatter
_FAR = 1e6


class SmoothModel:
    """Its nodes are the bins, inside a border. The ``given`` properties come first."""

    def __init__(self, components: Components, given: Sequence[str] = ()) -> None:
        bins, properties = components.bins, components.properties
        self.given = tuple(given)
        self.drawn = tuple(name for name in properties.names if name not in given)
        self.is_logged = dict(zip(properties.names, properties.logged, strict=True))
        n_galaxies = components.counts.sum(axis=-1)
        # Without halo counts, all that is known is that each fitted galaxy had a halo.
        n_halos = n_galaxies if components.n_halos is None else components.n_halos
        seen, centres = n_halos > 0, bins.coords["mass_bin"]
        occupancy = ratio(n_galaxies, n_halos, otherwise=0)
        self.most_per_halo, self.n_components = occupancy.max(), components.counts.shape[-1]

        fitted = np.flatnonzero(seen.any(axis=1))
        self.masses, self.redshifts = (
            np.concatenate([[-_FAR], knots, [_FAR]]) for knots in (centres, bins.redshifts[fitted])
        )
        self.stride = len(self.masses)
        self.redshift_range = self.redshifts[[1, -2]] + [-SAME_REDSHIFT, SAME_REDSHIFT]
        if bins.redshift_edges is not None:
            self.redshift_range = bins.redshift_edges[[fitted[0], fitted[-1] + 1]]

        # A bin without halos takes the nearest that has some, and so does the border.
        rows = np.pad(fitted, 1, "edge")[:, None]
        steps = np.arange(-1, len(centres) + 1)
        distance = np.where(seen[rows], abs(steps[:, None] - steps[1:-1]), np.inf)
        nearest = rows, distance.argmin(axis=-1)

        knots = np.concatenate([centres[:1] - 1, centres, centres[-1:] + 1])
        lightest = bins.mass_edges[seen.argmax(axis=1)][rows]
        heaviest = bins.mass_edges[::-1][seen[:, ::-1].argmax(axis=1)][rows]
        columns = occupancy[nearest], knots, 1 / np.diff(knots, append=_FAR), lightest, heaviest
        running = components.counts.cumsum(axis=-1)[nearest]
        running = ratio(running, running[..., -1:], otherwise=0)  # ends on exactly 1
        self.nodes = _flat(np.dstack([*np.broadcast_arrays(*columns), running]))

        order = [components.index(name) for name in (*self.given, *self.drawn)]
        weights = components.bin_shares()
        local, shapes = (table[nearest] for table in _trends_and_shapes(components, weights, order))
        trends = _stretches(local, components.log_halo_mass[nearest], occupancy[nearest] > 0, knots)
        self.trends, self.shapes = _as_lanes(trends), _as_lanes(shapes)
        widths = shapes[..., 1:, :].diagonal(axis1=-2, axis2=-1)[..., : len(given)]
        with np.errstate(divide="ignore"):  # an unused component
            self.log_peaks = np.log(weights[nearest] / widths.prod(axis=-1)).astype("f4").ravel()


def _stretches(
    local: np.ndarray, masses: np.ndarray, is_occupied: np.ndarray, knots: np.ndarray
) -> np.ndarray:
    """The straight line from each node to the next in mass, and the range of the two.

    Where one of the two has no galaxies, the other's own trend carries on.
    """
    rows, own = np.arange(len(local))[:, None], np.arange(len(knots))
    following = np.minimum(own + 1, own[-1])
    start = rows, np.where(is_occupied, own, following)
    end = rows, np.where(is_occupied[:, following], following, own)
    ends = np.append(knots[1:], knots[-1] + 1)
    first, last = (
        local[node][:, :, 0] + local[node][:, :, 1] * (mass - masses[node])[..., None]
        for node, mass in ((start, knots), (end, ends))
    )
    low = np.minimum(local[start][:, :, 2], local[end][:, :, 2])
    high = np.maximum(local[start][:, :, 3], local[end][:, :, 3])
    return np.stack([first, (last - first) / (ends - knots)[:, None], low, high], axis=-2)


def _trends_and_shapes(
    components: Components, weights: np.ndarray, order: list[int]
) -> tuple[np.ndarray, np.ndarray]:
    """Each bin's mean, slope with halo mass and range, and its components at a fixed mass."""
    gaussians = components.gaussians.marginal(order)
    pooled, used = gaussians.pooled(weights), weights[..., None] > 0
    slope = _slopes(components, pooled.means)
    identity = np.eye(len(order))

    # Part of a bin's spread is its own width times the slope. Squeeze that part out of the
    # mixture, and the trend puts it back: the bin keeps its mean and covariance.
    trend_spread = slope * np.diff(components.bins.mass_edges)[:, None] / np.sqrt(12)
    covariance = np.where(used.any(axis=-2, keepdims=True), pooled.covariances, identity)
    dual = np.linalg.solve(covariance, trend_spread[..., None])[..., 0]
    explained = np.vecdot(trend_spread, dual)
    removed = 1 - np.sqrt(np.maximum(1 - explained, _LEAST_RESIDUAL))
    strength = ratio(removed, explained, otherwise=0)[..., None]
    squeeze = (identity - outer(strength * trend_spread, dual))[:, :, None]
    offsets = (gaussians.means - pooled.means[:, :, None])[..., None, :] @ squeeze.mT
    factors = np.linalg.cholesky(squeeze @ gaussians.covariances @ squeeze.mT + 1e-14 * identity)

    low = np.where(used, components.low[..., order], np.inf).min(axis=-2)
    high = np.where(used, components.high[..., order], -np.inf).max(axis=-2)
    trends = np.stack([pooled.means, slope, low, high], axis=-2)
    return trends, np.concatenate([offsets, factors.mT], axis=-2)


def _slopes(components: Components, means: np.ndarray) -> np.ndarray:
    """The slope of the bins' means against log10 halo mass, by local linear regression."""
    masses = components.log_halo_mass[:, None]
    steps = np.arange(masses.shape[-1])
    nearness = np.exp(-(((steps[:, None] - steps) / _TREND_WIDTH) ** 2))
    weights = nearness * np.minimum(components.counts.sum(axis=-1), _ENOUGH_GALAXIES)[:, None]
    offsets = masses - ratio(np.vecdot(weights, masses), weights.sum(-1), otherwise=0)[..., None]
    # The small addition flattens the slope of a bin that has no neighbours.
    return (weights * offsets) @ means / (np.vecdot(weights, offsets**2)[..., None] + 1e-2)


def _flat(table: np.ndarray) -> np.ndarray:
    return table.reshape(-1, table.shape[-1]).astype(np.float32)


def _as_lanes(table: np.ndarray) -> np.ndarray:
    padded = np.zeros((table[..., 0, 0].size, table.shape[-2], LANES), np.float32)
    padded[..., : table.shape[-1]] = table.reshape(-1, *table.shape[-2:])
    return padded
