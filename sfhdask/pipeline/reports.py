"""Write the page for whatever a folder holds: a run, a comparison or both."""

from collections.abc import Sequence

from sfhdask.report.page import comparison_page, run_page, write_pdfs
from sfhdask.store.location import PathLike, locate
from sfhdask.store.record import read_record
from sfhdask.store.results import COMPARISON, RESULTS


def write_reports(
    folder: PathLike, *, pdf: PathLike | None = None, figures: Sequence[str] = ()
) -> list[str]:
    """Return the pages' addresses. With ``pdf``, all figures, or these, go into that folder."""
    store = f"{locate(folder).removesuffix(f'/{COMPARISON}')}/{COMPARISON}"
    pages = []
    if read_record(store):
        # These load every analysis, which would take as long as the page itself.
        from sfhdask.pipeline.compare import comparison_table, open_comparison

        pages.append(comparison_page(store, comparison_table(open_comparison(store))))
    if not pages or read_record(f"{locate(folder)}/{RESULTS}"):
        pages.append(run_page(folder))
    write_pdfs(pages, pdf, figures)
    return [page.write() for page in pages]
