"""The fit within one bin, against scikit-learn and SciPy."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax
from scipy.stats import multivariate_normal
from sklearn.decomposition import PCA
from sklearn.mixture import GaussianMixture

from sfhdask.distribution.mixtures import MixtureStatus, em
from tests.distribution.mixtures.samples import (
    NAMES,
    clusters,
    galaxies,
    log_density,
    only_bin,
    skewed,
    start_on,
)


@given(st.integers(1, 5000), st.integers(1, 7), st.integers(0, 1000))
def test_sufficient_statistics_match_the_formulas(n_rows, count, seed):
    random = np.random.default_rng(seed)
    rows = em.lanes(6, n_rows)
    rows[:, :n_rows] = np.vstack([random.random(n_rows), random.normal(size=(5, n_rows))])
    weight, points = rows[0].astype(float), rows[1:].T.astype(float)
    weights, means = random.dirichlet(np.ones(count)), random.normal(size=(count, 5))
    factors = np.eye(5) + np.tril(random.normal(0, 0.2, (count, 5, 5)), -1)
    covariances = factors @ factors.swapaxes(1, 2)

    (sums,), (likelihood,) = em.statistics(em.pack(weights, means, covariances)[None], rows)

    logs = [
        multivariate_normal(*pair).logpdf(points) for pair in zip(means, covariances, strict=True)
    ]
    logs = np.log(weights)[:, None] + logs
    assert likelihood == pytest.approx(weight @ np.logaddexp.reduce(logs), rel=1e-5)
    for k, shares in enumerate(softmax(logs, axis=0)):
        z = np.vstack([np.ones(len(points)), np.linalg.solve(factors[k], (points - means[k]).T)])
        expected = np.tril(z * shares * weight @ z.T)
        np.testing.assert_allclose(sums[k], expected, rtol=1e-4, atol=1e-5 * weight.sum())


@pytest.mark.filterwarnings("ignore:Best performing initialization")
@pytest.mark.parametrize("steps", [1, 5, 40])
def test_plain_em_follows_scikit_learn_from_the_same_start(steps):
    logs = skewed(5000)
    start = start_on(logs)
    fit = only_bin(galaxies(logs), start=start, max_iterations=steps, tolerance=0, accelerate=False)
    peer = GaussianMixture(
        3,
        tol=0,
        max_iter=steps,
        init_params="random_from_data",
        weights_init=start["weights"],
        means_init=start["means"],
        precisions_init=np.linalg.inv(start["covariances"]),
    ).fit(logs)
    order = np.argsort(-peer.weights_)
    for name in "weights", "means", "covariances":
        np.testing.assert_allclose(fit[name], getattr(peer, f"{name}_")[order], rtol=0, atol=1e-5)
    assert fit["log_likelihood"] == pytest.approx(peer.score(logs) * 5000, abs=0.05)
    assert fit["bic"] == pytest.approx(peer.bic(logs), abs=0.1)
    assert fit["iterations"] == steps
    assert fit["status"] == MixtureStatus.NOT_CONVERGED and not fit["converged"]


@pytest.mark.parametrize("n_rows", [400, 3000, 35_000])
def test_defaults_do_as_well_as_converged_scikit_learn(n_rows):
    logs = skewed(n_rows, seed=n_rows)
    fit = only_bin(galaxies(logs), n_components=3)
    peer = GaussianMixture(3, tol=1e-5, n_init=3, max_iter=1000, random_state=0).fit(logs)
    ours = log_density(fit, logs)
    assert ours.mean() > peer.score(logs) - 0.002
    assert fit["log_likelihood"] == pytest.approx(ours.sum(), abs=1e-5 * n_rows)
    assert fit["status"] == MixtureStatus.CONVERGED and fit["converged"]


def test_acceleration_never_lowers_the_likelihood_and_saves_steps():
    logs = skewed(3000)
    dataset, start = galaxies(logs), start_on(logs)
    climb = [only_bin(dataset, start=start, max_iterations=n)["log_likelihood"] for n in range(14)]
    assert (np.diff(climb) > 0).all()
    fast, plain = (only_bin(dataset, start=start, accelerate=a, tolerance=1e-6) for a in (1, 0))
    assert fast["iterations"] < plain["iterations"]
    assert fast["log_likelihood"] > plain["log_likelihood"] - 0.01


def test_overlapping_components_are_recovered():
    random = np.random.default_rng(1)
    logs = np.append(random.normal(9, 0.2, 50_000), random.normal(9.4, 0.2, 150_000))[:, None]
    fit = only_bin(galaxies(logs), n_components=2)
    np.testing.assert_allclose(fit["weights"], [0.75, 0.25], atol=0.015)
    np.testing.assert_allclose(fit["means"][:, 0], [9.4, 9], atol=0.015)


@pytest.mark.parametrize(("n_rows", "count"), [(300, 1), (3000, 2), (40_000, 1), (40_000, 4)])
def test_bic_finds_the_number_of_components(n_rows, count):
    fit = only_bin(galaxies(clusters(n_rows, count)))
    assert fit["n_components"] == count == fit["bic_curve"].idxmin("candidate")
    assert fit["bic"] == fit["bic_curve"].min()
    assert (fit["weights"][count:] == 0).all() and fit["weights"].sum() == pytest.approx(1)
    assert (np.linalg.eigvalsh(fit["covariances"]) > 0).all()


def test_a_weight_of_two_is_a_duplicated_row():
    logs = skewed(3000)
    weight = np.random.default_rng(0).integers(1, 3, 3000)
    options = {"start": start_on(logs), "max_iterations": 30, "accelerate": False}
    weighted = only_bin(galaxies(logs, weight=weight), **options)
    repeated = only_bin(galaxies(logs.repeat(weight, axis=0)), **options)
    for name in "weights", "means", "covariances", "n_galaxies", "fitted_sum", "fitted_covariance":
        np.testing.assert_allclose(weighted[name], repeated[name], rtol=1e-5, atol=1e-6)

    n_effective = weight.sum() ** 2 / (weight**2).sum()
    likelihood = n_effective * np.average(log_density(weighted, logs), weights=weight)
    assert weighted["n_effective"] == pytest.approx(n_effective)
    assert weighted["bic"] == pytest.approx(62 * np.log(n_effective) - 2 * likelihood, abs=0.1)


@pytest.mark.parametrize("scale", [1e-25, 1e25])
def test_the_scale_of_the_weights_does_not_matter(scale):
    logs = clusters(500, 2)
    usual, scaled = (only_bin(galaxies(logs, weight=w)) for w in (1.0, scale))
    for name in "means", "bic", "n_effective":
        np.testing.assert_allclose(scaled[name], usual[name], rtol=1e-5, atol=1e-6)


def test_a_narrow_spread_about_a_large_mean_in_float32():
    logs = np.random.default_rng(0).normal(12, 0.001, (20_000, 5))
    fit = only_bin(galaxies(logs).astype("float32"), n_components=1)
    np.testing.assert_allclose(fit["covariances"][0], np.cov(logs.T), atol=3e-9)
    np.testing.assert_allclose(fit["means"][0], logs.mean(axis=0), rtol=0, atol=1e-6)


def test_constant_and_repeated_properties_still_give_a_usable_model():
    logs = clusters(1000, 2)
    logs[:, 2], logs[:, 3] = 0.5, logs[:, 0] - 11
    fit = only_bin(galaxies(logs))
    assert fit["n_components"] == 2 and fit["status"] == MixtureStatus.CONVERGED
    np.testing.assert_allclose(fit["means"][:, 2], 0.5)
    assert (np.linalg.eigvalsh(fit["covariances"]) > 0).all()


def test_identical_rows_give_one_narrow_component():
    fit = only_bin(galaxies(skewed(1).repeat(300, axis=0)))
    assert fit["n_components"] == 1
    np.testing.assert_allclose(fit["covariances"][0], 1e-6 * np.eye(5), atol=1e-12)


def test_outliers_get_a_component_and_do_not_widen_the_rest():
    logs = clusters(400, 1)
    logs[:3] -= 8
    fit = only_bin(galaxies(logs), n_components=2)
    np.testing.assert_allclose(fit["covariances"][0], np.cov(logs[3:].T, ddof=0), atol=1e-5)


def test_linear_properties_keep_their_sign_and_scale():
    logs = clusters(2000, 2)
    spin = np.random.default_rng(0).normal(-3e10, 1e10, 2000)
    fit = only_bin(galaxies(logs, spin=spin), properties=[*NAMES[:4], "spin"], linear=["spin"])
    assert fit["is_logged"].values.tolist() == [True] * 4 + [False]
    assert fit["n_rows"] == 2000 and fit["n_components"] == 2
    assert (fit["weights"] * fit["means"][:, 4]).sum() == pytest.approx(spin.mean(), rel=1e-5)


def test_values_beyond_float32_have_logarithms():
    logs = clusters(200, 1) + 40
    np.testing.assert_allclose(only_bin(galaxies(logs))["means"][0], logs.mean(axis=0), atol=1e-5)


def test_pca_of_a_bin_matches_scikit_learn():
    logs = skewed(2000)
    fit = only_bin(galaxies(logs), n_components=1)
    peer = PCA().fit((logs - logs.mean(axis=0)) / logs.std(axis=0))
    np.testing.assert_allclose(fit["pca_variance_ratio"], peer.explained_variance_ratio_, atol=1e-6)
    np.testing.assert_allclose(fit["pca_axes"], peer.components_, atol=1e-4)


def test_a_fit_in_leading_components_maps_back_with_the_dropped_variance():
    logs = skewed(4000)
    fit = only_bin(galaxies(logs), n_components=3, principal_components=2)
    weights, means = fit["weights"].values, fit["means"].values
    covariance = np.tensordot(weights, fit["covariances"].values, 1)
    covariance += np.cov(means.T, aweights=weights, ddof=0)
    np.testing.assert_allclose(weights @ means, logs.mean(axis=0), atol=1e-5)
    np.testing.assert_allclose(covariance, np.cov(logs.T, ddof=0), atol=1e-5)
    assert fit["log_likelihood"] == pytest.approx(log_density(fit, logs).sum(), abs=0.05)
    standardised = (means - logs.mean(axis=0)) / logs.std(axis=0)
    np.testing.assert_allclose(standardised @ fit["pca_axes"].values[2:].T, 0, atol=1e-4)
    assert fit["log_likelihood"] > only_bin(galaxies(logs), n_components=1)["log_likelihood"] + 100
