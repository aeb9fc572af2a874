"""The marks of a panel as SVG. Its words are the page's, so they keep their size on any screen."""

import base64
import functools
import io
from dataclasses import dataclass

import numpy as np
from markupsafe import Markup
from matplotlib.markers import MarkerStyle
from matplotlib.ticker import LogLocator, MaxNLocator
from PIL import Image

from sfhdask.plot import labels
from sfhdask.plot.chart import (
    STRIP,
    Axis,
    Band,
    Cells,
    Curve,
    Histogram,
    Mark,
    Panel,
    Rule,
    Scale,
    Span,
    Style,
)

_POINT = 4  # units of the drawing, whose coordinates are whole numbers
_INCH = 72 * _POINT
_FAR = 100  # panels away, which is as good as infinity
_DASHES = {"--": (3.7, 1.6), ":": (1, 1.65), "-.": (6.4, 1.6, 1, 1.6)}
_KEY = 0.32, 0.14  # inches


@dataclass(frozen=True)
class Ruler:
    """From values along an axis to shares of its length."""

    axis: Axis
    span: Span

    def __call__(self, values: np.ndarray | float) -> np.ndarray:
        (low, high), values = self.span, np.asarray(values, float)
        if self.axis.is_log:
            low, high, values = np.log(low), np.log(high), np.log(np.maximum(values, 1e-300))
        return np.clip((values - low) / (high - low or 1), -_FAR, _FAR)

    def ticks(self, most: int) -> list[tuple[float, str]]:
        """Each one's place and text."""
        if self.axis.ticks is not None:
            texts = self.axis.named_ticks()
        elif self.axis.is_log:
            texts = {v: labels.number(v) for v in LogLocator(numticks=6).tick_values(*self.span)}
        else:
            rounded = MaxNLocator(most, steps=[1, 2, 2.5, 5, 10], integer=self.axis.is_whole)
            texts = {v: f"{round(v, 12) + 0:g}" for v in rounded.tick_values(*self.span)}
        places = zip(self(np.array(list(texts))).tolist(), texts.values(), strict=True)
        return [(place, text) for place, text in places if -1e-6 < place < 1 + 1e-6]


