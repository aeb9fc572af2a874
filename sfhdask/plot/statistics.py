"""Histories, formation times and quiescence by stellar mass, and trends at fixed mass."""

from collections.abc import Iterator, Sequence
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
    panel,
    panels,
    spread_out,
)
from sfhdask.plot.sources import Result, known, one

__all__ = ["formation_times", "median_histories", "quiescent_shares", "trends"]

_MASS = "stellar_mass_bin"
_MOST_PANELS = 6
_DECADES = 3.5  # of SFR, below a panel's highest band


def median_histories(statistics: Result, *, ax: Target = None) -> np.ndarray:
    """The median SFR at each time, in a band between the outer percentiles, by stellar mass."""
    result = one(statistics, "statistics", "sfr")
    filled = np.flatnonzero(result["t50"][0].count("percentile"))
    bins = filled[spread_out(len(filled), _MOST_PANELS)]
    axes = panels(ax, len(bins))
    for own_axes, index in zip(axes, bins, strict=True):
        cell, counts, highest = result.isel({_MASS: index}), [], 0.0
        shown = [1, 2] if cell["t50"][1:].count() else [0]
        for number, name, own in _populations(cell.isel(population=shown), "t50"):
            low, middle, high = _band(own["sfr"])
            style = line_style(number)
            own_axes.plot(own["time"], middle, label=name, **style)
            own_axes.fill_between(own["time"], low, high, color=style["color"], alpha=0.2, lw=0)
            counts.append(f"{int(own['n_rows']):,}")
            highest = max(highest, high.max())
        logarithmic(own_axes, np.array([10**-_DECADES, 2]) * (highest or 1))
        ends = log10([cell[_MASS], cell[f"{_MASS}_high"]])
        title = f"{labels.symbol('log_stellar_mass')} {ends[0]:.3g}-{ends[1]:.3g}"
        describe(own_axes, labels.TIME, labels.axis("sfr"), f"{title}; N = {', '.join(counts)}")
    legend(axes, title=_band_title(result))
    return axes


def formation_times(
    statistics: Result, *, names: Sequence[str] = ("t10", "t50", "t90"), ax: Target = None
) -> np.ndarray:
    """Median formation times by stellar mass. Bars are standard errors, and bands the spread."""
    result = one(statistics, "statistics", *names)
    axes, mass = panels(ax, len(names)), _centres(result)
    for own_axes, name in zip(axes, names, strict=True):
        for number, population, own in _populations(result, name):
            (low, middle, high), style = _band(own[name]), marker_style(number)
            errors = _band(own[f"{name}_uncertainty"])[1]
            _points(own_axes, mass, middle, errors, label=population, **style)
            if population == "all":
                own_axes.fill_between(mass, low, high, color=style["color"], alpha=0.12, lw=0)
        describe(own_axes, labels.axis("log_stellar_mass"), labels.axis(name, "Gyr"))
    legend(axes, title=_band_title(result))
    return axes


def quiescent_shares(statistics: Result, *, ax: Target = None) -> Axes:
    """The share of galaxies below sSFR = 1 / (3 t_H), by stellar mass, with standard errors."""
    result, ax = one(statistics, "statistics", "is_quiescent"), panel(ax)
    for number, name, own in _populations(result, "is_quiescent"):
        shares = own["is_quiescent"].values, own["is_quiescent_uncertainty"].values
        _points(ax, _centres(result), *shares, label=name, **marker_style(number))
    ax.set_ylim(-0.03, 1.03)
    describe(ax, labels.axis("log_stellar_mass"), "quiescent share")
    legend(ax)
    return ax


def trends(trends: Result, *, quantities: Sequence[str] | None = None, ax: Target = None) -> Axes:
    """Partial rank correlations with their standard errors, a row for each pair of columns."""
    result = one(trends, "trends", "correlation", "against")
    if "population" not in result.dims:
        result = result.expand_dims(population=["all"])
    result = result.sel(quantity=known(result, "quantity", quantities))
    pairs = [(q, a) for q in result["quantity"].values for a in result["against"].values]
    ax, rows = panel(ax, (4.0, 0.6 + 0.5 * len(pairs)), left=1.5), np.arange(len(pairs))
    for number, name, own in _populations(result, "correlation"):
        r, error = (own[n].values.ravel() for n in ("correlation", "correlation_uncertainty"))
        style = marker_style(number) | {"linestyle": "none"}
        ax.errorbar(r, rows + (0, 0.2, -0.2)[number], xerr=error, label=name, **style)
    ax.axvline(0, color=GREY, linewidth=0.6)
    ax.set_yticks(rows, [f"{labels.symbol(q)} with {labels.symbol(a)}" for q, a in pairs])
    ax.set(xlim=(-1, 1), ylim=(len(pairs) - 0.4, -0.6))
    fixed = ", ".join(map(labels.symbol, result.attrs["at_fixed"]))
    describe(ax, f"rank correlation at fixed {fixed}" if fixed else "rank correlation")
    legend(ax)
    return ax


def _points(ax: Axes, x: np.ndarray, y: np.ndarray, errors: np.ndarray, **style: Any) -> None:
    """A point without an error is ringed, so that it does not pass for an exact one."""
    ax.errorbar(x, y, errors, **style)
    if (is_bare := np.isnan(errors) & np.isfinite(y)).any():
        ring = {"facecolors": "none", "edgecolors": GREY, "label": "too few for an error"}
        ax.scatter(x[is_bare], y[is_bare], 90, **ring)


def _populations(result: xr.Dataset, name: str) -> Iterator[tuple[int, str, xr.Dataset]]:
    """Those that have values, each with the number of its style in every figure."""
    if not result[name].count():
        raise TooFewGalaxiesError(f"Too few galaxies have a value of {name} to draw.")
    for population in result["population"].values:
        if (own := result.sel(population=population))[name].count():
            yield {"centrals": 0, "satellites": 1}.get(population, 2), population, own


def _band(values: xr.DataArray) -> Any:
    """The lowest percentile, that nearest to the median, and the highest."""
    percentiles = values["percentile"].values
    at = percentiles.argmin(), abs(percentiles - 50).argmin(), percentiles.argmax()
    return values.transpose("percentile", ...).values[list(at)]


def _band_title(result: xr.Dataset) -> str:
    low, middle, high = _band(result["percentile"])
    line = "median" if middle == 50 else f"percentile {middle:g}"
    return f"{line}, and {low:g}-{high:g}% of the galaxies"


def _centres(result: xr.Dataset) -> np.ndarray:
    """In log10. An open-ended bin is drawn a quarter of a decade from its one edge."""
    low, high = log10(result[_MASS]), log10(result[f"{_MASS}_high"])
    low = np.where(np.isfinite(low), low, high - 0.5)
    return (low + np.where(np.isfinite(high), high, low + 0.5)) / 2
