"""A figure as plain data: panels of marks.

Each figure is described once. ``canvas`` paints it with matplotlib, and the report sets it as
panels that fit any screen, and tabulates its numbers.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from contourpy import contour_generator
from matplotlib.colors import Colormap, Normalize

from sfhdask.plot.labels import plain
from sfhdask.plot.styles import GREY

Span = tuple[float, float]

STRIP = 0.3
"""The height of a strip of residuals, over that of its panel."""


@dataclass(frozen=True)
class Style:
    """In matplotlib's terms."""

    label: str = ""
    """In the legend."""
    name: str = ""
    """In the table of numbers, if the label does not say enough. Without either, it is a guide."""
    color: str = GREY
    linestyle: str = "-"
    linewidth: float = 1.5
    marker: str = "none"
    markersize: float = 4
    fillstyle: str = "full"
    alpha: float = 1
    errorevery: int = 1


@dataclass(frozen=True)
class Curve:
    """A line, or points, with any error bars. NaN breaks it."""

    x: np.ndarray
    y: np.ndarray
    style: Style
    x_error: np.ndarray | None = None
    y_error: np.ndarray | None = None
    is_filled = False

    def outline(self) -> tuple[np.ndarray, np.ndarray]:
        return self.x, self.y


@dataclass(frozen=True)
class Band:
    x: np.ndarray
    low: np.ndarray
    high: np.ndarray
    style: Style
    is_filled = True

    def outline(self) -> tuple[np.ndarray, np.ndarray]:
        return np.r_[self.x, self.x[::-1]], np.r_[self.low, self.high[::-1]]


@dataclass(frozen=True)
class Histogram:
    edges: np.ndarray
    values: np.ndarray
    style: Style
    is_filled: bool = False

    def outline(self) -> tuple[np.ndarray, np.ndarray]:
        return self.edges.repeat(2), np.r_[0, self.values.repeat(2), 0]


@dataclass(frozen=True)
class Rule:
    """A line across the panel."""

    value: float
    style: Style
    is_vertical: bool = False
    is_filled = False

    def outline(self) -> tuple[np.ndarray, np.ndarray]:
        at, nowhere = np.array([self.value]), np.array([])
        return (at, nowhere) if self.is_vertical else (nowhere, at)


Mark = Curve | Band | Histogram | Rule


@dataclass(frozen=True)
class Scale:
    """How values become colours."""

    label: str
    colours: Colormap
    norm: Normalize
    ticks: Sequence[float] = ()


@dataclass(frozen=True)
class Cells:
    """Values on (x, y), between even edges. NaN is blank."""

    x: np.ndarray
    y: np.ndarray
    values: np.ndarray
    scale: Scale


