from types import SimpleNamespace

import numpy as np
import pytest
import xarray as xr
from scipy.stats import norm

import sfhdask
from sfhdask.errors import MissingVariableError, SfhdaskError, TooFewGalaxiesError
from sfhdask.histories.full_vs_main import full_vs_main

FLOOR = 1e-7


def plain(data, rows):
    """Residuals and final SFRs of both fits, and the true final SFR, in float64 NumPy."""
    sfr = data.histories[f"sfr_{data.history}"].values[rows].astype(float)
    time, dt = data.histories["time"].values, data.histories["dt"].values
    formed = np.cumsum(sfr * dt * 1e9, axis=1)
    mass = formed[:, -1:]
    A, T0, tau = (
        data.lognormal[name].values[rows, None].astype(float) for name in ("A", "T0", "tau")
    )
    z = (np.log(time) - T0) / tau
    pca = (
        data.pca["mean_history"].values
        + data.pca["coefficients"].values[rows] @ data.pca["components"].values
    )
    residuals = {"lognormal": (formed - A * norm.cdf(z)) / mass, "pca": formed / mass - pca}
    last = {"lognormal": -A * np.diff(norm.sf(z)), "pca": mass * np.diff(pca)}
    return residuals, {name: v[:, -1] / dt[-1] / 1e9 for name, v in last.items()}, sfr[:, -1]


def assert_histogram(counts, values, misplaced=2):
    """Compare cumulative counts, as float32 may move a value that lies on an edge."""
    centres = counts[counts.dims[0]].values
    inner_edges = (centres[1:] + centres[:-1]) / 2
    below = np.searchsorted(np.sort(values), inner_edges)
    assert counts.sum() == len(values)
    np.testing.assert_allclose(counts.cumsum()[:-1], below, atol=misplaced)


def assert_matches_numpy(data, sample):
    quality = sfhdask.fit_quality(data.histories, data.lognormal, data.pca, sample=sample)
    chosen = True if sample is None else sample.values
    formed = data.histories[f"sfr_{data.history}"].values.any(axis=1)
    rows = np.flatnonzero(chosen & formed)
    residuals, rates, true = plain(data, rows)
    mass = data.histories["stellar_mass"].values[rows]
    assert (quality["n_galaxies"], quality["n_left_out"]) == (len(rows), np.sum(chosen & ~formed))
    assert quality["n_quiescent_true"] == np.sum(true <= FLOOR)
    assert quality["n_green_true"] == np.sum((true > FLOOR) & (true < 1e-11 * mass))
    assert_histogram(quality["true_sfr_counts"], np.log10(true.clip(FLOOR)))

    for name, residual in residuals.items():
        fit, rate = quality.sel(approximation=name), rates[name]
        d2, D = np.sum(residual**2, axis=1), abs(residual).max(axis=1)
        assert_histogram(fit["d2_counts"], np.log10(d2))
        assert_histogram(fit["D_counts"], np.log10(D))
        assert fit["poor_share"] == pytest.approx(np.mean(D > 0.05), abs=1e-3)
        assert fit["median_D"] == pytest.approx(np.median(D), rel=0.02)
        assert fit["median_d2"] == pytest.approx(np.median(d2), rel=0.03)

        x = residual - residual.mean(axis=0)
        np.testing.assert_allclose(fit["mean_residual"], residual.mean(axis=0), atol=3e-7)
        x = x[:, :-1] if name == "pca" else x  # where every residual is zero
        for side, is_on_side in {"above": x > 0, "below": x <= 0}.items():
            rms = np.sqrt(np.mean(x**2, axis=0, where=is_on_side))
            np.testing.assert_allclose(fit[f"scatter_{side}"][: len(rms)], rms, 3e-3, atol=1e-6)
        np.testing.assert_allclose(
            fit["share_above"][: len(rms)], np.mean(x > 0, axis=0), atol=3e-3
        )

        assert_histogram(fit["sfr_counts"], np.log10(rate.clip(FLOOR)))
        assert_histogram(fit["mass_sfr_counts"].sum("log_stellar_mass"), np.log10(rate.clip(FLOOR)))
        assert_histogram(fit["sfr_pair_counts"].sum("log_sfr"), np.log10(true.clip(FLOOR)))
        assert fit["n_negative_sfr"] == np.sum(rate < 0)
        assert fit["n_quiescent_fit"] == np.sum(rate <= FLOOR)
        assert fit["n_quiescent_both"] == np.sum((rate <= FLOOR) & (true <= FLOOR))
        assert fit["n_green_fit"] == np.sum((rate > FLOOR) & (rate < 1e-11 * mass))

    d2 = [np.sum(residual**2, axis=1) for residual in residuals.values()]
    correlation = quality["error_correlation"].sel(error="d2")
    assert correlation == pytest.approx(np.corrcoef(d2)[0, 1], abs=1e-5)
    return quality


