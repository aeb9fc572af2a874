"""``sfhdask info``."""

from typing import TYPE_CHECKING, Annotated

import typer

from sfhdask.cli.options import Scheduler, Workers

if TYPE_CHECKING:
    import xarray as xr


def info(
    store: Annotated[str, typer.Argument(help="A catalogue, a results store or a run's folder.")],
    verify: Annotated[bool, typer.Option("--verify", help="Read every checksum.")] = False,
    workers: Workers = None,
    scheduler: Scheduler = None,
) -> None:
    """Say what a store holds, and where it came from."""
    from sfhdask.pipeline import overview

    tree = overview.open_any(store)
    print(store, overview.info(tree).text(variables=True), sep="\n")
    if verify:
        from sfhdask.pipeline.cluster.choosing import command_cluster

        with command_cluster(workers, scheduler):
            print(f"\nAll {_verify(tree):,} chunks match their checksums.")


def _verify(tree: "xr.DataTree") -> int:
    """Read every per-galaxy chunk, which raises at the first damage. Opening read the rest."""
    from sfhdask.compute.passes import compute
    from sfhdask.compute.reduction import Reduction, add

    count = Reduction(len, add, name="verify")
    lazy = [{str(n): v for n, v in node.variables.items() if v.chunks} for node in tree.subtree]
    return sum(compute([count.over_galaxies(columns) for columns in lazy if columns]))
