"""Histories, formation times and quiescence by stellar mass, and trends at fixed mass."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import xarray as xr

from sfhdask.errors import TooFewGalaxiesError
from sfhdask.plot import labels
from sfhdask.plot.binned import log10, logarithmic, mid_steps
from sfhdask.plot.chart import Chart, Panel
from sfhdask.plot.drawing import drawn
from sfhdask.plot.sources import Result, Results, known, one, several
from sfhdask.plot.styles import (
    line_style,
    marker_style,
    spread_out,
)

__all__ = ["formation_times", "median_histories", "quiescent_shares", "sfr_power", "trends"]

_MASS = "stellar_mass_bin"
_MOST_PANELS, _MOST_BARS = 6, 10
_DECADES = 3.5  # of SFR, below a panel's highest band


@drawn
def median_histories(statistics: Result, *, log_masses: Sequence[float] | None = None) -> Chart:
    """The median SFR at each time, in a band between the outer percentiles, by stellar mass.

    There is a panel for the filled bin nearest each of ``log_masses``, or for up to six bins.
    """
    result = one(statistics, "statistics", "sfr")
    filled = np.flatnonzero(result["t50"][0].count("percentile"))
    bins = filled[spread_out(len(filled), _MOST_PANELS)]
    if log_masses:
        bins = filled[abs(_centres(result)[filled] - np.c_[log_masses]).argmin(axis=1)]
    chart, time = Chart(len(bins)), mid_steps(result)
    for panel, index in zip(chart, bins.tolist(), strict=True):
        cell, counts, highest = result.isel({_MASS: index}), [], 0.0
        shown = [1, 2] if cell["t50"][1:].count() else [0]
        for number, name, own in _populations(cell.isel(population=shown), "t50"):
            low, middle, high = _band(own["sfr"])
            style = line_style(number)
            errors, every = _band(own["sfr_uncertainty"])[1], len(middle) // _MOST_BARS + 1
            panel.line(time, middle, y_error=errors, errorevery=every, label=name, **style)
            panel.band(time, low, high, color=style["color"], name=name)
            counts.append(f"{int(own['n_rows']):,}")
            highest = max(highest, high.max())
        logarithmic(panel.y, np.array([10**-_DECADES, 2]) * (highest or 1))
        ends = log10([cell[_MASS], cell[f"{_MASS}_high"]])
        title = f"{labels.symbol('log_stellar_mass')} {ends[0]:.3g}-{ends[1]:.3g}"
        panel.describe(labels.TIME, labels.axis("sfr"), f"{title}; N = {' & '.join(counts)}")
    chart.legend_title = _band_title(result)
    return chart


@drawn
def formation_times(statistics: Result, *, names: Sequence[str] = ("t10", "t50", "t90")) -> Chart:
    """Median formation times by stellar mass. Bars are standard errors, and bands the spread."""
    result = one(statistics, "statistics", *names)
    chart, mass = Chart(len(names)), _centres(result)
    for panel, name in zip(chart, names, strict=True):
        for number, population, own in _populations(result, name):
            (low, middle, high), style = _band(own[name]), marker_style(number)
            errors = _band(own[f"{name}_uncertainty"])[1]
            _points(panel, mass, middle, errors, label=population, **style)
            if population == "all":
                panel.band(mass, low, high, color=style["color"], alpha=0.12, name=population)
        panel.describe(labels.axis("log_stellar_mass"), labels.axis(name, "Gyr"))
    chart.legend_title = _band_title(result)
    return chart


@drawn
def quiescent_shares(statistics: Result) -> Chart:
    """The share of galaxies below sSFR = 1 / (3 t_H), by stellar mass, with standard errors."""
    result, chart = one(statistics, "statistics", "is_quiescent"), Chart()
    panel = chart[0]
    for number, name, own in _populations(result, "is_quiescent"):
        shares = own["is_quiescent"].values, own["is_quiescent_uncertainty"].values
        _points(panel, _centres(result), *shares, label=name, **marker_style(number))
    panel.y.limits = -0.03, 1.03
    panel.describe(labels.axis("log_stellar_mass"), "quenched fraction")
    return chart


@drawn
def trends(trends: Result, *, quantities: Sequence[str] | None = None) -> Chart:
    """Partial rank correlations with their standard errors, a row for each pair of columns."""
    result = one(trends, "trends", "correlation", "against")
    if "population" not in result.dims:
        result = result.expand_dims(population=["all"])
    result = result.sel(quantity=known(result, "quantity", quantities))
    pairs = [(q, a) for q in result["quantity"].values for a in result["against"].values]
    chart, rows = Chart(size=(4.0, 0.6 + 0.5 * len(pairs))), np.arange(len(pairs))
    panel = chart[0]
    for number, name, own in _populations(result, "correlation"):
        r, error = (own[n].values.ravel() for n in ("correlation", "correlation_uncertainty"))
        offset = (0, 0.2, -0.2)[number]
        panel.points(r, rows + offset, x_error=error, label=name, **marker_style(number))
    panel.rule(0, vertical=True)
    names = [f"{labels.symbol(q)} with {labels.symbol(a)}" for q, a in pairs]
    panel.y.name_places(names, downwards=True)
    panel.x.limits = -1, 1
    fixed = ", ".join(map(labels.symbol, result.attrs["at_fixed"]))
    panel.describe(f"rank correlation at fixed {fixed}" if fixed else "rank correlation")
    return chart


@drawn
def sfr_power(power_spectrum: Results) -> Chart:
    """The power spectrum of fluctuations in log SFR, with standard errors."""
    chart = Chart()
    for index, (name, own) in enumerate(several(power_spectrum, "power_spectrum", "power").items()):
        errors = (own["power_uncertainty"] / own["power"]).values / np.log(10)
        style = marker_style(index) | {"label": name, "name": name or "power"}
        chart[0].line(log10(own["period"]), log10(own["power"]), y_error=errors, **style)
        if "shot_noise" in own:
            noise = float(log10(own["shot_noise"]))
            chart[0].rule(noise, color=style["color"], label="shot noise of the star particles")
    chart[0].describe(f"{labels.LOG} period [Gyr]", f"{labels.LOG} power [dex² Gyr]")
    return chart


def _points(panel: Panel, x: np.ndarray, y: np.ndarray, errors: np.ndarray, **style: Any) -> None:
    """A point without an error is ringed, so that it does not pass for an exact one."""
    panel.line(x, y, y_error=errors, **style)
    if (is_bare := np.isnan(errors) & np.isfinite(y)).any():
        ring = {"fillstyle": "none", "markersize": 10, "label": "too few for an error"}
        panel.points(x[is_bare], y[is_bare], **ring)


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
    return f"{line}; {low:g}-{high:g}% range"


def _centres(result: xr.Dataset) -> np.ndarray:
    """In log10. An open-ended bin is drawn a quarter of a decade from its one edge."""
    low, high = log10(result[_MASS]), log10(result[f"{_MASS}_high"])
    low = np.where(np.isfinite(low), low, high - 0.5)
    return (low + np.where(np.isfinite(high), high, low + 0.5)) / 2