class Drawing:
    """A panel of ``size`` inches."""

    def __init__(self, panel: Panel, size: Span) -> None:
        self.panel = panel
        self.width, self.height = (round(_INCH * side) for side in size)
        self.x, self.y = map(Ruler, (panel.x, panel.y), panel.spans(), strict=True)

    def svg(self) -> Markup:
        parts = [self._cells(self.panel.cells)] if self.panel.cells else []
        parts += map(self._mark, self.panel.marks)
        return Markup(f'<svg viewBox="0 0 {self.width} {self.height}">{"".join(parts)}</svg>')

    def of_strip(self) -> Drawing:
        assert self.panel.strip
        below = Drawing(self.panel.strip, (self.width / _INCH, STRIP * self.height / _INCH))
        below.x = self.x
        return below

    def _mark(self, mark: Mark) -> str:
        style = mark.style
        match mark:
            case Rule():
                at = [mark.value] * 2
                ends = (at, self.y.span) if mark.is_vertical else (self.x.span, at)
                return _stroke(self._path(*np.array(ends)), style)
            case Band():
                runs = _runs(np.isfinite(mark.x + mark.low + mark.high))
                parts = (Band(mark.x[r], mark.low[r], mark.high[r], style) for r in runs)
                return _fill("".join(self._path(*part.outline()) for part in parts), style)
            case Histogram():
                return (_fill if mark.is_filled else _stroke)(self._path(*mark.outline()), style)
            case Curve():
                return self._curve(mark)

    def _curve(self, curve: Curve) -> str:
        x, y, style = curve.x, curve.y, curve.style
        drawn = "" if style.linestyle == "none" else _stroke(self._path(x, y), style)
        for across, up in (curve.x_error, 0), (0, curve.y_error):
            if across is not None and up is not None:
                ends = self._units(x - across, y - up), self._units(x + across, y + up)
                shown = _whole(np.hstack(ends)[:: style.errorevery])
                bars = "".join("M{} {} {} {}".format(*bar) for bar in shown)
                drawn += _stroke(bars, Style(color=style.color, linewidth=1))
        if style.marker != "none":
            shape = _shape(style.marker, style.markersize)
            shapes = "".join(f"M{x} {y}{shape}" for x, y in _whole(self._units(x, y)))
            edge = Style(color=style.color, linewidth=1, alpha=style.alpha)
            drawn += _stroke(shapes, edge, style.color if style.fillstyle == "full" else "none")
        return drawn

    def _cells(self, cells: Cells) -> str:
        (left, top), (right, bottom) = self._units(cells.x[[0, -1]], cells.y[[-1, 0]])
        rows = cells.values.T[::-1] if top < bottom else cells.values.T
        return (
            f'<image x="{left:.0f}" y="{min(top, bottom):.0f}" width="{right - left:.0f}" '
            f'height="{abs(bottom - top):.0f}" preserveAspectRatio="none" '
            f'href="{_image(cells.scale.colours(cells.scale.norm(rows), bytes=True))}"/>'
        )

    def _units(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        return np.column_stack([self.x(x) * self.width, (1 - self.y(y)) * self.height])

    def _path(self, x: np.ndarray, y: np.ndarray) -> str:
        points = self._units(x, y)
        runs = (np.rint(points[run]).astype(int) for run in _runs(np.isfinite(points).all(axis=1)))
        return "".join("M" + " ".join(map(str, run.ravel().tolist())) for run in runs)


def key(mark: Mark) -> Markup:
    """A sample of a mark, for a legend."""
    panel, style = Panel(Axis(limits=(0, 1)), Axis(limits=(0, 1))), mark.style
    ends, middle = np.array([0.0, 1]), np.array([0.5])
    if mark.is_filled:
        panel.marks = [Band(ends, np.zeros(2), np.ones(2), style)]
    else:  # of the three points, only the middle one is near enough for its marker to show
        panel.marks = [Curve(np.r_[-1, middle, 2], middle.repeat(3), style)]
    return Drawing(panel, _KEY).svg()


def colour_bar(scale: Scale) -> tuple[str, list[tuple[float, str]]]:
    """The address of its image, and its ticks."""
    colours = scale.colours((np.arange(240)[None] + 0.5) / 240, bytes=True)
    return _image(colours), [(float(scale.norm(t)), labels.number(t)) for t in scale.ticks]


def _runs(is_known: np.ndarray) -> list[slice]:
    changes = np.flatnonzero(np.diff(is_known, prepend=False, append=False)).tolist()
    return list(map(slice, changes[::2], changes[1::2], strict=False))


def _whole(rows: np.ndarray) -> list[list[int]]:
    return np.rint(rows[np.isfinite(rows).all(axis=1)]).astype(int).tolist()


@functools.cache
def _shape(marker: str, size: float) -> str:
    """A marker's outline, from its centre."""
    if marker == "o":
        r = round(size * _POINT / 2)
        return f"m{r} 0a{r} {r} 0 1 0 0 .1z"
    known = MarkerStyle(marker)
    corners = known.get_transform().transform(known.get_path().vertices) * [1, -1] * size * _POINT
    return "m" + " ".join(map(str, np.diff(np.rint(corners).astype(int), axis=0, prepend=0).flat))


def _stroke(path: str, style: Style, fill: str = "none") -> str:
    width = style.linewidth * _POINT
    dashes = " ".join(f"{width * length:.0f}" for length in _DASHES.get(style.linestyle, ()))
    return path and (
        f'<path d="{path}" fill="{fill}" stroke="{style.color}" stroke-width="{width:g}"'
        + (f' stroke-dasharray="{dashes}"' if dashes else "")
        + (f' opacity="{style.alpha:g}"/>' if style.alpha < 1 else "/>")
    )


def _fill(path: str, style: Style) -> str:
    return path and f'<path d="{path}" fill="{style.color}" opacity="{style.alpha:g}"/>'


def _image(rgba: np.ndarray) -> str:
    content = io.BytesIO()
    Image.fromarray(rgba).save(content, "png")
    return f"data:image/png;base64,{base64.b64encode(content.getvalue()).decode()}"
