import math

import numpy as np
import pytest
import xarray as xr
from scipy import special
from scipy.integrate import quad
from scipy.optimize import curve_fit

import sfhdask
from sfhdask import FitStatus, HistoryModel, SfhdaskError, best_model, fit_lognormal, fit_model
from sfhdask.histories.builtin_models import DOUBLE_POWER_LAW
from sfhdask.histories.model_choice import BUILT_IN
from tests.histories.fits.reference import bursty, dataset, shares

TIME = np.linspace(0.5, 13.8, 48)


def delayed(t, t0, tau):
    return np.maximum(t - t0, 0) / tau * np.exp(-np.maximum(t - t0, 0) / tau)


def double_power_law(t, tau, alpha, beta):
    return 1 / ((t / tau) ** alpha + (t / tau) ** -beta)


def integrated(sfr, parameters, time=TIME):
    """Mean rates over the steps, by adaptive quadrature."""
    edges = np.append(0, time)
    masses = [quad(sfr, a, b, args=tuple(parameters))[0] for a, b in zip(edges, time, strict=False)]
    return np.array(masses) / np.diff(edges)


def assert_recovered(model, sfr, truth):
    fit = fit_model(dataset([4 * integrated(sfr, truth.values())], TIME), model).isel(galaxy=0)
    assert fit.status == FitStatus.CONVERGED
    np.testing.assert_allclose([fit[name] for name in truth], list(truth.values()), rtol=3e-3)
    time = np.linspace(1e-3, 60, 200_000)
    rate = 4 * sfr(time, *truth.values())
    above_half = time[rate > rate.max() / 2]
    np.testing.assert_allclose(
        [fit.A, fit.t_peak, fit.sfr_peak, fit.t_half, fit.sigma_t],
        [4e9, time[rate.argmax()], rate.max(), above_half[-1], np.ptp(above_half)],
        rtol=3e-3,
    )


def test_built_in_models_are_recovered():
    assert_recovered("delayed_exponential", delayed, {"t0": 1.3, "tau": 2.2})
    assert_recovered("double_power_law", double_power_law, {"tau": 4, "alpha": 2.5, "beta": 1.5})


@pytest.mark.parametrize(
    "sfr",
    [
        lambda t, a, b: t**a * np.exp(-t / b),
        lambda t, a, b: np.exp(-np.square(t - b) / (2 * a**2)),
        lambda t, a, b: (1 + np.tanh((t - a) / 0.7)) / np.cosh(t / b),
        lambda t, a, b: special.erfc((t - b) / a) * np.sqrt(t),
        lambda t, a, b: special.expit(a * (b - t)) * np.log1p(t * a),
        lambda t, a, b: np.where(t < b, t / b, np.exp((b - t) / a)),
        lambda t, a, b: np.clip(1 - abs(t - b) / (2 * a), 0, None) ** 2,
    ],
)
def test_a_plain_function_is_a_model(sfr):
    model = HistoryModel("mine", sfr, bounds={"a": (0.2, 8), "b": (0.5, 12)})
    assert_recovered(model, sfr, {"a": 1.7, "b": 4.1})


def test_the_lognormal_as_a_users_model_matches_the_compiled_one():
    def formed(t, T0, tau):
        return special.ndtr((np.log(t) - T0) / tau)

    def sfr(t, T0, tau):
        return np.exp(-(((np.log(t) - T0) / tau) ** 2) / 2) / (t * tau * np.sqrt(2 * np.pi))

    histories = dataset(bursty(200, TIME, seed=2), TIME)
    model = HistoryModel("mine", sfr, {"T0": (-3, 6), "tau": (0.01, 10)}, formed)
    mine, compiled = fit_model(histories.chunk(galaxy=64), model), fit_lognormal(histories)
    inside = (compiled.status == FitStatus.CONVERGED) & (compiled.T0 < 5) & (compiled.tau > 0.1)
    for name in "d2", "A", "t_peak", "sigma_t", "sfr_peak":
        assert np.quantile(abs(mine[name] / compiled[name] - 1)[inside], 0.95) < 0.005


@pytest.mark.parametrize("time", [TIME, np.array([2.1, 5.8, 8.4, 11.1, 12.4, 13.8])])
@pytest.mark.parametrize("slopes", [(0.1, 0.1), (2, 1), (50, 3), (1, 50), (50, 50)])
def test_quadrature_error_is_small_up_to_the_bounds(time, slopes):
    model = BUILT_IN["double_power_law"]
    for tau in 0.7, 3.3, 9.0:
        values = dict(zip(["A", *model.parameters], [1, tau, *slopes], strict=True))
        fits = xr.Dataset({name: ("galaxy", [value]) for name, value in values.items()})
        edges = np.geomspace(1e-4, 13.8, 200_001)
        middles = np.sqrt(edges[1:] * edges[:-1])
        formed = np.cumsum(double_power_law(middles, tau, *slopes) * np.diff(edges))
        wanted = np.interp(time, edges[1:], formed)
        shape = model.formed_mass(fits, time)[0]
        np.testing.assert_allclose(shape / shape[-1], wanted / wanted[-1], atol=2e-3)


