"""Make a function that describes a chart into one that draws it."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

from sfhdask.errors import TooFewGalaxiesError
from sfhdask.plot.chart import Chart
from sfhdask.plot.sources import is_mock

_AX = inspect.Parameter("ax", inspect.Parameter.KEYWORD_ONLY, default=None)


def drawn(describe: Callable[..., Chart]) -> Callable[..., Any]:
    """The function gains the keyword ``ax``, and returns the axes on which it drew."""
    signature = inspect.signature(describe)
    source = next(iter(signature.parameters))

    @functools.wraps(describe)
    def draw(*args: Any, ax: Any = None, **options: Any) -> Any:
        from sfhdask.plot.canvas import paint  # slow to load, and the report's page needs none

        chart = chart_of(draw, *args, **options)
        return paint(chart, ax, is_mock=is_mock(args[0] if args else options[source]))

    parameters = [*signature.parameters.values(), _AX]
    vars(draw)["__signature__"] = inspect.Signature(parameters)
    return draw


def chart_of(function: Callable[..., Any], *args: Any, **options: Any) -> Chart:
    """What a function of ``sfhdask.plot`` would draw."""
    chart: Chart = inspect.unwrap(function)(*args, **options)
    if all(panel.is_empty for panel in chart):
        raise TooFewGalaxiesError("The results hold no value that this figure could show.")
    return chart
