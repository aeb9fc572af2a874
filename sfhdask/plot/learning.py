"""What forests recover of a history from a galaxy's final properties or its halo."""

from collections.abc import Sequence

import numpy as np
import xarray as xr

from sfhdask.plot import labels
from sfhdask.plot.binned import bulk, images, logarithmic, steps, widest
from sfhdask.plot.chart import Chart, Panel
from sfhdask.plot.drawing import drawn
from sfhdask.plot.sources import Result, Results, known, one, several
from sfhdask.plot.styles import (
    BLUE,
    GREY,
    RED,
    SHADE,
    line_style,
    marker_style,
)

__all__ = ["importance", "learning_scores", "predicted_stellar_masses", "true_vs_predicted"]

_TARGETS = "stellar_mass", "a0", "t_peak", "sfr_peak"
_COEFFICIENTS = "a0", "a1", "a2"


@drawn
def true_vs_predicted(
    learning: Result, *, inputs: str | None = None, targets: Sequence[str] | None = None
) -> Chart:
    """Predicted against true values, for galaxies outside the training draw (Cohn's Fig. 14)."""
    result = one(learning, "learning", "scatter_counts")
    inputs = known(result, "inputs", [inputs or result.attrs["predict_from"]])[0]
    result = result.sel(inputs=inputs)
    targets = _targets(result, targets)
    chart = Chart(len(targets), (2.9, 2.6))
    tables = []
    for panel, target in zip(chart, targets, strict=True):
        own = result.sel(target=target)
        edges = own["scatter_edges"].to_numpy()
        centres = (edges[1:] + edges[:-1]) / 2
        tables.append(own["scatter_counts"].assign_coords(true_bin=centres, predicted_bin=centres))
        name = labels.axis(target, log=target not in _COEFFICIENTS)
        title = f"from {_inputs(inputs)}: r = {labels.measured(own, 'correlation')}"
        panel.describe(f"true {name}", f"predicted {name}", title)
    images(chart.panels, tables)
    for panel, counts in zip(chart, tables, strict=True):
        # A few true values lie many decades from any prediction.
        across, (low, high) = panel.spans()
        true = np.clip(across, 1.5 * low - high / 2, 1.5 * high - low / 2)
        span = widest([(true[0], true[1]), (low, high), bulk(counts, "true_bin", 0.03)])
        panel.line(span, span, color=RED, linewidth=1)
        panel.x.limits = panel.y.limits = span
    return chart


@drawn
def learning_scores(learning: Results, *, targets: Sequence[str] | None = None) -> Chart:
    """The correlation and the median error that each set of inputs reaches (Cohn's Fig. 15)."""
    found = several(learning, "learning", "correlation", "median_error")
    first = next(iter(found.values()))
    targets, inputs = _targets(first, targets), first["inputs"].to_numpy()
    chart = Chart(2 * len(targets), (2.1, 1.7), columns=len(targets))
    panels = iter(chart)
    for score in "correlation", "median_error":
        tables = {
            name: result[[n for n in (score, f"{score}_uncertainty") if n in result]].reindex(
                inputs=inputs, target=list(targets)
            )
            for name, result in found.items()
        }
        for place, (target, panel) in enumerate(zip(targets, panels, strict=False)):
            for row in range(len(inputs)):
                panel.rule(row, color=SHADE)
            for index, (name, table) in enumerate(tables.items()):
                values, *errors = (column.values[:, place] for column in table.values())
                style = marker_style(index) | {"label": name, "name": name or "forest"}
                panel.points(values, range(len(inputs)), x_error=next(iter(errors), None), **style)
            panel.y.name_places(map(_inputs, inputs), downwards=True)
            panel.x.limits = min(panel.spans()[0][0], 0), 1.05 if score == "correlation" else None
            unit = " [dex]" if score != "correlation" and target not in _COEFFICIENTS else ""
            panel.describe(score.replace("_", " ") + unit, title=labels.symbol(target))
    return chart


@drawn
def importance(learning: Results, *, targets: Sequence[str] = ("t_peak", "a0")) -> Chart:
    """How much the halo mass at each time matters to a prediction (Cohn's Fig. 22)."""
    found = several(learning, "learning", "importance")
    chart = Chart(len(targets), (3.4, 2.4))
    for index, (name, result) in enumerate(found.items()):
        for panel, target in zip(chart, known(result, "target", targets), strict=True):
            values = result["importance"].sel(target=target)
            panel.line(
                result["time"], values, label=name, name=name or "forest", **line_style(index)
            )
            panel.describe(labels.TIME, "importance of the halo mass", labels.symbol(target))
    for panel in chart:
        panel.y.limits = 0, None
    return chart


@drawn
def predicted_stellar_masses(learning: Result) -> Chart:
    """True and predicted stellar masses, and their relation to halo mass."""
    result = one(learning, "learning", "mass_counts")
    chart = Chart(1 + ("stellar_halo_relation" in result), (3.4, 2.4))
    span, total = bulk(result["mass_counts"], "log_mass"), float(result["mass_counts"][0].sum())
    for origin, colour in zip(result["origin"].to_numpy(), (GREY, BLUE), strict=True):
        own = result.sel(origin=origin)
        style = {"color": colour, "label": origin}
        steps(chart[0], own["mass_counts"], span, n_galaxies=total, total=total, **style)
        if len(chart.panels) > 1:
            _mass_relation(chart[1], own, colour)
    logarithmic(chart[0].y, (max(0.5 / total, 1e-3), 5))
    chart[0].describe(labels.axis("log_stellar_mass"), "share of galaxies per dex")
    return chart


def _mass_relation(panel: Panel, result: xr.Dataset, colour: str) -> None:
    low, median, high = result["stellar_halo_relation"].where(result["halo_mass_counts"] >= 5)
    panel.band(result["log_halo_mass"], low, high, color=colour, name=result["origin"].item())
    panel.line(result["log_halo_mass"], median, color=colour, label=result["origin"].item())
    panel.describe(labels.axis("log_halo_mass"), labels.axis("log_stellar_mass"))


def _inputs(name: str) -> str:
    return ", ".join(labels.symbol(part) for part in name.split("+"))


def _targets(result: xr.Dataset, asked: Sequence[str] | None) -> Sequence[str]:
    if asked:
        return known(result, "target", asked)
    return [target for target in _TARGETS if target in result["target"].to_numpy()]
