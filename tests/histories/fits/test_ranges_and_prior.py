import numpy as np
import pytest
import xarray as xr
from scipy.optimize import least_squares
from scipy.special import ndtr

import sfhdask
from sfhdask import fit_lognormal, lognormal_ranges
from tests.histories.fits.reference import bursty, dataset, shares

TIME = np.linspace(0.5, 13.8, 48)


def peak_and_width(a, b, final_time):
    t_peak = final_time * np.exp(-a / b - 1 / b**2)
    return t_peak, 2 * t_peak * np.sinh(np.sqrt(2 * np.log(2)) / b)


def ranges_on_a_grid(share, time, weight, fit, tolerance):
    """The extremes among all good fits on a grid, which closes in on them."""
    u, root = np.log(time / time[-1]), np.sqrt(weight)

    def cost(a, b):
        curves = ndtr(a[..., None] + b[..., None] * u) * root
        return share**2 @ weight - (curves @ (share * root)) ** 2 / (curves**2).sum(axis=-1)

    best = np.array([(np.log(time[-1]) - fit.T0) / fit.tau, 1 / fit.tau])
    limit = (1 + tolerance) * cost(*best) + 1e-7
    box = np.array([[-5, np.log(0.1)], [3 * abs(best[0]) + 5, np.log(100)]])
    for size in 60, 60, 120:
        a, b = np.meshgrid(np.linspace(*box[:, 0], size), np.exp(np.linspace(*box[:, 1], size)))
        good = cost(a, b) <= limit
        points = np.column_stack([np.append(a[good], best[0]), np.append(b[good], best[1])])
        placed = np.column_stack([points[:, 0], np.log(points[:, 1])])
        margin = 4 * (box[1] - box[0]) / size
        box = np.clip([placed.min(0) - margin, placed.max(0) + margin], box[0], box[1])
    return [end(v) for v in peak_and_width(*points.T, time[-1]) for end in (np.min, np.max)]


@pytest.mark.parametrize(("weighted", "tolerance"), [(False, 0.5), (True, 0.2)])
def test_real_ranges_are_those_of_a_dense_grid(real, weighted, tolerance):
    rows = np.flatnonzero(real.sample)[weighted::10]
    histories = real.histories[["sfr_full"]].isel(galaxy=rows)
    histories["sfr_full"].values = real.histories[f"sfr_{real.history}"].values[rows]
    fits = fit_lognormal(histories, weighted=weighted)
    found = np.log(
        lognormal_ranges(histories, fits, tolerance=tolerance).to_dataarray().to_numpy().T
    )
    time, weight = histories["time"].to_numpy(), histories["dt"].to_numpy() ** weighted
    pairs = zip(shares(histories), fits.to_dataframe().itertuples(), strict=True)
    grid = np.log(
        [ranges_on_a_grid(s, time, weight / weight.mean(), f, tolerance) for s, f in pairs]
    )
    spans = np.repeat(grid[:, 1::2] - grid[:, ::2], 2, axis=1)
    assert np.quantile(abs(found - grid) / spans, 0.95) < 0.06


def test_ranges_hold_their_fit_and_ignore_chunks_and_bad_neighbours():
    sfr = bursty(200, TIME, seed=2)
    sfr[3], sfr[4, 5] = 0, np.nan
    histories = dataset(sfr, TIME)
    fits, ranges = fit_lognormal(histories), lognormal_ranges(histories)
    for name in "t_peak", "sigma_t":
        holds = (ranges[f"{name}_low"] < fits[name] * 1.0001) & (
            fits[name] <= ranges[f"{name}_high"]
        )
        np.testing.assert_array_equal(np.flatnonzero(~holds), [3, 4])
    xr.testing.assert_identical(lognormal_ranges(histories.chunk(galaxy=37)).compute(), ranges)


def test_late_peaks_are_barely_constrained(real):
    ranges = lognormal_ranges(real.histories, real.lognormal)
    ratio, t_peak = ranges["t_peak_high"] / ranges["t_peak_low"], real.lognormal["t_peak"]
    assert ratio[real.sample & (t_peak > 30)].median() > 3
    assert ratio[real.sample & (t_peak < 10)].median() < 1.3


def test_the_prior_reaches_scipys_optimum_and_leaves_no_late_peak(real):
    histories = real.histories[[f"sfr_{real.history}"]].isel(galaxy=real.sample)
    histories = histories.rename({f"sfr_{real.history}": "sfr_full"})
    free, held = fit_lognormal(histories), fit_lognormal(histories, soft_prior=True)
    time = histories["time"].to_numpy()
    assert (free["t_peak"] > 30).sum() > 20 and (held["t_peak"] > 30).sum() <= 2
    assert held["t_peak"].median() == pytest.approx(float(free["t_peak"].median()), rel=0.01)
    assert not (held["status"] == sfhdask.FitStatus.NOT_CONVERGED).any()

    def residuals(theta, share):
        curve = ndtr(theta[0] + theta[1] * np.log(time / time[-1]))
        excess = np.array(peak_and_width(*theta, 1)) / [1, 20 / 13.8]
        factor = np.prod(1 + np.log10(np.maximum(excess, 1)) ** 2)
        return factor * (share - curve * (curve @ share) / (curve @ curve))

    is_free = ((free["t_peak"] < 13) & (free["sigma_t"] < 19)).to_numpy()
    np.testing.assert_allclose(held["d2"][is_free], free["d2"][is_free], rtol=1e-3)
    theta = np.column_stack([(np.log(time[-1]) - held["T0"]) / held["tau"], 1 / held["tau"]])
    for share, ours in zip(shares(histories)[~is_free], theta[~is_free], strict=True):
        bounds = [-5, 0.1], [np.inf, 100]
        best = least_squares(residuals, [0, 1.5], bounds=bounds, args=(share,))
        assert (residuals(ours, share) ** 2).sum() <= 1.01 * 2 * best.cost
