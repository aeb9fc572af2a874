"""Selections, bins, halo counts and what is left over, against plain NumPy."""

import numpy as np
import pytest
import xarray as xr
from astropy.cosmology import FlatLambdaCDM
from hypothesis import given
from hypothesis import strategies as st

from sfhdask import Cosmology, SfhdaskError, fit_mixtures, open_catalog
from sfhdask.catalog.description import Description
from sfhdask.catalog.halo_counts import HaloCounts
from sfhdask.catalog.selection import Selection
from sfhdask.distribution.binning import HaloBins
from sfhdask.distribution.mixtures import MixtureStatus
from sfhdask.errors import MissingVariableError, NotApplicableError, TooFewGalaxiesError
from tests.distribution.mixtures.samples import (
    NAMES,
    clusters,
    fit_all,
    galaxies,
    linear_means,
    log_density,
    only_bin,
    skewed,
)


@pytest.fixture(scope="module")
def box():
    """Two snapshots of centrals and satellites, whose sSFR straddles the cut."""
    random, logs = np.random.default_rng(0), skewed(6000)
    logs[:, 4] = logs[:, 0] + random.normal(-10.3, 0.5, 6000)
    columns = {"redshift": random.choice([0, 2.07], 6000), "is_central": random.random(6000) < 0.7}
    box = galaxies(logs, random.uniform(11, 11.8, 6000), **columns)
    return box.assign_attrs(cosmology={"h": 0.6774, "omega_m": 0.3089})


def histogram(box, fit, weights):
    edges = [[-1, 1, 3], HaloBins.of(fit).mass_edges]
    with np.errstate(divide="ignore"):
        place = box["redshift"].values, np.log10(box["host_halo_mass"].values)
    return np.histogram2d(*place, edges, weights=np.asarray(weights, float))[0]


@given(st.lists(st.floats(8, 16), min_size=2, max_size=40, unique=True), st.integers(0, 99))
def test_mass_bins_match_digitize(edges, seed):
    bins = HaloBins(np.zeros(1), np.sort(edges))
    masses = np.append(10 ** np.random.default_rng(seed).uniform(7, 17, 999), [0, -1, np.nan])
    thresholds = (10**bins.mass_edges).astype("f4")
    masses = np.append(masses, thresholds).astype("f4")
    expected = np.digitize(masses, thresholds) - 1
    assert (bins.mass_index(masses) == np.where(expected == len(edges) - 1, -1, expected)).all()


@pytest.mark.parametrize("timescale", ["hubble", "age"])
@pytest.mark.parametrize("role", ["centrals", "satellites"])
def test_selections_match_astropy(box, role, timescale):
    described = box.assign_attrs(Description(cosmology=Cosmology(0.73, 0.25)).to_attrs())
    fit = fit_mixtures(described, selection=Selection(role, True, timescale), n_components=1)
    universe, z = FlatLambdaCDM(73, 0.25), box["redshift"].values
    time = (universe.age(z) if timescale == "age" else 1 / universe.H(z)).to_value("yr")
    chosen = box["sfr"] / box["stellar_mass"] > 1 / (3 * time)
    chosen &= box["is_central"] == (role == "centrals")
    np.testing.assert_array_equal(fit["n_galaxies"], histogram(box, fit, chosen))
    np.testing.assert_array_equal(fit["n_halos"], histogram(box, fit, box["is_central"]))
    assert fit.attrs["selection"] == f"star-forming {role}"
    assert Selection.from_attrs(fit.attrs).cosmology == Cosmology(0.73, 0.25)


def test_a_bare_dataset_works_with_defaults_and_is_unchanged(box):
    before = box.copy(deep=True)
    fit = fit_mixtures(box, max_components=2)
    xr.testing.assert_identical(box, before)
    assert fit["property"].values.tolist() == NAMES
    np.testing.assert_allclose(fit["mass_low"], [11, 11.2, 11.4, 11.6])
    assert "volume" not in fit.attrs and fit.attrs["selection"] == "star-forming centrals"
    assert all({"units", "long_name"} <= set(v.attrs) for v in fit.variables.values())


def test_cold_gas_stands_in_for_h2(box):
    fit = fit_mixtures(box.rename(h2_mass="cold_gas_mass"), n_components=1)
    assert fit["property"].values[1] == "cold_gas_mass"


