"""How masses and fitted parameters are distributed in each sample."""

from collections.abc import Sequence

import numpy as np
import xarray as xr

from sfhdask.errors import MissingVariableError, TooFewGalaxiesError
from sfhdask.plot import labels
from sfhdask.plot.binned import bulk, edges_of, logarithmic, steps, widest
from sfhdask.plot.chart import Chart, Panel
from sfhdask.plot.drawing import drawn
from sfhdask.plot.sources import Results, several
from sfhdask.plot.styles import (
    line_style,
)

__all__ = ["a0_distribution", "full_vs_main", "mass_distributions", "time_distributions"]

# Where the stored bin starts that holds everything beyond, unless the coordinate gives its ``end``.
_ENDS = {"t_peak": 30, "t_half": 30, "shift": 14.99}
_FEWEST_BINS = 7

Counted = dict[str, xr.DataArray]


@drawn
def mass_distributions(relations: Results) -> Chart:
    """Final halo and stellar masses (Cohn's Fig. 2)."""
    return _distributions(relations, ["log_halo_mass", "log_stellar_mass"])


@drawn
def time_distributions(relations: Results) -> Chart:
    """When the fitted SFR peaks, and when it has halved (Cohn's Fig. 3)."""
    return _distributions(relations, ["t_peak", "t_half"])


@drawn
def a0_distribution(relations: Results) -> Chart:
    """The coefficient of the first component (Cohn's Fig. 6)."""
    chart = _distributions(relations, ["a0"])
    chart.is_lone = True
    return chart


@drawn
def full_vs_main(result: Results) -> Chart:
    """Full over main formed mass (Cohn's Fig. 5), and the shifts of the lognormal fit."""
    found, chart = several(result, "full_vs_main", "ratio_counts", "shift_counts"), Chart(3)
    ratios = {name: result["ratio_counts"] for name, result in found.items()}
    _overlay(chart[0], ratios, list(found), log=True)
    chart[0].describe(f"{labels.LOG} full / main formed mass", "share of galaxies per dex")
    for panel, parameter in zip(chart.panels[1:], ("t_peak", "sigma_t"), strict=True):
        shifts = {name: r["shift_counts"].sel(parameter=parameter) for name, r in found.items()}
        _overlay(panel, shifts, list(found), log=True, tail=0.01)
        title = _beyond(shifts, "shift", "shift by over")
        panel.describe(f"full - main {labels.axis(parameter)}", "share of galaxies per Gyr", title)
    return chart


def _distributions(relations: Results, dims: Sequence[str]) -> Chart:
    found = several(relations, "relations", "n_galaxies")
    tables = {dim: counted for dim in dims if (counted := _counted(found, dim))}
    if not tables:
        raise MissingVariableError(f"The results hold no histogram of {' or '.join(dims)}.")
    chart = Chart(len(tables), (3.4, 2.4))
    for panel, (dim, counted) in zip(chart, tables.items(), strict=True):
        _overlay(panel, counted, list(found), log=dim.startswith("log_"))
        title = _beyond(counted, dim, "are later than") if dim.startswith("t_") else ""
        panel.describe(labels.axis(dim), labels.share_per(dim), title)
    return chart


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
    """Without the end bins that hold all the times beyond them, and would look like spikes."""
    open_ended = [dim for dim in _ENDS if dim in counts.dims]
    return counts.isel({dim: abs(counts[dim].values) < _end(counts, dim) for dim in open_ended})


def _overlay(
    panel: Panel, counted: Counted, order: list[str], *, log: bool, tail: float = 0.002
) -> None:
    shown = {name: without_late(counts) for name, counts in counted.items()}
    shown = {name: counts for name, counts in shown.items() if counts.values.any()}
    if not shown:
        raise TooFewGalaxiesError("No galaxy falls in the range of this histogram.")
    span = widest([bulk(counts, str(counts.dims[0]), tail) for counts in shown.values()])
    # One or two bins across the whole panel would look like a flat distribution.
    width = max(np.ptp(edges_of(counts[counts.dims[0]])[:2]) for counts in shown.values())
    margin = max(_FEWEST_BINS * width - (span[1] - span[0]), 0) / 2
    span, each = (span[0] - margin, span[1] + margin), []
    for name, counts in shown.items():
        total, style = float(counted[name].values.sum()), line_style(order.index(name))
        style |= {"label": name, "name": name or "galaxies"}
        each.append(steps(panel, counts, span, n_galaxies=total, total=total, **style))
    if log:
        heights = np.concatenate(each)
        least, most = heights[heights > 0].min(), heights.max()
        logarithmic(panel.y, (np.clip(least / 2, most / 1e4, most / 20), most * 2))


def _beyond(counted: Counted, dim: str, words: str) -> str:
    """The share of the galaxies that ``without_late`` leaves out."""
    shares = [1 - without_late(c).values.sum() / (c.values.sum() or 1) for c in counted.values()]
    end = min(_end(counts, dim) for counts in counted.values())
    bound = "up to " if len(shares) > 1 else ""
    return f"{bound}{max(0, *shares):.1%} {words} {end:.3g} Gyr"


def _end(counts: xr.DataArray, dim: str) -> float:
    return counts[dim].attrs.get("end", _ENDS[dim])
