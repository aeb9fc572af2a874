import numpy as np
import pytest
import xarray as xr
from sklearn.ensemble import ExtraTreesRegressor, RandomForestRegressor

import sfhdask
from sfhdask.errors import MissingVariableError, SfhdaskError, TooFewGalaxiesError
from sfhdask.histories.learning import predict_galaxies, rebuild_fits


def learn(data, histories=None, **options):
    options = {"n_trees": 5, "sample": data.sample, "inputs": ["halo_history"]} | options
    return sfhdask.learn(histories or data.histories, data.lognormal, data.pca, **options)


def peaks_in_range(fits):
    return fits["is_usable"].values


def held_out(data, learned, sample=None):
    mask = (data.sample if sample is None else sample) & (data.lognormal["formed_mass"] > 0)
    mask[learned["training_rows"].values] = False
    return mask


@pytest.fixture(scope="module")
def learned(mock):
    return learn(mock, inputs=None, max_scored=20_000)


def test_seven_input_sets_and_eight_targets(mock, learned):
    assert learned["correlation"].shape == (7, 8)
    assert learned["n_sample"] == mock.sample.sum()
    drawn = mock.lognormal.isel(galaxy=learned["training_rows"].values)
    assert drawn.sizes["galaxy"] == mock.sample.sum() // 10
    assert learned["n_training"] == np.sum((drawn["D"] < 0.06) & peaks_in_range(drawn))
    np.testing.assert_allclose(learned["importance"].sum("time"), 1)
    correlation = learned["correlation"].sel(target="stellar_mass")
    assert correlation.sel(inputs="stellar_mass") > 0.9
    assert correlation.sel(inputs="halo_history") > max(0.7, correlation.sel(inputs="halo_pca"))


def test_scores_are_those_of_the_galaxies_outside_the_training_draw(mock, learned):
    rows = held_out(mock, learned).values
    predicted = predict_galaxies(mock.histories, learned)
    scores = learned.sel(inputs="halo_history")

    true, found = mock.pca["coefficients"].values[rows, 0], predicted["a0"].values[rows]
    a0 = scores.sel(target="a0")
    assert a0["n_scored"] == a0["scatter_counts"].sum() == rows.sum()
    assert a0["correlation"] == pytest.approx(np.corrcoef(true, found)[0, 1], abs=1e-6)
    assert a0["median_error"] == pytest.approx(np.median(abs(found - true)), rel=1e-5)

    rows = rows & peaks_in_range(mock.lognormal)
    true, found = mock.lognormal["t_peak"].values[rows], predicted["t_peak"].values[rows]
    wanted = {
        "n_scored": rows.sum(),
        "correlation": np.corrcoef(np.log([true, found]))[0, 1],
        "linear_correlation": np.corrcoef(true, found)[0, 1],
        "median_relative_error": np.median(abs(found / true - 1)),
        "median_t_peak_error": np.median(abs(found - true)),
    }
    for name, value in wanted.items():
        assert scores.sel(target="t_peak")[name] == pytest.approx(value, rel=1e-5)


def test_a_shuffled_target_scores_near_zero(mock):
    """Trees with single-galaxy leaves recall their training half, so a leak would score highly."""
    order = np.random.default_rng(0).permutation(20_000)
    fits = [fit.isel(galaxy=order) for fit in (mock.lognormal, mock.pca)]
    options = {"training_share": 0.5, "max_D": 1, "min_leaf": 1, "n_trees": 2}
    for score_sample in None, mock.sample:
        result = sfhdask.learn(
            mock.histories,
            *fits,
            sample=mock.sample,
            score_sample=score_sample,
            inputs=["halo_mass"],
            **options,
        )
        assert abs(result["correlation"].drop_sel(target="stellar_mass")).max() < 0.08