def test_every_row_is_accounted_for(box):
    box = box.copy(deep=True).assign(weight=("galaxy", np.random.default_rng(0).random(6000)))
    box["h2_mass"][:40], box["radius"][40:50], box["radius"][50:60] = 0, np.nan, np.inf
    box["host_halo_mass"][60:90], box["weight"][90:95], box["weight"][95:100] = 0, np.nan, -1
    sample = box["stellar_mass"] > 2e9
    fit = fit_all(box, sample=sample, mass_edges=[11, 11.3, 11.6], n_components=1)

    inside = box["host_halo_mass"] < 10**11.6
    is_complete = np.arange(6000) >= 60
    fitted = (~is_complete | (np.arange(6000) >= 100)) & sample & inside
    weight = box["weight"].where(box["weight"] > 0, 0)
    assert fit.attrs["rows"]["fitted"] == fitted.sum() == fit["n_rows"].sum()
    assert fit.attrs["rows"]["no_halo_mass"] == 30
    lacking = (fit["n_galaxies"] * fit["weights"] * fit["states"].any("property")).sum()
    assert lacking == pytest.approx(float((weight * fitted)[:60].sum()))
    choosy = fit_mixtures(box, selection="star_forming", n_components=1)
    assert choosy.attrs["rows"]["no_logarithm"] > 0 and "states" not in choosy
    assert sum(fit.attrs["rows"].values()) == 6000
    counts = fit["n_galaxies"].sum() + fit["remainder_count"].sum() + fit["unbinned_count"].sum()
    assert counts == pytest.approx(float(weight.sum()))
    for name in NAMES:
        one, finite = fit.sel(property=name), box[name].where(np.isfinite(box[name]), 0)
        for power, kind in (1, "sum"), (2, "square_sum"):
            values = weight * finite**power
            np.testing.assert_allclose(one[f"fitted_{kind}"], histogram(box, fit, values * fitted))
            total = sum(one[f"{part}_{kind}"].sum() for part in ("fitted", "remainder", "unbinned"))
            assert total == pytest.approx(float(values.sum()))

    here = box.isel(galaxy=(fitted & (box.redshift == 0) & (box.host_halo_mass < 10**11.3)).values)
    logs, first = np.ma.log10(here[NAMES].to_dataarray().values), fit.isel(redshift=0, mass_bin=0)
    whole = ~logs.mask.any(axis=0)
    covariance = np.cov(logs.data[:, whole], aweights=here["weight"][whole], ddof=0)
    np.testing.assert_allclose(first["fitted_covariance"], covariance, atol=1e-6)
    np.testing.assert_allclose(first["fitted_min"], logs.min(axis=1), atol=1e-6)
    np.testing.assert_allclose(first["fitted_max"], logs.max(axis=1), atol=1e-6)
    mean_mass = np.average(np.log10(here["host_halo_mass"]), weights=here["weight"])
    assert first["mean_log_halo_mass"] == pytest.approx(mean_mass)


def test_stored_halo_counts_outlast_a_floor(box):
    centrals = box.isel(galaxy=box["is_central"].values)
    counts = HaloCounts.of(centrals["redshift"].values, centrals["host_halo_mass"].values)
    floored = box.isel(galaxy=(box["stellar_mass"] > 3e9).values).assign_attrs(counts.to_attrs())
    floored["redshift"] = floored["redshift"].astype("float32")
    fit = fit_mixtures(floored, n_components=1)
    np.testing.assert_allclose(fit["n_halos"], histogram(box, fit, box["is_central"]))


def test_halos_are_not_invented_without_centrals():
    assert "n_halos" not in fit_all(galaxies(skewed(100)), n_components=1)


def test_a_light_cone_is_sliced(box):
    redshift = np.random.default_rng(0).uniform(0, 4, 6000)
    cone = box.assign(redshift=("galaxy", redshift)).assign_attrs(volume=1e6)
    with pytest.raises(NotApplicableError, match="redshift_edges"):
        fit_mixtures(cone)
    fit = fit_all(cone.chunk(galaxy=1000), redshift_edges=[0, 1, 3], n_components=1)
    np.testing.assert_array_equal(fit["n_galaxies"], histogram(cone, fit, np.ones(6000)))
    np.testing.assert_array_equal(fit["n_halos"], histogram(cone, fit, cone["is_central"]))
    assert fit["redshift"][0] == pytest.approx(redshift[redshift < 1].mean(), abs=1e-6)
    assert fit.attrs["rows"]["outside_bins"] == (redshift >= 3).sum()
    assert "volume" not in fit.attrs


def test_a_grid_is_reweighted_inside_its_bins():
    log_mass = np.repeat(np.arange(1100, 1200, 5) / 100, 200)
    logs = clusters(4000, 1) + 2 * (log_mass[:, None] - 11)
    grid = galaxies(logs, log_mass, is_central=True).assign_attrs(sampling="grid")
    steep = {"log_mass": [10, 13], "dn_dlog10m": [1, 1e-6]}
    fit = fit_all(grid, mass_function=steep, mass_edges=[11, 11.5, 12], n_components=1)
    for index, half in enumerate([slice(2000), slice(2000, None)]):
        expected = np.average(logs[half], axis=0, weights=10 ** (-2 * log_mass[half]))
        np.testing.assert_allclose(fit["means"][0, index, 0], expected, atol=1e-5)
    np.testing.assert_allclose(fit["n_galaxies"], fit["n_halos"], rtol=1e-6)
    np.testing.assert_allclose(fit["n_halos"], 2000, rtol=1e-6)

    cosmology = Cosmology(0.7, 0.3, 0.045, 0.8, 0.96)
    description = Description(cosmology=cosmology, halo_mass_definition="vir", sampling="grid")
    by_model = only_bin(grid.assign_attrs(description.to_attrs()), mass_edges=[11, 12])
    assert 11.25 < by_model["mean_log_halo_mass"] < 11.35  # 11.475 without weights


