"""Predictions against the truth, for held-out galaxies."""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np

from sfhdask.compute.bins import Bins, count_pairs, log10
from sfhdask.compute.block_moments import BlockMoments, correlations
from sfhdask.compute.jackknife import error_of_quantile, error_of_ratio, sums_by_block
from sfhdask.compute.moments import Moments, weighted_quantile
from sfhdask.compute.reduction import count_marked
from sfhdask.histories.learning.features import as_given

_SCATTER_BINS = 50
_LOG_MASS = Bins(4, 16, 0.2)
_PERCENTILES = 16, 50, 84


def score(
    truths: Mapping[str, np.ndarray],
    found: Mapping[str, Mapping[str, np.ndarray]],
    weights: np.ndarray | None,
    blocks: np.ndarray,
) -> dict[str, Any]:
    """``found`` holds the predictions by input set and target, as they are learned."""
    bins = {target: _bins_around(true) for target, true in truths.items()}
    table = [
        [
            _score(target, true, predicted[target], weights, blocks, bins[target])
            for target, true in truths.items()
        ]
        for predicted in found.values()
    ]
    values = {name: [[cell[name] for cell in row] for row in table] for name in table[0][0]}
    t_peak_errors = [
        10 ** predicted["t_peak"] - 10 ** truths["t_peak"] for predicted in found.values()
    ]
    return values | {
        "inputs": list(found),
        "target": list(truths),
        "scatter_edges": [target_bins.edges for target_bins in bins.values()],
        "median_t_peak_error": [_median_size(errors, weights) for errors in t_peak_errors],
    }


def _bins_around(true: np.ndarray) -> Bins:
    known = true[np.isfinite(true)]
    low, high = np.percentile(known, [0.2, 99.8]) if len(known) else (0, 0)
    margin = 0.05 * (high - low) or 0.5
    return Bins(low - margin, high + margin, (high - low + 2 * margin) / _SCATTER_BINS)


def _of(weights: np.ndarray | None, mask: np.ndarray) -> np.ndarray | None:
    return None if weights is None else weights[mask]


def _median_size(errors: np.ndarray, weights: np.ndarray | None) -> float:
    known = ~np.isnan(errors)
    return (
        float(weighted_quantile(abs(errors[known]), _of(weights, known), 0.5))
        if known.any()
        else np.nan
    )


def _error_of_median(values: np.ndarray, weights: np.ndarray | None, blocks: np.ndarray) -> float:
    if not len(values):
        return np.nan
    quantile = functools.partial(weighted_quantile, values, weights)
    below = (values <= quantile(0.5)) * (1.0 if weights is None else weights)
    share_error = error_of_ratio(sums_by_block(blocks, below), sums_by_block(blocks, weights))
    return error_of_quantile(quantile, 0.5, share_error)


def _score(
    target: str,
    true: np.ndarray,
    predicted: np.ndarray,
    weights: np.ndarray | None,
    blocks: np.ndarray,
    bins: Bins,
) -> dict[str, Any]:
    known = np.isfinite(true + predicted)
    learned, own = np.column_stack([true, predicted])[known], _of(weights, known)
    given = as_given(target, learned)
    with np.errstate(divide="ignore", invalid="ignore"):
        relative_errors = given[:, 1] / given[:, 0] - 1
    _, errors = BlockMoments.of(learned, own, blocks[known]).estimate(correlations)
    return {
        "n_scored": len(learned),
        "correlation": Moments.of(learned, own).correlation()[0, 1],
        "correlation_uncertainty": errors[0, 1],
        "linear_correlation": Moments.of(given, own).correlation()[0, 1],
        "median_error": _median_size(predicted - true, weights),
        "median_error_uncertainty": _error_of_median(
            abs(predicted - true)[known], own, blocks[known]
        ),
        "median_relative_error": _median_size(relative_errors, own),
        "scatter_counts": count_pairs(bins, true, bins, predicted, weights),
    }


def stellar_masses(
    true: np.ndarray,
    predicted: np.ndarray,
    halo_mass: np.ndarray | None,
    weights: np.ndarray | None,
    density: float | None,
) -> dict[str, Any]:
    """The mass function and stellar-halo relation, from true and predicted log10 stellar masses.

    ``density`` is the number per Mpc^3 that a unit of weight stands for.
    """
    known = np.isfinite(true + predicted)
    masses, weights = np.stack([true, predicted])[:, known], _of(weights, known)
    counts = np.stack([_LOG_MASS.count(origin, weights) for origin in masses])
    values = {
        "origin": ["true", "predicted"],
        "log_mass": _LOG_MASS.centres,
        "mass_counts": counts,
        "mass_function": density and counts * density / _LOG_MASS.width,
    }
    if halo_mass is None:
        return values
    halo_mass = halo_mass[known].astype("f8")
    halo_bin = np.where(halo_mass > 0, _LOG_MASS.index(log10(halo_mass)), -1)
    members = [halo_bin == index for index in range(len(_LOG_MASS))]
    relation = np.full((2, len(_PERCENTILES), len(members)), np.nan)
    for index in np.unique(halo_bin[halo_bin >= 0]):
        own, shares = members[index], np.divide(_PERCENTILES, 100)
        relation[..., index] = [
            weighted_quantile(m[own], _of(weights, own), shares) for m in masses
        ]
    return values | {
        "log_halo_mass": _LOG_MASS.centres,
        "halo_mass_counts": [count_marked(mask, weights) for mask in members],
        "percentile": _PERCENTILES,
        "stellar_halo_relation": relation,
    }
