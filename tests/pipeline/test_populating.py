"""Populating a store of halos."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import sfhdask
from sfhdask.cli import main
from sfhdask.errors import SfhdaskError
from sfhdask.pipeline.populating import populate

QUICK = {"properties": ["stellar_mass", "sfr"], "max_components": 2}


@pytest.fixture(scope="module")
def halos(mock_store):
    return sfhdask.open_catalog(mock_store)["population"].to_dataset().compute()


@pytest.fixture(scope="module")
def model(halos):
    return sfhdask.CGPD.fit(halos, halo_properties=["environment"], **QUICK)


def test_the_store_holds_what_the_model_draws(model, halos, mock_store, tmp_path):
    stored = populate(model, mock_store, out=tmp_path / "m.zarr", lines=["CII"], seed=3)
    stored = stored["population"].to_dataset()
    direct = model.populate(halos, per="galaxy", lines=["CII"], seed=3)
    for name in direct.variables:
        assert_array_equal(stored[name], direct[name])
    assert stored.attrs["is_mock"]
    for name in "volume", "box_size", "halo_counts":
        assert stored.attrs[name] == halos.attrs[name]
    assert stored.attrs["row_counts"]["total"] == direct.sizes["galaxy"]
    assert [path.name for path in tmp_path.iterdir()] == ["m.zarr"]


def test_the_command_picks_halos_without_changing_their_galaxies(
    model, halos, mock_store, tmp_path, capsys
):
    model.save(tmp_path / "model.npz")
    words = [tmp_path / "model.npz", mock_store, "--out", tmp_path / "m.zarr", "--workers", 1]
    with pytest.raises(SystemExit, match="0"):
        main(["populate", *map(str, words), "--redshift", "1", "--min-halo-mass", "1e12"])
    stored = sfhdask.open_catalog(tmp_path / "m.zarr")["population"].to_dataset()
    direct = model.populate(halos, per="galaxy")
    kept = (direct["redshift"] == 1) & (direct["host_halo_mass"] >= 1e12)
    assert_array_equal(stored["sfr"], direct["sfr"][kept])
    light = halos["is_central"] & (halos["redshift"] == 1) & (halos["host_halo_mass"] < 1e12)
    assert stored.attrs["left_out"] == {"halos below the least mass": light.sum()}
    assert f"mock catalogue of {kept.sum().item():,} galaxies" in capsys.readouterr().out


def test_histories_are_written_as_an_ordinary_group(mock_store, tmp_path):
    model = sfhdask.CGPD.fit(sfhdask.open_catalog(mock_store)["histories"].to_dataset(), **QUICK)
    mock = populate(model, mock_store, out=tmp_path / "m.zarr", redshift=0, extrapolate=True)
    histories = mock["histories"].to_dataset()
    assert_array_equal(histories["sfr_full"][:, -1], mock["population"]["sfr"])
    assert np.median(sfhdask.fit_lognormal(histories.isel(galaxy=slice(500)))["status"]) == 0


def test_only_a_mock_is_ever_replaced(model, mock_store, tmp_path):
    table = tmp_path / "halos.csv"
    table.write_text("halo_mass,redshift,upid\n1e12,0,-1\n3e12,0,-1\n2e11,0,1\n")
    real, out = tmp_path / "real.zarr", tmp_path / "m.zarr"
    sfhdask.ingest("table", table, out=real, catalog_units=True)
    with pytest.raises(SfhdaskError, match="lack the property 'environment'"):
        populate(model, real, out=out)
    with pytest.raises(SfhdaskError, match="real"):
        populate(model, mock_store, out=real, overwrite=True)
    with pytest.raises(SfhdaskError, match="holds the halos"):
        populate(model, mock_store, out=mock_store, overwrite=True)
    assert sfhdask.open_catalog(real)["population"].sizes["galaxy"] == 3

    first = populate(model, mock_store, out=out, redshift=0)["population"]["sfr"].values
    with pytest.raises(SfhdaskError, match="seed = 0, not 1"):
        populate(model, mock_store, out=out, redshift=0, seed=1)
    with pytest.raises(SfhdaskError, match="No galaxy was drawn"):
        populate(model, mock_store, out=out, min_halo_mass=1e17, overwrite=True)
    assert_array_equal(sfhdask.open_catalog(out)["population"]["sfr"], first)
    again = populate(model, mock_store, out=out, redshift=0, seed=1, overwrite=True)
    assert again["population"]["sfr"][0] != first[0]


def test_a_consistent_trees_list_is_populated(halos, real_data, tmp_path):
    listed = sorted((real_data / "halo-lists").glob("hlist*"))
    catalog = sfhdask.ingest("hlist", listed, out=tmp_path / "h.zarr")["population"]
    model = sfhdask.CGPD.fit(halos, **QUICK)
    mock = populate(model, tmp_path / "h.zarr", out=tmp_path / "m.zarr", extrapolate=True)
    centrals = mock["population"].to_dataset().compute()
    centrals = centrals.isel(galaxy=centrals["is_central"])
    assert_array_equal(centrals["halo_index"], np.flatnonzero(catalog["is_central"]))
    assert_array_equal(centrals["position_x"], catalog["position_x"].values[centrals["halo_index"]])
