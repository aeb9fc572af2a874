"""What a model predicts, as lines, beside the catalogue's own values, as points.

``population`` is a position: 0 for the first selection, and -1 for all the fitted ones together.
In a whole run, ``step`` is "predictions" for the papers' mixtures of star-forming galaxies, or
"model_predictions" for the model of every galaxy.
"""

from collections.abc import Sequence

import numpy as np
import xarray as xr
from matplotlib import colormaps
from matplotlib.colors import Normalize

from sfhdask.errors import MissingVariableError, TooFewGalaxiesError
from sfhdask.plot import labels
from sfhdask.plot.binned import OUTSIDE, bulk, contours, edges_of, log10
from sfhdask.plot.chart import Cells, Chart, Panel, Scale
from sfhdask.plot.drawing import drawn
from sfhdask.plot.side_by_side import (
    FEWEST_ROWS,
    HOST_MASS,
    against_redshift,
    by_redshift,
    explain,
    frame_function,
    function_axis,
    model_and_catalogue,
    population_of,
)
from sfhdask.plot.sources import Result, known, nearest
from sfhdask.plot.styles import BLACK, BLUE

__all__ = ["cosmic_densities", "halo_occupation", "property_functions", "scaling_relations"]

_SHADES = Scale("log10 catalogue's density over its peak", colormaps["Greys"], Normalize(-3.3, 2))


@drawn
def cosmic_densities(
    predictions: Result,
    *,
    properties: Sequence[str] | None = None,
    population: int = 0,
    step: str = "predictions",
) -> Chart:
    """Masses and SFR summed over a unit volume, against redshift (Zhang's Fig. 5).

    Other ``properties``, such as a radius, do not add up, and are shown as their mean.
    """
    result = population_of(predictions, step, population, "cosmic_density")
    names = known(result, "property", properties)
    if not (names := [name for name in names if properties or labels.is_additive(result, name)]):
        raise MissingVariableError("No fitted property is a mass or a rate, so none has a density.")
    chart, z = Chart(len(names), (2.7, 2.15)), result["redshift"].values
    for panel, name in zip(chart, names, strict=True):
        own = result.sel(property=name)
        if labels.is_additive(result, name):
            if "whole_density_direct" in own:
                style = {"linestyle": "--", "linewidth": 1, "marker": "_", "markersize": 6}
                panel.line(z, log10(own["whole_density_direct"]), label="all galaxies", **style)
            model_and_catalogue(panel, z, own, "cosmic_density")
            against_redshift(panel, z, labels.density_axis(result, name))
        else:
            means = {
                f"mean{side}": own[f"cosmic_density{side}"] / own[f"number_density{side}"]
                for side in ("", "_direct")
            }
            model_and_catalogue(panel, z, xr.Dataset(means), "mean")
            label = labels.axis(name, own["property_units"].item())
            against_redshift(panel, z, f"{labels.LOG} mean {label}")
        errors, strip = 100 * own["cosmic_density_error"].values, panel.add_strip("error [%]")
        strip.line(z, errors, color=BLACK, marker="o", markersize=2, name="model")
        reach = 1.3 * abs(errors[np.isfinite(errors)]).max(initial=1)
        strip.y.limits = -reach, reach
    return explain(chart, result)


@drawn
def property_functions(
    predictions: Result,
    *,
    properties: Sequence[str] | None = None,
    redshifts: Sequence[float] | None = None,
    population: int = 0,
    step: str = "predictions",
) -> Chart:
    """Each property's distribution (Zhang's Fig. 6). Without a volume it is a probability."""
    result = population_of(predictions, step, population, "probability")
    names = known(result, "property", properties)
    chart = Chart(len(names), (2.7, 2.15))
    for panel, name in zip(chart, names, strict=True):
        property_function(panel, result, name, redshifts)
    return explain(chart, result)


