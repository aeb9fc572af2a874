"""``sfhdask report``."""

from typing import Annotated

import typer


def report(
    folder: Annotated[
        str, typer.Argument(metavar="DIR", help="The folder of a run, or of a comparison.")
    ],
    pdf: Annotated[
        str | None, typer.Option(metavar="FOLDER", help="Also write each figure there as a PDF.")
    ] = None,
    figure: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Write only this figure's PDF. May be repeated."),
    ] = None,
) -> None:
    """Draw the report again from stored results, without the catalogue."""
    from sfhdask.pipeline.reports import write_reports

    for url in write_reports(folder, pdf=pdf, figures=figure or ()):
        print(f"Report: {url}")
    if pdf is not None:
        print(f"Figures: {pdf}")