@dataclass
class Axis:
    label: str = ""
    limits: tuple[float | None, float | None] = None, None
    """None follows the marks."""
    is_log: bool = False
    is_whole: bool = False
    ticks: dict[float, str] | None = None
    """Each place and its text. By default they are round numbers."""
    most_names: int = 100
    is_named: bool = False
    """Its places stand for the texts of its ticks."""

    def named_ticks(self) -> dict[float, str]:
        """Those of ``ticks`` for which there is room."""
        ticks = list((self.ticks or {}).items())
        return dict(ticks[:: -(-len(ticks) // self.most_names) or 1])

    @property
    def longest_name(self) -> int:
        """In letters."""
        return max((len(plain(text)) for text in (self.ticks or {}).values()), default=0)

    @property
    def is_crowded(self) -> bool:
        """Whether the texts of its ticks have to stand upright, along x."""
        return len(self.named_ticks()) * (self.longest_name + 1) > 40

    def name_places(self, names: Iterable[str], *, downwards: bool = False) -> None:
        """Make 0, 1, 2 and so on stand for these names."""
        self.ticks, self.is_named = dict(enumerate(names)), True
        ends = -0.5, len(self.ticks) - 0.5
        self.limits = ends[::-1] if downwards else ends


@dataclass
class Panel:
    x: Axis = field(default_factory=Axis)
    y: Axis = field(default_factory=Axis)
    title: str = ""
    marks: list[Mark] = field(default_factory=list)
    cells: Cells | None = None
    has_colour_bar: bool = False
    has_own_legend: bool = False
    strip: Panel | None = None

    def describe(self, x: str = "", y: str = "", title: str = "") -> None:
        self.x.label, self.y.label, self.title = x, y, title

    def line(
        self, x: Any, y: Any, *, x_error: Any = None, y_error: Any = None, **style: Any
    ) -> None:
        errors = (None if error is None else _floats(error) for error in (x_error, y_error))
        self.marks.append(Curve(_floats(x), _floats(y), Style(**style), *errors))

    def points(self, x: Any, y: Any, **options: Any) -> None:
        self.line(x, y, **{"marker": "o"} | options | {"linestyle": "none"})

    def band(self, x: Any, low: Any, high: Any, *, alpha: float = 0.2, **style: Any) -> None:
        shade = Style(alpha=alpha, **style)
        self.marks.append(Band(_floats(x), _floats(low), _floats(high), shade))

    def histogram(self, edges: Any, values: Any, *, fill: bool = False, **style: Any) -> None:
        self.marks.append(Histogram(_floats(edges), _floats(values), Style(**style), fill))
        if self.y.limits[0] is None:
            self.y.limits = 0, self.y.limits[1]

    def rule(self, value: float, *, vertical: bool = False, **style: Any) -> None:
        style.setdefault("linewidth", 0.6)
        self.marks.append(Rule(float(value), Style(**style), vertical))

    def contour(self, x: Any, y: Any, values: np.ndarray, level: float, **style: Any) -> None:
        """Of values on (x, y)."""
        lines = contour_generator(_floats(x), _floats(y), values.T, line_type="ChunkCombinedNan")
        (points,) = lines.lines(level)[0]
        if points is not None:
            self.line(*np.transpose(points), **style)

    def add_strip(self, y: str) -> Panel:
        """For residuals, under the panel and on its x axis."""
        self.strip = Panel(self.x, Axis(y))
        self.strip.rule(0)
        return self.strip

    def spans(self) -> tuple[Span, Span]:
        """The limits of x and y, with those that follow the marks worked out."""
        x, y = [np.array([])], [np.array([])]
        for mark in self.marks:
            across, up = mark.outline()
            x.append(across if isinstance(mark, Rule) else across[np.isfinite(up)])
            y.append(up)
            if isinstance(mark, Curve) and mark.y_error is not None:
                y += [up - mark.y_error, up + mark.y_error]
        return _span(self.x, np.concatenate(x)), _span(self.y, np.concatenate(y))

    @property
    def is_empty(self) -> bool:
        drawn = (mark.outline()[1] for mark in self.marks if not isinstance(mark, Rule))
        return self.cells is None and not any(np.isfinite(values).any() for values in drawn)


class Chart:
    """Panels in reading order, each of ``size`` inches. Without a ``count`` it is a lone panel."""

    def __init__(
        self, count: int | None = None, size: Span | None = None, *, columns: int | None = None
    ) -> None:
        self.is_lone = count is None
        self.panels = [Panel() for _ in range(1 if count is None else count)]
        self.size = size or ((4.4, 3.0) if self.is_lone else (2.9, 2.2))
        self.columns = min(columns or (2 if count == 4 else 3), len(self.panels))
        self.is_triangle = False
        self.legend_title = ""
        self.keys: list[Mark] = []
        """Further entries of the legend."""

    @classmethod
    def triangle(cls, side: int) -> Chart:
        """Rows of one, two and more panels, which share their axes."""
        chart = cls(side * (side + 1) // 2, (max(1.55, 4.2 / side),) * 2, columns=side)
        chart.is_triangle = True
        return chart

    def __iter__(self) -> Iterator[Panel]:
        return iter(self.panels)

    def __getitem__(self, index: int) -> Panel:
        return self.panels[index]

    @property
    def aspect(self) -> float:
        """A panel's height, with any strip, over its width."""
        return self.size[1] / self.size[0] * (1 + STRIP * any(panel.strip for panel in self))

    def places(self) -> list[tuple[int, int]]:
        """Each panel's row and column."""
        if self.is_triangle:
            return [(row, column) for row in range(self.columns) for column in range(row + 1)]
        return [divmod(index, self.columns) for index in range(len(self.panels))]

    def key(self, label: str, **style: Any) -> None:
        """Say in the legend what a kind of line or point means, whatever its colour."""
        self.keys.append(Curve(np.array([]), np.array([]), Style(label, **style)))

    def legend(self) -> dict[str, Mark]:
        shared = [mark for panel in self if not panel.has_own_legend for mark in panel.marks]
        return labelled(shared + self.keys)


def labelled(marks: Iterable[Mark]) -> dict[str, Mark]:
    """The first mark with each label."""
    found: dict[str, Mark] = {}
    for mark in marks:
        if mark.style.label:
            found.setdefault(mark.style.label, mark)
    return found


def _floats(values: Any) -> np.ndarray:
    return np.asarray(values, float)


def _span(axis: Axis, values: np.ndarray) -> Span:
    values = values[np.isfinite(values)]
    low, high = (values.min(), values.max()) if len(values) else (0, 1)
    margin, (first, last) = 0.05 * (high - low) or 0.5, axis.limits
    first = low - margin if first is None else first
    return float(first), float(high + margin if last is None else last)
