"""Paint a chart with matplotlib. Layouts are fixed in inches, so that panels keep their size."""

import math
from collections.abc import Iterable
from dataclasses import asdict
from typing import Any

import matplotlib
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from sfhdask.errors import SfhdaskError
from sfhdask.plot import labels
from sfhdask.plot.chart import (
    STRIP,
    Band,
    Chart,
    Curve,
    Histogram,
    Mark,
    Panel,
    Rule,
    labelled,
)

Target = Axes | Iterable[Axes] | Figure | None
"""Where to draw: an axes for each panel, an empty figure to lay out, or a new pyplot figure."""

_LEFT, _RIGHT, _BOTTOM, _TOP, _COLOUR_BAR = 0.85, 0.2, 0.6, 0.3, 0.75
_LETTER = 0.068  # of a legend or a tick
_NOT_OF_LINES = "name", "errorevery"
_LEGEND: dict[str, Any] = {"frameon": False, "fontsize": "small", "title_fontsize": "small"}


class JournalFigure(Figure):
    """Saved with TrueType fonts. Journals refuse matplotlib's usual Type 3."""

    def savefig(self, fname: Any, **options: Any) -> None:
        from matplotlib.backends.backend_pdf import PdfPages  # slow to load

        # That embeds its fonts when it closes, by the settings of then. A page that was written
        # for another kind of font would lose its minus signs.
        fonts: Any = {} if isinstance(fname, PdfPages) else {"pdf.fonttype": 42, "ps.fonttype": 42}
        with matplotlib.rc_context(fonts):
            super().savefig(fname, **options)


def paint(chart: Chart, target: Target, *, is_mock: bool) -> Any:
    """Return the axes: a flat array, or that of a lone panel."""
    if target is None:
        from matplotlib import pyplot

        target = pyplot.figure(FigureClass=JournalFigure)
    entries = {label: _handle(mark) for label, mark in chart.legend().items()}
    if isinstance(target, Figure):
        axes = _lay_out(target, chart, entries)
    else:
        axes = _given(target, len(chart.panels))
        if entries or chart.legend_title:
            axes[0].legend(entries.values(), entries.keys(), title=chart.legend_title, **_LEGEND)
    for ax, panel, (row, column) in zip(axes, chart, chart.places(), strict=True):
        _paint_panel(ax, panel)
        if chart.is_triangle:
            _keep_outer_labels(ax, x=row == chart.columns - 1, y=row > column == 0)
    if is_mock and isinstance(target, Figure):
        target.text(0.995, 0.005, "mock", ha="right", va="bottom", color="gray")
    elif is_mock:  # the caller's other panels may be of real galaxies
        axes[0].set_title("mock", loc="right", fontsize="small", color="gray")
    return axes[0] if chart.is_lone else axes


def _given(target: Axes | Iterable[Axes], count: int) -> np.ndarray:
    given = np.ravel(np.asarray(target, object))
    if len(given) < count:
        raise SfhdaskError(
            f"This figure has {count} panels, and ax holds {len(given)}. Give {count} axes, "
            "an empty figure, or nothing."
        )
    return given[:count]


def _lay_out(figure: Figure, chart: Chart, entries: dict[str, Artist]) -> np.ndarray:
    """Size the figure for its panels, with the legend above them."""
    (across, up), places = chart.size, chart.places()
    rows, columns = places[-1][0] + 1, chart.columns
    left = max(_LEFT, *(0.2 + _LETTER * panel.y.longest_name for panel in chart))
    below = _BOTTOM + max(
        _LETTER * panel.x.longest_name if panel.x.is_crowded else 0 for panel in chart
    )
    below += (STRIP + 0.04) * up * any(panel.strip for panel in chart)
    bars = {
        column for panel, (_, column) in zip(chart, places, strict=True) if panel.has_colour_bar
    }
    gaps = left + _COLOUR_BAR * bool(bars - {columns - 1}), below + _TOP
    gaps = (0.08, 0.08) if chart.is_triangle else gaps
    right = _RIGHT + _COLOUR_BAR * (columns - 1 in bars)
    width = left + columns * across + (columns - 1) * gaps[0] + right

    widest = 0.55 + _LETTER * max((len(labels.plain(label)) for label in entries), default=0)
    lines = math.ceil(len(entries) / max(int(width / widest), 1))
    top = 0.15 + _TOP * any(panel.title for panel in chart)
    top += 0.2 * (lines + bool(chart.legend_title))
    height = below + rows * up + (rows - 1) * gaps[1] + top
    figure.set(layout_engine="none", size_inches=(width, height))
    sides = left / width, below / height, 1 - right / width, 1 - top / height
    figure.subplots_adjust(*sides, gaps[0] / across, gaps[1] / up)
    if entries or chart.legend_title:
        shape: dict[str, Any] = {"ncols": math.ceil(len(entries) / lines) if lines else 1}
        shape |= _LEGEND | {"loc": "upper center"}
        figure.legend(entries.values(), entries.keys(), title=chart.legend_title, **shape)
    grid = figure.add_gridspec(rows, columns)
    return np.array([_styled(figure.add_subplot(grid[place])) for place in places])


