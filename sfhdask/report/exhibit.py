"""A figure of a report, and drawing it so that its failure costs nothing else."""

import base64
import io
import os
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import matplotlib.style
from matplotlib.figure import Figure
from matplotlib.ticker import FixedLocator
from matplotlib.transforms import offset_copy

from sfhdask.errors import NotApplicableError, SfhdaskWarning

_DPI = 120
_CSS_DPI = 96
# Whatever the user's own settings are. Journals refuse matplotlib's usual Type 3 fonts.
_STYLE: Any = ["default", {"pdf.fonttype": 42}]
_SAVING: Any = {
    "png": {"metadata": {"Software": None}, "pil_kwargs": {"compress_level": 4}},
    "pdf": {"metadata": {"Creator": "sfhdask", "CreationDate": None}},
}


@dataclass(frozen=True)
class Exhibit:
    name: str
    """Of its place in the page, and of its PDF file."""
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


@dataclass(frozen=True)
class Picture:
    png: str
    """In base 64."""
    width: int
    height: int
    pdf: bytes | None


def picture(draw: Callable[..., Any], title: str, *, is_mock: bool, as_pdf: bool) -> Picture | str:
    """What ``draw(ax=figure)`` makes, or why there is nothing."""
    try:
        with matplotlib.style.context(_STYLE), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing from font")
            figure = Figure(dpi=_DPI)
            draw(ax=figure)
            _settle(figure)
            if is_mock:
                figure.text(0.998, 0.004, "mock", ha="right", va="bottom", color="gray", size=8)
            width, height = (figure.get_size_inches() * _CSS_DPI).round().astype(int)
            png = base64.b64encode(_saved(figure, "png")).decode()
            return Picture(png, width, height, _saved(figure, "pdf") if as_pdf else None)
    except NotApplicableError as reason:
        return str(reason)
    except Exception as error:
        if os.environ.get("SFHDASK_DEBUG"):
            raise
        failure = f"Drawing it failed ({type(error).__name__}: {error}). The results are unharmed."
        warnings.warn(f'The figure "{title}" is left out. {failure}', SfhdaskWarning, stacklevel=1)
        return failure


def _settle(figure: Figure) -> None:
    """Fix the ticks and the labels' places, which matplotlib would work out three times over."""
    insets = [child for parent in figure.axes for child in parent.child_axes]
    for ax in [*figure.axes, *insets]:
        if ax.yaxis.get_label_position() == "right":  # a colour bar
            continue
        below, beside = (
            offset_copy(ax.transAxes, figure, x, y, "points") for x, y in [(0, -18), (-34, 0)]
        )
        ax.xaxis.set_label_coords(0.5, 0, below)
        ax.yaxis.set_label_coords(0, 0.5, beside)
        for axis in ax.xaxis, ax.yaxis:
            if not isinstance(axis.get_major_locator(), FixedLocator):
                low, high = sorted(axis.get_view_interval())
                ticks = [tick for tick in axis.get_majorticklocs() if low <= tick <= high]
                axis.set_major_locator(FixedLocator(ticks))


def _saved(figure: Figure, kind: str) -> bytes:
    content = io.BytesIO()
    figure.savefig(content, format=kind, **_SAVING[kind])
    return content.getvalue()
