"""``sfhdask mock``."""

from typing import Annotated, Any

import typer

from sfhdask.cli.options import Overwrite, Scheduler, Workers


def mock(
    catalog: Annotated[str, typer.Argument(metavar="CATALOG.zarr", help="The store to write.")],
    galaxies: Annotated[int, typer.Option(help="Histories, and as many population rows.")],
    seed: Annotated[int, typer.Option(help="The same seed gives the same catalogue.")] = 0,
    redshifts: Annotated[int, typer.Option(help="Snapshots that share the population.")] = 3,
    only: Annotated[
        str | None, typer.Option(metavar="histories|population", help="Write just this group.")
    ] = None,
    chunk_size: Annotated[int | None, typer.Option(help="Galaxies in a chunk.")] = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
    overwrite: Overwrite = False,
) -> None:
    """Write a mock catalogue of any size, to try sfhdask or to time it."""
    from sfhdask.pipeline.cluster.choosing import command_cluster
    from sfhdask.sources.mock import write_mock

    shape: dict[str, Any] = {"redshifts": redshifts, "only": only, "chunk_size": chunk_size}
    with command_cluster(workers, scheduler):
        write_mock(catalog, galaxies=galaxies, seed=seed, overwrite=overwrite, **shape)
    print(f"Wrote a mock catalogue of {galaxies:,} galaxies to {catalog}.")
