"""Chunking, workers, bins larger than a task, and resuming from a scratch folder."""

import dask
import numpy as np
import pytest
import xarray as xr

from sfhdask import SfhdaskError, fit_mixtures, start_cluster
from sfhdask.distribution.mixtures import tasks
from sfhdask.errors import DamagedStoreError
from sfhdask.store.scratch import Scratch
from tests.distribution.mixtures.samples import fit_all, galaxies, skewed, start_on

MODEL = ["weights", "means", "covariances", "log_likelihood", "iterations", "example_rows"]
OPTIONS = {"selection": None, "max_components": 3, "restarts": 8, "tolerance": 1e-4}


@pytest.fixture(scope="module")
def dataset():
    """One bin of about 12,000 rows between two small ones, shuffled together."""
    random = np.random.default_rng(0)
    log_mass = random.choice([11.1, 11.3, 11.5], 15_000, p=[0.1, 0.8, 0.1])
    return galaxies(skewed(15_000), log_mass, weight=random.uniform(1, 2, 15_000))


@pytest.fixture
def small_tasks(monkeypatch):
    """Make the middle bin too large for a task."""
    monkeypatch.setattr(tasks, "TASK_VALUES", 6 * 10_000)


def assert_same(fit, other):
    xr.testing.assert_identical(fit[MODEL], other[MODEL])
    xr.testing.assert_allclose(fit, other, rtol=1e-12)


def interrupt(dataset, scratch, passes):
    """Abandon a fit after some passes. Return how many it takes if there are not that many."""
    running, answer = fit_mixtures.passes(dataset, **OPTIONS, scratch=scratch), None
    for count in range(passes):
        try:
            (answer,) = dask.compute(running.send(answer))
        except StopIteration as end:
            return count, end.value
    return running.close()


@pytest.mark.parametrize("spread", [False, True])
def test_chunking_changes_nothing(dataset, spread, request):
    if spread:
        request.getfixturevalue("small_tasks")
    whole = fit_mixtures(dataset, **OPTIONS)
    xr.testing.assert_identical(whole, fit_mixtures(dataset, **OPTIONS))
    for chunks in 4001, (1, 0, 7499, 7500):
        assert_same(whole, fit_mixtures(dataset.chunk(galaxy=chunks), **OPTIONS))


def test_worker_processes_change_nothing(dataset, small_tasks):
    lazy = dataset.chunk(galaxy=4000)
    alone = fit_mixtures(lazy, **OPTIONS)
    with start_cluster(2, processes=True):
        xr.testing.assert_identical(alone, fit_mixtures(lazy, **OPTIONS))


def test_a_bin_in_pieces_takes_the_same_steps(dataset, request):
    options = {"start": start_on(skewed(15_000)), "max_iterations": 9, "tolerance": 0}
    whole = fit_all(dataset, **options)
    request.getfixturevalue("small_tasks")
    in_pieces = fit_all(dataset.chunk(galaxy=4000), **options)
    xr.testing.assert_allclose(
        *(f.drop_vars("example_rows") for f in (whole, in_pieces)), atol=1e-4
    )


def test_an_interrupted_fit_resumes_and_ends_the_same(dataset, small_tasks, tmp_path, monkeypatch):
    lazy = dataset.chunk(galaxy=4000)
    needed, expected = interrupt(lazy, tmp_path, 1000)
    assert not list(tmp_path.iterdir())
    interrupt(lazy, tmp_path, needed - 2)
    for saved in tmp_path.glob("*/*.npz"):
        assert dict(np.load(saved, allow_pickle=False))

    monkeypatch.setattr(tasks, "InMemory", None)  # the small bins are finished
    remaining, resumed = interrupt(lazy, tmp_path, 1000)
    xr.testing.assert_identical(resumed, expected)
    assert remaining <= 6 < needed
    assert not list(tmp_path.iterdir())


def test_scratch_of_other_rows_or_damaged_is_not_believed(dataset, small_tasks, tmp_path):
    interrupt(dataset, tmp_path, 7)
    other = dataset.assign(sfr=dataset["sfr"] ** 2)
    expected = fit_mixtures(other, **OPTIONS)
    xr.testing.assert_identical(fit_mixtures(other, **OPTIONS, scratch=tmp_path), expected)

    interrupt(other, tmp_path, 7)
    for file in tmp_path.glob("*/*"):
        contents = bytearray(file.read_bytes())
        contents[len(contents) // 2] ^= 1
        file.write_bytes(contents)
    xr.testing.assert_identical(fit_mixtures(other, **OPTIONS, scratch=tmp_path), expected)


def test_rows_damaged_during_a_fit_are_an_error(dataset, tmp_path):
    running, answer = fit_mixtures.passes(dataset, **OPTIONS, scratch=tmp_path), None
    for _ in range(2):
        (answer,) = dask.compute(running.send(answer))
    for file in tmp_path.glob("*/*"):
        file.write_bytes(file.read_bytes()[:-8])
    with pytest.raises(DamagedStoreError, match="again"):
        dask.compute(running.send(answer))


def test_scratch_may_be_a_url_and_keeps_other_files(dataset, tmp_path):
    (tmp_path / "mine.txt").write_text("keep")
    local = fit_mixtures(dataset, **OPTIONS, scratch=tmp_path)
    xr.testing.assert_identical(local, fit_mixtures(dataset, **OPTIONS, scratch="memory://work"))
    assert [file.name for file in tmp_path.iterdir()] == ["mine.txt"]


def test_a_worker_without_the_folder_says_what_it_needs(tmp_path):
    with pytest.raises(SfhdaskError, match="scratch="):
        Scratch(str(tmp_path / "on-another-machine")).save("rows", {"a": np.zeros(1)})
