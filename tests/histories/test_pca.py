import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from sklearn.decomposition import PCA

import sfhdask
from sfhdask import SfhdaskError, fit_pca
from sfhdask.compute.passes import compute
from sfhdask.errors import MissingVariableError, TooFewGalaxiesError
from sfhdask.histories.binned_pca import fit_binned_pca
from sfhdask.histories.pca import project_pca, reconstruct_pca, summarise


def dataset(values, name="sfr_full"):
    time = np.geomspace(0.4, 13.8, values.shape[1])
    return xr.Dataset({name: (("galaxy", "time"), values)}, {"time": time})


def bursty(n_galaxies, n_steps, seed=0):
    return np.random.default_rng(seed).lognormal(0, 2, (n_galaxies, n_steps)).astype("f4")


@np.errstate(invalid="ignore")
def normalised(histories, quantity="formed_mass", history="full"):
    if quantity.endswith(("halo_mass", "stellar_mass")):
        masses = histories[f"{quantity}_history"].to_numpy().astype(float)
        return masses / masses[:, -1:]
    sfr = histories[f"sfr_{history}"].to_numpy().astype(float)
    formed = np.cumsum(sfr * np.asarray(histories.get("dt", np.diff(histories.time, prepend=0))), 1)
    return (sfr if quantity == "sfr" else formed) / formed[:, -1:]


def assert_matches_svd(found, rows, n_components=3):
    reference = PCA(n_components, svd_solver="full").fit(rows)
    scale = abs(rows).max()
    np.testing.assert_allclose(found.mean_history, reference.mean_, atol=2e-7 * scale)
    variance = reference.explained_variance_ * (1 - 1 / len(rows))
    np.testing.assert_allclose(found.variance, variance, rtol=1e-5)
    np.testing.assert_allclose(found.variance_ratio, reference.explained_variance_ratio_, rtol=1e-5)
    # scikit-learn also makes each component's largest entry positive.
    np.testing.assert_allclose(found.components, reference.components_, atol=2e-5)
    return reference


@pytest.fixture(scope="module")
def mock(mock_store):
    return sfhdask.open_catalog(mock_store)["histories"].to_dataset()


@pytest.mark.parametrize("history", ["full", "main"])
def test_real_trees_give_the_expected_variances(real_trees, expected, history):
    catalog, wanted = sfhdask.open_catalog(real_trees), expected["lgalaxies2015-trees"][history]
    pca = fit_pca(catalog, history=history)
    assert (pca.n_empty, pca.n_invalid) == (wanted["no_star_formation"], 0)
    np.testing.assert_allclose(pca.total_variance, wanted["pca_total_variance"], rtol=1e-6)
    np.testing.assert_allclose(pca.variance_ratio, wanted["pca_variance_ratio"], rtol=1e-6)

    sample = sfhdask.select_sample(catalog, where="stellar_mass > 1e9")
    pca, wanted = fit_pca(catalog, history=history, sample=sample), wanted["stellar_mass_above_1e9"]
    assert pca.n_galaxies == wanted["galaxies"]
    np.testing.assert_allclose(pca.variance_ratio, wanted["pca_variance_ratio"], rtol=1e-6)


@pytest.mark.parametrize("quantity", ["formed_mass", "sfr", "halo_mass", "stellar_mass"])
def test_every_quantity_matches_a_full_svd(mock, quantity):
    sample = mock.stellar_mass > 1e9
    pca = fit_pca(mock, history="main", sample=sample, quantity=quantity, normalise_by="final")
    rows = normalised(mock, quantity, "main")
    reference = assert_matches_svd(pca, rows[sample])
    expected = (rows - reference.mean_) @ reference.components_.T
    np.testing.assert_allclose(pca.coefficients, expected, atol=1e-4, rtol=1e-4)
    np.testing.assert_array_equal(pca.galaxy_id, mock.galaxy_id)
    assert pca.coefficients.units == ("1/Gyr" if quantity == "sfr" else "1")


