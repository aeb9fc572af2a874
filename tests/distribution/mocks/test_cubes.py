"""Intensity cubes, their power spectra and correlation functions, against direct sums."""

import itertools

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import sfhdask
from sfhdask.catalog.description import Description
from sfhdask.catalog.schema import POSITIONS
from sfhdask.distribution.mocks.clustering import correlation_function
from sfhdask.distribution.mocks.cube_power import cube_power_spectrum
from sfhdask.distribution.mocks.cubes import intensity_cube
from tests.distribution.conftest import COSMOLOGY

SIDE = 100.0
LINE = sfhdask.PowerLawLine(name="X", rest_frequency=1000, intercept=7, slopes={"sfr": 1})
# c Lsun / (4 pi nu H(1) Mpc^3) in Jy/sr, with H(1) = 123.25 km/s/Mpc
JY_PER_DENSITY = 299792458 * 3.828e26 / (4 * np.pi * 1e12 * 123.2477e3 * 3.0856776e22**2) / 1e-26


def galaxies_at(places, sfr=1.0, **columns):
    columns |= dict(zip(POSITIONS, places.T, strict=True)) | {"sfr": sfr + 0 * places[:, 0]}
    attrs = Description(is_mock=True, cosmology=COSMOLOGY, box_size=SIDE).to_attrs()
    return xr.Dataset(
        {k: ("galaxy", v) for k, v in columns.items()} | {"redshift": 1.0}, attrs=attrs
    )


@pytest.fixture(scope="module")
def scattered():
    random = np.random.default_rng(0)
    return galaxies_at(
        random.uniform(0, SIDE, (4000, 3)),
        random.lognormal(size=4000),
        velocity_y=random.normal(0, 500, 4000),
        weight=random.uniform(1, 2, 4000),
    )


@pytest.mark.parametrize("chunk", [4000, 150])
@pytest.mark.parametrize("redshift_space", [False, True])
def test_a_cube_is_a_histogram_of_the_light(scattered, chunk, redshift_space):
    cube = intensity_cube(
        scattered.chunk(chunk),
        LINE,
        cells=10,
        assignment="nearest",
        redshift_space=redshift_space,
        line_of_sight="y",
    )
    places = np.column_stack([scattered[name] for name in POSITIONS])
    places[:, 1] += redshift_space * scattered["velocity_y"].values * 2 / 123.2477
    light = 1e7 * (scattered["sfr"] * scattered["weight"]).values
    expected = np.histogramdd(places % SIDE, 10, [(0, SIDE)] * 3, weights=light)[0]
    assert_allclose(cube, expected / 1000 * JY_PER_DENSITY, rtol=1e-5)


def test_a_cloud_is_shared_across_the_faces():
    cube = intensity_cube(galaxies_at(np.array([[2.5, 55, 99]])), LINE, cells=10)
    shares = (cube / cube.sum()).values
    assert_allclose(shares[[0, 9], 5][:, [9, 0]], np.outer([0.75, 0.25], [0.6, 0.4]), rtol=1e-5)


def test_scatter_keeps_the_mean_for_any_chunking_and_drawn_luminosities_are_used(scattered):
    noisy, steady = (intensity_cube(scattered, "CO10", cells=4, scatter=s) for s in (True, False))
    assert noisy.mean() == pytest.approx(steady.mean().item(), rel=0.05)
    assert not np.allclose(noisy, steady, rtol=0.01)
    assert_allclose(intensity_cube(scattered.chunk(900), "CO10", cells=4), noisy, rtol=1e-6)
    doubled = intensity_cube(scattered.assign(luminosity_X=2e7 * scattered["sfr"]), LINE, cells=4)
    assert_allclose(doubled, 2 * intensity_cube(scattered, LINE, cells=4), rtol=1e-6)


def test_bad_galaxies_are_counted():
    places = np.array([[1, 1, 1], [np.nan, 1, 1], [2, 2, 2], [3, 3, 3.0]])
    cube = intensity_cube(galaxies_at(places, np.array([1, 1, np.nan, 0])), LINE, cells=2)
    assert cube.attrs["n_left_out"] == 2
    assert cube.mean() == pytest.approx(10 * JY_PER_DENSITY, rel=1e-5)


