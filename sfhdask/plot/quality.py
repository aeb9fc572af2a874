"""How well the fits describe the histories.

Given a learning result, or a whole run and ``step="learning"``, how well the learned histories do.
"""

from typing import Any

import numpy as np
import xarray as xr

from sfhdask.plot import labels
from sfhdask.plot.binned import bulk, edges_of, images, logarithmic, steps, widest
from sfhdask.plot.canvas import (
    COLOURS,
    DASHES,
    GREY,
    SHADE,
    Target,
    describe,
    legend,
    line_style,
    panels,
)
from sfhdask.plot.sources import Result, Results, one, several

__all__ = ["final_sfr", "fit_errors", "green_valley", "mass_sfr_plane", "residuals"]

_NAMES = {"pca": "PCA"}
_DIEMER_SHARE = 0.15  # of Illustris galaxies have D above 0.05


def fit_errors(
    quality: Results, *, step: str = "quality", direct: Result | None = None, ax: Target = None
) -> np.ndarray:
    """The share of galaxies with errors above each value (Cohn's Fig. 8).

    For Fig. 18, give a learning result, and the fit quality as ``direct``.
    """
    found = several(quality, step, "d2_counts", "D_counts")
    axes = panels(ax, 2, size=(3.8, 2.7))
    for ax, error, title in zip(axes, ("d2", "D"), ("d²", "D"), strict=True):
        name, dim = f"{error}_counts", f"log_{error}"
        tables = [result[name] for result in found.values()]
        for index, (sample, counts) in enumerate(zip(found, tables, strict=True)):
            for place, (kind, own) in enumerate(_approximations(counts)):
                style = line_style(index if sample else place) | {"linestyle": DASHES[place]}
                ax.plot(*_above(own), label=f"{sample}, {kind}" if sample else kind, **style)
        if direct is not None:
            tables.append(one(direct, "quality", name)[name])
            for colour, (kind, own) in zip(COLOURS, _approximations(tables[-1]), strict=False):
                ax.fill_between(*_above(own), color=colour, alpha=0.2, lw=0, label=f"direct {kind}")
        ax.set(xlim=widest([bulk(counts, dim) for counts in tables]), ylim=(0, 1.02))
        describe(ax, f"{labels.LOG} {title}", "share of galaxies with a larger error")
    axes[1].axhline(_DIEMER_SHARE, color=GREY, linewidth=0.6)
    legend(axes)
    return axes


def residuals(quality: Result, *, step: str = "quality", ax: Target = None) -> np.ndarray:
    """The mean residual against time, and the scatter on each side (Cohn's Figs. 9 and 19)."""
    result = one(quality, step, "mean_residual")
    axes = panels(ax, result.sizes["approximation"], size=(3.8, 2.4), gaps=(1, 0))
    low = (result["mean_residual"] - result["scatter_below"].fillna(0)).to_numpy()
    high = (result["mean_residual"] + result["scatter_above"].fillna(0)).to_numpy()
    reach, time = 1.1 * max(-low.min(), high.max(), 1e-6), result["time"].to_numpy()
    for index, (kind, own) in enumerate(_approximations(result)):
        ax, colour = axes[index], COLOURS[index]
        ax.fill_between(time, low[index], high[index], color=colour, alpha=0.25, linewidth=0)
        ax.plot(time, own["mean_residual"], color=colour)
        ax.axhline(0, color=GREY, linewidth=0.6)
        ax.set_ylim(-reach, reach)
        title = f"{kind}: {float(own['share_above'].mean()):.0%} lie above the mean"
        describe(ax, labels.TIME, "true - fitted S(t)", title)
    return axes