@pytest.mark.parametrize(
    ("name", "start"), [("delayed_exponential", [1, 3]), ("double_power_law", [5, 2, 2])]
)
def test_real_fits_match_or_beat_curve_fit(name, start, real_trees):
    histories = sfhdask.open_catalog(real_trees)["histories"].to_dataset()[["sfr_full"]].compute()
    histories = histories.isel(galaxy=histories.sfr_full.any("time")).isel(
        galaxy=slice(0, None, 12)
    )
    model, time, share = BUILT_IN[name], histories.time.to_numpy(), shares(histories)
    fits = fit_model(histories, name)
    curves = model.formed_mass(fits, time) / fits.formed_mass.to_numpy()[:, None]
    np.testing.assert_allclose(fits.d2, ((curves - share) ** 2).sum(axis=1), rtol=1e-3, atol=1e-8)

    fine = np.linspace(0, time[-1], 3001)

    def curve(time, amplitude, *parameters):
        formed = np.append(0, np.cumsum(model.sfr(fine[1:] - fine[1] / 2, *parameters)))
        return amplitude * np.interp(time, fine, formed) / max(formed[-1], 1e-300)

    bounds = np.array([(0, 9), *model.bounds(time[-1]).values()]).T
    peer = [
        curve(time, *curve_fit(curve, time, s, [1, *start], bounds=bounds, maxfev=3000)[0])
        for s in share
    ]
    assert np.mean(fits.d2 <= 1.01 * ((peer - share) ** 2).sum(axis=1) + 1e-6) >= 0.99


def test_the_generating_model_is_chosen():
    rates = [
        integrated(lambda t: np.exp(-(((np.log(t) - 1.4) / 0.5) ** 2) / 2) / t, []),
        integrated(delayed, [2, 1.5]),
        integrated(double_power_law, [8, 9, 1]),
        0 * TIME,
    ]
    histories = dataset(np.array(rates), TIME).chunk(galaxy=3)
    fits = [fit_model(histories, name) for name in BUILT_IN]
    assert best_model(fits).best_model.values.tolist() == [0, 1, 2, -1]
    assert all(fit.status[3] == FitStatus.NO_STAR_FORMATION for fit in fits)
    with pytest.raises(SfhdaskError, match="same history"):
        best_model([fits[0], fit_model(histories, "delayed_exponential", weighted=True)])


@pytest.mark.parametrize(
    ("sfr", "bounds", "message"),
    [
        (lambda t, a: t * a, {"b": (0, 1)}, "must name each"),
        (lambda t, a: t * a, {"a": (0, np.inf)}, "finite"),
        (lambda t, t_peak: t, {"t_peak": (0, 1)}, "rename"),
        (lambda t, a: 0 * t * a, {"a": (0, 1)}, "forms no stars"),
        (lambda t, a: t if a > 1 else 2 * t, {"a": (0, 2)}, "`if`"),
        (lambda t, a: t * math.exp(a), {"a": (0, 1)}, "cannot be traced"),
        (lambda t, a: special.jv(a, t), {"a": (0, 1)}, "jv cannot"),
    ],
)
def test_an_unusable_model_is_explained(sfr, bounds, message):
    with pytest.raises(SfhdaskError, match=message):
        fit_model(dataset([TIME], TIME), HistoryModel("mine", sfr, bounds))


def test_a_run_fits_a_model_from_the_users_file(tmp_path):
    (tmp_path / "mine.py").write_text(
        "import numpy as np, sfhdask\n"
        "FADING = sfhdask.HistoryModel('fading', lambda t, tau: np.exp(-t / tau), {'tau': (1, 50)})"
    )
    sfhdask.write_mock(tmp_path / "mock.zarr", galaxies=500, only="histories")
    options = {"models": {"models": [f"{tmp_path}/mine.py:FADING"]}}
    results = sfhdask.run(tmp_path / "mock.zarr", out=tmp_path, steps=["models"], options=options)
    histories = sfhdask.open_catalog(tmp_path / "mock.zarr")["histories"]
    chosen = results["models"]["best_model"].to_numpy()[histories["stellar_mass"] > 1e9]
    summary = results["model_summary"]
    assert summary["model"].values.tolist() == ["lognormal", "fading"]
    assert summary["n_best"].values.tolist() == [(chosen == 0).sum(), (chosen == 1).sum()]
    rows = summary["example_row"].to_numpy()
    np.testing.assert_array_equal(summary["sfr"], histories["sfr_full"][rows])
    np.testing.assert_allclose(summary["fit_D"][1], results["models"]["fading_D"][rows], rtol=1e-3)


@pytest.mark.parametrize(
    "rate",
    [
        lambda t, tau: np.add.accumulate(t / tau),
        lambda t, tau: np.multiply.outer(t, tau),
        lambda t, tau: np.exp(-t / tau, where=t > 2),
    ],
)
def test_ufunc_methods_and_keywords_are_refused(rate):
    model = sfhdask.HistoryModel("odd", rate, bounds={"tau": (1, 5)})
    with pytest.raises(sfhdask.SfhdaskError, match="cannot be traced"):
        sfhdask.fit_model(sfhdask.mock_catalog(16), model)


def test_the_compiled_double_power_law_fits_as_well_as_its_traced_self(real):
    traced = HistoryModel(**vars(DOUBLE_POWER_LAW))
    models = DOUBLE_POWER_LAW, traced
    ours, theirs = (
        fit_model(real.histories, m, history=real.history).dropna("galaxy") for m in models
    )
    assert ours.sizes == theirs.sizes
    assert (ours.d2 <= 1.01 * theirs.d2 + 1e-6).mean() > 0.995
    assert abs(np.log(ours.t_peak / theirs.t_peak)).quantile(0.95) < 0.01