def _styled(ax: Axes, ticks: int = 5) -> Axes:
    ax.tick_params(direction="in", labelsize="small")
    ax.locator_params("x", nbins=5)
    ax.locator_params("y", nbins=ticks)
    return ax


def _keep_outer_labels(ax: Axes, *, x: bool, y: bool) -> None:
    ax.tick_params(labelbottom=x, labelleft=y)
    ax.set(xlabel=ax.get_xlabel() * x, ylabel=ax.get_ylabel() * y)


def _paint_panel(ax: Axes, panel: Panel) -> None:
    if cells := panel.cells:
        options: dict[str, Any] = {"origin": "lower", "aspect": "auto", "interpolation": "none"}
        extent, scale = (cells.x[0], cells.x[-1], cells.y[0], cells.y[-1]), cells.scale
        image = ax.imshow(cells.values.T, scale.colours, scale.norm, extent=extent, **options)
        if panel.has_colour_bar:
            bar = ax.figure.colorbar(
                image, cax=ax.inset_axes((1.03, 0, 0.04, 1)), label=scale.label
            )
            bar.set_ticks(scale.ticks, labels=[labels.number(tick) for tick in scale.ticks])
            bar.minorticks_off()
            bar.ax.tick_params(labelsize="small")
    for mark in panel.marks:
        _paint_mark(ax, mark)
    if panel.y.is_log:
        ax.set_yscale("log")
    for name, axis, span in zip("xy", (panel.x, panel.y), panel.spans(), strict=True):
        if axis.ticks is not None:
            ticks = axis.named_ticks()
            getattr(ax, f"set_{name}ticks")(list(ticks), list(ticks.values()))
        elif axis.is_whole:
            getattr(ax, f"{name}axis").get_major_locator().set_params(integer=True, nbins=10)
        ax.set(**{f"{name}label": axis.label})
        if axis.limits != (None, None):
            ax.set(**{f"{name}lim": span})
    if panel.x.is_crowded:
        ax.tick_params("x", labelrotation=90)
    ax.set_title(panel.title, fontsize="medium")
    if panel.has_own_legend:
        entries = labelled(panel.marks)
        ax.legend(list(map(_handle, entries.values())), entries.keys(), handlelength=1, **_LEGEND)
    if panel.strip:
        below = _styled(ax.inset_axes((0, -STRIP - 0.04, 1, STRIP), sharex=ax), ticks=3)
        _paint_panel(below, panel.strip)
        _keep_outer_labels(ax, x=False, y=True)


def _paint_mark(ax: Axes, mark: Mark) -> None:
    style = _keywords(mark)
    shade = {key: style[key] for key in ("color", "alpha", "label")}
    match mark:
        case Rule():
            (ax.axvline if mark.is_vertical else ax.axhline)(mark.value, **style)
        case Band():
            ax.fill_between(mark.x, mark.low, mark.high, linewidth=0, **shade)
        case Histogram(is_filled=True):
            ax.fill_between(*mark.outline(), linewidth=0, **shade)
        case Curve() if mark.x_error is not None or mark.y_error is not None:
            style |= {"elinewidth": 1, "errorevery": mark.style.errorevery}
            ax.errorbar(mark.x, mark.y, mark.y_error, mark.x_error, **style)
        case _:
            ax.plot(*mark.outline(), **style)


def _keywords(mark: Mark) -> dict[str, Any]:
    return {key: value for key, value in asdict(mark.style).items() if key not in _NOT_OF_LINES}


def _handle(mark: Mark) -> Artist:
    if mark.is_filled:
        return Patch(color=mark.style.color, alpha=mark.style.alpha, linewidth=0)
    return Line2D([], [], **_keywords(mark))
