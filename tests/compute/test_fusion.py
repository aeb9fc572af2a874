"""Fusion depends on how Dask and xarray build graphs, so an upgrade that changes it fails here."""

import dask
import dask.array as da
import pytest

import sfhdask
from sfhdask.compute.passes import compute
from sfhdask.compute.reduction import FAN_IN, Reduction, add


def test_no_task_that_reads_or_maps_a_chunk_is_left_outside_that_chunk(tmp_path):
    catalog = sfhdask.open_catalog(
        sfhdask.write_mock(tmp_path / "m.zarr", galaxies=1200, chunk_size=100)
    )
    outside = set()

    def watching(work, keys, **options):
        graph = work.__dask_graph__()
        names = {key[0] for key in graph if isinstance(key, tuple)}
        outside.update(
            name for name in names if name.startswith(("read-", "fit-", "getitem", "sample"))
        )
        return dask.get(graph, keys)

    with dask.config.set(scheduler=watching):
        sample = sfhdask.select_sample(catalog, where="stellar_mass > 1e8")
        sfhdask.fit_relations(catalog, sample=sample)
    assert not outside


@pytest.mark.parametrize("chunks", [5, 9, 64, 73])
def test_many_reductions_cost_the_scheduler_little_more_than_a_task_for_each_chunk(chunks):
    values = da.arange(10 * chunks, chunks=10)
    visited = [None, None, None, range(0, chunks, 3)]
    listing = Reduction(lambda chunk: chunk["x"].tolist(), add)
    sizes = []

    def counting(work, keys, **options):
        sizes.append(len(work.__dask_graph__()))
        return dask.get(work.__dask_graph__(), keys)

    with dask.config.set(scheduler=counting):
        lists = compute([listing.over_galaxies({"x": values}, only=only) for only in visited])
    assert lists[:3] == [list(range(10 * chunks))] * 3
    assert lists[3] == [x for x in range(10 * chunks) if x // 10 % 3 == 0]
    assert sizes[0] <= 1.25 * chunks + (FAN_IN + 1) * len(visited)
