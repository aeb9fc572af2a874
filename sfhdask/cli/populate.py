"""``sfhdask populate``."""

from typing import Annotated

import typer

from sfhdask.cli.options import Overwrite, Scheduler, Workers


def populate(
    model: Annotated[
        str, typer.Argument(metavar="MODEL", help="A run's folder, or a file from CGPD.save.")
    ],
    halos: Annotated[
        str, typer.Argument(metavar="HALOS.zarr", help="A catalogue of halos, from sfhdask ingest.")
    ],
    out: Annotated[str, typer.Option(metavar="MOCK.zarr", help="The catalogue to write.")],
    line: Annotated[
        list[str] | None, typer.Option(help="Add this line's luminosity. May be repeated.")
    ] = None,
    redshift: Annotated[
        float | None, typer.Option(help="Populate only this snapshot of the halos.")
    ] = None,
    min_halo_mass: Annotated[float, typer.Option(help="Leave halos below this empty (Msun).")] = 0,
    extrapolate: Annotated[
        bool, typer.Option("--extrapolate", help="Accept halos outside the model's range.")
    ] = False,
    seed: Annotated[int, typer.Option(help="The same seed gives the same mock.")] = 0,
    workers: Workers = None,
    scheduler: Scheduler = None,
    overwrite: Overwrite = False,
) -> None:
    """Draw a model's galaxies onto a box of halos, and write them as a mock catalogue."""
    from sfhdask.pipeline import populating
    from sfhdask.pipeline.cluster.choosing import command_cluster

    with command_cluster(workers, scheduler):
        mock = populating.populate(
            model,
            halos,
            out=out,
            lines=line or (),
            redshift=redshift,
            min_halo_mass=min_halo_mass,
            extrapolate=extrapolate,
            seed=seed,
            overwrite=overwrite,
        )
    print(f"Wrote a mock catalogue of {mock['population'].sizes['galaxy']:,} galaxies to {out}.")
