"""Users add to a store and edit it. Nothing of theirs is lost, and no damage passes for an edit."""

import shutil

import numpy as np
import pytest
import xarray as xr
import zarr
from typer.testing import CliRunner

import sfhdask
from sfhdask import SfhdaskError, SfhdaskWarning
from sfhdask.catalog.adding import add_column
from sfhdask.cli import app
from sfhdask.errors import DamagedStoreError


def write(path, **changes):
    options = {"galaxies": 300, "chunk_size": 100, "only": "population"} | changes
    return sfhdask.write_mock(path, **options)


@pytest.fixture
def store(tmp_path):
    return write(tmp_path / "mock.zarr")


def read(store):
    return sfhdask.open_catalog(store)["population"].to_dataset().compute()


def verify(store):
    result = CliRunner().invoke(app, ["info", str(store), "--verify", "--workers=1"])
    return result.exit_code, result.output


def edit(store, mode="a", **columns):
    changed = xr.Dataset({name: ("galaxy", values) for name, values in columns.items()})
    changed.to_zarr(store, group="population", mode=mode)


def swap(first, second):
    one, other = first.read_bytes(), second.read_bytes()
    first.write_bytes(other)
    second.write_bytes(one)


pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata")


def test_the_description_survives_a_column_that_xarray_adds(store):
    before = read(store)
    (2 * before["sfr"]).drop_attrs().rename("twice").to_zarr(store, group="population", mode="a")
    after = read(store)
    assert after.attrs == before.attrs and after.attrs["is_mock"]
    np.testing.assert_array_equal(after["twice"], 2 * before["sfr"])
    assert type(after.xindexes["galaxy"]) is type(before.xindexes["galaxy"])
    text = verify(store)[1]
    assert "has lost the attributes simulation" in text and "damaged" not in text
    # xarray writes the IDs again, which older releases of Zarr compress to other bytes.
    assert all("galaxy_id" in line for line in text.splitlines() if "rewritten" in line)


def test_an_added_column_is_checked_like_the_rest(store):
    before = read(store)
    lazy = sfhdask.open_catalog(store)["population"]["stellar_mass"]
    add_column(store, "mass", lazy.chunk(70), group="population")
    add_column(store, "weight", np.arange(300), group="population")
    plain = xr.open_zarr(store, group="population")
    xr.testing.assert_identical(plain.drop_vars(["mass", "weight"]), before.drop_vars("galaxy"))
    xr.testing.assert_equal(plain, read(store).drop_vars("galaxy"))
    assert (plain["mass"].units, plain["weight"].dtype) == ("Msun", np.float32)

    own = sfhdask.open_catalog(store)["population"]["mass"]
    add_column(store, "mass", 2 * own, group="population", overwrite=True)
    np.testing.assert_array_equal(read(store)["mass"], 2 * before["stellar_mass"])
    assert verify(store)[0] == 0
    assert [path.name for path in store.parent.iterdir()] == ["mock.zarr"]
    (store / "population/mass/c/1").unlink()
    with pytest.raises(DamagedStoreError, match="mass/c/1 is missing"):
        read(store)


@pytest.mark.parametrize(
    ("name", "values", "options", "message"),
    [
        ("sfr", np.ones(300), {}, "already has sfr"),
        ("SFR", np.ones(300), {"overwrite": True}, "already has sfr"),
        ("../x", np.ones(300), {}, "cannot name"),
        ("x", np.ones(299), {}, "each of the group's 300 rows"),
        ("x", np.ones(300), {"group": "histories"}, "no group"),
        ("sfr", np.ones(300), {"overwrite": True, "units": "Msun/Gyr"}, "Convert it to Msun/yr"),
    ],
)
def test_a_bad_column_is_refused(store, name, values, options, message):
    before = read(store)
    with pytest.raises(SfhdaskError, match=message):
        add_column(store, name, values, **{"group": "population"} | options)
    xr.testing.assert_identical(read(store), before)


