import itertools

import cloudpickle
import dask
import pytest

import sfhdask
from sfhdask.sources.ingest import source
from sfhdask.sources.readers.santacruz import sfhist
from sfhdask.sources.tables import text


@pytest.fixture
def ingest(tmp_path):
    """Ingest into a fresh store, and load it."""
    names = (tmp_path / f"catalog{n}.zarr" for n in itertools.count())

    def run(format, inputs, **options):
        tree = sfhdask.ingest(format, inputs, out=next(names), **options).compute()
        return {name: node.to_dataset() for name, node in tree.children.items()}

    return run


@pytest.fixture
def refused(tmp_path):
    """Check that an ingest fails with a message, and leaves nothing behind."""

    def run(message, format, inputs, **options):
        with pytest.raises(sfhdask.SfhdaskError, match=message):
            sfhdask.ingest(format, inputs, out=tmp_path / "refused.zarr", **options)
        assert not list(tmp_path.glob("refused*"))

    return run


@pytest.fixture
def small_parts(monkeypatch):
    """Parts so small that their edges fall inside trees."""
    monkeypatch.setattr(source, "PART_ROWS", 150)


def as_on_a_cluster(work, keys, **options):
    """Pickle each task on its own, as a scheduler does to send it to a worker."""
    tasks = work.__dask_graph__().items()
    return dask.get({key: cloudpickle.loads(cloudpickle.dumps(task)) for key, task in tasks}, keys)


@pytest.fixture
def read(tmp_path):
    """Ingest into a fresh store, and load it."""
    counter = itertools.count()

    def ingest(format, inputs, **options):
        with dask.config.set(scheduler=as_on_a_cluster):
            out = tmp_path / f"{next(counter)}.zarr"
            return sfhdask.ingest(format, inputs, out=out, **options).load()

    return ingest


@pytest.fixture
def part_bytes(monkeypatch):
    """Cut text into parts of this size."""

    def choose(size):
        monkeypatch.setattr(text, "PART_BYTES", size)
        monkeypatch.setattr(sfhist, "PART_BYTES", size)

    return choose
