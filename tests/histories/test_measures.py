import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import sfhdask
from sfhdask import Cosmology, MeasureStatus, SfhdaskError, measure_histories, sfr_power_spectrum
from tests.histories.plain_measures import plain_measures, residuals

PLANCK = Cosmology(h=0.673, omega_m=0.315)


def dataset(sfr, time, **more):
    variables = {name: (("galaxy", "time"), np.atleast_2d(v)) for name, v in more.items()}
    sfr = ("galaxy", "time"), np.atleast_2d(sfr)
    return xr.Dataset({"sfr_full": sfr, "sfr_main": sfr, **variables}, {"time": time})


def assert_plain(histories, history, cosmology, mass=None):
    time = histories["time"].to_numpy()
    dt = histories["dt"].to_numpy() if "dt" in histories else np.diff(time, prepend=0)
    hubble_time = cosmology.hubble_time(cosmology.redshift(time))
    sfr = histories[f"sfr_{history}"].to_numpy().astype(float)
    found = measure_histories(histories, history=history, cosmology=cosmology)
    for name, values in plain_measures(sfr, time, dt, hubble_time, mass).items():
        absolute = 0 if "sfr" in name or name.endswith("mass") else 1e-4
        np.testing.assert_allclose(found[name], values, rtol=1e-4, atol=absolute, err_msg=name)
    return found


def test_real_histories_match_plain_numpy(real):
    mass = real.histories["stellar_mass_history"].to_numpy() if real.history == "main" else None
    cosmology = Cosmology(**real.histories.attrs["cosmology"])
    found = assert_plain(real.histories, real.history, cosmology, mass)
    assert (found["n_rejuvenations"] > 0).any() and (found["quenching_duration"] > 0).any()
    np.testing.assert_allclose(found["formed_mass"], real.lognormal["formed_mass"], rtol=1e-6)
    if real.history == "main":
        assert found.attrs["ssfr_mass"] == "stellar_mass_history"
        t_quench = sfhdask.quenching_time(real.histories)["t_quench"]
        np.testing.assert_array_equal(found["t_quench_last"], t_quench)
    else:
        assert found.attrs["ssfr_mass"] == "formed mass less 43%"


@given(st.integers(0, 99), st.integers(1, 40), st.integers(2, 70), st.sampled_from([1, 1e-24]))
def test_any_shape_and_scale_matches_plain_numpy(seed, n_galaxies, n_steps, scale):
    random = np.random.default_rng(seed)
    time = np.cumsum(random.uniform(0.2, 1, n_steps))
    shape = n_galaxies, n_steps
    sfr = scale * random.lognormal(0, 2, shape) * (random.random(shape) < 0.7)
    assert_plain(dataset(sfr, 13 * time / time[-1]), "full", PLANCK)


def test_a_history_that_can_be_measured_by_eye():
    sfr = [10, 10, 0.9, 0, 0, 10, 10, 0, 0, 0]
    found = measure_histories(dataset(sfr, np.arange(1.0, 11)), cosmology=PLANCK).isel(galaxy=0)
    expected = {
        "t10": 0.409,
        "t50": 2.5,
        "t90": 6.591,
        "mass_weighted_age": 10 - (20 + 0.9 * 2.5 + 120) / 40.9,
        "sfr_1gyr": 0,
        "t_quench_first": 2,
        "t_quench_last": 7,
        "quenching_duration": 0,
        "n_rejuvenations": 1,
        "rejuvenated_mass": 2e10,
        "is_quiescent": 1,
    }
    assert {name: float(found[name]) for name in expected} == pytest.approx(expected, rel=1e-5)
    assert np.isnan(found["sfr_100myr"]) and np.isnan(found["burstiness"])


def test_a_share_that_is_just_reached_before_a_pause_is_dated_there():
    sfr = np.outer(np.geomspace(0.1, 10, 50), [1, 1, 1, 0, 0, 1, 1, 1])
    found = measure_histories(dataset(sfr, 0.3 * np.arange(1, 9)))
    np.testing.assert_allclose(found["t50"], 0.9, rtol=1e-5)