def final_sfr(
    quality: Result, *, step: str = "quality", direct: Result | None = None, ax: Target = None
) -> np.ndarray:
    """True and fitted final SFRs (Cohn's Fig. 10), in a panel for each kind of fit.

    For Fig. 20, give a learning result, and the fit quality as ``direct``.
    """
    result = one(quality, step, "true_sfr_counts", "sfr_counts")
    fitted = {"fit": result}
    if direct is not None:
        fitted = {"learned": result, "direct fit": one(direct, "quality", "sfr_counts")}
    axes = panels(ax, result.sizes["approximation"], size=(3.8, 2.4))
    tables = [result["true_sfr_counts"], *(own["sfr_counts"] for own in fitted.values())]
    low, high = widest([bulk(counts, "log_sfr", 0.0005) for counts in tables])
    span, n_galaxies = (low - 0.2, high + 0.4), float(result["n_galaxies"])
    for index, ax in enumerate(axes):
        true = {"fill": True, "color": SHADE, "label": "simulation"}
        steps(ax, tables[0], span, n_galaxies=n_galaxies, total=n_galaxies, **true)
        for place, (name, own) in enumerate(fitted.items()):
            counts, total = own["sfr_counts"][index], float(own["n_galaxies"])
            style = {"color": COLOURS[place], "linestyle": DASHES[place], "label": name}
            steps(ax, counts, span, n_galaxies=n_galaxies, total=total, **style)
        logarithmic(ax, (np.clip(0.5 / n_galaxies, 1e-3, 0.05), 5))
        kind = _approximations(result)[index][0]
        negative = float(result["n_negative_sfr"][index]) / n_galaxies
        title = f"{kind}: {negative:.1%} are negative" if negative else kind
        describe(ax, labels.axis("log_sfr"), "share of galaxies per dex", title)
    legend(axes)
    return axes


def mass_sfr_plane(quality: Result, *, step: str = "quality", ax: Target = None) -> np.ndarray:
    """Stellar mass against true and fitted final SFR (Cohn's Figs. 11 and 21)."""
    result = one(quality, step, "true_mass_sfr_counts", "mass_sfr_counts")
    tables = [result["true_mass_sfr_counts"], *result["mass_sfr_counts"]]
    titles = [f"simulation: {float(result['n_quiescent_true']):,.10g} at the floor"] + [
        f"{kind}: {float(own['n_quiescent_fit']):,.10g} "
        f"({float(own['n_quiescent_both']):,.10g} shared)"
        for kind, own in _approximations(result)
    ]
    axes = panels(ax, len(tables), size=(2.75, 2.6), gaps=(0.45, 0))
    spans = {str(d): widest([bulk(t, str(d), 0.0005) for t in tables]) for d in tables[0].dims}
    low, high = spans["log_sfr"]
    images(axes, tables, spans | {"log_sfr": (low - 0.3, high + 0.3)}, bar=axes[-1])
    for ax, title in zip(axes, titles, strict=True):
        describe(ax, labels.axis("log_stellar_mass"), title=title)
    axes[0].set_ylabel(labels.axis("log_sfr"))
    return axes


def green_valley(quality: Result, *, ax: Target = None) -> np.ndarray:
    """Green-valley and quiescent galaxies, against the number of components kept."""
    result = one(quality, "quality", "n_green_by_components")
    axes = panels(ax, 2, size=(3.8, 2.4))
    total, titles = float(result["n_galaxies"]), ("in the green valley", "at the SFR floor")
    for ax, kind, title in zip(axes, ("green", "quiescent"), titles, strict=True):
        by_count = result[f"n_{kind}_by_components"] / total
        lognormal = float(result[f"n_{kind}_fit"].sel(approximation="lognormal")) / total
        ax.plot(result["n_components"], by_count, ".-", color=COLOURS[1], label="PCA")
        ax.axhline(lognormal, color=COLOURS[0], linestyle="--", label="lognormal")
        ax.axhline(float(result[f"n_{kind}_true"]) / total, color=GREY, label="simulation")
        ax.set_ylim(bottom=0)
        describe(ax, "components kept", "share of galaxies", title)
    legend(axes)
    return axes


def _approximations(result: xr.Dataset | xr.DataArray) -> list[tuple[str, Any]]:
    names = result["approximation"].to_numpy()
    return [(_NAMES.get(name, str(name)), result.sel(approximation=name)) for name in names]


def _above(counts: xr.DataArray) -> tuple[np.ndarray, np.ndarray]:
    """Each edge, and the share of the counts above it, from far below the first."""
    edges, below = edges_of(counts[counts.dims[0]]), counts.to_numpy().cumsum()
    return np.append(edges[0] - 10, edges), np.append([1, 1], 1 - below / below[-1])
