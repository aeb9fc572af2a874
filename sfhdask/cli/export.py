"""``sfhdask export``."""

from typing import Annotated, Any

import typer

from sfhdask.cli.options import Scheduler, Workers


def export(
    source: Annotated[
        str, typer.Argument(metavar="DIR|CATALOG.zarr", help="A run's folder, or a catalogue.")
    ],
    out: Annotated[str, typer.Option(metavar="FILE", help="A .parquet, .fits or .csv file.")],
    steps: Annotated[
        list[str] | None, typer.Option(metavar="NAMES", help="Only these steps' results.")
    ] = None,
    columns: Annotated[
        list[str] | None, typer.Option(metavar="NAMES", help="Only these columns, and the ID.")
    ] = None,
    where: Annotated[
        str | None, typer.Option(metavar="CUT", help="Only rows such as 'stellar_mass > 1e10'.")
    ] = None,
    sample: Annotated[
        str | None, typer.Option(metavar="NAME", help="The results made with this sample.")
    ] = None,
    group: Annotated[
        str | None, typer.Option(metavar="histories|population", help="The rows to write.")
    ] = None,
    catalog: Annotated[
        str | None, typer.Option(metavar="CATALOG.zarr", help="The run's catalogue, if it moved.")
    ] = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace the file.")] = False,
) -> None:
    """Write per-galaxy results and catalogue columns as Parquet, FITS or CSV."""
    from sfhdask.pipeline.cluster.choosing import command_cluster
    from sfhdask.pipeline.export import export as write

    choices: dict[str, Any] = {"steps": steps, "columns": columns, "where": where}
    choices |= {"sample": sample, "group": group, "catalog": catalog}
    with command_cluster(workers, scheduler):
        count = write(source, out, overwrite=overwrite, **choices)
    print(f"Wrote {count:,} galaxies to {out}.")
