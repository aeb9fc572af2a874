import dask
import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy import stats

import sfhdask
from sfhdask import SfhdaskError
from sfhdask.distribution.mocks import noise as random
from sfhdask.distribution.mocks.hosts import DrawStatus
from sfhdask.kernels.lognormal_curve import formed_mass
from tests.distribution.conftest import by_redshift, fitted_rows


def logs(galaxies, names):
    return np.log10([galaxies[name] for name in names]).astype(float)


def assert_alike(real, drawn, names, tolerance):
    for one, other in zip(by_redshift(real), by_redshift(drawn), strict=True):
        assert other.sizes["galaxy"] == pytest.approx(one.sizes["galaxy"], rel=tolerance)
        x, y = (logs(galaxies, [*names, "host_halo_mass"]) for galaxies in (one, other))
        assert_allclose(np.corrcoef(y), np.corrcoef(x), atol=tolerance)
        assert_allclose(y.std(1), x.std(1), rtol=tolerance)
        assert stats.ks_2samp(x, y, axis=1, method="asymp").statistic.max() < tolerance


def test_the_boxs_halos_give_back_its_galaxies(box, box_model):
    drawn = box_model.populate(box)
    assert (drawn["galaxy_id"] == box["galaxy_id"]).all()
    assert_alike(
        fitted_rows(box), drawn.isel(galaxy=drawn["has_galaxy"]), box_model.properties, 0.035
    )


def test_given_stellar_masses_keep_the_correlations(box, box_model):
    real = fitted_rows(box)
    drawn = box_model.populate(real, given="stellar_mass")
    assert (drawn["stellar_mass"] == real["stellar_mass"]).all()
    assert_alike(real, drawn, box_model.properties, 0.035)


def test_centrals_and_satellites(box, box_model, satellite_model):
    both = box_model + satellite_model
    with pytest.raises(SfhdaskError, match='per="galaxy"'):
        both.populate(box, per="halo")
    drawn = both.populate(box, per="galaxy")
    assert_alike(fitted_rows(box, central=None), drawn, both.properties, 0.035)
    hosts = box.isel(galaxy=drawn["halo_index"].values)
    assert hosts["is_central"].all() and (hosts["host_halo_mass"] == drawn["host_halo_mass"]).all()
    assert np.bincount(drawn["halo_index"][drawn["is_central"]]).max() == 1
    satellites = fitted_rows(box, central=False).sizes["galaxy"]
    assert (~drawn["is_central"]).sum() == pytest.approx(satellites, rel=0.08)
    xr.testing.assert_identical(
        both.populate(box.chunk(galaxy=9000), per="galaxy").compute(), drawn
    )


def test_known_galaxies_draw_from_their_own_population(box, box_model, satellite_model):
    real = fitted_rows(box, central=None)
    drawn = (box_model + satellite_model).populate(real.chunk(), given="stellar_mass").compute()
    assert drawn["has_galaxy"].all() and drawn["status"].dtype == np.uint8
    for model, is_central in (box_model, True), (satellite_model, False):
        alone = model.populate(real, given="stellar_mass")
        assert (alone["has_galaxy"] == (real["is_central"] == is_central)).all()
        xr.testing.assert_equal(
            *(d.isel(galaxy=alone["has_galaxy"].values) for d in (alone, drawn))
        )


def test_lazy_seeded_and_independent_of_chunks(model, galaxies, no_compute):
    before = galaxies.copy(deep=True)
    with no_compute():
        lazy = [model.populate(galaxies.chunk(galaxy=7001), seed=seed) for seed in (3, 4)]
    assert lazy[0]["sfr"].chunks
    three, four = dask.compute(*lazy)
    xr.testing.assert_identical(three, model.populate(galaxies, seed=3))
    xr.testing.assert_identical(galaxies, before)
    assert (three["sfr"] != four["sfr"]).mean() > 0.99


@pytest.mark.parametrize("redshift", [0, 0.7, 2])
@pytest.mark.parametrize("log_mass", [11.02, 11.199, 11.201, 11.3, 11.55])
def test_recovers_the_true_relation_between_bins(model, redshift, log_mass):
    """The scatter at a fixed mass is 0.2 dex. That of a whole bin is 0.218."""
    drawn = model.populate(np.full(20_000, 10**log_mass), redshift=redshift, extrapolate=True)
    stars = np.log10(drawn["stellar_mass"].values)
    evolution = -0.4 * np.log1p(redshift) / np.log1p(2)  # from the snapshot at 0 to that at 2
    assert stars.mean() == pytest.approx(9 + 1.5 * (log_mass - 11) + evolution, abs=0.012)
    assert stars.std() == pytest.approx(0.2, abs=0.008)


def test_given_properties_choose_the_component(model):
    halos = xr.Dataset({"halo_mass": ("halo", np.full(20_000, 10**11.3))})
    known = {"stellar_mass": 10**9.45, "colour": 1.1}
    sfr = np.log10(model.populate(halos.assign(known), redshift=0, given=list(known))["sfr"])
    relation = model.scaling_relation("sfr", given=known | {"stellar_mass": 9.45}, per_halo=True)
    assert sfr.mean() == pytest.approx(relation["mean"].values[0, 1], abs=0.01)
    assert sfr.std() == pytest.approx(relation["dispersion"].values[0, 1], abs=0.01)


def test_draws_stay_in_range_unless_told_not_to(model, galaxies):
    masses = np.full(300_000, 10**11.79)
    brightest = galaxies["sfr"].max() * 1.0001
    assert model.populate(masses, redshift=2)["sfr"].max() <= brightest
    assert model.populate(masses, redshift=2, clip=False)["sfr"].max() > brightest