@given(
    n_galaxies=st.integers(30, 2500),
    n_steps=st.integers(5, 70),
    rows=st.integers(17, 2500),
    seed=st.integers(0, 99),
)
def test_any_shape_and_chunking_gives_the_covariance(n_galaxies, n_steps, rows, seed):
    histories = dataset(bursty(n_galaxies, n_steps, seed))
    pca = fit_pca(histories.chunk(galaxy=max(rows, n_galaxies // 12), time=7), n_components=5)
    shares = normalised(histories)
    covariance = (pca.basis.values.T * pca.basis_variance.values) @ pca.basis.values
    np.testing.assert_allclose(covariance, np.cov(shares.T, ddof=0), atol=5e-8)
    expected = (shares - shares.mean(axis=0)) @ pca.components.values.T
    np.testing.assert_allclose(pca.coefficients, expected, atol=3e-6)
    assert (pca.basis.max("time") >= -pca.basis.min("time")).all()


def test_a_repeat_is_identical(mock):
    xr.testing.assert_identical(fit_pca(mock), fit_pca(mock))


def test_bad_galaxies_are_counted_and_keep_their_rows():
    sfr = bursty(3000, 20)
    sfr[:1100], sfr[1500, 3], sfr[1501, 0], sfr[2999, -1] = 0, np.nan, -1e-3, np.inf
    good = np.isfinite(sfr).all(axis=1) & (sfr > 0).all(axis=1)
    pca = fit_pca(dataset(sfr))
    assert (pca.n_galaxies, pca.n_empty, pca.n_invalid) == (1897, 1100, 3)
    np.testing.assert_array_equal(pca.coefficients.notnull(), np.tile(good[:, None], 3))
    assert_matches_svd(pca, normalised(dataset(sfr[good])))


def test_halo_histories_are_by_default_over_their_peak(mock):
    masses = mock.halo_mass_history.values.astype(float)
    assert_matches_svd(fit_pca(mock, quantity="halo_mass"), masses / masses.max(axis=1)[:, None])


def test_a_mass_history_needs_a_final_mass():
    masses = 1e12 * bursty(50, 20)
    masses[0, -1], masses[1, -1], masses[2, 4], masses[3, :9] = 0, 1e-30, np.nan, 0
    pca = fit_pca(dataset(masses, "halo_mass_history"), quantity="halo_mass", normalise_by="final")
    assert (pca.n_galaxies, pca.n_empty, pca.n_invalid) == (47, 2, 1)
    assert pca.coefficients[:3].isnull().all() and pca.coefficients[3:].notnull().all()


@pytest.mark.parametrize("scale", [1e-200, 1e-9, 1e60])
def test_the_scale_of_the_rates_does_not_matter(scale):
    sfr = bursty(200, 20).astype(float)
    xr.testing.assert_allclose(
        fit_pca(dataset(sfr * scale)).coefficients, fit_pca(dataset(sfr)).coefficients, atol=1e-5
    )


def test_a_small_spread_about_a_large_mean_survives_float32():
    masses = np.ones((5000, 5), "f4")
    masses[:, :4] = np.random.default_rng(0).normal(12, [0.004, 0.002, 0.001, 0.0005], (5000, 4))
    histories = dataset(masses, "halo_mass_history")
    assert_matches_svd(
        fit_pca(histories, quantity="halo_mass", normalise_by="final"), masses.astype(float)
    )


def test_coefficients_stay_lazy_and_the_input_unchanged(mock, no_compute):
    before = mock.copy()
    pca = fit_pca(mock)
    with no_compute():
        assert project_pca(mock, pca).coefficients.chunks[0] == mock.sfr_full.chunks[0]
        assert reconstruct_pca(pca).chunks[0] == mock.sfr_full.chunks[0]
    xr.testing.assert_identical(mock, before)


def test_two_bases_on_the_same_histories_can_be_computed_together(mock):
    fits = [fit_pca(mock, sample=mock.stellar_mass > floor) for floor in (1e8, 1e10)]
    both = xr.Dataset({i: fit.coefficients for i, fit in enumerate(fits)}).compute()
    for i, fit in enumerate(fits):
        np.testing.assert_array_equal(both[i], fit.coefficients)
    assert not both[0].equals(both[1])


def test_projecting_onto_another_basis():
    own, other = dataset(bursty(300, 30)), dataset(bursty(70, 30, seed=1), "sfr_main")
    projected = project_pca(other, fit_pca(own), history="main")
    expected = PCA(3).fit(normalised(own)).transform(normalised(other, history="main"))
    np.testing.assert_allclose(projected.coefficients, expected, atol=1e-5)
    with pytest.raises(SfhdaskError, match="regrid"):
        project_pca(dataset(bursty(9, 31)), fit_pca(own))


def test_all_components_rebuild_the_histories():
    sfr = bursty(300, 18)
    sfr[4] = 0
    pca, shares = fit_pca(dataset(sfr), n_components=18), normalised(dataset(np.delete(sfr, 4, 0)))
    np.testing.assert_allclose(np.delete(reconstruct_pca(pca), 4, 0), shares, atol=2e-6)
    assert reconstruct_pca(pca, n_components=0)[4].isnull().all()
    error = np.delete(reconstruct_pca(pca, n_components=3), 4, 0) - shares
    np.testing.assert_allclose((error**2).sum() / 299, pca.variance[3:].sum(), rtol=1e-5)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"n_components": 0}, SfhdaskError, "greater than 0"),
        ({"n_components": 11}, SfhdaskError, "only 10 steps"),
        ({"history": "main"}, MissingVariableError, "sfr_main"),
        ({"quantity": "halo_mass"}, MissingVariableError, "halo_mass_history"),
        ({"quantity": "halo"}, SfhdaskError, "halo_mass"),
        ({"sample": np.arange(20)}, SfhdaskError, "boolean mask"),
        ({"sample": np.ones(19, bool)}, SfhdaskError, "different numbers"),
        ({"sample": np.arange(20) < 3}, TooFewGalaxiesError, "at least 4"),
        ({"sample": np.zeros(20, bool)}, TooFewGalaxiesError, "has 0"),
    ],
)
def test_refusals(options, error, message):
    with pytest.raises(error, match=message):
        fit_pca(dataset(bursty(20, 10)), **options)