def property_function(
    panel: Panel, result: xr.Dataset, name: str, redshifts: Sequence[float] | None
) -> None:
    kind, own = (
        "distribution" if "distribution" in result else "probability",
        result.sel(property=name),
    )
    strip, x, snapshots = (
        panel.add_strip("ratio [dex]"),
        own["value"],
        by_redshift(result, redshifts),
    )
    ratios = np.where(own["n_rows"].values >= FEWEST_ROWS, own[f"{kind}_error"].values, np.nan)
    for z, style in snapshots:
        model_and_catalogue(panel, x, own, kind, z, **style)
        strip.line(x, ratios[z], **style)
    # The lowest values of a simulation trail off over many decades, one galaxy at a time.
    is_framed = (
        x.values > bulk(own["n_rows"].assign_coords(value_bin=x.values), "value_bin", 5e-4)[0]
    )
    direct = own[f"{kind}_direct"].values[[z for z, _ in snapshots]]
    frame_function(panel, x[is_framed], direct[:, is_framed])
    strip.y.limits = -0.35, 0.35
    panel.describe(labels.property_axis(result, name), function_axis(kind, bool(own["is_logged"])))


@drawn
def scaling_relations(
    predictions: Result,
    *,
    properties: Sequence[str] | None = None,
    redshift: float | None = None,
    population: int = 0,
    step: str = "predictions",
) -> Chart:
    """Each property against the first, with the mean relation (Zhang's Figs. 7 and 8)."""
    result = nearest(
        population_of(predictions, step, population, "joint"), "joint_redshift", redshift
    )
    result = nearest(result, "redshift", float(result["joint_redshift"]))
    first, x, counts = result["property"].item(0), result["value"].values[0], result["n_rows"][0]
    if not counts.any():
        raise TooFewGalaxiesError(f"No galaxy was fitted at {labels.redshift(result['redshift'])}.")
    related = known(result, "related", properties)
    chart = Chart(len(related), (3.2, 2.3))
    for panel, name in zip(chart, related, strict=True):
        own, y = result.sel(related=name), result["value"].sel(property=name).values
        direct = own["joint_direct"].values
        panel.cells = Cells(edges_of(x), edges_of(y), log10(direct / direct.max()), _SHADES)
        if (density := own["joint"].values).max() > 0:
            levels = np.quantile(density, OUTSIDE, weights=density, method="inverted_cdf")
            contours(panel, x, y, density, levels)
        mean, spread, measured = (
            np.where(counts >= FEWEST_ROWS, own[f"relation_{part}"], np.nan)
            for part in ("mean", "dispersion", "mean_direct")
        )
        panel.line(x, mean, color=BLUE, label="model: mean")
        for edge in mean - spread, mean + spread:
            panel.line(
                x, edge, color=BLUE, linestyle="--", linewidth=0.8, label="model: dispersion"
            )
        panel.points(x, measured, color=BLACK, markersize=2.5, label="catalogue: mean")
        table = xr.DataArray(direct, {"x": x, "y": y})
        panel.x.limits, panel.y.limits = bulk(table, "x", 0.001), bulk(table, "y", 0.001)
        panel.describe(labels.property_axis(result, first), labels.property_axis(result, name))
    of = labels.literal(result["population"].item(), 80)
    chart.legend_title = f"{of}, {labels.redshift(result['redshift'])}"
    return chart


@drawn
def halo_occupation(
    predictions: Result,
    *,
    redshifts: Sequence[float] | None = None,
    population: int = 0,
    step: str = "predictions",
) -> Chart:
    """Fitted galaxies in a halo, and the catalogue's halos beside a model mass function."""
    result = population_of(predictions, step, population, "galaxies_per_halo")
    chart, x = Chart(1 + ("halo_model" in result), (3.4, 2.4)), result["mass_bin"]
    halos = np.asarray(result.get("halo_density", np.nan)) * result.attrs.get("volume", np.nan)
    occupation = result["galaxies_per_halo"].values
    # A bin without halos is stored as zero galaxies in each.
    has_halos = np.where(np.isfinite(halos), halos >= FEWEST_ROWS, occupation > 0)
    occupation = np.where(has_halos, occupation, np.nan)
    snapshots = by_redshift(result, redshifts)
    for z, style in snapshots:
        chart[0].line(x, occupation[z], marker="o", markersize=3, **style)
    chart[0].describe(HOST_MASS, "galaxies per halo", labels.literal(result["population"].item()))
    if "halo_model" in result:
        width = result["mass_high"] - result["mass_low"]
        per_dex = result[["halo_model", "halo_model_direct"]] / width
        for z, style in snapshots:
            model_and_catalogue(chart[1], x, per_dex, "halo_model", z, **style)
        frame_function(chart[1], x, per_dex["halo_model_direct"], 7)
        title = "halos: catalogue (points), model (lines)"
        chart[1].describe(HOST_MASS, function_axis("distribution"), title)
    return chart
