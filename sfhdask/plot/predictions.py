"""What the mixtures predict, as lines, beside the catalogue's own values, as points.

``population`` is a position: 0 for the first selection, and -1 for all the fitted ones together.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from sfhdask.errors import TooFewGalaxiesError
from sfhdask.plot import labels
from sfhdask.plot.binned import OUTSIDE, bulk, contours, edges_of, log10
from sfhdask.plot.canvas import (
    BLUE,
    GREY,
    RED,
    STRIP,
    Target,
    describe,
    legend,
    ordered_colours,
    panels,
    spread_out,
    strip,
)
from sfhdask.plot.sources import Result, known, nearest, one

__all__ = ["cosmic_densities", "halo_occupation", "property_functions", "scaling_relations"]

HOST_MASS = labels.axis("log_host_halo_mass")

_FEWEST_ROWS = 10  # in a bin whose residual says more about the model than about chance
_MOST_REDSHIFTS = 4
_DECADES = 5


def cosmic_densities(
    predictions: Result,
    *,
    properties: Sequence[str] | None = None,
    population: int = 0,
    ax: Target = None,
) -> np.ndarray:
    """Each property summed over a unit volume, against redshift (Zhang's Fig. 5)."""
    result = one(predictions, "predictions", "cosmic_density").isel(population=population)
    names = known(result, "property", properties)
    axes = _with_strips(ax, len(names))
    for ax, name in zip(axes, names, strict=True):
        own = result.sel(property=name)
        if own["property_units"].item().startswith("Msun"):
            whole = log10(own["whole_density"])
            ax.plot(own["redshift"], whole, "_--", color=GREY, linewidth=1, label="all galaxies")
        _against_redshift(ax, own, "cosmic_density", labels.density_axis(result, name))
    legend(axes)
    return axes


def property_functions(
    predictions: Result,
    *,
    properties: Sequence[str] | None = None,
    redshifts: Sequence[float] | None = None,
    population: int = 0,
    ax: Target = None,
) -> np.ndarray:
    """Each property's distribution (Zhang's Fig. 6). Without a volume it is a probability."""
    result = one(predictions, "predictions", "probability").isel(population=population)
    name = "distribution" if "distribution" in result else "probability"
    shown = known(result, "property", properties)
    axes = _with_strips(ax, len(shown))
    for ax, property_name in zip(axes, shown, strict=True):
        own = result.sel(property=property_name)
        below = strip(ax, labels.property_axis(result, property_name), "ratio [dex]")
        for snapshot, style in by_redshift(own, redshifts):
            x, is_sure = snapshot["value"], snapshot["n_rows"] >= _FEWEST_ROWS
            model_and_catalogue(ax, x, snapshot, name, **style)
            below.plot(x, snapshot[f"{name}_error"].where(is_sure), color=style["color"])
        frame_function(ax, own["value"], own[f"{name}_direct"])
        below.set_ylim(-0.35, 0.35)
        describe(ax, y=function_axis(name, bool(own["is_logged"])))
    legend(axes)
    return axes


def scaling_relations(
    predictions: Result,
    *,
    properties: Sequence[str] | None = None,
    redshift: float | None = None,
    population: int = 0,
    ax: Target = None,
) -> np.ndarray:
    """Each property against the first, with the mean relation (Zhang's Figs. 7 and 8)."""
    result = one(predictions, "predictions", "joint").isel(population=population)
    result = nearest(result, "joint_redshift", redshift)
    result = nearest(result, "redshift", float(result["joint_redshift"]))
    first, x, counts = result["property"].item(0), result["value"][0], result["n_rows"][0]
    if not counts.any():
        raise TooFewGalaxiesError(f"No galaxy was fitted at {labels.redshift(result['redshift'])}.")
    related = known(result, "related", properties)
    axes = panels(ax, len(related), size=(3.4, 2.4))
    for ax, name in zip(axes, related, strict=True):
        own, y = result.sel(related=name), result["value"].sel(property=name)
        direct = own["joint_direct"].to_numpy()
        shades = log10(direct.T / direct.max())
        extent = *edges_of(x)[[0, -1]], *edges_of(y)[[0, -1]]
        options = {"origin": "lower", "aspect": "auto", "interpolation": "none"}
        ax.imshow(shades, "Greys", vmin=-3.3, vmax=2, extent=extent, **options)
        if (density := own["joint"].to_numpy()).max() > 0:
            levels = np.quantile(density, OUTSIDE, weights=density, method="inverted_cdf")
            contours(ax, x, y, density, levels)
        is_sure = counts >= _FEWEST_ROWS
        mean, spread = (own[f"relation_{n}"].where(is_sure) for n in ("mean", "dispersion"))
        ax.plot(x, mean, color=BLUE, label="mixtures: mean and dispersion")
        ax.plot(x, np.c_[mean - spread, mean + spread], "--", color=BLUE, linewidth=0.8)
        measured = own["relation_mean_direct"].where(is_sure)
        ax.plot(x, measured, "o", color="black", markersize=2.5, label="catalogue: mean")
        table = xr.DataArray(direct, {"x": x.to_numpy(), "y": y.to_numpy()})
        ax.set(xlim=bulk(table, "x", 0.001), ylim=bulk(table, "y", 0.001))
        describe(ax, labels.property_axis(result, first), labels.property_axis(result, name))
    axes[0].plot([], color=RED, label="mixtures: 68% and 95%")
    legend(axes, title=labels.redshift(result["redshift"]))
    return axes


def halo_occupation(
    predictions: Result,
    *,
    redshifts: Sequence[float] | None = None,
    population: int = 0,
    ax: Target = None,
) -> np.ndarray:
    """Fitted galaxies in a halo, and the catalogue's halos beside a model mass function."""
    result = one(predictions, "predictions", "galaxies_per_halo").isel(population=population)
    axes = panels(ax, 1 + ("halo_model" in result), size=(3.8, 2.6))
    width = result["mass_high"] - result["mass_low"]
    for snapshot, style in by_redshift(result, redshifts):
        halos = snapshot.get("halo_density", np.nan) * result.attrs.get("volume", np.nan)
        occupation = np.where(halos < _FEWEST_ROWS, np.nan, snapshot["galaxies_per_halo"])
        axes[0].plot(snapshot["mass_bin"], occupation, ".-", **style)
        if "halo_model" in result:
            per_dex = snapshot[["halo_model", "halo_model_direct"]] / width
            model_and_catalogue(axes[1], snapshot["mass_bin"], per_dex, "halo_model", **style)
    describe(axes[0], HOST_MASS, "fitted galaxies per halo")
    if "halo_model" in result:
        frame_function(axes[1], result["mass_bin"], result["halo_model_direct"] / width, 7)
        describe(axes[1], HOST_MASS, function_axis("distribution"))
    legend(axes)
    return axes


def _with_strips(target: Target, count: int) -> np.ndarray:
    """Panels with room under each for its residuals."""
    height = 2.15
    room = (STRIP + 0.04) * height
    return panels(target, count, size=(2.7, height), gaps=(0.9, 0.7 + room), below=room)


def _against_redshift(ax: Axes, result: xr.Dataset, name: str, label: str) -> None:
    """A total, with the model's error under it."""
    z = result["redshift"]
    ax.plot(z, log10(result[name]), "_-", color=BLUE, markersize=12, label="mixtures")
    ax.plot(z, log10(result[f"{name}_direct"]), "o", color="black", ms=3, label="catalogue")
    describe(ax, y=label)
    errors = 100 * result[f"{name}_error"].to_numpy()
    below = strip(ax, "redshift", "error [%]")
    below.plot(z, errors, ".-", color=BLUE)
    reach = 1.3 * abs(errors[np.isfinite(errors)]).max(initial=1)
    below.set_ylim(-reach, reach)


def by_redshift(
    result: xr.Dataset, redshifts: Sequence[float] | None
) -> list[tuple[xr.Dataset, dict[str, Any]]]:
    """A few redshifts of a result, each with its colour and label."""
    if redshifts is None:
        redshifts = result["redshift"].values[spread_out(result.sizes["redshift"], _MOST_REDSHIFTS)]
    snapshots = [nearest(result, "redshift", z) for z in redshifts]
    return [
        (snapshot, {"color": colour, "label": labels.redshift(snapshot["redshift"])})
        for snapshot, colour in zip(snapshots, ordered_colours(len(snapshots)), strict=True)
    ]


def model_and_catalogue(ax: Axes, x: Any, result: xr.Dataset, name: str, **style: Any) -> None:
    ax.plot(x, log10(result[name]), **style)
    ax.plot(x, log10(result[f"{name}_direct"]), "o", markersize=2.5, color=style["color"])


def frame_function(ax: Axes, x: Any, values: Any, decades: float = _DECADES) -> None:
    """Show the top few decades of functions on (..., x), since their tails run on without end."""
    x, logs = np.broadcast_arrays(np.asarray(x), log10(values))
    if np.isfinite(logs).any():
        top = np.nanmax(logs)
        shown = logs > top - decades
        margin = 0.05 * np.ptp(x[shown]) or 0.5
        ax.set_xlim(x[shown].min() - margin, x[shown].max() + margin)
        ax.set_ylim(logs[shown].min() - 0.3, top + 0.3)


def function_axis(name: str, is_logged: bool = True) -> str:
    per = "dex" if is_logged else "unit"
    what = f"φ [1/({per} Mpc³)]" if name == "distribution" else f"probability [1/{per}]"
    return f"{labels.LOG} {what}"
