"""Principal components of histories."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from sfhdask.errors import TooFewGalaxiesError
from sfhdask.plot import labels
from sfhdask.plot.binned import log10, logarithmic
from sfhdask.plot.canvas import (
    GREY,
    Target,
    describe,
    legend,
    line_style,
    marker_style,
    ordered_colours,
    panel,
    panels,
)
from sfhdask.plot.sources import Result, Results, one, several

__all__ = ["binned_components", "principal_components", "variance_left"]

_MEANS = {
    "formed_mass": labels.FORMED,
    "sfr": "SFR / formed mass [1/Gyr]",
    "halo_mass": "halo mass / final value",
    "stellar_mass": "stellar mass / final value",
}
_MOST_COMPONENTS = 10


def principal_components(pca: Results, *, step: str = "pca", ax: Target = None) -> np.ndarray:
    """The mean history and three components (Cohn's Fig. 4). Stars mark the mean's ``t_peak``.

    In a whole run, ``step`` may also be "pca_halo", "pca_stellar" or "pca_sfr".
    """
    found = several(pca, step, "mean_history", "components")
    return _draw_bases(found, [line_style(index) for index in range(len(found))], ax)


def binned_components(pca_bins: Result, *, ax: Target = None) -> np.ndarray:
    """The mean history and components in each bin of a column."""
    result = one(pca_bins, "pca_bins", "bin_low", "components")
    low, high = result["bin_low"].to_numpy(), result["bin_high"].to_numpy()
    is_log = bool(low.min() > 0 and high.max() > 100 * low.min())
    low, high = (log10(low), log10(high)) if is_log else (low, high)
    fitted = np.flatnonzero(result["total_variance"].notnull())
    if not len(fitted):
        raise TooFewGalaxiesError("No bin has enough galaxies for components.")
    found = {f"{low[i]:.4g} to {high[i]:.4g}": result.isel(bin=i) for i in fitted}
    by = labels.axis(result.attrs["by"], result["bin_low"].attrs.get("units"), log=is_log)
    return _draw_bases(found, [{"color": c} for c in ordered_colours(len(found))], ax, by)


def variance_left(pca: Results, *, step: str = "pca", ax: Target = None) -> Axes:
    """The share of the variance that the first so many components leave out."""
    ax, least = panel(ax), 0.1
    for index, (name, result) in enumerate(several(pca, step, "basis_variance").items()):
        variance = result["basis_variance"].to_numpy()
        left = (1 - variance.cumsum() / (variance.sum() or 1))[:_MOST_COMPONENTS]
        ax.plot(np.arange(len(left)) + 1, left, label=name, **marker_style(index))
        least = left[left > 1e-8].min(initial=least)
    logarithmic(ax, (least / 2, 1))
    ax.locator_params("x", integer=True, nbins=_MOST_COMPONENTS)
    describe(ax, "components kept", "share of the variance left out")
    legend(ax)
    return ax


def _draw_bases(
    found: Mapping[str, xr.Dataset], styles: list[dict[str, Any]], target: Target, by: str = ""
) -> np.ndarray:
    results = list(found.values())
    count = min(3, *(result.sizes["component"] for result in results))
    axes = panels(target, count + 1, size=(3.6, 2.1))
    reference = max(results, key=lambda result: float(result["n_galaxies"])) if by else results[0]
    for (name, result), style in zip(found.items(), styles, strict=True):
        time, mean = result["time"].to_numpy(), result["mean_history"].to_numpy()
        axes[0].plot(time, mean, label=name, **style)
        if time[0] <= (peak := float(result.get("mean_t_peak", np.nan))) <= time[-1]:
            axes[0].plot(peak, np.interp(peak, time, mean), "*", ms=11, color=style["color"])
        for index, ax in enumerate(axes[1:]):
            component = result["components"][index].to_numpy()
            first = np.interp(time, reference["time"], reference["components"][index])
            ax.plot(time, component * (-1 if component @ first < 0 else 1), **style)
    quantity = _MEANS[reference.attrs.get("quantity", "formed_mass")]
    total = _range([float(result["total_variance"]) for result in results], ".2g")
    describe(axes[0], labels.TIME, quantity, f"mean; total variance {total}")
    for index, ax in enumerate(axes[1:]):
        share = _range([float(result["variance_ratio"][index]) for result in results], ".1%")
        ax.axhline(0, color=GREY, linewidth=0.6)
        describe(ax, labels.TIME, f"PC{index}(t)", f"PC{index}: {share} of the variance")
    legend(axes, title=by)
    return axes


def _range(values: list[float], form: str) -> str:
    return " to ".join(dict.fromkeys(format(end, form) for end in (min(values), max(values))))
