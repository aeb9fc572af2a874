"""The model's mock, and the nearest-halo copy, against galaxies that neither has seen."""

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from sfhdask.plot import labels
from sfhdask.plot.canvas import GREY, SHADE, Target, describe, legend, line_style, panels
from sfhdask.plot.sources import Result, known, one

__all__ = ["model_validation"]

_LEAST_COUNT = 10


def model_validation(result: Result, *, redshift: float = 0, ax: Target = None) -> np.ndarray:
    """Mock against true galaxies on the held-out halos, at the tested redshift nearest this one.

    The panels show the AUC at every redshift, the counts and quenched fraction by stellar mass,
    and the clustering, as far as the catalogue has what they need.
    """
    result = one(result, "validation", "auc")
    snapshot = result.sel(redshift=redshift, method="nearest")
    drawers = {"mass_counts": _counts, "quenched_counts": _quenched, "correlation": _clustering}
    present = [draw for name, draw in drawers.items() if name in result]
    axes = panels(ax, 1 + len(present), size=(3.0, 2.2))
    _auc(axes[0], result)
    for each, draw in zip(axes[1:], present, strict=True):
        draw(each, snapshot)
    legend(axes)
    return axes


def _auc(ax: Axes, result: xr.Dataset) -> None:
    ax.axhline(0.5, color=GREY, linewidth=0.6)
    for index, method in enumerate(known(result, "method")):
        ax.plot(
            result["redshift"],
            result["auc"][:, index],
            marker="o",
            label=method,
            **line_style(index),
        )
    ax.set_ylim(0.4, 1)
    describe(ax, "redshift", "AUC (0.5 is perfect)", "can a classifier tell?")


def _beside(ax: Axes, x: xr.DataArray, true: xr.DataArray, mocks: xr.DataArray) -> None:
    ax.plot(x, true, "o", color=SHADE, mec=GREY, ms=5, label="held-out galaxies")
    for index, mock in enumerate(mocks.transpose("method", ...)):
        ax.plot(x, mock, **line_style(index))


def _by_mass(ax: Axes, snapshot: xr.Dataset, y: str) -> None:
    x = f"{labels.LOG} stellar mass{labels.units('Msun')}"
    describe(ax, x, y, f"z = {snapshot['redshift'].item():.2f}")


def _counts(ax: Axes, snapshot: xr.Dataset) -> None:
    inner = snapshot.isel(log_stellar_mass=slice(1, -1))  # the end bins hold all that is beyond
    true, mocks = (inner[name] for name in ("mass_counts_direct", "mass_counts"))
    _beside(ax, inner["log_stellar_mass"], *(np.log10(n.where(n > 0)) for n in (true, mocks)))
    _by_mass(ax, snapshot, f"{labels.LOG} galaxies in the bin")


def _quenched(ax: Axes, snapshot: xr.Dataset) -> None:
    inner = snapshot.isel(log_stellar_mass=slice(1, -1))
    inner = inner.where(inner["mass_counts_direct"] >= _LEAST_COUNT)
    true, mocks = (inner[f"quenched_counts{s}"] / inner[f"mass_counts{s}"] for s in ("_direct", ""))
    _beside(ax, inner["log_stellar_mass"], true, mocks)
    ax.set_ylim(-0.03, 1.03)
    _by_mass(ax, snapshot, "quenched fraction")


def _clustering(ax: Axes, snapshot: xr.Dataset) -> None:
    first = snapshot.isel(tracer=0)
    true, mocks = (first[name] for name in ("correlation_direct", "correlation"))
    _beside(
        ax, np.log10(first["separation"]), *(np.log10(xi.where(xi > 0)) for xi in (true, mocks))
    )
    x = f"{labels.LOG} separation{labels.units('Mpc')}"
    describe(ax, x, f"{labels.LOG} correlation function", first["tracer"].item())
