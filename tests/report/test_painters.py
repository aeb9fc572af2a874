"""Matplotlib, the page's SVG and the table of numbers each show every kind of mark, alike."""

import base64
import io
import re
import typing
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from matplotlib import colormaps
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from PIL import Image

from sfhdask.plot import labels
from sfhdask.plot.canvas import paint
from sfhdask.plot.chart import Band, Cells, Chart, Curve, Histogram, Mark, Rule, Scale, Style
from sfhdask.report.numbers import as_csv
from sfhdask.report.svg import Drawing
from sfhdask.report.templates import as_html

X, Y, STYLE = np.array([1.0, 2, 4]), np.array([3.0, 50, 7]), Style("it", color="#0072B2")
MARKS = {
    Curve: (Curve(X, Y, STYLE), [X, Y]),
    Band: (Band(X, Y, 2 * Y, STYLE), [X, Y, 2 * Y]),
    Histogram: (Histogram(np.append(X, 5), Y, STYLE), [X, [2, 4, 5], Y]),
    Rule: (Rule(7, STYLE), [[7]]),
}


def chart_with(*marks, is_log=False):
    chart = Chart()
    chart[0].marks = list(marks)
    chart[0].describe("x [Gyr]", "y")
    chart[0].x.limits, chart[0].y.limits, chart[0].y.is_log = (0, 6), (1, 120), is_log
    return chart


def svg_paths(chart):
    """Each path's points, as shares of the panel from its lower left."""
    drawing = Drawing(chart[0], chart.size)
    paths = (path.get("d") for path in ElementTree.fromstring(drawing.svg()).iter("path"))
    points = (np.array(re.findall(r"-?\d+", d), float).reshape(-1, 2) for d in paths)
    return [[0, 1] + [1, -1] * own / [drawing.width, drawing.height] for own in points]


def table(chart):
    return pd.read_csv(io.StringIO(as_csv(chart, is_mock=False)))


@pytest.mark.parametrize("is_log", [False, True])
@pytest.mark.parametrize("kind", typing.get_args(Mark))
def test_both_painters_put_each_kind_of_mark_in_the_same_place(kind, is_log):
    chart = chart_with(MARKS[kind][0], is_log=is_log)
    ax = paint(chart, Figure(), is_mock=False)
    (artist,) = *ax.lines, *ax.collections
    path = artist.get_path() if ax.lines else artist.get_paths()[0]
    theirs = (artist.get_transform() - ax.transAxes).transform(path.vertices)
    (ours,) = svg_paths(chart)
    # A histogram's foot lies far below a logarithmic panel.
    distances = abs(ours.clip(-1)[:, None] - theirs.clip(-1)).max(axis=-1)
    assert max(distances.min(axis=0).max(), distances.min(axis=1).max()) < 1e-3
    assert ax.figure.legends[0].get_texts()[0].get_text() == "it" and "</svg>it<" in as_html(chart)


@pytest.mark.parametrize("kind", typing.get_args(Mark))
def test_each_kind_of_mark_gives_its_numbers(kind):
    mark, expected = MARKS[kind]
    np.testing.assert_array_equal(table(chart_with(mark)).T, expected)


def test_error_bars_and_gaps_reach_both_painters_and_the_table():
    chart = chart_with(Curve(X, np.array([3, np.nan, 7]), STYLE, y_error=np.array([1, 1, 2.0])))
    ax = paint(chart, Figure(), is_mock=False)
    bars = np.vstack([bar for bar in ax.collections[0].get_segments() if len(bar)])
    assert bars.tolist() == [[1, 2], [1, 4], [4, 5], [4, 9]]
    np.testing.assert_allclose(svg_paths(chart)[1], ax.transLimits.transform(bars), atol=1e-3)
    assert re.search(r'd="M\d+ \d+M\d+ \d+"', as_html(chart))  # no line joins the two points
    assert table(chart)["panel 1; it; standard error of y"].tolist() == [1, 2]


@pytest.mark.parametrize("downwards", [False, True])
def test_cells_lie_the_same_way_up_in_both_painters(downwards):
    chart, edges = Chart(), np.array([-0.5, 0.5, 1.5])
    scale = Scale("value", colormaps["viridis"], Normalize(0, 3))
    chart[0].cells = Cells(edges, edges, np.array([[0, 1], [np.nan, 3]]), scale)
    chart[0].x.name_places(["=a", "b"])
    chart[0].y.name_places(["c", "d"], downwards=downwards)
    encoded = re.search(r'base64,(.*?)"', as_html(chart))[1]
    ours = np.asarray(Image.open(io.BytesIO(base64.b64decode(encoded))))
    ax = paint(chart, Figure(), is_mock=False)
    rows = ax.images[0].to_rgba(ax.images[0].get_array(), bytes=True)
    np.testing.assert_array_equal(ours, rows if ax.yaxis_inverted() else rows[::-1])
    assert table(chart).values.tolist() == [["'=a", "c", 0], ["'=a", "d", 1], ["b", "d", 3]]


def test_symbols_become_html_and_plain_text():
    chart = chart_with(MARKS[Curve][0])
    chart[0].describe(labels.axis("log_halo_mass"), labels.literal("<b>$x_1$"))
    page = as_html(chart)
    assert "log₁₀ <i>M</i><sub>h</sub> [M<sub>☉</sub>]" in page and "&lt;b&gt;$x_1$" in page
    assert list(table(chart)) == ["panel 1; it; log10 M_h [Msun]", "panel 1; it; <b>$x_1$"]


def test_the_table_says_what_its_curves_are_of_and_that_stays_text():
    chart = chart_with(MARKS[Curve][0])
    chart.legend_title = labels.literal(" =1+1, $5")
    assert table(chart)["about"].dropna().tolist() == ["'=1+1, $5"]


def test_no_symbol_has_markup_that_the_page_cannot_set():
    assert not re.search(r"[\\{}$]", "".join(map(labels.plain, labels._SYMBOLS.values())))
