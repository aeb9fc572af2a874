import numpy as np
import pytest
import xarray as xr

import sfhdask
from sfhdask import FitStatus, SfhdaskError
from sfhdask.catalog.description import Description
from sfhdask.catalog.halo_counts import HaloCounts
from sfhdask.catalog.schema import SCHEMAS, VELOCITIES
from sfhdask.cli import main
from sfhdask.distribution.halos.mass_function import mass_function_table

OF_SOME_SOURCES = {
    *("weight", "halo_spin", "halo_vmax", "peak_halo_mass_history", "will_be_disrupted"),
    *("metallicity_history", "particle_count_history", "sfr_full_uncertainty", "descendant_id"),
}


@pytest.fixture(scope="module")
def mock():
    return sfhdask.mock_catalog(20_000, seed=1).compute()


def test_it_is_lazy_at_any_size(no_compute):
    with no_compute():
        catalog = sfhdask.mock_catalog(10**8, redshifts=100, only="population")
    assert list(catalog.children) == ["population"]
    assert len(catalog["population"].halo_counts["snapshots"]) == 100


def test_the_seed_decides_the_values_and_chunking_does_not(mock, mock_store):
    xr.testing.assert_equal(sfhdask.open_catalog(mock_store).load(), mock)
    small = [sfhdask.mock_catalog(50, seed=s, chunk_size=c) for s, c in [(0, 50), (0, 7), (1, 50)]]
    xr.testing.assert_equal(small[0].compute(), small[1].compute())
    assert (small[0]["histories"].sfr_full != small[2]["histories"].sfr_full).mean() > 0.5


@pytest.mark.parametrize("group", SCHEMAS)
def test_every_variable_is_there_and_physical(mock, group):
    galaxies = mock[group].to_dataset().drop_vars("galaxy")
    assert set(galaxies.variables) == SCHEMAS[group].keys() - OF_SOME_SOURCES and galaxies.is_mock
    assert all(np.isfinite(values).all() for values in galaxies.values())
    assert all(values.min() >= 0 for values in galaxies.drop_vars(VELOCITIES).values())
    assert (galaxies.h2_mass <= galaxies.cold_gas_mass).all()
    assert (galaxies.gas_metallicity < 0.1).all()
    assert (galaxies.stellar_mass < 0.157 * galaxies.host_halo_mass).all()
    assert (galaxies.halo_mass == galaxies.host_halo_mass).equals(galaxies.is_central)


def test_histories_add_up_to_the_galaxy(mock):
    histories = mock["histories"].to_dataset()
    formed = (histories.sfr_full * histories.dt * 1e9).sum("time")
    np.testing.assert_allclose(0.57 * formed, histories.stellar_mass, rtol=1e-4)
    assert (histories.sfr_full >= histories.sfr_main).all()
    final = histories.isel(time=-1, drop=True)
    assert final.sfr_main.equals(final.sfr) and final.halo_mass_history.equals(final.halo_mass)
    assert final.satellite_history.equals(~final.is_central)


@pytest.mark.parametrize("redshift", [0.0, 2.0])
def test_halo_counts_are_exact_and_follow_a_published_mass_function(mock, redshift):
    population = mock["population"].to_dataset()
    edges = np.linspace(11, 12.6, 9)
    counts = HaloCounts.from_attrs(population.attrs).in_bins(redshift, edges)
    hosts = population.host_halo_mass[population.is_central & (population.redshift == redshift)]
    np.testing.assert_allclose(counts, np.histogram(np.log10(hosts.astype(float)), edges)[0])
    description = Description.from_attrs(population.attrs)
    [model] = mass_function_table("despali16", description, np.array([redshift]), edges[1:] - 0.1)
    np.testing.assert_allclose(counts, model * 0.2 * description.volume, rtol=0.1)


def test_it_is_about_as_hard_to_fit_as_real_histories(mock):
    histories = mock["histories"].to_dataset()
    assert 0.001 < (histories.stellar_mass == 0).mean() < 0.05
    massive = histories.isel(galaxy=histories.stellar_mass.values > 1e9)
    fits, pca = sfhdask.fit_lognormal(massive), sfhdask.fit_pca(massive)
    assert 0.3 < (fits.D > 0.05).mean() < 0.7
    assert 0.01 < (fits.t_peak >= 30).mean() < 0.15
    assert 0.005 < (fits.status == FitStatus.AT_BOUND).mean() < 0.08
    assert 0.78 < pca.variance_ratio[0] < 0.9 and pca.variance_ratio.sum() > 0.96


@pytest.mark.parametrize(
    "options",
    [{"galaxies": 0}, {"galaxies": 10**10}, {"seed": -1}, {"redshifts": [9]}, {"only": "halos"}],
)
def test_impossible_requests(options):
    with pytest.raises(SfhdaskError):
        sfhdask.mock_catalog(**{"galaxies": 10} | options)


def test_the_command_writes_even_one_galaxy_and_keeps_what_exists(tmp_path, capsys):
    for galaxies, code in ("1", 0), ("2", 1):
        with pytest.raises(SystemExit) as end:
            main(["mock", str(tmp_path / "mock.zarr"), "--galaxies", galaxies, "--workers", "1"])
        assert end.value.code == code
    assert "--overwrite" in capsys.readouterr().err
    assert sfhdask.open_catalog(tmp_path / "mock.zarr")["population"].sizes["galaxy"] == 1
