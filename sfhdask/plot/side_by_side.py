"""What all figures of predictions share: the model as lines, and the catalogue as points."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr

from sfhdask.plot import labels
from sfhdask.plot.binned import log10
from sfhdask.plot.chart import Chart, Panel
from sfhdask.plot.sources import Result, one
from sfhdask.plot.styles import BLACK, ordered_colours, spread_out

HOST_MASS = labels.axis("log_host_halo_mass")
FEWEST_ROWS = 10
"""In a bin that says more about the model than about chance."""

_MOST_REDSHIFTS = 4
_FULL_SNAPSHOT = 200  # galaxies
_DECADES = 5


def population_of(given: Result, step: str, population: int, *variables: str) -> xr.Dataset:
    return one(given, step, *variables).isel(population=population)


def explain(chart: Chart, result: xr.Dataset) -> Chart:
    """Say in the legend which galaxies are shown, and which marks are the model's."""
    chart.legend_title = labels.literal(result["population"].item(), 80)
    chart.key("model", color=BLACK)
    chart.key("catalogue", color=BLACK, marker="o", markersize=3, linestyle="none")
    return chart


def by_redshift(
    result: xr.Dataset, redshifts: Sequence[float] | None
) -> list[tuple[int, dict[str, Any]]]:
    """The positions of a few redshifts, each with its colour and label.

    By default they are spread over those that have enough galaxies to show a distribution.
    """
    known = result["redshift"].values
    if redshifts is None:
        rows = result["n_rows"].values.sum(axis=-1).max(axis=-1)
        full = np.flatnonzero(rows >= min(_FULL_SNAPSHOT, rows.max() / 4))
        places = full[spread_out(len(full), _MOST_REDSHIFTS)]
    else:
        places = np.array([abs(known - z).argmin() for z in redshifts])
    return [
        (place, {"color": colour, "label": labels.redshift(known[place])})
        for place, colour in zip(places.tolist(), ordered_colours(len(places)), strict=True)
    ]


def model_and_catalogue(
    panel: Panel,
    x: Any,
    result: xr.Dataset,
    name: str,
    at: Any = (),
    *,
    log: bool = True,
    shown: Any = True,
    label: str = "",
    color: str = BLACK,
    linestyle: str = "-",
) -> None:
    """A variable and its ``_direct`` twin at an index, with any standard errors of the twin."""
    model, direct, error = (
        np.where(shown, result.variables[n].values[at], np.nan) if n in result.variables else None
        for n in (name, f"{name}_direct", f"{name}_uncertainty")
    )
    assert direct is not None
    if log:
        error = None if error is None else error / np.where(direct > 0, direct, np.nan) / np.log(10)
        model, direct = log10(model), log10(direct)
    dashes = {"marker": "_", "markersize": 16} if len(direct) == 1 or linestyle == "none" else {}
    of = f"{label}, " if label else ""
    panel.line(x, model, label=label, name=f"{of}model", color=color, linestyle=linestyle, **dashes)
    panel.points(x, direct, y_error=error, name=f"{of}catalogue", color=color, markersize=3)


def against_redshift(panel: Panel, redshifts: Any, y: str, title: str = "") -> None:
    panel.describe("redshift", y, title)
    if len(known := np.unique(np.asarray(redshifts).round(2) + 0)) == 1:
        panel.x.ticks, panel.x.limits = {known[0]: f"{known[0]:g}"}, (known[0] - 1, known[0] + 1)


def frame_function(panel: Panel, x: Any, values: Any, decades: float = _DECADES) -> None:
    """Show the top few decades of functions on (..., x), since their tails run on without end."""
    x, logs = np.broadcast_arrays(np.asarray(x), log10(values))
    if np.isfinite(logs).any():
        top = np.nanmax(logs)
        shown = logs > top - decades
        margin = 0.05 * np.ptp(x[shown]) or 0.5
        panel.x.limits = x[shown].min() - margin, x[shown].max() + margin
        panel.y.limits = logs[shown].min() - 0.3, top + 0.3


def function_axis(name: str, is_logged: bool = True) -> str:
    per = "dex" if is_logged else "unit"
    what = f"probability [1/{per}]" if name == "probability" else f"φ [1/({per} Mpc³)]"
    return f"{labels.LOG} {what}"