def test_a_summary_quotes_no_shares_for_a_handful_of_galaxies():
    assert "%" not in summarise(fit_pca(dataset(bursty(19, 10))))
    assert "% +- " in summarise(fit_pca(dataset(bursty(40, 10))))


def test_each_bin_matches_its_own_svd(mock):
    edges = [1e11, 1e12, 1e13, 1e17, 1e18]
    sample = (mock.is_central & mock.sfr_full.any("time")).compute()
    binned = fit_binned_pca(mock, edges=edges, sample=sample)
    shares, bins = normalised(mock), np.digitize(mock.halo_mass, edges)
    for i in range(3):
        assert_matches_svd(binned.isel(bin=i), shares[sample & (bins == i + 1)])
    assert binned.n_galaxies[3] == 0 and binned.components[3].isnull().all()
    assert binned.n_outside == (sample & (bins == 0)).sum()

    one = fit_pca(mock, sample=sample & (bins == 2))
    projected = project_pca(mock, binned.isel(bin=1))
    np.testing.assert_allclose(projected.coefficients, one.coefficients, atol=1e-5)


@pytest.mark.parametrize(("n_empty_bins", "tolerance"), [(0, 1e-4), (200, 0.02)])
def test_a_bin_has_the_errors_of_its_own_pca(mock, n_empty_bins, tolerance):
    """Many bins take a second pass, on fewer modes."""
    edges = [1e11, 1e12, *np.geomspace(1e17, 1e18, n_empty_bins)]
    binned = fit_binned_pca(mock, edges=edges).isel(bin=0)
    one = fit_pca(mock, sample=(mock.halo_mass >= 1e11) & (mock.halo_mass < 1e12))
    for name in "variance_ratio", "cumulative_variance_ratio", "total_variance", "mean_history":
        found, wanted = (pca[f"{name}_uncertainty"].values for pca in (binned, one))
        np.testing.assert_allclose(found, wanted, atol=tolerance * wanted.max(), equal_nan=False)


def test_default_bins_span_the_column_in_one_pass(mock):
    passes = fit_binned_pca.passes(mock, by="stellar_mass", quantity="halo_mass")
    with pytest.raises(StopIteration) as end:
        passes.send(compute(next(passes)))
    binned = end.value.value
    edges = np.append(binned.bin_low, binned.bin_high[-1])
    np.testing.assert_allclose(np.diff(np.log10(edges)), 0.5)
    np.testing.assert_array_equal(binned.n_galaxies, np.histogram(mock.stellar_mass, edges)[0])
    assert binned.n_galaxies.sum() == (mock.stellar_mass > 0).sum()


@pytest.mark.parametrize(
    ("edges", "message"), [([11, 12], "not logarithms"), ([2, 1], "increasing")]
)
def test_bad_edges(mock, edges, message):
    with pytest.raises(SfhdaskError, match=message):
        fit_binned_pca(mock, edges=edges)


@pytest.mark.parametrize("rank", [0, 2, 59])
def test_long_histories_get_their_leading_components_exactly(rank):
    rng, time = np.random.default_rng(rank), np.linspace(0.01, 13, 1600)
    sfr = 1 + rng.random((60, rank)) @ rng.random((rank, 1600))
    histories = xr.Dataset({"sfr_full": (("galaxy", "time"), sfr)}, {"time": time})
    pca, formed = sfhdask.fit_pca(histories), (sfr * np.diff(time, prepend=0)).cumsum(axis=1)
    shares = formed / formed[:, -1:]
    variances = np.linalg.svd(shares - shares.mean(axis=0), compute_uv=False) ** 2 / 60
    np.testing.assert_allclose(pca["variance"], variances[:3], rtol=1e-3, atol=1e-9)
    np.testing.assert_allclose(pca["basis"].values @ pca["basis"].values.T, np.eye(16), atol=1e-9)
    binned = sfhdask.fit_binned_pca(histories.assign(halo_mass=("galaxy", np.ones(60))))
    np.testing.assert_allclose(binned["mean_history"][0], pca["mean_history"][3::4], atol=5e-5)
