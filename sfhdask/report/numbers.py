"""The numbers of a chart as CSV: a column for each quantity of each curve, with its units."""

import csv
import io
import itertools
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np

from sfhdask.plot import labels
from sfhdask.plot.chart import Axis, Band, Cells, Chart, Curve, Histogram, Mark, Panel, Rule

Columns = list[tuple[str, list[str]]]


def as_csv(chart: Chart, *, is_mock: bool) -> str:
    """Heads read "panel; curve; quantity [unit]". Short columns end in empty fields.

    A last column, "about", holds the legend's title, which says what all the curves are of.
    """
    heads, columns, seen = [], [], Counter[str]()
    kind = "mock panel" if is_mock else "panel"
    for number, panel in enumerate(chart, 1):
        place = f"{kind} {number}" + (f" ({panel.title})" if panel.title else "")
        for name, own in _series(panel):
            seen[series := f"{place}; {name}"] += 1
            series += f" {seen[series]}" if seen[series] > 1 else ""
            for quantity, values in own:
                heads.append(f"{labels.plain(series)}; {labels.plain(quantity)}")
                columns.append(values)
    if chart.legend_title:
        heads.append("about")
        columns.append([_inert(chart.legend_title)])
    text = io.StringIO()
    rows = itertools.zip_longest(*columns, fillvalue="")
    csv.writer(text, lineterminator="\n").writerows(itertools.chain([heads], rows))
    return text.getvalue()


def _series(panel: Panel) -> Iterator[tuple[str, Columns]]:
    if panel.cells:
        yield "cells", _of_cells(panel, panel.cells)
    for mark in panel.marks:
        if name := mark.style.name or mark.style.label:
            yield f"{name}, band" if isinstance(mark, Band) else name, _of_mark(panel, mark)
    if panel.strip:
        yield from ((f"{name}, lower panel", own) for name, own in _series(panel.strip))


def _of_cells(panel: Panel, cells: Cells) -> Columns:
    i, j = np.nonzero(np.isfinite(cells.values))
    x, y = ((edges[1:] + edges[:-1]) / 2 for edges in (cells.x, cells.y))
    values = cells.scale.label, _texts(cells.values[i, j])
    return [_along(panel.x, x[i], "column"), _along(panel.y, y[j], "row"), values]


def _of_mark(panel: Panel, mark: Mark) -> Columns:
    x, y = panel.x, panel.y
    match mark:
        case Rule():
            return [_along(x if mark.is_vertical else y, np.array([mark.value]))]
        case Band():
            ends = {"lower": mark.low, "upper": mark.high}
            return [_along(x, mark.x), *((f"{e} {y.label}", _texts(v)) for e, v in ends.items())]
        case Histogram():
            ends = {"from": mark.edges[:-1], "to": mark.edges[1:]}
            return [
                *((f"{e} {x.label}", _texts(v)) for e, v in ends.items()),
                _along(y, mark.values),
            ]
        case Curve():
            known = np.isfinite(mark.x + mark.y)
            return [_along(x, mark.x[known]), _along(y, mark.y[known])] + [
                (f"standard error of {axis.label}", _texts(errors[known]))
                for axis, errors in ((x, mark.x_error), (y, mark.y_error))
                if errors is not None
            ]


def _along(axis: Axis, values: np.ndarray, unlabelled: str = "row") -> tuple[str, list[str]]:
    if not (axis.is_named and axis.ticks):
        return axis.label, _texts(values)
    return axis.label or unlabelled, [_inert(axis.ticks[round(value)]) for value in values]


def _inert(name: str) -> str:
    """A user's text, which a spreadsheet must not run as a formula."""
    name = labels.plain(name)
    return f"'{name}" if name.startswith(("=", "+", "-", "@")) else name


def _texts(values: Any) -> list[str]:
    return ["" if value != value else f"{value:.6g}" for value in values.tolist()]