@pytest.mark.parametrize(
    ("method", "kind"),
    [("extra_trees", ExtraTreesRegressor), ("random_forest", RandomForestRegressor)],
)
def test_scores_agree_with_plain_scikit_learn(mock, method, kind):
    result = learn(mock, inputs=["sfr+stellar_mass"], method=method, n_trees=20)
    rows = result["training_rows"].values
    rows = rows[(mock.lognormal["D"].values[rows] < 0.06) & peaks_in_range(mock.lognormal)[rows]]
    table = np.log10([mock.histories["sfr"].clip(1e-7), mock.histories["stellar_mass"].clip(1)]).T
    a0, unseen = mock.pca["coefficients"].values[:, 0], held_out(mock, result).values
    model = kind(20, min_samples_leaf=5, random_state=1).fit(table[rows], a0[rows])
    wanted = np.corrcoef(model.predict(table[unseen]), a0[unseen])[0, 1]
    assert result["correlation"].sel(target="a0").item() == pytest.approx(wanted, abs=0.02)


def test_forests_and_importances_agree_with_scikit_learns(mock):
    """They draw other thresholds, so they are to be as close as two seeds of scikit-learn are."""
    learned = learn(mock, n_trees=100)
    rows = learned["training_rows"].values
    fits = mock.lognormal.isel(galaxy=rows)
    rows = rows[((fits["D"] < 0.06) & peaks_in_range(fits)).values]
    table = np.log10(mock.histories["halo_mass_history"].values.clip(1e5))
    a0 = mock.pca["coefficients"].values[rows, 0]
    first, second = (
        ExtraTreesRegressor(100, min_samples_leaf=5, random_state=seed).fit(table[rows], a0)
        for seed in (0, 1)
    )
    wanted, found = first.predict(table), predict_galaxies(mock.histories, learned, targets=["a0"])
    assert np.std(found["a0"].values - wanted) < 1.3 * np.std(second.predict(table) - wanted)
    importance = learned["importance"].sel(target="a0")
    np.testing.assert_allclose(importance.cumsum(), first.feature_importances_.cumsum(), atol=0.06)


def test_rebuilt_histories_are_scored_by_fit_quality(mock, learned):
    fits = rebuild_fits(predict_galaxies(mock.histories.chunk(galaxy=8000), learned))
    again = sfhdask.fit_quality(mock.histories, **fits, sample=held_out(mock, learned))
    for name in "n_galaxies", "mean_residual", "poor_share", "n_quiescent_fit", "error_correlation":
        np.testing.assert_allclose(learned[name], again[name], rtol=1e-3, atol=1e-5)
    direct = sfhdask.fit_quality(mock.histories, mock.lognormal, mock.pca, sample=mock.sample)
    assert (learned["median_D"] > direct["median_D"]).all()


def test_true_parameters_rebuild_the_direct_fits(mock):
    rows = peaks_in_range(mock.lognormal)
    fits = mock.lognormal.isel(galaxy=rows)
    parameters = fits[["t_peak", "sigma_t", "sfr_peak"]].assign_coords(time=mock.histories["time"])
    rebuilt = rebuild_fits(parameters)["lognormal"]
    for name in "A", "T0", "tau":
        np.testing.assert_allclose(rebuilt[name], fits[name], rtol=2e-3, atol=1e-4)


def test_mass_function_and_stellar_halo_relation(mock, learned):
    rows = held_out(mock, learned).values
    log_mass = np.log10(predict_galaxies(mock.histories, learned)["stellar_mass"].values[rows])
    found = learned.sel(origin="predicted")
    assert found["mass_counts"].sel(log_mass=slice(10, None)).sum() == np.sum(log_mass >= 10)
    density = mock.sample.sum() / mock.histories.attrs["volume"]
    np.testing.assert_allclose(learned["mass_function"].sum("log_mass") * 0.2, density)
    in_bin = abs(np.log10(mock.histories["halo_mass"].values[rows].clip(1)) - 11.7) < 0.1
    relation = found["stellar_halo_relation"].sel(log_halo_mass=11.7, method="nearest")
    np.testing.assert_allclose(relation, np.percentile(log_mass[in_bin], [16, 50, 84]), atol=1e-4)


