"""Simulations' fitted populations side by side, from ``compare``.

A comparison's histories go to the same functions as a run's samples, such as
``principal_components`` and ``time_distributions``.
"""

import xarray as xr

from sfhdask.errors import MissingVariableError
from sfhdask.plot import labels
from sfhdask.plot.binned import log10
from sfhdask.plot.chart import Chart
from sfhdask.plot.drawing import drawn
from sfhdask.plot.lines import LINE_TOTALS
from sfhdask.plot.side_by_side import HOST_MASS, against_redshift, frame_function, function_axis
from sfhdask.plot.sources import Result, entries, known, nearest, one
from sfhdask.plot.styles import (
    line_style,
    marker_style,
)

__all__ = ["compared_densities", "compared_functions", "compared_lines", "compared_means"]


@drawn
def compared_means(comparison: Result, *, redshift: float | None = None) -> Chart:
    """Each property's mean and dispersion against halo mass, at each source's nearest redshift."""
    result = one(comparison, "population", "mean", "dispersion")
    names = known(result, "property")
    chart = Chart(len(names), (2.7, 2.2))
    for index, (label, source) in enumerate(_at_redshift(result, redshift).items()):
        for panel, name in zip(chart, names, strict=True):
            own, style = source.sel(property=name), line_style(index)
            x, mean, spread = (own[n].to_numpy() for n in ("mass_bin", "mean", "dispersion"))
            panel.line(x, mean, label=label, marker="o", markersize=3, **style)
            panel.band(
                x, mean - spread, mean + spread, color=style["color"], alpha=0.15, name=label
            )
            panel.describe(HOST_MASS, labels.property_axis(result, name))
    return chart


@drawn
def compared_functions(comparison: Result, *, redshift: float | None = None) -> Chart:
    """Each property's distribution: a probability, unless every source has a volume."""
    result = one(comparison, "population", "probability")
    kind = "distribution" if _all_have(result, "distribution") else "probability"
    names, sources = known(result, "property"), _at_redshift(result, redshift)
    chart = Chart(len(names), (2.7, 2.2))
    for panel, name in zip(chart, names, strict=True):
        sides = [source.sel(property=name) for source in sources.values()]
        for index, (label, own) in enumerate(zip(sources, sides, strict=True)):
            panel.line(own["value"], log10(own[kind]), label=label, **line_style(index))
        frame_function(panel, [own["value"] for own in sides], [own[kind] for own in sides], 3.5)
        y = function_axis(kind, bool(sides[0]["is_logged"]))
        panel.describe(labels.property_axis(result, name), y)
    return chart


@drawn
def compared_densities(comparison: Result) -> Chart:
    """The cosmic densities of masses and SFR against redshift, for the sources with a volume."""
    result = one(comparison, "population", "whole_density")
    are_masses = [labels.is_additive(result, name) for name in known(result, "property")]
    densities = result["whole_density"].isel(property=are_masses).dropna("property", how="all")
    tables = {
        labels.density_axis(result, name): densities.sel(property=name)
        for name in densities["property"].to_numpy()
    }
    return _against_redshift(result, tables)


@drawn
def compared_lines(comparison: Result) -> Chart:
    """Each line's mean intensity against redshift, for the sources with a volume."""
    result = one(comparison, "population", "intensity")
    intensities = result["intensity"].dropna("line", how="all")
    tables = {labels.line(own["line"].item()): own for own in intensities.transpose("line", ...)}
    chart = _against_redshift(result, tables)
    for panel, line in zip(chart, tables, strict=True):
        panel.describe("redshift", LINE_TOTALS["intensity"], line)
    return chart


def _against_redshift(result: xr.Dataset, tables: dict[str, xr.DataArray]) -> Chart:
    if not tables:
        raise MissingVariableError("No source has such a density.")
    chart = Chart(len(tables), (2.7, 2.2))
    for panel, (label, values) in zip(chart, tables.items(), strict=True):
        for index, (name, source) in enumerate(entries(result, "source").items()):
            if values[index].notnull().any():
                style = marker_style(index) | {"label": labels.literal(name)}
                panel.line(source["redshift"], log10(values[index]), **style)
        against_redshift(panel, result["redshift"], label)
    return chart


def _all_have(result: xr.Dataset, name: str) -> bool:
    return name in result and all(source.notnull().any() for source in result[name])


def _at_redshift(result: xr.Dataset, redshift: float | None) -> dict[str, xr.Dataset]:
    """By default the lowest redshift that every source reaches."""
    if redshift is None:
        redshift = float(result["redshift"].min("snapshot").max())
    sides = {n: nearest(s, "redshift", redshift) for n, s in entries(result, "source").items()}
    return {f"{labels.literal(n)}, {labels.redshift(s['redshift'])}": s for n, s in sides.items()}
