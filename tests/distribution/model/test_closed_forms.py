"""Each closed form against Monte Carlo draws, SciPy or scikit-learn."""

import astropy.units as u
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import integrate, stats

from sfhdask.distribution.gaussians import Gaussians, Normals
from tests.distribution.conftest import VOLUME


@given(st.integers(0, 1000), st.integers(1, 4))
def test_density_is_scipys(seed, size):
    random = np.random.default_rng(seed)
    means, factors = random.normal(10, 1, (2, 3, size)), random.normal(size=(2, 3, size, size))
    covariances = factors @ factors.mT + 0.01 * np.eye(size)
    weights, points = random.random((2, 3)), random.normal(10, 2, (7, size))
    terms = [
        weights[index] * stats.multivariate_normal(means[index], covariances[index]).pdf(points)
        for index in np.ndindex(2, 3)
    ]
    gaussians = Gaussians(means, covariances)
    apart = np.exp(gaussians.log_density(weights, points))
    merged = np.exp(gaussians.log_density(weights.reshape(1, 6), points))
    assert_allclose(apart, np.reshape(terms, (2, 3, 7)).sum(1), rtol=1e-7, atol=1e-250)
    assert_allclose(merged[0], np.sum(terms, 0), rtol=1e-7, atol=1e-250)


@given(st.floats(-2, 2), st.floats(0.02, 3), st.floats(0, 3), st.sampled_from([1, 2]))
def test_clipped_moment_is_the_integral(mean, sigma, width, power):
    low, normal = -1.0, stats.norm(mean, sigma)
    high = low + width
    inside = integrate.quad(
        lambda x: 10 ** (power * x) * normal.pdf(x), low, high, points=[np.clip(mean, low, high)]
    )[0]
    ends = 10 ** (power * low) * normal.cdf(low) + 10 ** (power * high) * normal.sf(high)
    normals = Normals(*np.array([mean, sigma, low, high]))
    assert normals.linear_moment(power, clip=True) == pytest.approx(inside + ends, rel=1e-5)


@pytest.mark.parametrize("clip", [True, False])
def test_densities_and_means(model, draws, clip):
    rows = draws[clip]
    assert model.number_density().sel(redshift=2) == pytest.approx(12_000 / VOLUME)
    for name, values in ("sfr", 10 ** rows["sfr"]), ("colour", draws[False]["colour"]):
        density = model.cosmic_density(name, part="fitted", clip=clip).sel(redshift=2)
        assert density == pytest.approx(values.sum() * rows["weight"], rel=0.004, abs=2e-5)
        means = np.bincount(rows["bin"], values) / np.bincount(rows["bin"])
        for predict in model.per_halo, model.per_galaxy:
            assert_allclose(predict(name, clip=clip).sel(redshift=2), means, 0.005, 0.003)


def test_unclipped_density_is_the_papers_formula(model, mixtures):
    sfr = mixtures.sel(property="sfr", property2="sfr")
    mean = (sfr["weights"] * 10 ** (sfr["means"] + np.log(10) * sfr["covariances"] / 2)).sum(
        "component"
    )
    formula = (mean * sfr["n_galaxies"]).sum("mass_bin") / VOLUME
    assert_allclose(model.cosmic_density("sfr", part="fitted", clip=False), formula)


def test_number_above_a_limit(model, draws):
    above = model.number_density(above={"stellar_mass": 9.5}).sel(redshift=2)
    counted = (draws[True]["stellar_mass"] >= 9.5).sum() * draws[True]["weight"]
    assert above == pytest.approx(counted, rel=0.005)


@pytest.mark.parametrize("size", [1, 2, 3])
def test_distributions(model, draws, size):
    rows, half = draws[False], 0.04
    point = dict(list({"stellar_mass": 9.2, "sfr": 0.8, "h2_mass": 9.5}.items())[:size])
    inside = np.all([abs(rows[name] - value) < half for name, value in point.items()], axis=0)
    grid = {name: value + half * np.linspace(-0.8, 0.8, 5) for name, value in point.items()}
    predicted = model.distribution(grid).sel(redshift=2).mean() * (2 * half) ** size
    assert predicted / rows["weight"] == pytest.approx(inside.sum(), abs=4 * inside.sum() ** 0.5)


def test_binned_distribution(model, draws):
    edges = np.linspace(-0.5, 1.5, 9)
    counted = np.histogram(draws[False]["sfr"], edges)[0]
    predicted = model.binned_distribution("sfr", edges).sel(redshift=2) * 0.25
    assert (abs(predicted / draws[False]["weight"] - counted) < 4 * np.sqrt(counted)).all()


