"""How well the lognormal and the PCA approximate histories (Cohn 2018, section 3.3)."""

import functools
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr
from pydantic import PositiveFloat

from sfhdask.catalog.blocks import Blocks
from sfhdask.catalog.sample import Sample, SampleLike
from sfhdask.catalog.schema import Galaxies, History, as_dataset
from sfhdask.catalog.time_grid import TimeGrid, rates
from sfhdask.compute.bins import trim
from sfhdask.compute.jackknife import error_of_ratio, error_of_share, plus_minus
from sfhdask.compute.passes import Passes, in_passes
from sfhdask.compute.reduction import Reduction, add
from sfhdask.errors import NotApplicableError, TooFewGalaxiesError
from sfhdask.histories.joining import both_fits, joined_fits
from sfhdask.histories.quality.approximations import APPROXIMATIONS, Approximation
from sfhdask.histories.quality.schema import BINS, LOG_D, LOG_D2, POOR_D, QUALITY
from sfhdask.histories.quality.tally import Residuals, sum_curves
from sfhdask.options import Option

_CENTRE_TOLERANCE = 1e-6  # of S(t), a few times its float32 rounding


@in_passes
def fit_quality(
    histories: Galaxies,
    lognormal: Galaxies | None = None,
    pca: Galaxies | None = None,
    *,
    history: History | None = None,
    sample: SampleLike = None,
    green_ssfr: Option[PositiveFloat] = 1e-11,
) -> Passes[xr.Dataset]:
    """Compare histories with their lognormal fits, their PCA approximations, or both.

    The result holds the distributions of d2 and D, the residuals against time, and the fits' final
    SFRs beside the true ones, which are the histories' last steps.

    Parameters
    ----------
    histories, lognormal, pca
        The catalogue, and either fit or both. With neither, both are made.
    history
        "full" or "main", by default that of the fits.
    sample
        The galaxies to use, by default all.
    green_ssfr
        The green valley lies above an SFR of 1e-7 Msun/yr, and below this specific SFR a year.

    Examples
    --------
    >>> sfhdask.fit_quality(histories)["approximation"].values.tolist()
    ['lognormal', 'pca']
    """
    histories = as_dataset(histories, "histories")
    sample = yield from Sample.of(histories, sample)
    fits, history = joined_fits(histories, history, lognormal=lognormal, pca=pca)
    if not fits:
        fits, history = yield from both_fits(histories, None, None, history, sample)
    grid = TimeGrid.of(histories)
    if len(grid.time) < 2:
        raise NotApplicableError("Fit quality needs histories of two or more steps.")
    blocks = yield from Blocks.of(sample)
    columns = _columns(histories, history, fits) | blocks.columns(sample.galaxies)
    curves = {name: APPROXIMATIONS[name](fit, grid) for name, fit in fits.items()}

    # Scatter is taken on each side of the mean residual. If that mean was foreseen, as it is for
    # the PCA's own sample, the histories are read only once.
    centres = yield from _foresee_mean_residuals(curves, fits, len(grid.time), sample)
    tally = Residuals(grid.dt, curves, centres, green_ssfr, blocks)
    if "basis" in fits.get("pca", ()):
        modes = fits["pca"]["basis"].transpose(..., "time").to_numpy()
        tally = replace(tally, mean=fits["pca"]["mean_history"].to_numpy(), modes=modes)
    for _ in range(2):
        sums = yield Reduction(tally, add, name="quality").over_galaxies(columns, sample=sample)
        if not sums["n_galaxies"]:
            raise TooFewGalaxiesError(
                f"Fit quality has no galaxies: the sample has {sums['n_left_out']:g}, and none "
                "with star formation and a valid fit. Widen the sample."
            )
        means = {
            name: c + sums[name]["sums"][0] / sums["n_galaxies"] for name, c in centres.items()
        }
        if all(abs(means[name] - centres[name]).max() < _CENTRE_TOLERANCE for name in fits):
            break
        centres = means
        tally = replace(tally, centres=centres)

    values = grid.coords | _describe(sums, means)
    attrs = {"history": history, "green_ssfr": green_ssfr}
    return trim(QUALITY.dataset(values, attrs), QUALITY, *BINS)


