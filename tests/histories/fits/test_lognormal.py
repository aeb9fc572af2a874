import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import sfhdask
from sfhdask import FitStatus, SfhdaskError, fit_lognormal
from tests.histories.fits.reference import best_lognormal_costs, bursty, dataset, shares

TIME = np.linspace(0.5, 13.8, 48)
HARD = dataset(bursty(300, TIME, seed=0), TIME)


def residuals(histories, fits):
    """From the stored parameters alone, in float64."""
    curve = stats.norm.cdf(((np.log(histories.time) - fits.T0) / fits.tau).transpose("galaxy", ...))
    return (fits.A / fits.formed_mass).to_numpy()[:, None] * curve - shares(histories)


def lognormal_rates(A, T0, tau, time):
    formed = A * stats.lognorm.cdf(time, tau, scale=np.exp(T0))
    return np.diff(formed, prepend=0) / np.diff(time, prepend=0) / 1e9


@pytest.mark.parametrize("history", ["main", "full"])
def test_real_galaxies_reach_the_best_known_fit(history, real_trees, real_data, expected):
    histories = sfhdask.open_catalog(real_trees)["histories"]
    fits = fit_lognormal(histories, history=history).to_dataframe().set_index("galaxy_id")
    best = pd.read_csv(real_data / "lgalaxies2015-trees/expected_fits.csv", index_col="galaxy_id")
    best = best.dropna(subset=f"d2_{history}")
    empty = (fits.status == FitStatus.NO_STAR_FORMATION).sum()
    assert empty == expected["lgalaxies2015-trees"][history]["no_star_formation"]
    fits = fits.loc[best.index]
    assert (fits.d2 <= 1.01 * best[f"d2_{history}"] + 1e-6).mean() >= 0.999
    np.testing.assert_allclose(fits.formed_mass, best[f"formed_{history}"], rtol=1e-5)
    assert np.quantile(abs(fits.tau / best[f"tau_{history}"] - 1), 0.99) < 0.005
    assert 0.02 < (fits.status == FitStatus.AT_BOUND).mean() < 0.04
    assert not (fits.status == FitStatus.NOT_CONVERGED).any()


@pytest.mark.parametrize(
    "time",
    [
        np.linspace(1, 13.8, 3),
        np.geomspace(0.05, 13.8, 13),
        TIME / 12,
        np.linspace(0.05, 13.8, 257),
    ],
    ids=["3 steps", "logarithmic", "early", "257 steps"],
)
def test_other_grids_reach_the_best_of_a_dense_search(time):
    histories = dataset(bursty(100, time, seed=len(time)), time)
    d2 = (residuals(histories, fit_lognormal(histories)) ** 2).sum(axis=1)
    assert (d2 <= 1.01 * best_lognormal_costs(shares(histories), time) + 1e-6).all()


def test_weighting_minimises_the_weighted_cost():
    time = np.geomspace(0.3, 13.8, 20)
    histories, dt = dataset(bursty(40, time, seed=1), time), np.diff(time, prepend=0)
    fits = fit_lognormal(histories, weighted=True)
    squares = residuals(histories, fits) ** 2
    assert (squares @ dt <= 1.01 * best_lognormal_costs(shares(histories), time, dt) + 1e-6).all()
    np.testing.assert_allclose(fits.d2, squares.sum(axis=1), rtol=1e-3, atol=1e-8)


def test_reported_errors_and_bounds_are_those_of_the_stored_parameters():
    fits = fit_lognormal(HARD)
    np.testing.assert_allclose(fits.d2, (residuals(HARD, fits) ** 2).sum(axis=1), 1e-3, 1e-8)
    np.testing.assert_allclose(fits.D, abs(residuals(HARD, fits)).max(axis=1), atol=2e-5)
    assert ((fits.tau >= 0.01) & (fits.tau <= 10)).all()
    assert ((np.log(TIME[-1]) - fits.T0) / fits.tau).min() >= -5 - 1e-9