def test_sparse_bins_fall_back_and_say_so():
    sizes = {11.1: 500, 11.3: 30, 11.5: 4, 11.9: 1}
    log_mass = np.repeat(list(sizes), list(sizes.values()))
    logs = clusters(535, 1) + log_mass[:, None] - 11
    fit = fit_all(galaxies(logs, log_mass), n_components=3).isel(redshift=0)
    expected = ["CONVERGED", "FEWER_COMPONENTS", "BORROWED", "EMPTY", "BORROWED"]
    assert [MixtureStatus(code).name for code in fit["status"].values] == expected
    assert fit["n_components"].values.tolist() == [3, 2, 1, 0, 1]
    np.testing.assert_allclose(fit["weights"].sum("component"), [1, 1, 1, 0, 1])
    assert np.isfinite(fit["means"]).all() and np.isfinite(fit["covariances"]).all()

    sparse, rows = fit.isel(mass_bin=2), logs[log_mass == 11.5]
    np.testing.assert_allclose(linear_means(sparse), (10**rows).mean(axis=0))
    np.testing.assert_allclose(sparse["covariances"][0], fit["fitted_covariance"][1], atol=1e-5)
    assert sparse["log_likelihood"] == pytest.approx(log_density(sparse, rows).sum(), abs=1e-3)


def test_example_rows_are_a_bounded_draw_from_their_bin():
    logs = skewed(9000)
    log_mass = np.repeat([11.1, 11.3, 11.5], [4000, 4900, 100])
    fit = fit_all(galaxies(logs, log_mass), n_components=1)
    assert fit["example_mass_bin"].values.tolist() == [11.3]
    (drawn,) = fit["example_rows"].values
    assert len(np.unique(drawn, axis=0)) == 2000
    assert set(map(tuple, drawn)) < set(map(tuple, logs[4000:8900].astype("f4")))


def test_an_earlier_fit_can_be_the_start(mock_store):
    population = open_catalog(mock_store)["population"]
    first = fit_mixtures(population, max_components=2)
    again = fit_mixtures(population, start=first)
    np.testing.assert_array_equal(again["n_components"], first["n_components"])
    np.testing.assert_allclose(again["log_likelihood"], first["log_likelihood"], rtol=0, atol=0.01)
    steps = again["iterations"].where(again["iterations"] > 0)
    assert steps.median() == 3 and steps.max() <= 12  # one cycle, and a few on a flat ridge


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"properties": ["stelar_mass"]}, MissingVariableError, "Did you mean 'stellar_mass'"),
        ({"properties": ["sfr", "sfr"]}, SfhdaskError, "each once"),
        ({"linear": ["spin"]}, SfhdaskError, "Add them to properties"),
        ({"selection": "centrls"}, SfhdaskError, "Did you mean 'centrals'"),
        ({"selection": np.ones(6000, bool)}, SfhdaskError, "sample="),
        ({"mass_edges": [1e10, 1e13]}, SfhdaskError, "log10 Msun"),
        ({"mass_edges": [12, 11]}, SfhdaskError, "increasing"),
        ({"mass_edges": [14, 15]}, TooFewGalaxiesError, "6,000 outside bins"),
        ({"mass_edges": [11, 11.001]}, TooFewGalaxiesError, "wider bins"),
        ({"redshift_edges": [5, 6]}, TooFewGalaxiesError, "within redshift_edges"),
        ({"sample": np.zeros(6000, bool)}, TooFewGalaxiesError, "6,000 not selected"),
        ({"sample": np.ones(5, bool)}, SfhdaskError, "different numbers"),
        ({"n_components": 0}, SfhdaskError, "or 'bic'"),
        ({"n_components": "aic"}, SfhdaskError, "or 'bic'"),
        ({"principal_components": 6}, SfhdaskError, "from 1 to 5"),
        ({"tolerance": -1}, SfhdaskError, "greater than or equal to 0"),
        ({"start": {"weights": [1]}}, SfhdaskError, "start is unusable"),
    ],
)
def test_bad_options_get_a_clear_error(box, options, error, message):
    with pytest.raises(error, match=message):
        fit_mixtures(box, **options)


def test_bad_datasets_get_a_clear_error(box):
    with pytest.raises(MissingVariableError, match="is_central"):
        fit_mixtures(box.drop_vars("is_central"))
    with pytest.raises(TooFewGalaxiesError):
        fit_mixtures(box.isel(galaxy=slice(0)))
    with pytest.raises(TooFewGalaxiesError, match="host_halo_mass"):
        fit_mixtures(box.assign(host_halo_mass=box["host_halo_mass"] * 0))
    with pytest.raises(SfhdaskError, match="not logarithms"):
        fit_mixtures(box.assign(host_halo_mass=np.log10(box["host_halo_mass"])))
