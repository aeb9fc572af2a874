"""The check of physical sense, which every source passes through."""

import numpy as np
import pytest

import sfhdask
from sfhdask import SfhdaskError, SfhdaskWarning
from sfhdask.sources.readers.sage.files import LAYOUT
from sfhdask.sources.tables import table
from tests.sources.native_files import write_snapshot

MASS = np.geomspace(1e8, 1e11, 40)


@pytest.mark.parametrize(
    ("name", "good", "bad"),
    [
        ("stellar_mass", 1e9, -999),
        ("stellar_mass", 1e9, np.inf),
        ("halo_mass", 1e12, 1e30),
        ("sfr", 2, -99),
        ("radius", 3, -1),
        ("gas_metallicity", 0.02, 1.5),
        ("weight", 1, -2),
        ("velocity_x", -300, 1e6),
    ],
)
def test_a_few_bad_values_are_counted_and_named(name, good, bad, monkeypatch):
    monkeypatch.setattr(table, "PART_VALUES", 16 * 4)
    values = np.full(40, good, float)
    values[[7, 30]], values[3] = bad, np.nan
    given = values.copy()
    with pytest.warns(SfhdaskWarning, match=f"{name} is impossible for 2 .* galaxy 107 in"):
        catalog = sfhdask.from_arrays({name: given}, galaxy_id=100 + np.arange(40), redshift=0)
    np.testing.assert_array_equal(given, values)
    values[[7, 30]] = np.nan
    np.testing.assert_allclose(catalog["population"][name], values, rtol=1e-6)
    assert catalog["population"].attrs["impossible"] == {name: 2}


def test_one_mark_may_stand_for_most_of_a_column():
    with pytest.warns(SfhdaskWarning, match="for 3 of"):
        catalog = sfhdask.from_arrays(h2_mass=[-99, -99, 1e9, -99], redshift=0)
    np.testing.assert_array_equal(catalog["population"]["h2_mass"], [np.nan, np.nan, 1e9, np.nan])


def test_a_bad_step_counts_its_galaxy_once_and_rounding_counts_for_nothing():
    rates = np.ones((10, 4))
    rates[2, :2], rates[5, 1] = -99, -1e-11
    with pytest.warns(SfhdaskWarning, match="sfr_full is impossible for 1 .* galaxy 2 "):
        stored = sfhdask.from_arrays(sfr_full=rates, time=[1, 2, 3, 4])["histories"]["sfr_full"]
    np.testing.assert_array_equal(stored[[2, 5]], [[np.nan, np.nan, 1, 1], [1, 0, 1, 1]])


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"sfr": np.linspace(-0.5, 2, 40)}, "'sfr': 'log10 Msun/yr'"),
        ({"sfr": np.full(40, -99)}, "impossible in 40 of 40"),
        ({"gas_metallicity": np.linspace(0.2, 1.5, 40)}, "solar units"),
        ({"stellar_mass": np.log10(MASS)}, "largest stellar_mass comes out as 11 "),
        ({"stellar_mass": MASS, "unit": {"stellar_mass": "log10 Msun"}}, "cannot be right"),
        ({"halo_mass": MASS / 1e6}, "largest halo_mass"),
        ({"halo_mass": MASS / 1e3, "simulation": "Millennium"}, "less than one particle"),
        ({"stellar_mass": 30 * MASS, "halo_mass": MASS}, "exceeds halo_mass for 40 of 40"),
        ({"position_x": MASS / 1e6, "box_size": 100, "h": 1, "sfr": 1}, "far outside the box"),
    ],
)
def test_a_bad_column_is_refused_with_its_likely_cause(arrays, message):
    with pytest.raises(SfhdaskError, match=message):
        sfhdask.from_arrays(redshift=0, **arrays)


def test_a_part_of_light_galaxies_is_judged_with_the_rest(monkeypatch):
    monkeypatch.setattr(table, "PART_VALUES", 16 * 2)
    catalog = sfhdask.from_arrays(stellar_mass=[10, 20, 1e9, 1e10], redshift=0)
    assert catalog["population"].sizes["galaxy"] == 4


def test_native_files_are_checked_too(ingest, tmp_path):
    records = np.zeros(20, LAYOUT.dtype)
    records["SnapNum"], records["GalaxyIndex"], records["StellarMass"] = 63, np.arange(20), 1
    records["StellarMass"][4] = -1
    write_snapshot(path := tmp_path / "model_z0.000_0", records)
    with pytest.warns(SfhdaskWarning, match="galaxy 4 in .*model_z0.000_0"):
        galaxies = ingest("sage", path, simulation="mini-Millennium", allow_partial=True)
    assert np.flatnonzero(galaxies["population"]["stellar_mass"].isnull()).tolist() == [4]
