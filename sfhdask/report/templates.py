"""The page's templates, in which every text is escaped."""

import functools

import jinja2
from markupsafe import Markup

from sfhdask.plot import labels
from sfhdask.plot.chart import Chart, labelled
from sfhdask.report import svg
from sfhdask.report.wording import definitions

_TAGS = {"": "{}", "$": "<i>{}</i>", "_": "<sub>{}</sub>", "^": "<sup>{}</sup>"}


@functools.lru_cache(1024)
def _label(text: str) -> Markup:
    """A figure's label, with its symbols set as HTML."""
    runs = (Markup(_TAGS[kind]).format(run) for kind, run in labels.pieces(text) if run)
    return Markup().join(runs)


TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("sfhdask.report", "."),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
TEMPLATES.filters["label"] = _label
TEMPLATES.globals.update(
    Drawing=svg.Drawing,
    key=svg.key,
    colour_bar=svg.colour_bar,
    labelled=labelled,
    definitions=definitions,
)


def as_html(chart: Chart) -> Markup:
    return vars(TEMPLATES.get_template("chart.html").module)["panels"](chart)