@pytest.mark.parametrize(
    ("mishap", "first", "second"),
    [
        (swap, "sfr/c/0", "sfr/c/1"),
        (swap, "redshift/c/0", "redshift/c/2"),
        (swap, "sfr/c/1", "stellar_mass/c/1"),
        (shutil.copy, "sfr/c/0", "sfr/c/1"),
    ],
)
def test_a_chunk_in_the_wrong_place_is_damage(store, tmp_path, mishap, first, second):
    before = read(store)
    mishap(store / "population" / first, store / "population" / second)
    with pytest.raises(DamagedStoreError, match="holds what was written to"):
        sfhdask.export(store, tmp_path / "rows.csv")
    code, text = verify(store)
    assert code == 1 and first in text and second in text
    with pytest.warns(SfhdaskWarning, match="Putting back what was first written"):
        write(store)
    xr.testing.assert_identical(read(store), before)
    assert verify(store)[0] == 0


@pytest.mark.parametrize("mode", ["a", "r+"])
def test_an_edit_is_used_and_named_and_never_mended_away(store, mode):
    before = read(store)
    columns = {
        "is_central": np.zeros(300, bool),
        "host_id": np.zeros(300, int),
        "redshift": np.zeros(300),
        "halo_mass": before["host_halo_mass"].values,
    }
    edit(store, mode, **columns)
    after, (code, text) = read(store), verify(store)
    assert code == 1 and "damaged" not in text
    for name, values in columns.items():
        np.testing.assert_array_equal(after[name].values, values, strict=name == "is_central")
        assert f"{name}/c/1 has been rewritten" in text

    (store / "population/sfr/c/1").write_bytes(b"damage")
    with pytest.raises(SfhdaskError, match="mending would undo that edit"):
        write(store)
    assert not xr.open_zarr(store, group="population")["is_central"].any()


def test_an_edit_that_zarr_drops_has_a_remedy_that_keeps_it(store):
    nothing = xr.Dataset({"sfr": ("galaxy", np.full(300, np.nan))})
    nothing.to_zarr(store, group="population", mode="r+")
    with pytest.raises(DamagedStoreError, match="write_empty_chunks=True"):
        read(store)
    nothing.to_zarr(store, group="population", mode="r+", write_empty_chunks=True)
    assert read(store)["sfr"].isnull().all()


def test_changed_attributes_are_named(store):
    zarr.open_group(store / "population").update_attributes({"volume": 1})
    zarr.open_array(store / "population/sfr").update_attributes({"units": "kg/s"})
    code, text = verify(store)
    assert code == 1 and "another volume attribute" in text and "sfr has another shape" in text
    assert read(store).attrs["volume"] == 1


def test_overwriting_keeps_what_a_user_added(store):
    edit(store, mine=np.arange(300))
    (store / "population/sfr/c/notes.txt").write_text("mine")
    write(store, seed=1, overwrite=True)
    np.testing.assert_array_equal(read(store)["mine"], np.arange(300))

    with pytest.warns(SfhdaskWarning, match="moved to .*kept-1/population/mine"):
        write(store, galaxies=120, overwrite=True)
    assert read(store).sizes["galaxy"] == 120 and verify(store)[0] == 0
    kept = zarr.open_array(f"{store}.kept-1/population/mine")
    np.testing.assert_array_equal(kept, np.arange(300))
    assert (store / "population/sfr/c/notes.txt").read_text() == "mine"
    assert not (store / "population/sfr/c/2").exists()


def test_a_column_is_not_left_beside_other_galaxies(tmp_path):
    table, store = tmp_path / "table.csv", tmp_path / "table.zarr"
    table.write_text("galaxy_id,stellar_mass,redshift\n1,1e9,0\n2,1e10,0\n")
    sfhdask.ingest("table", table, out=store, catalog_units=True)
    add_column(store, "mine", [1, 2], group="population")
    table.write_text("galaxy_id,stellar_mass,redshift\n7,1e9,0\n81,1e10,0\n")
    with pytest.warns(SfhdaskWarning, match="mine does not fit"):
        sfhdask.ingest("table", table, out=store, catalog_units=True, overwrite=True)
    assert "mine" not in read(store)
