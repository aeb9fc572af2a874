"""``sfhdask compare``."""

from typing import Annotated, Any

import typer

from sfhdask.cli.options import Overwrite, Scheduler, Workers
from sfhdask.errors import SfhdaskError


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
    where: Annotated[
        str | None, typer.Option(metavar="CUT", help="Only galaxies such as 'is_central'.")
    ] = None,
    min_stellar_mass: Annotated[
        float | None,
        typer.Option(metavar="MSUN", help="The floor for every source.", show_default="as in run"),
    ] = None,
    history: Annotated[
        str | None, typer.Option(metavar="full|main", help="All progenitors, or the main one.")
    ] = None,
    time: Annotated[
        str | None,
        typer.Option(
            metavar="GYR,GYR,...",
            help="The cosmic ages at which the steps end.",
            show_default="the coarsest source's",
        ),
    ] = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
    overwrite: Overwrite = False,
) -> None:
    """Set simulations or samples side by side, on common time steps."""
    from sfhdask.pipeline.cluster.choosing import command_cluster
    from sfhdask.pipeline.compare import COMPARISON, compare, comparison_table

    options: dict[str, Any] = {"where": where, "min_stellar_mass": min_stellar_mass}
    options |= {"history": history, "time": None if time is None else _ages(time)}
    with command_cluster(workers, scheduler):
        comparison = compare(*sources, names=name, out=out, overwrite=overwrite, **options)
    print(f"\n{comparison_table(comparison)}\n")
    if out:
        print(f"Comparison: {out}/{COMPARISON}\nFigures:    {out}/comparison.html")
    else:
        print("To store and draw it, add --out DIR.")


def _ages(text: str) -> list[float]:
    try:
        return [float(age) for age in text.replace(",", " ").split()]
    except ValueError:
        raise SfhdaskError(f"--time is {text!r}. List ages in Gyr, as in 2,4,8,13.") from None
