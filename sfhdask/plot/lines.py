"""Emission lines: the mixtures' predictions beside the same relations applied to each galaxy."""

from collections.abc import Sequence

import numpy as np
import xarray as xr

from sfhdask.plot import labels
from sfhdask.plot.binned import log10
from sfhdask.plot.canvas import Target, describe, legend, line_style, panels
from sfhdask.plot.predictions import (
    HOST_MASS,
    by_redshift,
    frame_function,
    function_axis,
    model_and_catalogue,
)
from sfhdask.plot.sources import Result, known, one

__all__ = ["line_intensities", "luminosity_functions", "luminosity_per_halo"]

LINE_TOTALS = {
    "intensity": f"{labels.LOG} mean intensity [Jy/sr]",
    "shot_noise": f"{labels.LOG} shot noise [Jy² Mpc³/sr²]",
    "bias": "bias",
}


def luminosity_functions(
    predictions: Result,
    *,
    redshifts: Sequence[float] | None = None,
    population: int = -1,
    ax: Target = None,
) -> np.ndarray:
    """The luminosity function of each line."""
    result = one(predictions, "predictions", "luminosity_function").isel(population=population)
    axes = _by_line(result, "luminosity_function", "log_luminosity", redshifts, ax)
    for ax, direct in zip(
        axes, result["luminosity_function_direct"].transpose("line", ...), strict=True
    ):
        frame_function(ax, result["log_luminosity"], direct)
        describe(ax, f"{labels.LOG} L{labels.units('Lsun')}", function_axis("distribution"))
    return axes


def luminosity_per_halo(
    predictions: Result,
    *,
    redshifts: Sequence[float] | None = None,
    population: int = -1,
    ax: Target = None,
) -> np.ndarray:
    """The mean luminosity of a halo in each line."""
    result = one(predictions, "predictions", "luminosity_per_halo").isel(population=population)
    axes = _by_line(result, "luminosity_per_halo", "mass_bin", redshifts, ax)
    for ax in axes:
        describe(ax, HOST_MASS, f"{labels.LOG} L per halo{labels.units('Lsun')}")
    return axes


def line_intensities(predictions: Result, *, population: int = -1, ax: Target = None) -> np.ndarray:
    """What intensity mapping measures: the mean intensity, shot noise and bias of each line."""
    result = one(predictions, "predictions", "intensity").isel(population=population)
    names = [name for name in LINE_TOTALS if name in result]
    axes = panels(ax, len(names), size=(2.7, 2.4))
    for ax, name in zip(axes, names, strict=True):
        scale = np.asarray if name == "bias" else log10
        for index, line in enumerate(known(result, "line")):
            own, style = result.sel(line=line), line_style(index)
            label = labels.line(line)
            ax.plot(own["redshift"], scale(own[name]), marker="_", ms=12, label=label, **style)
            ax.plot(own["redshift"], scale(own[f"{name}_direct"]), "o", ms=3.5, c=style["color"])
        describe(ax, "redshift", LINE_TOTALS[name])
    legend(axes)
    return axes


def _by_line(
    result: xr.Dataset, name: str, x: str, redshifts: Sequence[float] | None, target: Target
) -> np.ndarray:
    axes = panels(target, result.sizes["line"], size=(2.7, 2.1))
    for ax, line in zip(axes, known(result, "line"), strict=True):
        for snapshot, style in by_redshift(result.sel(line=line), redshifts):
            model_and_catalogue(ax, snapshot[x], snapshot, name, **style)
        describe(ax, title=labels.line(line))
    legend(axes)
    return axes
