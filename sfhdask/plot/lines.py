"""Emission lines: the model's predictions beside the same relations applied to each galaxy."""

from collections.abc import Sequence
from typing import Any

import xarray as xr

from sfhdask.plot import labels
from sfhdask.plot.chart import Chart
from sfhdask.plot.drawing import drawn
from sfhdask.plot.side_by_side import (
    HOST_MASS,
    against_redshift,
    by_redshift,
    explain,
    frame_function,
    function_axis,
    model_and_catalogue,
    population_of,
)
from sfhdask.plot.sources import Result, known
from sfhdask.plot.styles import line_style

__all__ = ["line_intensities", "luminosity_functions", "luminosity_per_halo"]

LINE_TOTALS = {
    "intensity": f"{labels.LOG} mean intensity [Jy/sr]",
    "shot_noise": f"{labels.LOG} shot noise [Jy² Mpc³/sr²]",
    "bias": "bias",
}


@drawn
def luminosity_functions(
    predictions: Result,
    *,
    redshifts: Sequence[float] | None = None,
    population: int = -1,
    step: str = "predictions",
) -> Chart:
    """The luminosity function of each line."""
    result = population_of(predictions, step, population, "luminosity_function")
    chart = _by_line(result, "luminosity_function", "log_luminosity", redshifts)
    for line, panel in enumerate(chart):
        direct = result["luminosity_function_direct"].values[:, line]
        frame_function(panel, result["log_luminosity"], direct)
        panel.x.label = f"{labels.LOG} L{labels.units('Lsun')}"
        panel.y.label = function_axis("distribution")
    return chart


@drawn
def luminosity_per_halo(
    predictions: Result,
    *,
    redshifts: Sequence[float] | None = None,
    population: int = -1,
    step: str = "predictions",
) -> Chart:
    """The mean luminosity of a halo in each line."""
    result = population_of(predictions, step, population, "luminosity_per_halo")
    chart = _by_line(result, "luminosity_per_halo", "mass_bin", redshifts)
    for panel in chart:
        panel.x.label, panel.y.label = HOST_MASS, f"{labels.LOG} L per halo{labels.units('Lsun')}"
    return chart


@drawn
def line_intensities(
    predictions: Result, *, population: int = -1, step: str = "predictions"
) -> Chart:
    """What intensity mapping measures: the mean intensity, shot noise and bias of each line."""
    result = population_of(predictions, step, population, "intensity")
    names, z = [name for name in LINE_TOTALS if name in result], result["redshift"].values
    chart = Chart(len(names), (2.7, 2.4))
    if len(z) == 1:  # the lines would stand on each other
        lines = [labels.line(line) for line in known(result, "line")]
        for panel, name in zip(chart, names, strict=True):
            options: dict[str, Any] = {"log": name != "bias", "linestyle": "none"}
            model_and_catalogue(panel, range(len(lines)), result, name, 0, **options)
            panel.describe("line", LINE_TOTALS[name], labels.redshift(z[0]))
            panel.x.name_places(lines)
        return explain(chart, result)
    for index, line in enumerate(known(result, "line")):
        own, style = result.isel(line=index), line_style(index)
        for panel, name in zip(chart, names, strict=True):
            model_and_catalogue(
                panel, z, own, name, log=name != "bias", label=labels.line(line), **style
            )
            against_redshift(panel, z, LINE_TOTALS[name])
    return explain(chart, result)


def _by_line(result: xr.Dataset, name: str, x: str, redshifts: Sequence[float] | None) -> Chart:
    chart, snapshots = Chart(result.sizes["line"], (2.7, 2.1)), by_redshift(result, redshifts)
    for panel, line in zip(chart, known(result, "line"), strict=True):
        own, panel.title = result.sel(line=line), labels.line(line)
        for z, style in snapshots:
            model_and_catalogue(panel, own[x], own, name, z, **style)
    return explain(chart, result)
