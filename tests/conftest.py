import json
import os
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import settings

import sfhdask
from sfhdask.pipeline.steps import STEPS

settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")

pytest_plugins = ["tests.pipeline.toys"]


def pytest_terminal_summary(terminalreporter):
    """Say why tests were skipped, so that a short run is not mistaken for a whole one."""
    reasons = Counter(report.longrepr[2] for report in terminalreporter.stats.get("skipped", ()))
    for reason, count in reasons.most_common():
        terminalreporter.write_line(f"{count} skipped: {reason.removeprefix('Skipped: ')}")


@pytest.fixture(scope="session")
def real_data():
    """The folder of real simulation output, which is not part of the repository."""
    default = Path(__file__).parents[2] / "shared" / "data"
    folder = Path(os.environ.get("SFHDASK_TEST_DATA", default))
    if not folder.is_dir():
        stop = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        stop(f"no real simulation output in {folder}; set SFHDASK_TEST_DATA")
    return folder


@pytest.fixture(scope="session")
def expected(real_data):
    return json.loads((real_data / "expected.json").read_text())


@pytest.fixture(scope="session")
def real_trees(real_data, tmp_path_factory):
    """The path of a catalogue of the L-Galaxies 2015 trees, snapshots 11 to 58, like Cohn's."""
    import sfhdask

    folder = real_data / "lgalaxies2015-trees"
    path = tmp_path_factory.mktemp("trees") / "catalog.zarr"
    files = sorted(folder.glob("SA_galtree_*"))
    options = {"simulation": "MRscPlanck1", "snapshots": "11:58", "disrupted": True}
    sfhdask.ingest("lgalaxies", files, out=path, **options)
    return path


@pytest.fixture(scope="session")
def real_box(real_data, tmp_path_factory):
    """The path of a catalogue of the whole SAGE mini-Millennium box."""
    import sfhdask

    path = tmp_path_factory.mktemp("box") / "catalog.zarr"
    files = sorted((real_data / "sage-minimillennium").glob("model_z*"))
    sfhdask.ingest("sage", files, out=path, simulation="mini-Millennium")
    return path


@pytest.fixture(scope="session")
def mock_store(tmp_path_factory):
    """The path of a mock catalogue of 20,000 galaxies in four chunks."""
    import sfhdask

    path = tmp_path_factory.mktemp("mock") / "catalog.zarr"
    sfhdask.write_mock(path, galaxies=20_000, seed=1, chunk_size=6_000)
    return path


@pytest.fixture
def no_compute():
    """A context in which computing anything with Dask fails, to prove laziness."""
    import dask

    def refuse(*args, **kwargs):
        raise AssertionError("a lazy result was computed")

    return lambda: dask.config.set(scheduler=refuse)


@pytest.fixture(scope="session")
def run_without_report(tmp_path_factory):
    """Run a job, and return its folder."""

    def run(catalog, **options):
        folder = tmp_path_factory.mktemp("run")
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("sfhdask.pipeline.run._write_report", lambda folder: None)
            sfhdask.run(catalog, out=folder, workers=1, **options)
        return folder

    return run


@pytest.fixture(scope="session")
def every_step(run_without_report, mock_store):
    quick = {"max_components": 3, "restarts": 2}
    options = {name: quick for name in STEPS if name.endswith("mixtures")}
    return run_without_report(mock_store, steps=list(STEPS), options=options)


@pytest.fixture(scope="session")
def results(every_step):
    return sfhdask.open_results(every_step)
