import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import sfhdask
from sfhdask.compute.moments import weighted_quantile
from sfhdask.errors import SfhdaskError
from sfhdask.histories.statistics.binned import binned_statistics

PERCENTILES = 0, 1, 16, 50, 84, 99.9, 100
SHAPES = {
    "normal": lambda rng, n: rng.normal(size=n).astype("f4"),
    "decades": lambda rng, n: 10 ** rng.normal(40, 3, n),
    "narrow": lambda rng, n: 1e9 + rng.normal(0, 1e-2, n),
    "heavy": lambda rng, n: rng.standard_cauchy(n),
    "half_zero": lambda rng, n: rng.lognormal(size=n) * (rng.random(n) < 0.5),
    "mostly_zero": lambda rng, n: rng.normal(size=n) * (rng.random(n) < 0.1),
    "two_peaks": lambda rng, n: rng.normal(size=n) + 1e4 * (np.arange(n) % 2),
    "whole": lambda rng, n: rng.poisson(300, n),
    "sorted": lambda rng, n: np.arange(n) ** 2.0,
    "rare": lambda rng, n: np.where(rng.random(n) < 0.001, rng.normal(size=n), np.nan),
}


def table(**columns):
    return xr.Dataset({name: ("galaxy", values) for name, values in columns.items()})


def assert_pinned(found, values, weights=None, percentiles=PERCENTILES):
    kept = ~np.isnan(values)
    if not kept.any():
        assert np.isnan(found).all()
        return
    weights = None if weights is None else weights[kept]
    shares = np.array([16, 84, *percentiles]) / 100
    low, high, *exact = weighted_quantile(values[kept].astype(float), weights, shares)
    np.testing.assert_allclose(found, exact, rtol=1e-11, atol=0.002 * (high - low))


@given(st.integers(0, 999), st.sampled_from([1, 7, 2047, 2048, 30_000]), st.booleans())
def test_percentiles_are_pinned_whatever_the_distribution(seed, n, is_weighted):
    rng = np.random.default_rng(seed)
    galaxies = table(**{name: make(rng, n) for name, make in SHAPES.items()})
    weights = 1 + rng.lognormal(0, 2, n) if is_weighted else None
    if is_weighted:
        galaxies["weight"] = "galaxy", weights
    found = binned_statistics(galaxies.chunk(galaxy=11_000), list(SHAPES), percentiles=PERCENTILES)
    for name in SHAPES:
        assert_pinned(found[name], galaxies[name].values, weights)


def test_thousands_of_series_are_pinned_with_smaller_draws_and_histograms():
    rng = np.random.default_rng(0)
    values, x = rng.lognormal(0, 2, (6000, 50)).astype("f4"), np.arange(6000) % 3
    galaxies = table(x=x).assign(y=(("galaxy", "time"), values))
    found = binned_statistics(galaxies, "y", {"x": np.arange(1001)})["y"]
    for cell, step in np.ndindex(3, 50):
        assert_pinned(found[cell, step], values[x == cell, step], percentiles=(16, 50, 84))


def test_shared_values_and_infinities_are_given_as_they_are():
    rng = np.random.default_rng(0)
    sfr = rng.lognormal(size=50_000) * (rng.random(50_000) < 0.83)
    with np.errstate(divide="ignore"):
        galaxies = table(sfr=sfr, log=np.log10(sfr), whole=rng.poisson(50, 50_000))
    found = binned_statistics(galaxies, ["sfr", "log", "whole"])
    assert found["sfr"][0] == 0
    assert found["log"][0] == -np.inf
    np.testing.assert_allclose(found["log"][1:], np.log10(np.percentile(sfr, [50, 84])), atol=1e-3)
    np.testing.assert_array_equal(found["whole"], np.percentile(galaxies["whole"], [16, 50, 84]))


def test_real_histories_in_bins_of_two_columns(real_trees):
    galaxies = sfhdask.open_catalog(real_trees)["histories"].to_dataset().compute()
    galaxies["is_active"] = galaxies["sfr"] > 0.1
    edges, sample = [1e8, 1e9, 1e10, 1e13, 1e14], galaxies["host_halo_mass"] > 1e11
    by = {"stellar_mass": edges, "is_central": None}
    found = binned_statistics(galaxies, ["sfr_full", "is_active"], by, sample=sample)
    mass = galaxies["stellar_mass"]
    assert found["n_outside"] == (sample & (mass < 1e8)).sum()
    assert found["sfr_full"][3].isnull().all()
    for i, j in np.ndindex(3, 2):
        is_member = sample & (mass >= edges[i]) & (mass < edges[i + 1])
        members, own = galaxies.isel(galaxy=is_member & (galaxies["is_central"] == j)), (i, j)
        sfr = members["sfr_full"].values.astype(float)
        assert found["n_galaxies"][own] == len(sfr)
        assert found["share"][own] == len(sfr) / sample.sum()
        assert found["is_active"][own] == pytest.approx(members["is_active"].values.mean())
        np.testing.assert_allclose(found["sfr_full_mean"][own], sfr.mean(axis=0))
        np.testing.assert_allclose(found["sfr_full"][own].T, np.percentile(sfr, [16, 50, 84], 0))


