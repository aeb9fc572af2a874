"""How masses and fitted parameters are distributed in each sample."""

from collections.abc import Sequence

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from sfhdask.errors import MissingVariableError, TooFewGalaxiesError
from sfhdask.plot import labels
from sfhdask.plot.binned import bulk, logarithmic, steps, widest
from sfhdask.plot.canvas import Target, describe, legend, line_style, panels
from sfhdask.plot.sources import Results, several

__all__ = ["a0_distribution", "full_vs_main", "mass_distributions", "time_distributions"]

LATEST = 30
"""Gyr. The stored bin beyond it holds everything later, so it is counted and not drawn."""

Counted = dict[str, xr.DataArray]


def mass_distributions(relations: Results, *, ax: Target = None) -> np.ndarray:
    """Final halo and stellar masses (Cohn's Fig. 2)."""
    return _distributions(relations, ["log_halo_mass", "log_stellar_mass"], ax)


def time_distributions(relations: Results, *, ax: Target = None) -> np.ndarray:
    """When the fitted SFR peaks, and when it has halved (Cohn's Fig. 3)."""
    return _distributions(relations, ["t_peak", "t_half"], ax)


def a0_distribution(relations: Results, *, ax: Target = None) -> Axes:
    """The coefficient of the first component (Cohn's Fig. 6)."""
    return _distributions(relations, ["a0"], ax)[0]


def full_vs_main(result: Results, *, ax: Target = None) -> np.ndarray:
    """Full over main formed mass (Cohn's Fig. 5), and the shifts of the lognormal fit."""
    found = several(result, "full_vs_main", "ratio_counts", "shift_counts")
    axes = panels(ax, 3)
    ratios = {name: result["ratio_counts"] for name, result in found.items()}
    _overlay(axes[0], ratios, list(found), log=True)
    describe(axes[0], f"{labels.LOG} full / main formed mass", "share of galaxies per dex")
    for ax, parameter in zip(axes[1:], ("t_peak", "sigma_t"), strict=True):
        shifts = {name: r["shift_counts"].sel(parameter=parameter) for name, r in found.items()}
        _overlay(ax, shifts, list(found), log=True, tail=0.01)
        describe(ax, f"full - main {labels.axis(parameter)}", "share of galaxies per Gyr")
    legend(axes)
    return axes


def _distributions(relations: Results, dims: Sequence[str], target: Target) -> np.ndarray:
    found = several(relations, "relations", "n_galaxies")
    tables = {dim: counted for dim in dims if (counted := _counted(found, dim))}
    if not tables:
        raise MissingVariableError(f"The results hold no histogram of {' or '.join(dims)}.")
    axes = panels(target, len(tables), size=(3.8, 2.6))
    for ax, (dim, counted) in zip(axes, tables.items(), strict=True):
        is_log, is_time = dim.startswith("log_"), dim.startswith("t_")
        _overlay(ax, counted, list(found), log=is_log)
        title = ""
        if is_time:
            late = [float(c[c[dim] > LATEST].sum() / c.sum()) for c in counted.values()]
            title = (
                f"{'up to ' if len(late) > 1 else ''}{max(late):.1%} are later than {LATEST} Gyr"
            )
        describe(ax, labels.axis(dim), labels.share_per(dim), title)
    legend(axes)
    return axes


def _counted(found: dict[str, xr.Dataset], dim: str) -> Counted:
    """Each sample's histogram. A comparison holds shares in its place."""
    counts, shares = f"{dim.removeprefix('log_')}_counts", f"{dim}_share"
    tables = {
        name: result[counts] if counts in result else result[shares] * result["n_galaxies"]
        for name, result in found.items()
        if counts in result or shares in result
    }
    return {name: table for name, table in tables.items() if table.sum() > 0}


def without_late(counts: xr.DataArray) -> xr.DataArray:
    return counts.isel(
        {d: counts[d].values < LATEST for d in ("t_peak", "t_half") if d in counts.dims}
    )


def _overlay(
    ax: Axes, counted: Counted, order: list[str], *, log: bool, tail: float = 0.002
) -> None:
    shown = {name: without_late(counts) for name, counts in counted.items()}
    shown = {name: counts for name, counts in shown.items() if counts.sum() > 0}
    if not shown:
        raise TooFewGalaxiesError("No galaxy falls in the range of this histogram.")
    span = widest([bulk(counts, str(counts.dims[0]), tail) for counts in shown.values()])
    for name, counts in shown.items():
        total, style = float(counted[name].sum()), line_style(order.index(name))
        steps(ax, counts, span, n_galaxies=total, total=total, label=name, **style)
    if log:
        heights = np.concatenate([np.asarray(line.get_ydata()) for line in ax.lines])
        most = heights.max()
        logarithmic(ax, (np.clip(heights[heights > 0].min() / 2, most / 1e4, most / 20), most * 2))
