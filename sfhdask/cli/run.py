"""``sfhdask run`` and ``sfhdask demo``."""

from contextlib import AbstractContextManager, nullcontext
from typing import Annotated, Any

import typer

from sfhdask.cli.options import Overwrite, Scheduler, Workers
from sfhdask.errors import SfhdaskError

Out = Annotated[str | None, typer.Option(metavar="DIR", help="The folder or URL for the results.")]


def run(
    source: Annotated[
        str, typer.Argument(metavar="CATALOG.zarr|JOB.toml", help="A catalogue or a job file.")
    ],
    out: Out = None,
    steps: Annotated[
        str | None,
        typer.Option(metavar="lognormal,pca,...", help="Only these, and what they need."),
    ] = None,
    history: Annotated[
        str | None, typer.Option(metavar="full|main", help="All progenitors, or the main one.")
    ] = None,
    min_stellar_mass: Annotated[
        float | None,
        typer.Option(
            metavar="MSUN",
            help="The floor for every statistic. Every galaxy is still fitted.",
            show_default="for histories only: 1e9, or the resolution limit if higher",
        ),
    ] = None,
    where: Annotated[
        str | None, typer.Option(metavar="CUT", help="Only galaxies such as 'is_central'.")
    ] = None,
    region: Annotated[
        list[str] | None,
        typer.Option(
            metavar="x=LOW:HIGH", help="Only halos in this slab, in comoving Mpc. Repeat it."
        ),
    ] = None,
    catalog: Annotated[
        str | None, typer.Option(metavar="CATALOG.zarr", help="Run the job file on this one.")
    ] = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
    cluster: Annotated[
        str | None, typer.Option(metavar="FILE.toml", help="Use the cluster that this file sets.")
    ] = None,
    performance_report: Annotated[
        bool, typer.Option("--performance-report", help="Also write Dask's, performance.html.")
    ] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Print the plan and its needs, and write nothing.")
    ] = False,
    overwrite: Overwrite = False,
) -> None:
    """Analyse a catalogue into results.zarr and report.html, or finish an interrupted run."""
    options: dict[str, Any] = {
        "out": out,
        "steps": steps,
        "history": history,
        "min_stellar_mass": min_stellar_mass,
        "where": where,
        "region": _limits(region) if region else None,
        "catalog": catalog,
        "workers": workers,
        "scheduler": scheduler,
        "cluster": cluster,
        "performance_report": performance_report,
    }
    if dry_run:
        from sfhdask.pipeline.dry_run import dry_run as describe

        describe(source, **options)
    else:
        from sfhdask.pipeline.run import run

        with _using_spare_core(workers, scheduler or cluster):
            run(source, overwrite=overwrite, **options)


def _using_spare_core(workers: int | None, cluster: str | None) -> AbstractContextManager[None]:
    from dask.system import CPU_COUNT

    from sfhdask.kernels.ahead import compiling_ahead

    return compiling_ahead() if (workers or CPU_COUNT) > 1 and not cluster else nullcontext()


def _limits(slabs: list[str]) -> dict[str, list[str]]:
    pairs = [slab.partition("=") for slab in slabs]
    limits = {axis.strip().lower(): ends.split(":") for axis, _, ends in pairs}
    if len(limits) < len(slabs) or any(len(ends) != 2 for ends in limits.values()):
        raise SfhdaskError(f"--region is {' '.join(slabs)}. Give each axis once, as in x=0:40.")
    return limits


def demo(
    galaxies: Annotated[int, typer.Option(min=1, help="The size of the mock.")] = 50_000,
    out: Out = "sfhdask-demo",
    workers: Workers = None,
    scheduler: Scheduler = None,
) -> None:
    """Make a mock catalogue and analyse it, in place of any earlier demo."""
    from sfhdask.pipeline.demo import demo

    with _using_spare_core(workers, scheduler):
        demo(out or ".", galaxies=galaxies, workers=workers, scheduler=scheduler)
