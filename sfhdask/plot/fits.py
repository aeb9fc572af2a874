"""Single histories with their fitted curves, and history models against each other."""

import numpy as np
import xarray as xr

from sfhdask.plot import labels
from sfhdask.plot.binned import bulk, mid_steps, steps
from sfhdask.plot.chart import Chart, Panel
from sfhdask.plot.drawing import drawn
from sfhdask.plot.sources import Result, one
from sfhdask.plot.styles import (
    SHADE,
    line_style,
)

__all__ = ["example_fits", "history_models", "one_galaxy"]


@drawn
def example_fits(
    examples: Result, *, count: int = 6, cumulative: bool = False, step: str = "examples"
) -> Chart:
    """Randomly drawn histories and their fits: the SFR, or the formed mass that was fitted.

    In a whole run, ``step="model_summary"`` shows every model.
    """
    result = one(examples, step, "fit_sfr", "fit_formed").isel(example=slice(max(count, 1)))
    chart = Chart(result.sizes["example"], (2.9, 1.7), columns=3)
    for index, panel in enumerate(chart):
        own = result.isel(example=index)
        _draw(panel, own, cumulative, [_name(model) for model in own["model"].to_numpy()])
        title = f"D = {float(own['fit_D'][0]):.3f}"
        if (mass := float(own.get("example_stellar_mass", 0))) > 0:
            title = f"log mass {np.log10(mass):.1f}, {title}"
        y = labels.FORMED if cumulative else labels.axis("sfr")
        panel.describe(labels.TIME, y, title)
    return chart


@drawn
def one_galaxy(fits: Result) -> Chart:
    """A result of ``galaxy_fits``: the SFR and the formed mass, with every fit and its D."""
    own = one(fits, "examples", "fit_sfr", "fit_formed").isel(example=0)
    chart = Chart(2, (3.4, 2.4))
    names = [f"{_name(model)}, D = {D:.3f}" for model, D in own["fit_D"].to_series().items()]
    title = f"galaxy {int(own['example_id'])}, " if "example_id" in own else ""
    for panel, cumulative in zip(chart, (False, True), strict=True):
        _draw(panel, own, cumulative, names)
    chart[0].describe(labels.TIME, labels.axis("sfr"), f"{title}{own.attrs['history']} history")
    chart[1].describe(labels.TIME, labels.FORMED)
    return chart


def _draw(panel: Panel, own: xr.Dataset, cumulative: bool, names: list[str]) -> None:
    time, dt = own["time"].to_numpy(), own["dt"].to_numpy()
    if cumulative:
        panel.points(time, own["formed"] / own["formed"][-1], markersize=3, label="simulation")
        x, fits = time, own["fit_formed"] / own["formed"][-1]
    else:
        edges = np.append(time[0] - dt[0], time)
        panel.histogram(edges, own["sfr"], fill=True, color=SHADE, label="simulation")
        # The fit's first step also holds whatever it formed before the history begins.
        first = int(edges[0] > 1e-6)
        x, fits = mid_steps(own)[first:], own["fit_sfr"][:, first:]
    for place, name in enumerate(names):
        panel.line(x, fits[place].to_numpy(), label=name, **line_style(place))


@drawn
def history_models(model_summary: Result) -> Chart:
    """Each model's largest residuals, and how often it is the best by BIC."""
    result = one(model_summary, "model_summary", "D_counts", "n_best")
    chart = Chart(2, (3.4, 2.4))
    span, total = bulk(result["D_counts"], "log_D"), float(result["n_best"].sum())
    shares = result["n_best"].values / total
    for index, model in enumerate(result["model"].to_numpy()):
        style = line_style(index) | {"label": _name(model)}
        steps(chart[0], result["D_counts"][index], span, n_galaxies=total, total=total, **style)
        share, bar = shares[index], [index - 0.4, index + 0.4]
        chart[1].histogram(bar, [share], fill=True, color=style["color"], name=_name(model))
    chart[1].x.name_places(f"{share:.0%}" for share in shares)
    chart[1].y.limits = 0, 1
    chart[0].describe(f"{labels.LOG} D", "share of galaxies per dex")
    chart[1].describe("model", "share for which it is the best")
    return chart


def _name(model: str) -> str:
    if model == "pca":
        return "PCA"
    built_in = model in ("delayed_exponential", "double_power_law")
    return model.replace("_", " ") if built_in else labels.literal(model)