@given(st.floats(0.3, 2.8), st.floats(0.15, 1.2))
def test_a_lognormal_is_recovered_with_its_peak_and_width(T0, tau):
    fit = fit_lognormal(dataset([lognormal_rates(3e10, T0, tau, TIME)], TIME)).isel(galaxy=0)
    np.testing.assert_allclose([fit.A, fit.T0, fit.tau], [3e10, T0, tau], rtol=2e-3)

    time = np.geomspace(0.01, 100, 50_000)
    sfr = 30 * stats.lognorm.pdf(time, tau, scale=np.exp(T0))
    above_half = time[sfr > sfr.max() / 2]
    np.testing.assert_allclose(
        [fit.t_peak, fit.sfr_peak, fit.t_half, fit.sigma_t],
        [time[sfr.argmax()], sfr.max(), above_half[-1], np.ptp(above_half)],
        rtol=3e-3,
    )


@pytest.mark.parametrize("scale", [1e-200, 1e-30, 1e-7, 1e12, 1e200])
def test_the_scale_of_the_rates_changes_only_the_masses(scale):
    plain, scaled = fit_lognormal(HARD), fit_lognormal(HARD * scale)
    np.testing.assert_allclose(scaled.d2, plain.d2, rtol=1e-3, atol=1e-7)
    np.testing.assert_allclose(scaled.formed_mass / scale, plain.formed_mass, rtol=1e-5)


def test_each_kind_of_galaxy_gets_its_status():
    steps = np.arange(len(TIME))
    cases = [
        (lognormal_rates(1e10, 1.5, 0.5, TIME), FitStatus.CONVERGED),
        (lognormal_rates(1e10, 3.2, 0.5, TIME), FitStatus.PEAK_EXTRAPOLATED),
        (np.exp(TIME), FitStatus.AT_BOUND),
        *((1.0 * (steps == burst), FitStatus.AT_BOUND) for burst in (0, 1, 20, 46, 47)),
        (0 * TIME, FitStatus.NO_STAR_FORMATION),
        *((np.where(steps == 7, bad, 1), FitStatus.INVALID_INPUT) for bad in (np.nan, np.inf, -1)),
    ]
    rates, statuses = zip(*cases, strict=True)
    fits = fit_lognormal(dataset(np.array(rates), TIME))
    assert fits.status.values.tolist() == list(statuses)
    unfitted = fits.status >= FitStatus.NO_STAR_FORMATION
    for name in set(fits) - {"status", "formed_mass", "is_usable"}:
        np.testing.assert_array_equal(fits[name].isnull(), unfitted)
    assert TIME[19] < fits.t_peak[5] < TIME[20]


@pytest.mark.parametrize("n_steps", [1, 2, 2000])
@pytest.mark.parametrize("n_galaxies", [0, 1, 17])
def test_any_shape_of_input_is_fitted(n_galaxies, n_steps):
    time = np.linspace(0, 13.8, n_steps + 1)[1:]
    rates = np.tile(lognormal_rates(1e10, 1.8, 0.6, time), (n_galaxies, 1))
    fits = fit_lognormal(dataset(rates, time))
    assert fits.sizes["galaxy"] == n_galaxies
    assert (fits.d2 < 1e-6).all()


@given(st.integers(20, 300))
def test_chunking_and_order_change_nothing(rows):
    order = np.random.default_rng(rows).permutation(HARD.sizes["galaxy"])
    shuffled = HARD.isel(galaxy=order).transpose("time", "galaxy").chunk(galaxy=rows, time=30)
    xr.testing.assert_identical(
        fit_lognormal(shuffled).compute(), fit_lognormal(HARD).isel(galaxy=order)
    )


def test_a_lazy_catalogue_gives_lazy_fits_on_its_chunks(mock_store, no_compute):
    node = sfhdask.open_catalog(mock_store)["histories"]
    with no_compute():
        fits = fit_lognormal(node)
    assert fits.chunks["galaxy"] == node["sfr_full"].chunksizes["galaxy"]
    assert all({"units", "long_name"} <= set(v.attrs) for v in fits.variables.values())
    xr.testing.assert_equal(fits.galaxy_id, node["galaxy_id"])


@pytest.mark.parametrize(
    ("histories", "history", "message"),
    [
        (HARD, "main", "sfr_main"),
        (HARD, "all", "'full' or 'main'"),
        (HARD.isel(time=slice(None, None, -1)), "full", "increasing"),
        (HARD.assign_coords(time=TIME * 1e9), "full", "Gyr"),
        (HARD.drop_vars("time"), "full", "'time'"),
        (HARD.isel(galaxy=0), "full", "dimensions"),
    ],
)
def test_unusable_input_is_explained(histories, history, message):
    with pytest.raises(SfhdaskError, match=message):
        fit_lognormal(histories, history=history)
