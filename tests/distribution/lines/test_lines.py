from dataclasses import replace

import astropy.constants as constants
import astropy.units as u
import numpy as np
import pytest
from numpy.testing import assert_allclose

from sfhdask import SfhdaskError
from sfhdask.distribution.lines.kinds import FunctionLine, PowerLawLine
from sfhdask.distribution.lines.published import LINES, find_line
from tests.distribution.conftest import COSMOLOGY

LINE = PowerLawLine(
    name="test",
    rest_frequency=500,
    intercept=lambda z: 3 - 0.1 * z,
    slopes={"sfr": lambda z: 1.3 - 0.1 * z, "h2_mass": 0.4, "stellar_mass": -0.2},
    scatter=0.2,
)


def as_function(line):
    return FunctionLine(
        name="function",
        rest_frequency=line.rest_frequency,
        scatter=line.scatter,
        function=line.median_luminosity,
        properties=line.needs,
    )


def luminosities(rows):
    log_median = 2.8 + 1.1 * rows["sfr"] + 0.4 * rows["h2_mass"] - 0.2 * rows["stellar_mass"]
    return 10 ** np.random.default_rng(2).normal(log_median, 0.2)


@pytest.mark.parametrize("line", [LINE, as_function(LINE)])
@pytest.mark.parametrize("clip", [True, False])
def test_moments_match_draws(model, draws, line, clip):
    model, rows = model.at(2), draws[clip]
    drawn = luminosities(rows)
    density = model.luminosity_density(line, clip=clip).item()
    assert density == pytest.approx(drawn.sum() * rows["weight"], rel=0.005)
    per_halo = np.bincount(rows["bin"], drawn) / np.bincount(rows["bin"])
    assert_allclose(model.luminosity_per_halo(line, clip=clip)[0], per_halo, rtol=0.008)
    factor = model.intensity(line, clip=clip).item() / density
    shot_noise = factor**2 * (drawn**2).sum() * rows["weight"]
    assert model.shot_noise(line, clip=clip).item() == pytest.approx(shot_noise, rel=0.025)
    bias = np.average(model.halo_bias().values[0, rows["bin"]], weights=drawn)
    assert model.bias(line, clip=clip).item() == pytest.approx(bias, rel=0.001)


@pytest.mark.parametrize("line", [LINE, as_function(LINE)])
def test_luminosity_function_matches_draws(model, draws, line):
    edges = np.linspace(4, 7, 13)
    counted = np.histogram(np.log10(luminosities(draws[False])), edges)[0]
    predicted = model.luminosity_function(line, edges).sel(redshift=2) / 4 / draws[False]["weight"]
    assert (abs(predicted - counted) < 5 * np.sqrt(counted) + 0.005 * counted).all()


def test_a_function_may_switch_galaxies_off(model, draws):
    line = FunctionLine(
        name="blue",
        rest_frequency=100,
        properties=["sfr", "colour"],
        function=lambda galaxies, z: galaxies["sfr"] * (galaxies["colour"] < 0),
    )
    rows, edges = draws[True], np.linspace(-3, 3, 7)
    expected = (10 ** rows["sfr"])[rows["colour"] < 0].sum() * rows["weight"]
    assert model.luminosity_density(line).sel(redshift=2) == pytest.approx(expected, rel=0.01)
    shining = model.luminosity_function(line, edges).sel(redshift=2).sum()
    assert shining == pytest.approx((rows["colour"] < 0).sum() * rows["weight"], rel=0.01)


def test_scatter_preserves_the_mean_or_the_median(model):
    plain = model.luminosity_density(replace(LINE, scatter=0))
    about_median = replace(LINE, scatter=0.3)
    about_mean = replace(about_median, scatter_preserves="mean")
    assert_allclose(model.luminosity_density(about_median) / plain, 1.27, rtol=0.001)
    assert_allclose(model.luminosity_density(about_mean), plain)


@pytest.mark.parametrize("name", LINES)
def test_intensities_against_astropy(model, name):
    redshift, frequency = np.array([0, 2]), LINES[name].rest_frequency * u.GHz
    density = model.luminosity_density(name).values * u.Lsun / u.Mpc**3
    hubble = COSMOLOGY.to_astropy().H(redshift)
    intensity = (constants.c * density / (4 * np.pi * u.sr * frequency * hubble)).to(u.Jy / u.sr)
    temperature = intensity.to(u.uK, u.brightness_temperature(frequency / (1 + redshift)))
    assert_allclose(model.intensity(name), intensity.value)
    assert_allclose(model.brightness_temperature(name), temperature.value)
    in_kelvin = model.shot_noise(name, units="uK") / model.shot_noise(name)
    assert_allclose(in_kelvin, (temperature / intensity).value ** 2)


def test_built_in_relations_as_published():
    galaxy = {"sfr": np.array(10.0), "h2_mass": np.array(4.35e9)}
    median = {name: line.median_luminosity(galaxy, 5.0) for name, line in LINES.items()}
    assert -6.99 + 1.01 * np.log10(median["CII"]) == pytest.approx(1)
    assert np.log10(median["CII_high_z"]) == pytest.approx(1.05 + 6.75)
    assert 5.37e-42 * (median["Halpha"] * u.Lsun).cgs.value == pytest.approx(10, rel=1e-3)
    mean_prime = median["CO10"] * LINES["CO10"].scatter_moment(1) / 4.9e-5
    assert 1.37 * np.log10(mean_prime) - 1.74 == pytest.approx(11, abs=0.003)
    assert median["CO10_h2"] / 4.9e-5 == pytest.approx(1e9, rel=0.005)


def test_luminosities_of_labelled_galaxies(model):
    galaxies = model.populate([2e11], redshift=2)
    luminosity = LINE.median_luminosity(galaxies, galaxies["redshift"])
    assert luminosity.attrs["units"] == "Lsun" and galaxies["sfr"].attrs["units"] == "Msun/yr"


def test_results_state_the_conventions(model):
    attrs = model.intensity("CO(1-0)").attrs
    assert (attrs["imf"], attrs["scatter_preserves"]) == ("Chabrier", "mean")
    assert (attrs["selection"], attrs["share_of"]) == ("centrals", "sfr")
    assert find_line("[C II]") is LINES["CII"] and find_line("H-alpha") is LINES["Halpha"]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: "CIII", "Did you mean 'CII'"),
        (lambda: replace(LINE, slopes={"radius": 1}), "no property 'radius'"),
        (lambda: replace(LINE, slopes={"colour": 1}), "without a logarithm"),
        (lambda: replace(LINE, units="W"), "units = 'W'"),
        (lambda: replace(LINE, rest_frequency=1.9e12), "GHz"),
        (lambda: replace(LINE, scatter=-1), "scatter = -1"),
        (lambda: replace(as_function(LINE), function=lambda g, z: np.log10(g["sfr"])), "L itself"),
        (lambda: replace(as_function(LINE), function=lambda g, z: 1.0), "for each galaxy"),
    ],
)
def test_bad_lines(model, make, message):
    with pytest.raises(SfhdaskError, match=message):
        model.intensity(make())