def test_real_trees_match_numpy_and_the_expected_share_of_poor_fits(real, expected):
    quality = assert_matches_numpy(real, real.sample)
    wanted = expected["lgalaxies2015-trees"][real.history]["stellar_mass_above_1e9"]
    assert quality["n_galaxies"] == wanted["galaxies"]
    share = quality["poor_share"].sel(approximation="lognormal")
    assert share == pytest.approx(wanted["share_D_above_0p05"], abs=1e-9)


def test_galaxies_outside_the_pcas_own_sample_match_numpy(real):
    assert assert_matches_numpy(real, None)["n_left_out"] == 5


def test_mock_matches_numpy(mock):
    assert_matches_numpy(mock, mock.sample)


def test_green_valley_against_the_number_of_components(real):
    quality = sfhdask.fit_quality(real.histories, pca=real.pca, sample=real.sample)
    galaxies = real.histories.isel(galaxy=real.sample.values)
    formed = np.cumsum(galaxies[f"sfr_{real.history}"].values * galaxies["dt"].values, axis=1)
    share = formed / formed[:, -1:]
    *_, basis = np.linalg.svd(share - share.mean(axis=0))
    for n in 0, 1, 3, 10, 38:
        fitted = share.mean(axis=0) + (share - share.mean(axis=0)) @ basis[:n].T @ basis[:n]
        rate = np.diff(fitted)[:, -1] * formed[:, -1] / galaxies["dt"].values[-1]
        is_green = (rate > FLOOR) & (rate < 1e-11 * galaxies["stellar_mass"].values)
        assert abs(quality["n_green_by_components"].sel(n_components=n) - is_green.sum()) <= 1
        assert abs(quality["n_quiescent_by_components"][n] - np.sum(rate <= FLOOR)) <= 1
    assert quality["n_green_by_components"][3] == quality["n_green_fit"].item()
    assert quality["n_quiescent_by_components"][-2] == quality["n_quiescent_true"]


def test_chunks_change_nothing_and_histories_are_read_once(mock):
    whole = sfhdask.fit_quality(mock.histories, mock.lognormal, mock.pca, sample=mock.sample)
    reads = []

    def read(block):
        reads.append(len(block))
        return block

    lazy = mock.histories.chunk(galaxy=(7001, 3, 12996))
    rates = lazy["sfr_full"].data.map_blocks(read, meta=np.empty((0, 0), "f4"))
    lazy["sfr_full"] = lazy["sfr_full"].copy(data=rates)
    chunked = sfhdask.fit_quality(
        lazy, mock.lognormal.chunk(galaxy=999), mock.pca, sample=mock.sample
    )
    assert sum(reads) == 20_000
    xr.testing.assert_allclose(chunked.isel(time=slice(-1)), whole.isel(time=slice(-1)), atol=1e-7)


@pytest.mark.parametrize("n_steps", [4, 13, 21])
def test_other_grids_and_float64_rates_with_bad_galaxies(mock, n_steps):
    histories = mock.histories.isel(galaxy=slice(700), time=slice(-n_steps, None))
    histories["sfr_full"] = histories["sfr_full"].astype(float)
    fits = {
        "lognormal": sfhdask.fit_lognormal(histories),
        "pca": sfhdask.fit_pca(histories, n_components=2),
    }
    clean = sfhdask.fit_quality(histories, **fits)
    rows = np.flatnonzero(histories["sfr_full"].values.any(axis=1))
    residuals, *_ = plain(SimpleNamespace(histories=histories, history="full", **fits), rows)
    means = [residual.mean(axis=0) for residual in residuals.values()]
    np.testing.assert_allclose(clean["mean_residual"], means, atol=1e-6)

    histories["sfr_full"][rows[:3], 1] = [np.nan, -1, np.inf]
    fits["lognormal"]["A"][rows[3]] = np.nan
    damaged = sfhdask.fit_quality(histories, **fits)
    assert damaged["n_left_out"] == clean["n_left_out"] + 4
    assert all(np.isfinite(variable).all() for variable in damaged.data_vars.values())


