"""Write a report: one page that needs no network and no scripts, from stored results alone."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from sfhdask.errors import SfhdaskError, check_known
from sfhdask.report import findings, history_figures, population_figures
from sfhdask.report.exhibit import as_pdf
from sfhdask.report.headlines import headlines
from sfhdask.report.opening import opening
from sfhdask.report.sections import Gallery, Section
from sfhdask.report.templates import TEMPLATES
from sfhdask.report.wording import in_plain_words
from sfhdask.store.files import OUR_PAGE, REPORT, holds_ours, write_bytes
from sfhdask.store.location import PathLike, locate
from sfhdask.store.reading import open_store
from sfhdask.store.results import of_sample, open_results, results_url
from sfhdask.version import __version__

COMPARISON_REPORT = "comparison.html"

_OUR_PDF = b"/Creator (sfhdask"


@dataclass(frozen=True)
class Page:
    url: str
    content: dict[str, Any]
    gallery: Gallery

    def write(self) -> str:
        """Return its address."""
        figures = ((f"Figure “{title}”", why) for title, why in self.gallery.left_out.items())
        reasons: dict[str, list[str]] = {}
        for what, why in *figures, *self.content["left_out"]:
            reasons.setdefault(in_plain_words(why), []).append(what)
        filled = {"left_out": reasons, "sections": self.gallery.sections, "version": __version__}
        text = TEMPLATES.get_template("page.html").render(self.content | filled)
        write_bytes(_replaceable(self.url, OUR_PAGE), text.encode())
        return self.url


def write_report(results: PathLike) -> str:
    """Write report.html beside a run's results.zarr, and return its address."""
    return run_page(results).write()


def write_comparison_report(store: PathLike, table: str) -> str:
    """Write comparison.html beside a comparison's store, with its ``table`` of numbers on top."""
    return comparison_page(store, table).write()


def run_page(results: PathLike) -> Page:
    opened = open_results(results)
    samples = {name: of_sample(opened, name) for name in opened.attrs["samples"]}
    content = opening(opened)
    gallery = Gallery(content["is_mock"])
    for topic, exhibits in findings.TOPICS.items():
        tables = findings.tables(topic, samples)
        gallery.add_run(Section(topic, False, tables), exhibits, samples)
    # A run without any of those has nothing that its other figures could hide.
    is_folded = bool(gallery.sections)
    gallery.add_run(Section("The papers' numbers", is_folded, headlines(samples)), (), samples)
    for topic, others in (history_figures.TOPICS | population_figures.TOPICS).items():
        gallery.add_run(Section(topic, is_folded), others, samples)
    return Page(f"{results_url(results).rpartition('/')[0]}/{REPORT}", content, gallery)


def comparison_page(store: PathLike, table: str) -> Page:
    gallery = Gallery(is_mock=False)  # the legends say which is a mock
    topics = history_figures.COMPARED | population_figures.COMPARED
    gallery.add_comparison(topics, open_store(store, "comparison"))
    content: dict[str, Any] = {"title": "Comparison", "comparison": table, "is_mock": False}
    content |= {"left_out": [], "amendments": {}}
    return Page(f"{locate(store).rpartition('/')[0]}/{COMPARISON_REPORT}", content, gallery)


def write_pdfs(pages: Sequence[Page], folder: PathLike | None, names: Sequence[str] = ()) -> None:
    """A file for each figure of these names, or for every one."""
    if folder is None:
        if names:
            raise SfhdaskError("--figure chooses among the PDFs. Give their folder with --pdf.")
        return
    figures = {shown.name: (shown, p.gallery.is_mock) for p in pages for shown in p.gallery.figures}
    check_known(names, figures, "The report has no figure")
    files = {n: _replaceable(f"{locate(folder)}/{n}.pdf", _OUR_PDF) for n in names or figures}
    for name, file in files.items():
        shown, is_mock = figures[name]
        write_bytes(file, as_pdf(shown.picture.chart, is_mock=is_mock))


def _replaceable(url: str, signature: bytes) -> str:
    holds_ours(url, signature)  # or raises
    return url
