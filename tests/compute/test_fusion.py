"""Fusion depends on how Dask and xarray build graphs, so an upgrade that changes it fails here."""

import dask

import sfhdask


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
