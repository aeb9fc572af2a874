"""``sfhdask compare``."""

from typing import Annotated

import typer

from sfhdask.cli.options import Overwrite, Scheduler, Workers


def compare(
    sources: Annotated[
        list[str],
        typer.Argument(
            metavar="A B ...",
            help="Runs' folders, FOLDER:SAMPLE for one sample of a run, or catalogues.",
        ),
    ],
    out: Annotated[
        str | None, typer.Option(metavar="DIR", help="Also store and draw it in this folder.")
    ] = None,
    name: Annotated[
        list[str] | None, typer.Option(help="What to call a source. Repeat it for each, in order.")
    ] = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
    overwrite: Overwrite = False,
) -> None:
    """Set simulations or samples side by side, on common time steps."""
    from sfhdask.pipeline.cluster.choosing import command_cluster
    from sfhdask.pipeline.compare import COMPARISON, compare, comparison_table

    with command_cluster(workers, scheduler):
        comparison = compare(*sources, names=name, out=out, overwrite=overwrite)
    print(f"\n{comparison_table(comparison)}\n")
    if out:
        print(f"Comparison: {out}/{COMPARISON}\nFigures:    {out}/comparison.html")
    else:
        print("To store and draw it, add --out DIR.")
