"""Make a mock catalogue and take every step on it."""

from sfhdask.errors import SfhdaskError
from sfhdask.pipeline.cluster.choosing import command_cluster
from sfhdask.pipeline.run import run
from sfhdask.pipeline.steps import STEPS
from sfhdask.sources.mock import write_mock
from sfhdask.store.location import PathLike, locate
from sfhdask.store.record import read_record
from sfhdask.store.results import RESULTS

MOCK = "mock.zarr"


def demo(
    out: PathLike, *, galaxies: int, workers: int | None = None, scheduler: str | None = None
) -> None:
    """Whatever ``out`` holds of an earlier mock is replaced. Real data never are."""
    folder = locate(out)
    catalog, results = f"{folder}/{MOCK}", f"{folder}/{RESULTS}"
    for store in (catalog, results):
        if not _is_free_or_mock(store):
            raise SfhdaskError(f"{store} is not from a mock, so it is kept. Choose another --out.")
    with command_cluster(workers, scheduler):
        write_mock(catalog, galaxies=galaxies, overwrite=True)
        print(f"Wrote a mock catalogue of {galaxies:,} galaxies to {catalog}.")
    run(
        catalog, out=folder, steps=list(STEPS), workers=workers, scheduler=scheduler, overwrite=True
    )


def _is_free_or_mock(store: str) -> bool:
    record = read_record(store)
    if record is None:
        return True
    if record.kind == "results":
        return all(group.get("is_mock") for group in record.notes["descriptions"].values())
    recipes = (group.recipe for group in record.groups.values() if group.recipe)
    return all(recipe.get("source_format") == "mock" for recipe in recipes)
