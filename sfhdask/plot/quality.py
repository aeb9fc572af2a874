"""How well the fits describe the histories.

Given a learning result, or a whole run and ``step="learning"``, how well the learned histories do.
"""

from typing import Any

import numpy as np
import xarray as xr

from sfhdask.plot import labels
from sfhdask.plot.binned import bulk, edges_of, images, logarithmic, steps, widest
from sfhdask.plot.chart import Chart
from sfhdask.plot.drawing import drawn
from sfhdask.plot.sources import Result, Results, one, several
from sfhdask.plot.styles import (
    COLOURS,
    DASHES,
    SHADE,
    line_style,
)

__all__ = ["final_sfr", "fit_errors", "green_valley", "mass_sfr_plane", "residuals"]

_NAMES = {"pca": "PCA"}
_MOST_POINTS = 300
_DIEMER_SHARE = 0.15  # of Illustris galaxies have D above 0.05


@drawn
def fit_errors(quality: Results, *, step: str = "quality", direct: Result | None = None) -> Chart:
    """The share of galaxies with errors above each value (Cohn's Fig. 8).

    For Fig. 18, give a learning result, and the fit quality as ``direct``.
    """
    found = several(quality, step, "d2_counts", "D_counts")
    chart = Chart(2, (3.4, 2.5))
    for panel, error, title in zip(chart, ("d2", "D"), ("d²", "D"), strict=True):
        name, dim = f"{error}_counts", f"log_{error}"
        tables = [result[name] for result in found.values()]
        for index, (sample, counts) in enumerate(zip(found, tables, strict=True)):
            for place, (kind, own) in enumerate(_approximations(counts)):
                style = line_style(index if sample else place) | {"linestyle": DASHES[place]}
                panel.line(*_above(own), label=f"{sample}, {kind}" if sample else kind, **style)
        if direct is not None:
            tables.append(one(direct, "quality", name)[name])
            for colour, (kind, own) in zip(COLOURS, _approximations(tables[-1]), strict=False):
                edges, above = _above(own)
                panel.band(edges, 0 * above, above, color=colour, label=f"direct {kind}")
        panel.x.limits, panel.y.limits = widest([bulk(counts, dim) for counts in tables]), (0, 1.02)
        panel.describe(f"{labels.LOG} {title}", "share with a larger error")
    chart[1].rule(_DIEMER_SHARE)
    return chart


@drawn
def residuals(quality: Result, *, step: str = "quality") -> Chart:
    """The mean residual against time, and the scatter on each side (Cohn's Figs. 9 and 19)."""
    result = one(quality, step, "mean_residual")
    chart = Chart(result.sizes["approximation"], (3.4, 2.4))
    low = (result["mean_residual"] - result["scatter_below"].fillna(0)).to_numpy()
    high = (result["mean_residual"] + result["scatter_above"].fillna(0)).to_numpy()
    reach, time = 1.1 * max(-low.min(), high.max(), 1e-6), result["time"].to_numpy()
    for index, (kind, own) in enumerate(_approximations(result)):
        panel, colour = chart[index], COLOURS[index]
        panel.band(time, low[index], high[index], color=colour, alpha=0.25, name="scatter")
        panel.line(time, own["mean_residual"], color=colour, name="mean")
        panel.rule(0)
        panel.y.limits = -reach, reach
        title = f"{kind}: {float(own['share_above'].mean()):.0%} lie above the mean"
        panel.describe(labels.TIME, "true - fitted S(t)", title)
    return chart


