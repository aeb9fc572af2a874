"""Simulations' fitted populations side by side, from ``compare``.

A comparison's histories go to the same functions as a run's samples, such as
``principal_components`` and ``time_distributions``.
"""

import numpy as np
import xarray as xr

from sfhdask.errors import MissingVariableError
from sfhdask.plot import labels
from sfhdask.plot.binned import log10
from sfhdask.plot.canvas import Target, describe, legend, line_style, marker_style, panels
from sfhdask.plot.lines import LINE_TOTALS
from sfhdask.plot.predictions import HOST_MASS, frame_function, function_axis
from sfhdask.plot.sources import Result, entries, known, nearest, one

__all__ = ["compared_densities", "compared_functions", "compared_lines", "compared_means"]


def compared_means(
    comparison: Result, *, redshift: float | None = None, ax: Target = None
) -> np.ndarray:
    """Each property's mean and dispersion against halo mass, at each source's nearest redshift."""
    result = one(comparison, "population", "mean", "dispersion")
    names = known(result, "property")
    axes = panels(ax, len(names), size=(2.7, 2.2))
    for index, (label, source) in enumerate(_at_redshift(result, redshift).items()):
        for ax, name in zip(axes, names, strict=True):
            own, style = source.sel(property=name), line_style(index)
            x, mean, spread = (own[n].to_numpy() for n in ("mass_bin", "mean", "dispersion"))
            ax.plot(x, mean, label=label, marker=".", **style)
            ax.fill_between(x, mean - spread, mean + spread, color=style["color"], alpha=0.15, lw=0)
            describe(ax, HOST_MASS, labels.property_axis(result, name))
    legend(axes)
    return axes


def compared_functions(
    comparison: Result, *, redshift: float | None = None, ax: Target = None
) -> np.ndarray:
    """Each property's distribution: a probability, unless every source has a volume."""
    result = one(comparison, "population", "probability")
    kind = "distribution" if _all_have(result, "distribution") else "probability"
    names, sources = known(result, "property"), _at_redshift(result, redshift)
    axes = panels(ax, len(names), size=(2.7, 2.2))
    for ax, name in zip(axes, names, strict=True):
        sides = [source.sel(property=name) for source in sources.values()]
        for index, (label, own) in enumerate(zip(sources, sides, strict=True)):
            ax.plot(own["value"], log10(own[kind]), label=label, **line_style(index))
        frame_function(ax, [own["value"] for own in sides], [own[kind] for own in sides], 3.5)
        y = function_axis(kind, bool(sides[0]["is_logged"]))
        describe(ax, labels.property_axis(result, name), y)
    legend(axes)
    return axes


def compared_densities(comparison: Result, *, ax: Target = None) -> np.ndarray:
    """The cosmic densities of masses and SFR against redshift, for the sources with a volume."""
    result = one(comparison, "population", "whole_density")
    are_masses = [unit.startswith("Msun") for unit in result["property_units"].to_numpy()]
    densities = result["whole_density"].isel(property=are_masses).dropna("property", how="all")
    tables = {
        labels.density_axis(result, name): densities.sel(property=name)
        for name in densities["property"].to_numpy()
    }
    return _against_redshift(result, tables, ax)


def compared_lines(comparison: Result, *, ax: Target = None) -> np.ndarray:
    """Each line's mean intensity against redshift, for the sources with a volume."""
    result = one(comparison, "population", "intensity")
    intensities = result["intensity"].dropna("line", how="all")
    tables = {labels.line(own["line"].item()): own for own in intensities.transpose("line", ...)}
    axes = _against_redshift(result, tables, ax)
    for ax, line in zip(axes, tables, strict=True):
        describe(ax, "redshift", LINE_TOTALS["intensity"], line)
    return axes


def _against_redshift(
    result: xr.Dataset, tables: dict[str, xr.DataArray], target: Target
) -> np.ndarray:
    if not tables:
        raise MissingVariableError("No source has such a density.")
    axes = panels(target, len(tables), size=(2.7, 2.2))
    for ax, (label, values) in zip(axes, tables.items(), strict=True):
        for index, (name, source) in enumerate(entries(result, "source").items()):
            if values[index].notnull().any():
                style = marker_style(index) | {"label": labels.literal(name)}
                ax.plot(source["redshift"], log10(values[index]), **style)
        describe(ax, "redshift", label)
    legend(axes)
    return axes


def _all_have(result: xr.Dataset, name: str) -> bool:
    return name in result and all(source.notnull().any() for source in result[name])


def _at_redshift(result: xr.Dataset, redshift: float | None) -> dict[str, xr.Dataset]:
    """By default the lowest redshift that every source reaches."""
    if redshift is None:
        redshift = float(result["redshift"].min("snapshot").max())
    sides = {n: nearest(s, "redshift", redshift) for n, s in entries(result, "source").items()}
    return {f"{labels.literal(n)}, {labels.redshift(s['redshift'])}": s for n, s in sides.items()}
