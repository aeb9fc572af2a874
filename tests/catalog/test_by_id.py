import pickle

import numpy as np
import pytest
import xarray as xr
from matplotlib.figure import Figure

import sfhdask
from sfhdask import SfhdaskError, select_galaxies


@pytest.fixture(scope="module")
def histories(real_trees):
    return sfhdask.open_catalog(real_trees)["histories"].to_dataset()


def test_galaxies_come_by_id_in_the_order_asked(histories):
    ids = histories["galaxy_id"].to_numpy()[[900, 5, 900]]
    found = select_galaxies(histories.chunk(galaxy=400), ids)
    xr.testing.assert_equal(found, histories.isel(galaxy=[900, 5, 900]))
    with pytest.raises(SfhdaskError, match="No galaxy has the ID -7, nor 1 more"):
        select_galaxies(histories, [ids[0], -7, -8])
    with pytest.raises(SfhdaskError, match="integers"):
        select_galaxies(histories, 5.0)


def test_sel_never_takes_a_row_for_an_id(histories, real_trees):
    fits = sfhdask.fit_lognormal(histories)
    node, some = sfhdask.open_catalog(real_trees)["histories"], fits.isel(galaxy=slice(3, 30))
    for galaxies in node, histories, fits, fits.compute()["t_peak"], some:
        for label in 5, [5, 6], slice(5, 9):
            with pytest.raises(SfhdaskError, match="select_galaxies"):
                galaxies.sel(galaxy=label)


def test_rows_still_join_by_position(histories):
    fits = sfhdask.fit_lognormal(histories).compute()
    late = fits["t_peak"] > 5
    subset = fits.sel(galaxy=late)
    xr.testing.assert_identical(subset, fits.where(late, drop=True).astype(fits.dtypes))
    both = xr.merge([subset, histories.isel(galaxy=late)], compat="override")
    assert both.sizes["galaxy"] == late.sum()
    halves = [fits.isel(galaxy=slice(100)), fits.isel(galaxy=slice(100, None))]
    xr.testing.assert_identical(xr.concat(halves, "galaxy"), fits)
    assert fits.groupby(late).mean()["t_peak"].size == 2
    with pytest.raises(ValueError, match="galaxies"):
        subset["t_peak"] + fits["t_peak"]
    by_id = fits.set_index(galaxy="galaxy_id")
    assert by_id.sel(galaxy=int(fits["galaxy_id"][7]))["t_peak"] == fits["t_peak"][7]


def test_the_index_takes_no_memory():
    def size(n_galaxies):
        return len(pickle.dumps(sfhdask.mock_catalog(n_galaxies)["histories"]["galaxy"].variable))

    assert size(2_000_000) < 2 * size(100)


def test_one_galaxy_is_drawn_with_the_fits_of_the_whole_catalogue(histories):
    number, pca = int(histories["galaxy_id"][5]), sfhdask.fit_pca(histories, history="main")
    fits = sfhdask.galaxy_fits(histories, number, pca=pca).isel(example=0)
    assert fits["example_row"] == 5 and fits.attrs["history"] == "main"
    whole = sfhdask.fit_lognormal(histories, history="main")
    assert fits["fit_t_peak"].sel(model="lognormal") == pytest.approx(float(whole["t_peak"][5]))
    share = fits["fit_formed"].sel(model="pca") / fits["formed"][-1]
    np.testing.assert_allclose(share, sfhdask.reconstruct_pca(pca)[5], atol=1e-5)

    axes = sfhdask.plot.one_galaxy(sfhdask.galaxy_fits(histories, number, pca=pca), ax=Figure())
    assert axes[0].get_title() == f"galaxy {number}, main history"
    np.testing.assert_allclose(axes[1].lines[-1].get_ydata(), share)
    assert len(axes[1].lines) == 5


def test_a_galaxy_without_stars_has_no_fits(histories):
    empty = int(
        histories["galaxy_id"][(histories["sfr_full"].to_numpy().sum(axis=1) == 0).argmax()]
    )
    with pytest.raises(SfhdaskError, match="empty or invalid"):
        sfhdask.galaxy_fits(histories, empty)


@pytest.mark.filterwarnings("ignore")
def test_row_numbers_that_xarray_adds_to_a_store_change_nothing(tmp_path):
    path = sfhdask.write_mock(tmp_path / "mock.zarr", galaxies=200, only="histories")
    mine = sfhdask.open_catalog(path)["histories"]["sfr"].drop_vars("galaxy_id").rename("mine")
    mine.to_zarr(path, group="histories", mode="a", consolidated=False)
    with pytest.raises(SfhdaskError, match="select_galaxies"):
        sfhdask.open_catalog(path)["histories"]["mine"].sel(galaxy=5)
    assert "galaxy" not in sfhdask.to_dataframe(path).columns
