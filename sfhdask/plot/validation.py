"""The model's mock, and the nearest-halo copy, against galaxies that neither has seen."""

from typing import Any

import xarray as xr

from sfhdask.plot import labels
from sfhdask.plot.binned import log10
from sfhdask.plot.chart import Chart, Panel
from sfhdask.plot.drawing import drawn
from sfhdask.plot.side_by_side import FEWEST_ROWS, against_redshift
from sfhdask.plot.sources import Result, known, nearest, one
from sfhdask.plot.styles import BLACK, line_style, marker_style

__all__ = ["model_validation"]

_INNER = {"log_stellar_mass": slice(1, -1)}  # the end bins hold all that is beyond


@drawn
def model_validation(result: Result, *, redshift: float = 0) -> Chart:
    """Mock against true galaxies on the held-out halos, at the tested redshift nearest this one.

    The panels show the AUC at every redshift, the counts and quenched fraction by stellar mass,
    and the clustering, as far as the catalogue has what they need.
    """
    result = one(result, "validation", "auc")
    snapshot = nearest(result, "redshift", redshift)
    drawers = {"mass_counts": _counts, "quenched_counts": _quenched, "correlation": _clustering}
    panels = [_auc(result), *(draw(snapshot) for name, draw in drawers.items() if name in result)]
    panels = [panel for panel in panels if not panel.is_empty] or panels
    chart = Chart(len(panels), (3.0, 2.2))
    chart.panels = panels
    return chart


def _auc(result: xr.Dataset) -> Panel:
    panel = Panel()
    panel.rule(0.5)
    for index, method in enumerate(known(result, "method")):
        auc, error = result["auc"][:, index], result["auc_uncertainty"][:, index]
        panel.line(result["redshift"], auc, y_error=error, name=method, **marker_style(index))
    low, high = panel.spans()[1]
    panel.y.limits = min(low, 0.45), max(high, 0.75)
    against_redshift(panel, result["redshift"], "AUC (0.5 is perfect)", "can a classifier tell?")
    return panel


def _beside(snapshot: xr.Dataset, x: Any, true: Any, mocks: Any) -> Panel:
    panel = Panel()
    panel.points(x, true, color=BLACK, markersize=3.5, label="held-out galaxies")
    for index, method in enumerate(known(snapshot, "method")):
        panel.line(x, mocks[index], label=method, **line_style(index))
    return panel


def _by_mass(snapshot: xr.Dataset, y: str, true: Any, mocks: Any) -> Panel:
    panel = _beside(snapshot, snapshot["log_stellar_mass"], true, mocks)
    panel.describe(labels.axis("log_stellar_mass"), y, labels.redshift(snapshot["redshift"]))
    return panel


def _counts(snapshot: xr.Dataset) -> Panel:
    inner = snapshot.isel(_INNER)
    true, mocks = (log10(inner[name]) for name in ("mass_counts_direct", "mass_counts"))
    return _by_mass(inner, f"{labels.LOG} galaxies in the bin", true, mocks)


def _quenched(snapshot: xr.Dataset) -> Panel:
    inner = snapshot.isel(_INNER)
    true, mocks = (
        inner[f"quenched_counts{side}"] / inner[f"mass_counts{side}"].where(_is_full)
        for side in ("_direct", "")
    )
    panel = _by_mass(inner, "quenched fraction", true, mocks)
    panel.y.limits = -0.03, 1.03
    return panel


def _is_full(counts: xr.DataArray) -> xr.DataArray:
    return counts >= FEWEST_ROWS


def _clustering(snapshot: xr.Dataset) -> Panel:
    first = snapshot.isel(tracer=0)
    logs = (log10(first[name]) for name in ("separation", "correlation_direct", "correlation"))
    panel, y = _beside(first, *logs), f"{labels.LOG} correlation function"
    tracer, z = labels.literal(first["tracer"].item()), labels.redshift(first["redshift"])
    panel.describe(f"{labels.LOG} separation [Mpc]", y, f"{tracer}, {z}")
    return panel
