"""Gather the bins' fits and tallies into arrays, and complete the sparse bins."""

from typing import Any

import numpy as np

from sfhdask.distribution.mixtures.one_bin import blank_fit
from sfhdask.distribution.mixtures.rows import RowRule
from sfhdask.distribution.mixtures.schema import MixtureStatus
from sfhdask.distribution.mixtures.settings import Settings
from sfhdask.distribution.mixtures.tasks import Fits
from sfhdask.errors import TooFewGalaxiesError
from sfhdask.store.pieces import Columns

_WELL_FILLED = 1000


def example_bins(n_rows: np.ndarray) -> list[int]:
    """The most massive well-filled bin at the lowest, middle and highest well-filled redshifts."""
    filled = n_rows >= max(min(_WELL_FILLED, n_rows.max() / 4), 1)
    redshifts = np.flatnonzero(filled.any(axis=1))
    chosen = np.unique(redshifts[[0, len(redshifts) // 2, -1]])
    return [int(z * n_rows.shape[1] + np.flatnonzero(filled[z])[-1]) for z in chosen]


def gather(fits: Fits, tally: Columns, rule: RowRule, settings: Settings) -> dict[str, Any]:
    size, shape = len(rule.properties.names), rule.bins.shape
    result = _tallied(tally)
    for name, blank in blank_fit(settings, size).items():
        result[name] = np.full((*shape, *np.shape(blank)), blank)
        for index, fit in fits.items():
            result[name][divmod(int(index), shape[1])] = fit[name][0]
    _borrow(result, rule)

    examples = sorted(
        int(i) for i, fit in fits.items() if "example_rows" in (fit.dtype.names or ())
    )
    redshift_index, mass_index = np.unravel_index(examples, shape)
    return result | {
        "example_rows": np.array([fits[str(index)]["example_rows"][0] for index in examples]),
        "example_redshift": rule.bins.redshifts[redshift_index],
        "example_mass_bin": rule.bins.coords["mass_bin"][mass_index],
        "component": np.arange(settings.most_components),
        "candidate": np.arange(settings.most_components) + 1,
        "principal_axis": np.arange(size),
    }


def _tallied(tally: Columns) -> Columns:
    count, powers = tally["count"][1:], tally["powers"][1:]
    with np.errstate(invalid="ignore"):
        mean_log_mass = tally["log_mass"][1:, 1:, 1] / count[:, 1:, 1]
    result = {
        "n_galaxies": count[:, 1:, 1],
        "remainder_count": count[:, 1:, 0],
        "unbinned_count": count[:, 0, 0],
        "mean_log_halo_mass": mean_log_mass,
    }
    parts = {"fitted": powers[:, 1:, 1], "remainder": powers[:, 1:, 0], "unbinned": powers[:, 0, 0]}
    for part, sums in parts.items():
        result |= {f"{part}_sum": sums[..., 0, :], f"{part}_square_sum": sums[..., 1, :]}
    if "centrals" in tally:
        result["n_halos"] = tally["centrals"][1:, 1:].sum(axis=-1)
    return result


def _borrow(result: Columns, rule: RowRule) -> None:
    """Give each sparse bin one Gaussian: its neighbour's covariance, and its own linear means."""
    lenders = np.argwhere(result["n_components"] > 0)
    logged = np.array(rule.properties.logged)
    if not len(lenders):
        raise TooFewGalaxiesError(
            f"No bin has the {2 * (len(logged) + 1)} {rule.selection.label} that a covariance of "
            f"{len(logged)} properties needs. Use wider bins, fewer properties or more galaxies."
        )
    for place in np.argwhere(result["status"] == MixtureStatus.BORROWED):
        steps = np.abs(lenders - place)
        # The nearest in mass at the nearest redshift, and of two such the better filled.
        nearest = np.lexsort((-result["n_effective"][*lenders.T], steps[:, 1], steps[:, 0]))[0]
        here, lender = tuple(place), tuple(lenders[nearest])
        weights, means = result["weights"][lender], result["means"][lender]
        covariance = np.tensordot(weights, result["covariances"][lender], 1)
        covariance += np.cov(means.T, aweights=weights, ddof=0)
        mean = result["fitted_sum"][here] / result["n_galaxies"][here]
        mean[logged] = np.log10(mean[logged]) - np.log(10) * np.diag(covariance)[logged] / 2
        result["weights"][here][0], result["n_components"][here] = 1, 1
        result["means"][here], result["covariances"][here] = mean, covariance

        offset = result["fitted_mean"][here] - mean
        scatter = result["fitted_covariance"][here] + np.outer(offset, offset)
        cost = np.linalg.slogdet(2 * np.pi * covariance)[1]
        cost += np.trace(np.linalg.solve(covariance, scatter))
        result["log_likelihood"][here] = -result["n_effective"][here] * cost / 2