def test_chunks_change_nothing(mock_store):
    galaxies = sfhdask.open_catalog(mock_store)["histories"].to_dataset()
    arguments = ["sfr_main", "stellar_mass"], {"stellar_mass": [0, 1e9, np.inf]}
    found = binned_statistics(galaxies, *arguments)
    xr.testing.assert_allclose(found, binned_statistics(galaxies.compute(), *arguments), rtol=1e-9)
    dwarfs = galaxies["sfr_main"].values[galaxies["stellar_mass"].values < 1e9]
    for step in 0, 20, 47:
        assert_pinned(found["sfr_main"][0, step], dwarfs[:, step], percentiles=(16, 50, 84))


@pytest.mark.parametrize("n_halos", [150, 3000])
def test_errors_are_those_of_a_bootstrap_over_halos(n_halos):
    rng = np.random.default_rng(1)
    values = np.exp(0.5 * rng.normal(size=(n_halos, 1)) + 0.3 * rng.normal(size=(n_halos, 8)))
    galaxies = table(x=values.ravel(), host_id=np.arange(n_halos).repeat(8))
    found = binned_statistics(galaxies, "x")
    again = [values[rng.integers(n_halos, size=n_halos)] for _ in range(300)]
    spread = np.std([np.percentile(one, [16, 50, 84]) for one in again], axis=0)
    np.testing.assert_allclose(found["x_uncertainty"], spread, rtol=0.3)
    assert found["x_mean_uncertainty"] == pytest.approx(np.std(np.mean(again, (1, 2))), rel=0.3)


def test_halos_that_agree_by_chance_do_not_shrink_an_error():
    """Each halo has half its galaxies on either side of the median."""
    values = np.sort(np.random.default_rng(0).normal(size=200))
    galaxies = table(x=values, host_id=np.arange(200) % 20, is_odd=np.zeros(200, bool))
    found = binned_statistics(galaxies, ["x", "is_odd"], percentiles=50)
    assert found["x_uncertainty"].item() == pytest.approx(1.25 / 200**0.5, rel=0.3)
    assert (found["is_odd"], found["is_odd_uncertainty"]) == (0, 1 / 201)


@pytest.mark.parametrize("is_weighted", [False, True])
def test_large_small_and_empty_bins_of_a_sorted_table_in_one_call(is_weighted):
    rng, sizes = np.random.default_rng(2), [20_000, 0, 3, 2048, 2049, 1]
    cells = np.arange(len(sizes)).repeat(sizes)
    galaxies = table(cell=cells, **{name: make(rng, len(cells)) for name, make in SHAPES.items()})
    weights = 1 + rng.lognormal(0, 1, len(cells)) if is_weighted else None
    if is_weighted:
        galaxies["weight"] = "galaxy", weights
    arguments = list(SHAPES), {"cell": np.arange(len(sizes) + 1)}
    found = binned_statistics(galaxies.chunk(galaxy=7000), *arguments, percentiles=PERCENTILES)
    whole = binned_statistics(galaxies, *arguments, percentiles=PERCENTILES)
    assert found["n_rows"].values.tolist() == sizes
    for name in SHAPES:
        np.testing.assert_allclose(found[name], whole[name], rtol=1e-9)
        for cell in range(len(sizes)):
            own = None if weights is None else weights[cells == cell]
            assert_pinned(found[name][cell], galaxies[name].values[cells == cell], own)


def test_small_bins_have_no_error_and_can_be_withheld():
    galaxies = table(x=np.arange(105.0))
    found = binned_statistics(galaxies, "x", {"x": [0, 5, 200]})
    assert found["x"].sel(percentile=50).values.tolist() == [2, 54.5]
    assert found["x_uncertainty"].isnull().all("percentile").values.tolist() == [True, False]
    assert binned_statistics(galaxies, "x", {"x": [0, 5]}, min_galaxies=6)["x"].isnull().all()


def test_counts_and_means_alone():
    galaxies = table(x=np.arange(5000.0))
    assert binned_statistics(galaxies, [], {"x": [0, 10]})["n_galaxies"] == 10
    assert binned_statistics(galaxies, "x", percentiles=())["x_mean"] == 2499.5


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"names": "xx"}, "Did you mean 'x'"),
        ({"names": "share"}, "Rename"),
        ({"names": []}, "Name a variable"),
        ({"by": "x"}, "with its edges"),
        ({"by": {"x": None}}, "not boolean"),
        ({"by": {"x": [3, 1]}}, "increasing"),
        ({"by": {"x": [-2, -1]}}, "not logarithms"),
        ({"by": {"x": np.arange(999), "share": np.arange(999)}}, "fewer bins"),
        ({"percentiles": [0.16, 0.84]}, "percent"),
        ({"percentiles": 101}, "100"),
    ],
)
def test_bad_requests_are_explained(arguments, message):
    with pytest.raises(SfhdaskError, match=message):
        binned_statistics(table(x=np.arange(9), share=np.ones(9)), **{"names": "x"} | arguments)
