import shutil

import dask.array as da
import numpy as np
import pytest
import xarray as xr

from sfhdask import SfhdaskError, open_catalog
from sfhdask.catalog.schema import HISTORIES
from sfhdask.catalog.store import write_catalog
from sfhdask.compute.columns import lazy_columns
from sfhdask.errors import DamagedStoreError
from sfhdask.store.output import claim
from sfhdask.variables import Schema, Variable

NAMES = ["galaxy_id", "sfr", "is_central", "sfr_full"]


def columns(start, stop):
    rows = np.arange(start, stop)
    return {
        "galaxy_id": rows + 2**60 + 1,
        "sfr": np.zeros(len(rows), "float32"),
        "is_central": rows % 2 == 0,
        "sfr_full": np.outer(rows, [0, 1, 2]).astype("float32"),
    }


def histories(make=columns, n_rows=25):
    schema = Schema(*(HISTORIES[name] for name in NAMES))
    lazy = lazy_columns(make, schema, n_rows=n_rows, chunk_rows=10, n_steps=3)
    return HISTORIES.dataset(lazy | {"time": [1, 2, 4], "dt": [1, 1, 2]}, {"volume": np.float32(8)})


def write(path, dataset=None, recipe=None, overwrite=False):
    with claim(path, "catalog", {"histories": recipe or {}}, overwrite=overwrite) as output:
        write_catalog(output, {"histories": histories() if dataset is None else dataset})


def read(path):
    return open_catalog(path)["histories"].to_dataset().compute()


@pytest.fixture
def store(tmp_path):
    write(tmp_path / "catalog.zarr")
    return tmp_path / "catalog.zarr"


@pytest.mark.filterwarnings("error")
def test_plain_xarray_reads_what_was_written(store):
    plain = xr.open_zarr(store, group="histories")
    xr.testing.assert_equal(plain, histories().drop_vars("galaxy", errors="ignore"))
    xr.testing.assert_identical(plain, read(store).drop_vars("galaxy"))
    assert plain.galaxy_id.dtype == np.int64
    assert "galaxy" not in plain.indexes
    assert plain.chunks["galaxy"] == (10, 10, 5)
    assert [path.name for path in store.parent.iterdir()] == ["catalog.zarr"]


def test_text_scalars_and_empty_arrays_survive(tmp_path):
    schema = Schema(
        Variable("name", "1", "name", ("name",), str),
        Variable("answer", "1", "answer", ()),
        Variable("nothing", "1", "nothing", ("name", "none")),
    )
    small = schema.dataset({"name": ["a", "bé"], "answer": 42, "nothing": np.zeros((2, 0))})
    write(tmp_path / "a", small)
    xr.testing.assert_equal(read(tmp_path / "a"), small)
    assert xr.open_zarr(tmp_path / "a", group="histories").sel(name="bé").answer == 42


def test_ragged_chunks_are_written_on_one_grid(tmp_path):
    ragged = histories().chunk(galaxy=(3, 9, 1, 12))
    write(tmp_path / "a", ragged)
    xr.testing.assert_equal(read(tmp_path / "a"), ragged)


def test_any_fsspec_url_works(tmp_path):
    url = f"memory://{tmp_path.name}/catalog.zarr"
    write(url)
    xr.testing.assert_equal(read(url), histories())


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


DAMAGE = {
    "flipped": lambda store: flip_a_bit(store / "histories/sfr_full/c/2/0"),
    "emptied": lambda store: (store / "histories/sfr_full/c/1/0").write_bytes(b""),
    "deleted": lambda store: (store / "histories/sfr/c/1").unlink(),
    "time": lambda store: flip_a_bit(store / "histories/time/c/0"),
    "variable": lambda store: shutil.rmtree(store / "histories/sfr_full"),
    "group": lambda store: shutil.rmtree(store / "histories"),
    "metadata": lambda store: (store / "histories/sfr/zarr.json").write_text("{"),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_damage_is_an_error_and_a_rerun_mends_it(store, damage):
    DAMAGE[damage](store)
    with pytest.raises(DamagedStoreError, match=r"catalog\.zarr/histories"):
        read(store)
    with pytest.warns(UserWarning, match="Putting back"):
        write(store)
    xr.testing.assert_equal(read(store), histories())


def test_a_chunk_deleted_after_opening_is_an_error(store):
    opened = open_catalog(store)["histories"]
    DAMAGE["deleted"](store)
    assert opened["sfr"][:10].sum() == 0
    with pytest.raises(DamagedStoreError, match="sfr/c/1 is missing"):
        opened["sfr"][12].compute()


def test_an_interrupted_write_is_unopenable_and_resumes(tmp_path):
    path, made = tmp_path / "catalog.zarr", []

    def dies_at_its_third_chunk(start, stop):
        made.append(start)
        if len(made) == 3:
            raise RuntimeError("killed")
        return columns(start, stop)

    with da.core.config.set(scheduler="synchronous"):
        with pytest.raises(RuntimeError):
            write(path, histories(dies_at_its_third_chunk))
        with pytest.raises(SfhdaskError, match="unfinished"):
            open_catalog(path)
        with pytest.raises((KeyError, FileNotFoundError)):
            xr.open_zarr(path, group="histories", consolidated=False)
        write(path, histories(dies_at_its_third_chunk))
    assert made[3:] == [made[2]]
    xr.testing.assert_equal(read(path), histories())


def test_an_existing_store_is_refused(store):
    with pytest.raises(SfhdaskError, match=r"already exists.*overwrite"):
        write(store)
    with pytest.raises(SfhdaskError, match="seed = None, not 2"):
        write(store, recipe={"seed": 2})
    xr.testing.assert_equal(read(store), histories())


def test_overwrite_removes_only_what_sfhdask_wrote(store):
    (store / "histories/notes.txt").write_text("mine")
    smaller = histories(n_rows=4).drop_vars("sfr")
    write(store, smaller, overwrite=True)
    xr.testing.assert_equal(read(store), smaller)
    assert "sfr" not in xr.open_zarr(store, group="histories")
    assert (store / "histories/notes.txt").read_text() == "mine"


def test_overwrite_keeps_the_old_store_when_the_input_is_bad(store):
    with pytest.raises(SfhdaskError), claim(store, "catalog", {"histories": {}}, overwrite=True):
        raise SfhdaskError("truncated")
    xr.testing.assert_equal(read(store), histories())


def test_someone_elses_folder_is_never_replaced(tmp_path):
    (tmp_path / "thesis").mkdir()
    (tmp_path / "thesis/draft.tex").write_text("mine")
    with pytest.raises(SfhdaskError, match="did not write it"):
        write(tmp_path / "thesis", overwrite=True)


def test_a_variable_that_a_user_adds_is_opened(store):
    added = xr.Dataset({"zero": ("galaxy", np.zeros(25, int))}, attrs=read(store).attrs)
    added.to_zarr(store, group="histories", mode="a", consolidated=False)
    assert read(store).zero.sum() == 0
    assert "galaxy_id" in read(store).coords
