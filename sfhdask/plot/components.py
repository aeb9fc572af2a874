"""Principal components of histories."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

from sfhdask.errors import TooFewGalaxiesError
from sfhdask.plot import labels
from sfhdask.plot.binned import log10, logarithmic, mid_steps
from sfhdask.plot.chart import Chart, Panel
from sfhdask.plot.drawing import drawn
from sfhdask.plot.sources import Result, Results, one, several
from sfhdask.plot.styles import (
    line_style,
    marker_style,
    ordered_colours,
)

__all__ = ["binned_components", "principal_components", "variance_left"]

_MEANS = {
    "formed_mass": labels.FORMED,
    "sfr": "SFR / formed mass [1/Gyr]",
    "halo_mass": "halo mass / {} value",
    "stellar_mass": "stellar mass / {} value",
}
_MOST_COMPONENTS = 10


@drawn
def principal_components(pca: Results, *, step: str = "pca") -> Chart:
    """The mean history and three components (Cohn's Fig. 4). Stars mark the mean's ``t_peak``.

    In a whole run, ``step`` may also be "pca_halo", "pca_stellar" or "pca_sfr".
    """
    found = several(pca, step, "mean_history", "components")
    return _draw_bases(found, [line_style(index) for index in range(len(found))])


@drawn
def binned_components(pca_bins: Result) -> Chart:
    """The mean history and components in each bin of a column."""
    result = one(pca_bins, "pca_bins", "bin_low", "components")
    low, high = result["bin_low"].to_numpy(), result["bin_high"].to_numpy()
    is_log = bool(low.min() > 0 and high.max() > 100 * low.min())
    low, high = (log10(low), log10(high)) if is_log else (low, high)
    fitted = np.flatnonzero(result["total_variance"].notnull())
    if not len(fitted):
        raise TooFewGalaxiesError("No bin has enough galaxies for components.")
    found = {f"{low[i]:.4g} to {high[i]:.4g}": result.isel(bin=i) for i in fitted.tolist()}
    by = labels.axis(result.attrs["by"], result["bin_low"].attrs.get("units"), log=is_log)
    return _draw_bases(found, [{"color": c} for c in ordered_colours(len(found))], by)


@drawn
def variance_left(pca: Results, *, step: str = "pca") -> Chart:
    """The share of the variance that the first so many components leave out."""
    chart, least = Chart(), 0.1
    panel = chart[0]
    for index, (name, result) in enumerate(several(pca, step, "basis_variance").items()):
        variance = result["basis_variance"].to_numpy()
        left = (1 - variance.cumsum() / (variance.sum() or 1))[:_MOST_COMPONENTS]
        panel.line(
            np.arange(len(left)) + 1, left, label=name, name=name or "PCA", **marker_style(index)
        )
        least = left[left > 1e-8].min(initial=least)
    logarithmic(panel.y, (least / 2, 1))
    panel.x.is_whole = True
    panel.describe("components kept", "share of the variance left out")
    return chart


def _draw_bases(
    found: Mapping[str, xr.Dataset], styles: list[dict[str, Any]], by: str = ""
) -> Chart:
    results = list(found.values())
    count = min(3, *(result.sizes["component"] for result in results))
    chart = Chart(count + 1, (3.2, 2.1))
    reference = max(results, key=lambda result: float(result["n_galaxies"])) if by else results[0]
    for (name, result), style in zip(found.items(), styles, strict=True):
        time, mean = _times(result), result["mean_history"].to_numpy()
        chart[0].line(time, mean, label=name, name=name or "mean", **style)
        if time[0] <= (peak := float(result.get("mean_t_peak", np.nan))) <= time[-1]:
            mark_peak(chart[0], peak, time, mean, style["color"])
        for index, panel in enumerate(chart.panels[1:]):
            component = result["components"][index].to_numpy()
            first = np.interp(time, _times(reference), reference["components"][index])
            panel.line(
                time,
                component * (-1 if component @ first < 0 else 1),
                name=name or f"PC{index}",
                **style,
            )
    quantity = _MEANS[reference.attrs.get("quantity", "formed_mass")]
    quantity = quantity.format(reference.attrs.get("normalise_by", "final"))
    total = _range([float(result["total_variance"]) for result in results], ".2g")
    chart[0].describe(labels.TIME, quantity, f"mean; total variance {total}")
    for index, panel in enumerate(chart.panels[1:]):
        share = _range([float(result["variance_ratio"][index]) for result in results], ".1%")
        panel.rule(0)
        panel.describe(labels.TIME, f"PC{index}(t)", f"PC{index}: {share} of the variance")
    chart.legend_title = by
    return chart


def _times(pca: xr.Dataset) -> np.ndarray:
    return mid_steps(pca) if pca.attrs.get("quantity") == "sfr" else pca["time"].values


def _range(values: list[float], form: str) -> str:
    return " to ".join(dict.fromkeys(format(end, form) for end in (min(values), max(values))))


def mark_peak(panel: Panel, peak: float, time: np.ndarray, mean: np.ndarray, colour: str) -> None:
    style = {"marker": "*", "markersize": 10, "color": colour, "name": "peak of the lognormal"}
    panel.points([peak], [np.interp(peak, time, mean)], **style)
