"""Adjust a fitted mixture so that the catalogue's own halos give back its histograms and totals.

EM weighs all that a galaxy has at once, and leaves wiggles of ten per cent in any one property's
function. So the weights, means and widths of the components take the smallest steps, in units of
their own sampling errors, that remove those. The model stays a Gaussian mixture.
"""

from collections.abc import Callable, Mapping

import numpy as np
from scipy.special import ndtr

from sfhdask.distribution.gaussians import LN10, Normals, ratio
from sfhdask.distribution.joint.census import VALUES
from sfhdask.distribution.occupants.occupants import InBins
from sfhdask.distribution.properties import State

_STEPS = 4
_SLACK = 0.1  # the variance that a bin's count is allowed, over that of Poisson noise
_CLOSE_ENOUGH = 0.005
_LONGEST_STEP = 0.3
_MOST_SHIFT = 0.3  # dex

Fit = dict[str, np.ndarray]


def calibrate(
    fit: Fit,
    in_bins: Callable[[Fit], InBins],
    histograms: Mapping[int, np.ndarray],
    totals: Mapping[int, float],
) -> None:
    """Change ``fit`` in place. The keys index its logged properties among all its variables."""
    if not histograms:
        return
    for _ in range(_STEPS):
        _step(fit, in_bins(fit), histograms, totals)
    binned = in_bins(fit)
    for i, total in totals.items():
        counts, normals = _in_use(binned, i)[2:]
        if total > 0:
            shift = normals.shift_to(counts, np.array(total), _MOST_SHIFT)
            fit["means"][:, i] += shift * (fit["states"][:, i] == State.PRESENT)


def _step(
    fit: Fit, binned: InBins, histograms: Mapping[int, np.ndarray], totals: Mapping[int, float]
) -> None:
    """One of Gauss and Newton, for log weights, and each property's means and log widths."""
    covariances, count = fit["covariances"], len(fit["weights"])
    slopes = covariances[:, 0] / covariances[:, :1, 0]
    widths = np.sqrt(np.maximum(covariances.diagonal(0, 1, 2) - slopes * covariances[:, 0], 0))
    shares = np.zeros((len(binned.counts), count))
    np.put_along_axis(shares, binned.components, binned.counts, 1)
    shares = ratio(shares, shares.sum(axis=1, keepdims=True), otherwise=0)
    misfits, gradients = [], []
    for number, (i, histogram) in enumerate(histograms.items()):
        bins, components, counts, normals = _in_use(binned, i)
        wanted, allowed, terms = _statistics(normals, histogram, totals[i])
        value, by_mean, by_sigma = terms * counts[:, None] / allowed
        of_component, of_bin = np.eye(count)[components].T, np.eye(len(shares))[bins].T
        width = widths[components, i, None]
        gradient = np.zeros((1 + 2 * len(histograms), count, len(wanted)))
        gradient[0] = of_component @ value - shares.T @ (of_bin @ value)
        gradient[1 + 2 * number] = of_component @ (by_mean * width)
        gradient[2 + 2 * number] = of_component @ (by_sigma * width**2 / normals.sigma[:, None])
        misfits.append(wanted / allowed - value.sum(axis=0))
        gradients.append(gradient)

    errors = (fit["weights"] * fit["n_training"] + 5)[:, None] ** -0.5
    scaled = (np.concatenate(gradients, axis=-1) * errors).reshape(-1, sum(map(len, misfits)))
    dual = np.linalg.solve(scaled.T @ scaled + np.eye(scaled.shape[1]), np.concatenate(misfits))
    step = ((scaled @ dual).reshape(-1, count) * errors.T).clip(-_LONGEST_STEP, _LONGEST_STEP)

    chosen, weights = list(histograms), fit["weights"] * np.exp(step[0])
    fit["weights"] = weights / weights.sum()
    fit["means"][:, chosen] += step[1::2].T * widths[:, chosen]
    # Stretch the scatter about each component's trend with host mass, and not the trend.
    stretch, factors = np.tile(np.eye(widths.shape[1]), (count, 1, 1)), np.exp(step[2::2].T)
    stretch[:, chosen, chosen], stretch[:, chosen, 0] = factors, (1 - factors) * slopes[:, chosen]
    fit["covariances"] = stretch @ covariances @ stretch.mT


def _in_use(binned: InBins, i: int) -> tuple[np.ndarray, np.ndarray, np.ndarray, Normals]:
    """For each component of each bin that has the variable: its bin, index, count and values."""
    counts, normals = binned.of_variable(i - 1)  # host mass is no longer a variable
    used = counts > 0
    fields = np.broadcast_arrays(normals.mean, normals.sigma, normals.low, normals.high)
    flat = Normals(*(values[used] for values in fields))
    return np.nonzero(used)[0], binned.components[used], counts[used], flat


def _statistics(
    normals: Normals, histogram: np.ndarray, total: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The catalogue's counts and total, and the errors allowed in them.

    The third array holds what one galaxy of each component adds to them, and the derivatives of
    that with respect to its mean and its sigma.
    """
    filled = np.flatnonzero(histogram)
    first, stop = (filled[0], filled[-1] + 1) if len(filled) else (0, 0)
    deviates = (VALUES.edges[first : stop + 1] - normals.mean[:, None]) / normals.sigma[:, None]
    density = np.exp(-(deviates**2) / 2) / (np.sqrt(2 * np.pi) * normals.sigma[:, None])
    terms = np.diff([ndtr(deviates), -density, -density * deviates])
    mean = normals.linear_moment(1, clip=True)
    of_total = np.array([mean, LN10 * mean, LN10**2 * normals.sigma * mean])
    counts = histogram[first:stop]
    allowed = np.sqrt(1 + _SLACK * counts + (_CLOSE_ENOUGH * counts) ** 2)
    return (
        np.append(counts, total),
        np.append(allowed, _CLOSE_ENOUGH * total or 1),
        np.dstack([terms, of_total]),
    )
