import numpy as np
import pytest
import xarray as xr
from dsps.sed.stellar_age_weights import calc_age_weights_from_sfh_table
from dsps.utils import cumulative_mstar_formed

from sfhdask import SfhdaskError, to_bagpipes, to_dsps, to_prospector
from tests.histories.fits.reference import bursty, dataset


def steps_of(real):
    """The mass in each step, and the look-back times of their edges in years, youngest first."""
    time, dt = real.histories["time"].to_numpy(), real.histories["dt"].to_numpy()
    mass = real.histories[f"sfr_{real.history}"].to_numpy() * dt * 1e9
    return mass[:, ::-1], 1e9 * (time[-1] - np.append(time[0] - dt[0], time)[::-1])


def test_bagpipes_interpolation_gives_back_each_step(real):
    mass, edges = steps_of(real)
    found = to_bagpipes(real.histories, history=real.history)
    ages, sfr = found["history"].to_numpy().transpose(2, 0, 1)
    assert (np.diff(ages) > 0).all()
    np.testing.assert_allclose(np.trapezoid(sfr, ages), mass.sum(axis=1), rtol=1e-5)
    np.testing.assert_allclose(10 ** found["massformed"], mass.sum(axis=1))
    near_edge = 0.99 * edges[:-1] + 0.01 * edges[1:]
    rates = [np.interp(near_edge, ages[0], own) for own in sfr]
    np.testing.assert_allclose(rates * np.diff(edges), mass, rtol=1e-9)


def test_prospector_bins_touch_and_hold_each_steps_mass(real):
    mass, edges = steps_of(real)
    found = to_prospector(real.histories, history=real.history)
    np.testing.assert_allclose(found["mass"], mass)
    np.testing.assert_allclose(10 ** np.unique(found["agebins"]), edges, atol=1)


def test_dsps_itself_finds_the_same_masses_and_ages(real):
    mass, edges = steps_of(real)
    tables = to_dsps(real.histories, history=real.history)
    time, log_age = tables["gal_t_table"].to_numpy(), np.arange(-4, 1.3, 0.05)
    for row in np.flatnonzero(real.sample)[::8]:
        sfr, total = tables["gal_sfr_table"].to_numpy()[row], mass[row].sum()
        assert cumulative_mstar_formed(time, sfr)[-1] == pytest.approx(total, rel=1e-5)
        weights = calc_age_weights_from_sfh_table(time, sfr, log_age, float(tables["t_obs"]))
        younger = np.interp(10 ** (9.025 + log_age), edges, np.append(0, mass[row].cumsum()))
        np.testing.assert_allclose(np.cumsum(weights), younger / total, atol=2e-3)


def test_stars_from_before_dsps_tables_begin_are_kept():
    tables = to_dsps(dataset(np.ones((1, 4)), [0.004, 0.008, 0.02, 0.1]))
    time, sfr = tables["gal_t_table"].to_numpy(), tables["gal_sfr_table"].to_numpy()[0]
    assert time[0] == 0.01 and cumulative_mstar_formed(time, sfr)[-1] == pytest.approx(1e8, 1e-5)


@pytest.mark.parametrize("convert", [to_bagpipes, to_prospector, to_dsps])
def test_chunks_are_lazy_and_an_invalid_history_is_nan(convert, no_compute):
    time = np.linspace(1, 13, 12)
    sfr = bursty(30, time, seed=0)
    sfr[2, 4] = -1
    with no_compute():
        lazy = convert(dataset(sfr, time).chunk(galaxy=7))
    xr.testing.assert_identical(lazy.compute(), convert(dataset(sfr, time)))
    for values in (v for v in lazy.compute().values() if "galaxy" in v.dims):
        assert values[2].isnull().any() and values[3].notnull().all()


def test_steps_too_short_for_prospector_are_refused():
    with pytest.raises(SfhdaskError, match="regrid"):
        to_prospector(dataset(np.ones((1, 2)), [1, 1.0005]))