@pytest.mark.parametrize("multipole", [0, 2])
def test_the_power_spectrum_equals_a_direct_fourier_sum(multipole):
    random = np.random.default_rng(1)
    places = random.uniform(0, SIDE, (30, 1, 3)) + random.normal(0, [9, 2, 2], (30, 20, 3))
    places, edges = places.reshape(-1, 3), np.array([0.05, 0.15, 0.25, 0.4])
    cube = intensity_cube(galaxies_at(places), LINE, cells=64, line_of_sight="x")
    measured = cube_power_spectrum(cube, edges=edges, multipole=multipole)

    waves = (
        2
        * np.pi
        / SIDE
        * np.array([n for n in itertools.product(range(-7, 8), repeat=3) if any(n)])
    )
    k = np.linalg.norm(waves, axis=1)
    power = abs(1e7 * JY_PER_DENSITY * np.exp(1j * waves @ places.T).sum(axis=1)) ** 2 / SIDE**3
    if multipole:
        power *= 2.5 * (3 * (waves[:, 0] / k) ** 2 - 1)
    count = np.histogram(k, edges)[0]
    assert_allclose(measured, np.histogram(k, edges, weights=power)[0] / count, rtol=0.015)
    assert_allclose(measured["k"], np.histogram(k, edges, weights=k)[0] / count)
    assert_allclose(measured["n_modes"], count / 2)


@pytest.mark.parametrize("assignment", ["cloud", "nearest"])
def test_shot_noise_is_flat_up_to_the_nyquist_wavenumber(scattered, assignment):
    power = cube_power_spectrum(intensity_cube(scattered, LINE, cells=48, assignment=assignment))
    light = 1e7 * JY_PER_DENSITY * (scattered["sfr"] * scattered["weight"]).values
    assert_allclose(power[-3:], light @ light / SIDE**3, rtol=0.05)


def test_unsuitable_input_is_refused(scattered):
    two = scattered.assign(redshift=("galaxy", np.repeat([0.0, 1.0], 2000)))
    for galaxies, message in [
        (two, "Choose one that the galaxies have: 0.000, 1.000"),
        (scattered.assign_attrs(box_size=None), "side of the periodic box"),
        (scattered.assign_attrs(volume=5e5), "fill 50%"),
        (scattered.assign_attrs(source_format="tng"), "fill an unknown part"),
        (scattered.drop_vars("position_x"), "position_x"),
    ]:
        with pytest.raises(sfhdask.SfhdaskError, match=message):
            intensity_cube(galaxies, LINE)
    with pytest.raises(sfhdask.SfhdaskError, match="cells"):
        intensity_cube(scattered, LINE, cells=5000)
    with pytest.raises(sfhdask.SfhdaskError, match="Nyquist"):
        cube_power_spectrum(np.ones((8, 8, 8)), box_size=10, edges=[1, 9])


@pytest.mark.parametrize("block", [(20, 20, 20), (6, 20, 20), (6, 8, 9)])
def test_random_points_have_no_correlation_in_any_block(block):
    places = np.random.default_rng(2).uniform(0, block, (5000, 3))
    xi, _ = correlation_function(places, np.array([0.5, 1, 3, 6]), 20, block=np.array(block))
    assert_allclose(xi, 0, atol=0.025)


def test_pairs_are_those_of_brute_force():
    random = np.random.default_rng(3)
    places, weights = random.uniform(-1, 11, (200, 3)), random.uniform(1, 2, 200)
    apart = abs(places[:, None] - places) % 10
    distance, edges = np.linalg.norm(np.minimum(apart, 10 - apart), axis=2), np.array([0.5, 2, 4])
    expected = np.histogram(distance, edges, weights=np.outer(weights, weights))[0] / 2
    assert_allclose(correlation_function(places, edges, 10, weights=weights)[1], expected)
