"""Draw stored histograms, over the bulk of their galaxies and as finely as their number allows."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr
from matplotlib import colormaps
from matplotlib.colors import LogNorm

from sfhdask.errors import TooFewGalaxiesError
from sfhdask.plot.chart import Axis, Cells, Panel, Scale, Span
from sfhdask.plot.styles import RED

OUTSIDE = 0.05, 0.32

_TAIL = 0.002
_COUNTS = colormaps["viridis_r"]


def edges_of(centres: Any) -> np.ndarray:
    centres = np.asarray(centres)
    half = (centres[1] - centres[0]) / 2 if len(centres) > 1 else 0.05
    return np.append(centres - half, centres[-1] + half)


def mid_steps(result: xr.Dataset) -> np.ndarray:
    """Where a rate is drawn, since it is the mean over a step and ``time`` is the step's end."""
    return result["time"].values - result["dt"].values / 2


def bulk(counts: xr.DataArray, dim: str, tail: float = _TAIL) -> Span:
    """The range that leaves out this share of the counts at each end."""
    others = tuple(axis for axis, other in enumerate(counts.dims) if other != dim)
    below = np.nansum(counts.values, others).cumsum()
    if not (len(below) and below[-1] > 0):
        raise TooFewGalaxiesError("No galaxy has a value in the range of this figure.")
    first, last = np.searchsorted(below, below[-1] * np.array([tail + 1e-12, 1 - tail]))
    edges = edges_of(counts[dim])
    return edges[first], edges[last + 1]


def widest(spans: Sequence[Span]) -> Span:
    return min(low for low, _ in spans), max(high for _, high in spans)


def merged(
    counts: xr.DataArray, spans: dict[str, Span], n_galaxies: float
) -> tuple[np.ndarray, list[np.ndarray]]:
    """Counts in wider bins, and their edges. Fewer galaxies get fewer bins across each span."""
    wanted = np.clip(2.5 * n_galaxies ** (1 / 3), 12, 80)
    values, all_edges = counts.variable.transpose(*spans).values, []
    for axis, (dim, (low, high)) in enumerate(spans.items()):
        edges = edges_of(counts[dim])
        width = edges[1] - edges[0]
        step = max(round((high - low) / width / wanted), 1)
        values = np.add.reduceat(values, np.arange(0, len(edges) - 1, step), axis)
        all_edges.append(edges[0] + width * step * np.arange(values.shape[axis] + 1))
    return values, all_edges


def steps(
    panel: Panel, counts: xr.DataArray, span: Span, *, n_galaxies: float, total: float, **style: Any
) -> np.ndarray:
    """Draw and return shares of ``total`` per unit. ``n_galaxies`` sets how fine the bins are."""
    values, (edges,) = merged(counts, {str(counts.dims[0]): span}, n_galaxies)
    filled = np.flatnonzero(values)
    first, end = (filled[0], filled[-1] + 1) if len(filled) else (0, 0)
    heights = (values / (np.diff(edges) * (total or 1)))[first:end]
    panel.histogram(edges[first : end + 1], heights, **style)
    panel.x.limits = span
    return heights


def images(
    panels: Sequence[Panel], tables: Sequence[xr.DataArray], spans: dict[str, Span] | None = None
) -> None:
    """Counts on (x, y) under one logarithmic colour scale, which stands beside the last panel."""
    fullest = max(float(counts.values.sum()) for counts in tables)
    found = []
    for panel, counts in zip(panels, tables, strict=True):
        shown = spans or {str(dim): bulk(counts, str(dim)) for dim in counts.dims}
        found.append(merged(counts, shown, 2 * fullest))
        panel.x.limits, panel.y.limits = shown.values()
    most = max(10, *(values.max() for values, _ in found))
    decades = 10.0 ** np.arange(int(np.log10(most)) + 1)
    scale = Scale("galaxies in a cell", _COUNTS, LogNorm(1, most), decades.tolist())
    for panel, (values, (x, y)) in zip(panels, found, strict=True):
        panel.cells = Cells(x, y, np.where(values > 0, values, np.nan), scale)
    panels[-1].has_colour_bar = True


def contours(panel: Panel, x: Any, y: Any, density: np.ndarray, levels: np.ndarray) -> None:
    """Of a density on (x, y), at the levels that leave the shares ``OUTSIDE`` outside."""
    for level, outside, width in zip(levels, OUTSIDE, (0.8, 1.6), strict=True):
        label = f"model: {1 - outside:.0%}"
        panel.contour(x, y, density, level, color=RED, linewidth=width, label=label)


def logarithmic(axis: Axis, limits: Any) -> None:
    axis.is_log, axis.limits = True, (float(limits[0]), float(limits[1]))


def log10(values: Any) -> np.ndarray:
    """NaN, which is not drawn, where there is no logarithm."""
    values = np.asarray(values, float)
    return np.log10(np.where(values > 0, values, np.nan))