@drawn
def final_sfr(quality: Result, *, step: str = "quality", direct: Result | None = None) -> Chart:
    """True and fitted final SFRs (Cohn's Fig. 10), in a panel for each kind of fit.

    For Fig. 20, give a learning result, and the fit quality as ``direct``.
    """
    result = one(quality, step, "true_sfr_counts", "sfr_counts")
    fitted = {"fit": result}
    if direct is not None:
        fitted = {"learned": result, "direct fit": one(direct, "quality", "sfr_counts")}
    chart = Chart(result.sizes["approximation"], (3.4, 2.4))
    tables = [result["true_sfr_counts"], *(own["sfr_counts"] for own in fitted.values())]
    low, high = widest([bulk(counts, "log_sfr", 0.0005) for counts in tables])
    span, n_galaxies = (low - 0.2, high + 0.4), float(result["n_galaxies"])
    for index, panel in enumerate(chart):
        true = {"fill": True, "color": SHADE, "label": "simulation"}
        steps(panel, tables[0], span, n_galaxies=n_galaxies, total=n_galaxies, **true)
        for place, (name, own) in enumerate(fitted.items()):
            counts, total = own["sfr_counts"][index], float(own["n_galaxies"])
            style = {"color": COLOURS[place], "linestyle": DASHES[place], "label": name}
            steps(panel, counts, span, n_galaxies=n_galaxies, total=total, **style)
        logarithmic(panel.y, (np.clip(0.5 / n_galaxies, 1e-3, 0.05), 5))
        kind = _approximations(result)[index][0]
        negative = float(result["n_negative_sfr"][index]) / n_galaxies
        title = f"{kind}: {negative:.1%} are negative" if negative else kind
        panel.describe(labels.axis("log_sfr"), "share of galaxies per dex", title)
    return chart


@drawn
def mass_sfr_plane(quality: Result, *, step: str = "quality") -> Chart:
    """Stellar mass against true and fitted final SFR (Cohn's Figs. 11 and 21)."""
    result = one(quality, step, "true_mass_sfr_counts", "mass_sfr_counts")
    tables = [result["true_mass_sfr_counts"], *result["mass_sfr_counts"]]
    titles = [f"simulation: {float(result['n_quiescent_true']):,.10g} at the floor"] + [
        f"{kind}: {float(own['n_quiescent_fit']):,.10g} "
        f"({float(own['n_quiescent_both']):,.10g} shared)"
        for kind, own in _approximations(result)
    ]
    chart = Chart(len(tables), (2.75, 2.6))
    spans = {str(d): widest([bulk(t, str(d), 0.0005) for t in tables]) for d in tables[0].dims}
    low, high = spans["log_sfr"]
    images(chart.panels, tables, spans | {"log_sfr": (low - 0.3, high + 0.3)})
    for panel, title in zip(chart, titles, strict=True):
        panel.describe(labels.axis("log_stellar_mass"), labels.axis("log_sfr"), title)
    return chart


@drawn
def green_valley(quality: Result) -> Chart:
    """Green-valley and quiescent galaxies, against the number of components kept."""
    result = one(quality, "quality", "n_green_by_components")
    chart = Chart(2, (3.4, 2.4))
    total, titles = float(result["n_galaxies"]), ("in the green valley", "at the SFR floor")
    for panel, kind, title in zip(chart, ("green", "quiescent"), titles, strict=True):
        by_count = result[f"n_{kind}_by_components"] / total
        lognormal = float(result[f"n_{kind}_fit"].sel(approximation="lognormal")) / total
        panel.line(
            result["n_components"],
            by_count,
            marker="o",
            markersize=3,
            color=COLOURS[1],
            label="PCA",
        )
        panel.rule(lognormal, color=COLOURS[0], linestyle="--", linewidth=1.5, label="lognormal")
        panel.rule(float(result[f"n_{kind}_true"]) / total, linewidth=1.5, label="simulation")
        panel.y.limits = 0, None
        panel.describe("components kept", "share of galaxies", title)
    return chart


def _approximations(result: xr.Dataset | xr.DataArray) -> list[tuple[str, Any]]:
    names = result["approximation"].to_numpy()
    return [(_NAMES.get(name, str(name)), result.sel(approximation=name)) for name in names]


def _above(counts: xr.DataArray) -> tuple[np.ndarray, np.ndarray]:
    """Each edge, and the share of the counts above it, from far below the first."""
    edges, below = edges_of(counts[counts.dims[0]]), counts.to_numpy().cumsum()
    edges, above = np.append(edges[0] - 10, edges), np.append([1, 1], 1 - below / below[-1])
    # The stored bins are far finer than a figure can show.
    kept = np.r_[0, 1 : len(edges) - 1 : len(edges) // _MOST_POINTS + 1, -1]
    return edges[kept], above[kept]
