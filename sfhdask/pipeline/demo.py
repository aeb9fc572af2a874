"""Make a mock catalogue and take every step on it."""

from sfhdask.catalog.store import check_holds_nothing_real
from sfhdask.pipeline.cluster.choosing import command_cluster
from sfhdask.pipeline.run import run
from sfhdask.pipeline.steps import STEPS
from sfhdask.sources.mock import write_mock
from sfhdask.store.location import PathLike, locate
from sfhdask.store.results import RESULTS

MOCK = "mock.zarr"


def demo(
    out: PathLike, *, galaxies: int, workers: int | None = None, scheduler: str | None = None
) -> None:
    """Whatever ``out`` holds of an earlier mock is replaced. Real data never are."""
    folder = locate(out)
    catalog, results = f"{folder}/{MOCK}", f"{folder}/{RESULTS}"
    for store in (catalog, results):
        check_holds_nothing_real(store)
    with command_cluster(workers, scheduler):
        write_mock(catalog, galaxies=galaxies, overwrite=True)
        print(f"Wrote a mock catalogue of {galaxies:,} galaxies to {catalog}.")
    run(
        catalog, out=folder, steps=list(STEPS), workers=workers, scheduler=scheduler, overwrite=True
    )