def test_distributions_are_normalised(model):
    grid = {"sfr": np.linspace(-4, 4, 400)}
    assert_allclose(model.distribution(grid).integrate("log_sfr"), model.number_density())
    assert_allclose(model.distribution(grid, normalized=True).integrate("log_sfr"), 1)
    per_halo = model.distribution(grid, per_halo=True).integrate("log_sfr")
    assert_allclose(per_halo, model.galaxies_per_halo())
    conditional = model.conditional(grid, given={"stellar_mass": [8, 9, 10], "colour": 0.3})
    assert_allclose(conditional.integrate("log_sfr"), 1)


@pytest.mark.parametrize("known", [{"stellar_mass": 9.1}, {"stellar_mass": 9.1, "colour": 0.2}])
@pytest.mark.parametrize("mass_bin", [None, 1])
def test_conditionals(model, draws, known, mass_bin):
    rows, options, where = draws[False], {"given": known}, {"redshift": 1}
    near = np.all([abs(rows[name] - value) < 0.03 for name, value in known.items()], axis=0)
    if mass_bin:
        near &= rows["bin"] == mass_bin
        options["per_halo"], where["mass_bin"] = True, mass_bin
    sfr = rows["sfr"][near]
    error = 4 * sfr.std() / len(sfr) ** 0.5 + 0.002
    relation = model.scaling_relation("sfr", **options).isel(where)
    assert relation["mean"] == pytest.approx(sfr.mean(), abs=error)
    assert relation["dispersion"] == pytest.approx(sfr.std(), abs=1.5 * error)
    density = model.conditional({"sfr": np.linspace(-3, 0.5, 500)}, **options).isel(where)
    assert density.integrate("log_sfr") == pytest.approx(
        np.mean(sfr < 0.5), abs=2 / len(sfr) ** 0.5
    )


def test_relation_stays_finite_far_from_the_galaxies(model):
    relation = model.scaling_relation("sfr", given={"stellar_mass": [-20, 40]})
    assert np.isfinite(relation.to_dataarray()).all()


def test_fundamental_plane_is_least_squares(model, draws):
    rows = draws[False]
    design = np.column_stack([np.ones(len(rows["sfr"])), rows["sfr"], rows["colour"]])
    fit, residual, *_ = np.linalg.lstsq(design, rows["stellar_mass"])
    plane = model.fundamental_plane("stellar_mass", given=["sfr", "colour"]).sel(redshift=2)
    found = [plane[name] for name in ("intercept", "slope_sfr", "slope_colour", "plane_scatter")]
    assert_allclose(found, [*fit, np.sqrt(residual[0] / len(design))], atol=0.003)
    assert plane["mean"].dims == ("log_sfr", "colour")


def test_a_bin_is_a_scikit_learn_mixture(model, galaxies, mixtures):
    rows = galaxies.isel(
        galaxy=(galaxies["redshift"] == 0) & (galaxies["host_halo_mass"] < 10**11.2)
    )
    values = [np.log10(rows[name]) for name in model.properties[:3]] + [rows["colour"]]
    mixture = model.to_sklearn(redshift=0, log_mass=11.05)
    score = mixture.score_samples(np.transpose(values))
    assert score.sum() == pytest.approx(mixtures["log_likelihood"].values[0, 0], abs=0.1)
    point = {name: float(v[0]) for name, v in zip(model.properties, values, strict=True)}
    assert np.log(model.distribution(point, per_halo=True)[0, 0]) == pytest.approx(score[0])
    assert mixture.sample(5)[0].shape == (5, 4)


def test_units(model):
    volume, rate = u.Mpc**3, u.Msun / u.yr
    expected = [
        (model.cosmic_density("sfr"), rate / volume),
        (model.number_density(), volume**-1),
        (model.per_halo("sfr"), rate),
        (model.distribution("sfr", "stellar_mass"), 1 / (u.dex**2 * volume)),
        (model.distribution("sfr", "colour", per_halo=True), 1 / u.dex),
        (model.distribution("sfr")["log_sfr"], u.dex(rate)),
        (model.shot_noise("CII"), (u.Jy / u.sr) ** 2 * volume),
        (model.shot_noise("CO10", units="uK"), u.uK**2 * volume),
    ]
    for array, unit in expected:
        assert u.Unit(array.attrs["units"]) == unit
        assert array.attrs["long_name"]