def _columns(
    histories: xr.Dataset, history: History, fits: Mapping[str, xr.Dataset]
) -> dict[str, xr.DataArray]:
    columns = {"sfr": rates(histories, history)}
    for name, fit in fits.items():
        columns |= APPROXIMATIONS[name].columns(fit)
        if "stellar_mass" in histories:
            columns["stellar_mass"] = histories["stellar_mass"]
            # Learned fits bring their own.
            columns[f"{name}_stellar_mass"] = fit.get("stellar_mass", histories["stellar_mass"])
    return columns


def _foresee_mean_residuals(
    curves: Mapping[str, Approximation],
    fits: Mapping[str, xr.Dataset],
    n_steps: int,
    sample: Sample,
) -> Passes[dict[str, np.ndarray]]:
    """The mean residuals if the PCA's mean history is this sample's, from parameters alone."""
    centres = dict.fromkeys(fits, np.zeros(n_steps))
    if len(fits) == 2:
        add_up = Reduction(
            functools.partial(sum_curves, curves["lognormal"], n_steps), add, name="mean-lognormal"
        )
        parameters = curves["lognormal"].columns(fits["lognormal"])
        count, total = yield add_up.over_galaxies(parameters, sample=sample)
        centres["lognormal"] = fits["pca"]["mean_history"].to_numpy() - total / (count or 1)
    return centres


def _describe(sums: dict[str, Any], means: dict[str, np.ndarray]) -> dict[str, Any]:
    count, true = sums["n_galaxies"], sums["true"]
    each = [
        _describe_fit(sums[name], count, sums["n_rows"]) | {"mean_residual": means[name]}
        for name in means
    ]
    values = {name: [fit[name] for fit in each] for name in each[0]} | {
        "approximation": list(means),
        "n_galaxies": count,
        "n_left_out": sums["n_left_out"],
        "true_sfr_counts": true["sfr_counts"],
        "true_mass_sfr_counts": true.get("mass_sfr_counts"),
        "n_quiescent_true": true["n_quiescent_fit"],
        "n_green_true": true.get("n_green_fit"),
    }
    values |= {name: bins.centres for name, bins in BINS.items()}
    if "errors" in sums:
        values["error"] = ["d2", "log_d2", "D"]
        values["error_correlation"] = [pair.correlation()[0, 1] for pair in sums["errors"]]
    if "by_components" in sums:  # with every component, the fit is the truth
        quiescent, green = sums["by_components"]
        values["n_components"] = [*range(len(quiescent)), len(means["pca"])]
        values["n_quiescent_by_components"] = [*quiescent, true["n_quiescent_fit"]]
        if "n_green_fit" in true:
            values["n_green_by_components"] = [*green, true["n_green_fit"]]
    if "n_green_fit" not in true:
        del values["log_stellar_mass"]
    return values


def _describe_fit(sums: dict[str, Any], count: float, n_rows: int) -> dict[str, Any]:
    _, n_above, squares_above, squares_below = sums["sums"]
    by_block, poor = sums["D_by_block"], sums["poor_by_block"]
    log_D, log_D_error = LOG_D.median(by_block)
    return {name: value for name, value in sums.items() if name in QUALITY} | {
        "median_d2": 10 ** LOG_D2.quantile(sums["d2_counts"], 0.5),
        "D_counts": by_block.sum(axis=0),
        "median_D": 10**log_D,
        "median_D_uncertainty": 10**log_D * np.log(10) * log_D_error,
        "poor_share": poor.sum() / count,
        "poor_share_uncertainty": error_of_share(
            error_of_ratio(poor, by_block.sum(axis=1)), max(n_rows, count)
        ),
        "share_above": n_above / count,
        "scatter_above": np.sqrt(squares_above / np.maximum(n_above, 1e-9 * count)),
        "scatter_below": np.sqrt(squares_below / np.maximum(count - n_above, 1e-9 * count)),
    }


def summarise(quality: xr.Dataset) -> str:
    parts = [f"{float(quality['n_galaxies']):,.0f} galaxies"]
    for name in quality["approximation"].values:
        own = quality.sel(approximation=name)
        D = plus_minus(own["median_D"], own["median_D_uncertainty"], ".3f")
        poor = plus_minus(own["poor_share"], own["poor_share_uncertainty"], ".1%")
        parts.append(f"{name}: median D {D}, and {poor} above {POOR_D}")
    return "; ".join(parts)