def test_one_fit_and_bare_histories_are_enough(mock):
    quality = sfhdask.fit_quality(mock.histories[["sfr_full"]], mock.lognormal)
    assert quality["approximation"].values.tolist() == ["lognormal"]
    assert not {"n_green_true", "error_correlation", "log_stellar_mass"} & set(quality.variables)
    assert quality["D_counts"].sum() == quality["n_galaxies"]


@pytest.mark.parametrize("name", ["fit_quality", "fit_relations"])
def test_fits_that_are_left_out_are_made(real, name):
    analyse = getattr(sfhdask, name)
    given = analyse(real.histories, real.lognormal, real.pca, sample=real.sample)
    xr.testing.assert_identical(
        analyse(real.histories, history=real.history, sample=real.sample), given
    )


def test_mismatched_or_missing_input_is_refused(mock):
    histories, lognormal, pca = mock.histories, mock.lognormal, mock.pca
    with pytest.raises(SfhdaskError, match="mix full and main"):
        sfhdask.fit_quality(histories, lognormal, history="main")
    for fits in {"lognormal": lognormal}, {"pca": pca}:
        with pytest.raises(SfhdaskError, match="other time steps"):
            sfhdask.fit_quality(histories.isel(time=slice(40)), **fits)
    with pytest.raises(SfhdaskError, match="describes halo_mass"):
        sfhdask.fit_quality(histories, pca=sfhdask.fit_pca(histories, quantity="halo_mass"))
    with pytest.raises(SfhdaskError, match="different numbers of galaxies"):
        sfhdask.fit_quality(histories.isel(galaxy=slice(50)), lognormal)
    with pytest.raises(MissingVariableError, match="sfr_full"):
        sfhdask.fit_quality(histories.drop_vars("sfr_full"), lognormal)
    with pytest.raises(TooFewGalaxiesError):
        sfhdask.fit_quality(histories, lognormal, pca, sample=mock.sample & False)


def test_full_against_main_matches_numpy(real):
    histories = real.histories
    result = full_vs_main(histories.chunk(galaxy=500), **{real.history: real.lognormal})
    full, main = (sfhdask.fit_lognormal(histories, history=kind) for kind in ("full", "main"))
    masses = [histories[name].values @ histories["dt"].values for name in ("sfr_full", "sfr_main")]
    rows = np.flatnonzero(masses[1] > 0)
    log_ratio = np.log10(masses[0][rows] / masses[1][rows])
    assert (result["n_galaxies"], result["n_left_out"]) == (1443, 5)
    assert result["mean_log_ratio"] == pytest.approx(log_ratio.mean(), abs=1e-6)
    assert_histogram(result["ratio_counts"], log_ratio + 1e-9)
    assert_histogram(result["halo_mass_ratio_counts"].sum("log_halo_mass"), log_ratio + 1e-9)
    peaked = (full["t_peak"] < 30) & (main["t_peak"] < 30)
    peaked &= (full["t_peak"] > 0.1) & (main["t_peak"] > 0.1)
    assert result["n_shifts"] == peaked.sum()
    for name in "t_peak", "sigma_t":
        shift, found = (full[name] - main[name]).values[peaked], result.sel(parameter=name)
        assert found["mean_shift"] == pytest.approx(shift.mean(dtype=float))
        assert found["median_shift"] == pytest.approx(np.median(shift), abs=0.02)
        assert found["shift_scatter"] == pytest.approx(shift.std(dtype=float))
        assert_histogram(found["shift_counts"], shift)
    with pytest.raises(SfhdaskError, match="mix full and main"):
        full_vs_main(histories, full=main, main=full)
