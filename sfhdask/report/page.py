"""Write a report: one page that needs no network, from stored results alone."""

from typing import Any

import jinja2

from sfhdask.report import history_figures, population_figures
from sfhdask.report.opening import opening
from sfhdask.report.sections import Gallery
from sfhdask.store.files import OUR_PAGE, REPORT, holds_ours, write_bytes
from sfhdask.store.location import PathLike, locate
from sfhdask.store.reading import open_store
from sfhdask.store.results import open_results, results_url
from sfhdask.version import __version__

COMPARISON_REPORT = "comparison.html"

_OUR_PDF = b"/Creator (sfhdask"

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("sfhdask.report", "."),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def write_report(results: PathLike, *, pdf: PathLike | None = None) -> str:
    """Write report.html beside a run's results.zarr, and return its address.

    With ``pdf``, each figure also goes into that folder as a file of its own.
    """
    opened = open_results(results)
    url = _replaceable(f"{results_url(results).rpartition('/')[0]}/{REPORT}", OUR_PAGE)
    content = opening(opened)
    gallery = Gallery(content["is_mock"], as_pdf=pdf is not None)
    gallery.add_run(history_figures.TOPICS | population_figures.TOPICS, opened)
    return _write(url, content, gallery, pdf)


def write_comparison_report(store: PathLike, table: str, *, pdf: PathLike | None = None) -> str:
    """Write comparison.html beside a comparison's store, with its ``table`` of numbers on top."""
    comparison = open_store(store, "comparison")
    url = _replaceable(f"{locate(store).rpartition('/')[0]}/{COMPARISON_REPORT}", OUR_PAGE)
    gallery = Gallery(is_mock=False, as_pdf=pdf is not None)  # the legends say which is a mock
    gallery.add_comparison(history_figures.COMPARED | population_figures.COMPARED, comparison)
    return _write(url, {"title": "Comparison", "comparison": table, "left_out": []}, gallery, pdf)


def _write(url: str, content: dict[str, Any], gallery: Gallery, pdf: PathLike | None) -> str:
    reasons: dict[str, list[str]] = {}
    for what, why in [
        *content["left_out"],
        *((f"Figure “{t}”", w) for t, w in gallery.left_out.items()),
    ]:
        reasons.setdefault(why, []).append(what)
    filled = content | {"left_out": reasons, "sections": gallery.sections, "version": __version__}
    write_bytes(url, _TEMPLATES.get_template("page.html").render(filled).encode())
    if pdf is not None:
        files = {f"{locate(pdf)}/{shown.name}.pdf": shown.picture.pdf for shown in gallery.figures}
        for file in [_replaceable(file, _OUR_PDF) for file in files]:
            write_bytes(file, files[file] or b"")
    return url


def _replaceable(url: str, signature: bytes) -> str:
    holds_ours(url, signature)  # or raises
    return url
