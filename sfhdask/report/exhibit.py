"""A figure of a report, and making it so that its failure costs nothing else."""

import base64
import io
import os
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from markupsafe import Markup

from sfhdask.errors import NotApplicableError, SfhdaskWarning
from sfhdask.plot.chart import Chart
from sfhdask.report.numbers import as_csv
from sfhdask.report.templates import as_html


@dataclass(frozen=True)
class Exhibit:
    name: str
    """Of its place in the page, and of its files."""
    step: str
    """Without this step it is not attempted."""
    function: Callable[..., Any]
    title: str
    caption: str
    options: dict[str, Any] = field(default_factory=dict)
    overlays: bool = False
    """One figure shows all the samples."""
    beside: str | None = None
    """A step whose result is drawn for reference, if the run has it."""
    is_fallback: bool = False
    """It stands in for an earlier figure of its name, if that cannot be drawn."""


@dataclass(frozen=True)
class Picture:
    chart: Chart
    html: Markup
    numbers: str
    """The address that holds its CSV."""


def picture(describe: Callable[[], Chart], title: str, *, is_mock: bool) -> Picture | str:
    """The chart as a page shows it, or why there is none."""
    try:
        chart = describe()
        # With the mark of UTF-8, without which spreadsheets garble the units.
        numbers = base64.b64encode(as_csv(chart, is_mock=is_mock).encode("utf-8-sig")).decode()
        return Picture(chart, as_html(chart), f"data:text/csv;base64,{numbers}")
    except NotApplicableError as reason:
        return str(reason)
    except Exception as error:
        if os.environ.get("SFHDASK_DEBUG"):
            raise
        failure = f"Drawing it failed ({type(error).__name__}: {error}). The results are unharmed."
        warnings.warn(f'The figure "{title}" is left out. {failure}', SfhdaskWarning, stacklevel=1)
        return failure


def as_pdf(chart: Chart, *, is_mock: bool) -> bytes:
    """In matplotlib's default style, whatever the user's own settings are."""
    import matplotlib.style  # slow to load, and the page needs neither

    from sfhdask.plot.canvas import JournalFigure, paint

    content = io.BytesIO()
    with matplotlib.style.context("default"), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        figure = JournalFigure()
        paint(chart, figure, is_mock=is_mock)
        figure.savefig(content, format="pdf", metadata={"Creator": "sfhdask", "CreationDate": None})
    return content.getvalue()