def test_refuses_to_extrapolate_unless_asked(model):
    with pytest.raises(SfhdaskError, match=r"10\^12.30 Msun is outside.*extrapolate=True"):
        model.populate([2e11, 2e12], redshift=0)
    with pytest.raises(SfhdaskError, match="z = 3 is outside"):
        model.populate([2e11], redshift=3)
    lazy = model.populate(xr.DataArray([2e12], dims="halo").chunk(), redshift=0)
    with pytest.raises(SfhdaskError, match="outside"):
        lazy.compute()
    drawn = model.populate(np.full(5000, 10**12.5), redshift=3, extrapolate=True)
    assert np.log10(drawn["stellar_mass"]).mean() == pytest.approx(9 + 2.25 - 0.4, abs=0.08)


def test_bad_rows_get_a_status(model):
    columns = {
        "halo_mass": [2e11, 0, -1, np.nan, np.inf, 2e11, 2e11],
        "redshift": [0, 0, 0, 0, 0, np.nan, 0],
        "is_central": [1, 1, 1, 1, 1, 1, 0],
        "sfr": [0.0, 1, 1, 1, 1, 1, 1],
    }
    halos = xr.Dataset({name: ("galaxy", values) for name, values in columns.items()})
    good, _, other, bad = DrawStatus
    drawn = model.populate(halos)
    assert drawn["status"].values.tolist() == [good, *[bad] * 5, other]
    assert (drawn["sfr"].notnull() == drawn["has_galaxy"]).all()
    assert model.populate(halos, given="sfr")["status"].values.tolist() == [*[bad] * 6, other]
    assert model.populate(halos, per="galaxy")["halo_index"].values.tolist() == [0]
    for per in "halo", "galaxy":
        assert model.populate([], redshift=0, per=per).sizes["galaxy"] == 0


def test_bad_halos(model, galaxies):
    cases = [
        (galaxies.assign_attrs(halo_mass_definition="vir"), {}, "mass definition is 'vir'"),
        (galaxies.drop_vars("redshift"), {}, "no redshift"),
        (galaxies.drop_vars("host_halo_mass"), {}, "host_halo_mass"),
        (galaxies, {"redshift": [0, 1]}, "one number for each"),
        (galaxies, {"given": "sfrr"}, "Did you mean 'sfr'"),
        (galaxies, {"seed": -1}, "seed"),
        (galaxies, {"history_from": "pca"}, "needs formed_mass"),
    ]
    for halos, options, message in cases:
        with pytest.raises(SfhdaskError, match=message):
            model.populate(halos, **options)


def test_noise_is_independent_and_normal():
    noise = random.noise(12345, 1, np.arange(1_000_000) * 10**6, 5)
    assert stats.kstest(noise[:2, :99_999].ravel(), "uniform").pvalue > 0.001
    assert stats.kstest(noise[2:, :99_999].ravel(), "norm").pvalue > 0.001
    rows = np.vstack([noise[:, 1:], noise[:, :-1], noise[2:, 1:] ** 2])
    assert_allclose(np.corrcoef(rows), np.eye(len(rows)), atol=0.01)


@pytest.fixture(scope="module")
def joined():
    histories = (
        sfhdask.mock_catalog(6000, seed=2, only="histories")["histories"].to_dataset().compute()
    )
    fits, pca = sfhdask.fit_lognormal(histories), sfhdask.fit_pca(histories)
    added = {**fits.data_vars, **pca[["coefficients", "mean_history", "components"]].data_vars}
    galaxies = histories.assign({name: values.variable for name, values in added.items()})
    names = ["formed_mass", "t_peak", "sigma_t", "a0", "a1", "a2"]
    fit = sfhdask.fit_mixtures(galaxies, properties=names, selection="centrals", n_components=3)
    is_fitted = galaxies["is_central"] & (galaxies["t_peak"] < 30) & (galaxies["formed_mass"] > 0)
    return galaxies.isel(galaxy=is_fitted), sfhdask.CGPD(fit)


@pytest.mark.parametrize("shape", ["pca", "lognormal"])
def test_drawn_galaxies_have_whole_histories(joined, shape):
    real, model = joined
    drawn = model.populate(real.chunk(galaxy=1000), history_from=shape).compute()
    drawn = drawn.isel(galaxy=drawn["has_galaxy"])
    formed = (drawn["sfr_history"] * drawn["dt"] * 1e9).cumsum("time")
    assert (drawn["sfr_history"] >= 0).all()
    assert_allclose(formed[:, -1], drawn["formed_mass"], rtol=1e-5)
    truth = (real["sfr_full"] * real["dt"]).cumsum("time")
    if shape == "lognormal":
        truth = truth.copy(data=formed_mass(real["A"], real["T0"], real["tau"], real["time"]))
    shares = [mass.values / mass.values[:, -1:] for mass in (formed, truth)]
    assert_allclose(*(share.mean(0) for share in shares), atol=0.03)
    assert_allclose(*(np.quantile(share, [0.16, 0.84], axis=0) for share in shares), atol=0.06)


def test_a_drawn_lognormal_fits_back_to_its_parameters(joined):
    real, model = joined
    drawn = model.populate(real, given="formed_mass", history_from="lognormal")
    drawn = drawn.isel(galaxy=(drawn["t_peak"] < 8) & (drawn["sigma_t"] > 1))
    fits = sfhdask.fit_lognormal(drawn.rename(sfr_history="sfr_full"))
    for name in "t_peak", "sigma_t":
        assert np.median(abs(fits[name] / drawn[name] - 1)) < 1e-3