def test_bad_histories_get_a_status_and_leave_their_neighbours_alone():
    sfr, mass = np.ones((7, 20)), np.full((7, 20), 1e9)
    sfr[1], sfr[2:5, 3], mass[5, 2] = 0, [np.nan, np.inf, -1], np.nan
    histories = dataset(sfr, np.linspace(0.5, 10, 20), stellar_mass_history=mass)
    found = measure_histories(histories, history="main", cosmology=PLANCK)
    assert [MeasureStatus(code).name for code in found["status"].values] == [
        "MEASURED",
        "NO_STAR_FORMATION",
        *["INVALID_INPUT"] * 3,
        "INVALID_STELLAR_MASS",
        "MEASURED",
    ]
    floats = [name for name in found if found[name].dtype.kind == "f"]
    assert found[floats].isel(galaxy=[2, 3, 4]).to_dataarray().isnull().all()
    assert found["sfr_1gyr"][1] == 0 and np.isnan(found["t50"][1])
    assert found["t50"][5] == 5 and np.isnan(found["ssfr"][5])
    xr.testing.assert_equal(found.isel(galaxy=0), found.isel(galaxy=6))


def test_without_a_cosmology_quenching_is_absent():
    found = measure_histories(dataset(np.ones(5), np.arange(1.0, 6)), recycled_fraction=0.5)
    assert "is_quiescent" not in found and found["ssfr"][0] == pytest.approx(1 / 2.5e9)


def test_chunks_are_lazy_and_change_nothing(mock, no_compute):
    chunked = mock.histories.chunk(galaxy=7001).assign_coords(dt=mock.histories["dt"])
    with no_compute():
        lazy = measure_histories(chunked)
    xr.testing.assert_identical(lazy.compute(), measure_histories(mock.histories))


def fluctuating(noise):
    time = np.linspace(0.05, 12, 240)
    return dataset(np.exp(-(np.log((time - 0.025) / 5) ** 2) / 8) * 10**noise, time)


def test_white_noise_gives_its_own_scatter_and_a_flat_spectrum():
    histories = fluctuating(np.random.default_rng(0).normal(0, 0.3, (2000, 240)))
    assert float(measure_histories(histories)["burstiness"].mean()) == pytest.approx(0.3, rel=0.01)
    spectrum = sfr_power_spectrum(histories).sel(period=slice(0, 2))
    assert float(spectrum["shortest_period"]) == pytest.approx(0.1)
    pulls = (spectrum["power"] - 2 * 0.3**2 * 0.05) / spectrum["power_uncertainty"]
    assert abs(pulls).max() < 3.5 and 0.5 < pulls.std() < 1.6


def test_correlated_noise_gives_the_spectrum_of_its_process():
    noise, memory = np.random.default_rng(1).normal(0, 0.1, (2000, 240)), 0.7
    for step in range(1, 240):
        noise[:, step] += memory * noise[:, step - 1]
    spectrum = sfr_power_spectrum(fluctuating(noise)).sel(period=slice(0, 2))
    response = abs(1 - memory * np.exp(2j * np.pi * 0.05 / spectrum["period"])) ** -2
    np.testing.assert_allclose(spectrum["power"], 2 * 0.1**2 * 0.05 * response, rtol=0.1)


def test_the_spectrum_of_a_real_weighted_sample_matches_plain_numpy(real):
    weights = 1 + np.arange(len(real.sample)) % 3
    histories = real.histories.assign(weight=("galaxy", weights)).chunk(galaxy=500)
    spectrum = sfr_power_spectrum(histories, history=real.history, sample=real.sample)
    time, dt = histories["time"].to_numpy(), histories["dt"].to_numpy()
    residual, width = residuals(histories[f"sfr_{real.history}"].to_numpy(), time, dt)
    weights *= real.sample.to_numpy() & ((width > 0).sum(axis=1) >= 6)
    waves = np.exp(2j * np.pi * (time - dt / 2)[:, None] / spectrum["period"].to_numpy())
    power = 2 * weights @ abs((residual * width) @ waves) ** 2 / (weights @ width.sum(axis=1))
    np.testing.assert_allclose(spectrum["power"], power, rtol=1e-4)
    assert spectrum["n_galaxies"] == weights.sum()


def test_a_spectrum_is_withheld_for_few_steps_or_galaxies():
    with pytest.raises(SfhdaskError, match="at least 6 steps"):
        sfr_power_spectrum(dataset(np.ones((50, 4)), np.arange(1.0, 5)))
    with pytest.raises(SfhdaskError, match="the sample has 3"):
        sfr_power_spectrum(fluctuating(np.zeros((3, 240))))


def test_star_particles_set_the_noise_and_the_shortest_period():
    counts = np.random.default_rng(2).poisson(30, (1000, 240))
    time = np.linspace(0.05, 12, 240)
    spectrum = sfr_power_spectrum(dataset(counts / 30, time, particle_count_history=counts))
    np.testing.assert_allclose(spectrum["power"][:8], float(spectrum["shot_noise"]), rtol=0.15)
    sparse = dataset(counts / 30, time, particle_count_history=0 * counts + 2)
    assert 0.5 <= sfr_power_spectrum(sparse)["period"][0] < 0.65