def test_scoring_on_another_sample(mock):
    others = (mock.histories["stellar_mass"] > 3e9) & mock.histories["is_central"]
    result = learn(mock, score_sample=others)
    assert result["n_scored"].sel(target="a0") == held_out(mock, result, others).sum()


def test_draws_are_bounded_seeded_and_independent_of_chunks(mock):
    options = {"max_training": 200, "max_scored": 300, "inputs": ["halo_pca"], "n_trees": 2}
    first = learn(mock, **options)
    assert (first.sizes["drawn"], first["n_galaxies"]) == (200, 300)
    xr.testing.assert_identical(first, learn(mock, mock.histories.chunk(galaxy=3001), **options))
    assert not first["training_rows"].equals(learn(mock, seed=1, **options)["training_rows"])


@pytest.mark.parametrize("inputs", ["halo_pca", "halo_history", "sfr+stellar_mass"])
def test_prediction_of_another_catalogue_is_lazy_and_marks_bad_galaxies(mock, inputs, no_compute):
    result = learn(mock, inputs=inputs, n_trees=2)
    other = sfhdask.mock_catalog(500, seed=9, only="histories")["histories"].to_dataset().compute()
    other["halo_mass_history"][3, 7] = other["sfr"][3] = np.nan
    chunked = other.chunk(galaxy=123).assign_coords(dt=other["dt"])
    with no_compute():
        lazy = predict_galaxies(chunked, result, targets=["t_peak"])
    assert lazy["t_peak"].chunks and "a0" not in lazy
    xr.testing.assert_identical(lazy["t_peak"], predict_galaxies(other, result)["t_peak"])
    assert np.flatnonzero(lazy["t_peak"].isnull()).tolist() == [3]
    assert np.flatnonzero(lazy["status"] == 2).tolist() == [3]


def test_galaxies_unlike_those_trained_on_are_marked(mock, learned):
    rows = learned["training_rows"].values
    fits = mock.lognormal.isel(galaxy=rows)
    final = mock.histories["halo_mass_history"].values[:, -1]
    seen = final[rows[(fits["D"] < 0.06) & peaks_in_range(fits)]]
    is_beyond = (final < seen.min()) | (final > seen.max())
    status = predict_galaxies(mock.histories, learned, targets=["a0"])["status"]
    assert is_beyond.any()
    np.testing.assert_array_equal(status, is_beyond)


def test_real_trees_are_learned_from_a_larger_share(real):
    result = learn(real, training_share=0.5, inputs=["halo_mass", "halo_history"], n_trees=10)
    assert result["n_galaxies"] == 190
    assert result["correlation"].sel(inputs="halo_history", target="stellar_mass") > 0.8


def test_missing_variables_and_mistakes_are_named(mock, learned):
    bare = mock.histories[["sfr_full", "sfr"]]
    result = sfhdask.learn(bare, n_trees=2)
    assert result["inputs"].values.tolist() == ["sfr"]
    assert result.sizes["target"] == 7 and "stellar_mass" not in result["target"]
    assert result.attrs["lacks"] == ["halo_mass", "halo_mass_history", "stellar_mass"]
    with pytest.raises(MissingVariableError, match="halo_mass_history"):
        learn(mock, bare)
    with pytest.raises(SfhdaskError, match="Did you mean 'halo_history'"):
        learn(mock, inputs=["halo_histories"])
    with pytest.raises(SfhdaskError, match="Did you mean 'n_trees'"):
        learn(mock, ntrees=3)
    with pytest.raises(SfhdaskError, match="less than 1"):
        learn(mock, training_share=1)
    with pytest.raises(TooFewGalaxiesError, match="50 galaxies to train on"):
        learn(mock, sample=mock.sample & (mock.sample.cumsum() < 400))
    with pytest.raises(TooFewGalaxiesError):
        learn(mock, sample=mock.sample & False)
    with pytest.raises(SfhdaskError, match="other time steps"):
        predict_galaxies(mock.histories.isel(time=slice(1, None)), learned)
    with pytest.raises(SfhdaskError, match="Did you mean 't_peak'"):
        predict_galaxies(mock.histories, learned, targets=["tpeak"])
