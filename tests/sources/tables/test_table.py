"""The ``table`` format, and the constructors that share its rules."""

import astropy.cosmology.units as cu
import astropy.units as u
import dask.array as da
import dask.dataframe as dd
import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from astropy import cosmology
from astropy.table import Table

import sfhdask
from sfhdask import SfhdaskError
from sfhdask.catalog.halo_counts import HaloCounts
from sfhdask.sources.tables import table
from sfhdask.sources.units import conversion
from sfhdask.store import scratch

PLANCK = {"h": 0.7, "omega_m": 0.3}
IDS = 2**53 + 1 + 2 * np.arange(30)
TIME = np.array([1.0, 2.0, 4.0, 8.0])
SFR = np.random.default_rng(0).uniform(0, 9, (30, 4)).round(2)
MASS = np.geomspace(1e8, 1e11, 30)


@pytest.mark.parametrize(
    ("unit", "target", "result"),
    [
        ("1e10 Msun/h", "Msun", 2e10 / 0.5),
        ("10^10 M_sun h^-1", "Msun", 2e10 / 0.5),
        ("log10 Msun/h", "Msun", 100 / 0.5),
        ("log(Msun/yr)", "Msun/yr", 100),
        ("[solMass]", "Msun", 2),
        (u.dex(u.Msun), "Msun", 100),
        (1e10 * u.Msun / cu.littleh, "Msun", 4e10),
        ("Msun/Gyr/h", "Msun/yr", 4e-9),
        ("ckpc/h", "kpc", 2 / 0.5 / 4),
        ("pMpc", "kpc", 2000),
        ("0.0127", "1", 0.0254),
        ("log 0.02", "1", 2),
        (u.Myr, "Gyr", 0.002),
    ],
)
def test_units_worked_by_hand(unit, target, result):
    assert conversion("x", unit, target, h=0.5)(2.0, redshift=3) == pytest.approx(result)


@pytest.mark.parametrize(
    ("unit", "message"),
    [("stones", "unknown unit"), ("kpc", "does not convert"), ("Msun/h", "h is unknown")],
)
def test_units_that_cannot_be_used(unit, message):
    with pytest.raises(SfhdaskError, match=message):
        conversion("x", unit, "Msun", h=None)


def test_real_illustris_table(read, real_data, expected):
    population = read(
        "table",
        real_data / "tables",
        column=["stellar_mass=col1", "sfr=col2", "is_satellite=col6", "halo_mass=col7"],
        unit={"stellar_mass": "log10 Msun", "sfr": "Msun/yr", "halo_mass": "log10 Msun"},
        redshift=0,
        h=0.704,
        box_size=75,
    )["population"]
    totals = expected["tables"]
    assert population.sizes["galaxy"] == totals["galaxies"]
    assert (~population.is_central).sum() == totals["satellites"]
    for name in "stellar_mass", "sfr":
        assert population[name].sum(dtype=float) == pytest.approx(totals[name], rel=1e-6)
    assert population.host_halo_mass.notnull().equals(population.is_central)
    assert population.attrs["volume"] == pytest.approx((75 / 0.704) ** 3)


@pytest.mark.parametrize("suffix", ["ecsv", "fits", "fits.gz", "parquet", "hdf5"])
def test_files_that_carry_their_units(read, tmp_path, monkeypatch, suffix):
    monkeypatch.setattr(table, "PART_VALUES", 16 * 7)
    source = Table(
        {
            "GALAXY_ID": IDS,
            "Mstar": MASS / 1e3 * u.Unit(1e3 * u.Msun),
            "sfr_full": SFR[:, ::-1] * 1e3 * u.Msun / u.kyr,
            "is_central": IDS % 4 == 1,
            "vmax": np.arange(30.0) * u.km / u.s,
        }
    )
    path = tmp_path / f"table.{suffix}"
    source.write(path, **({"path": "a/b", "serialize_meta": True} if suffix == "hdf5" else {}))
    histories = read("table", path, column="stellar_mass=mstar", columns="vmax", times=TIME[::-1])
    histories = histories["histories"]
    np.testing.assert_array_equal(histories.galaxy_id, IDS)
    np.testing.assert_array_equal(histories.time, TIME)
    np.testing.assert_array_equal(histories.is_central, IDS % 4 == 1)
    np.testing.assert_allclose(histories.stellar_mass, MASS, rtol=1e-6)
    np.testing.assert_allclose(histories.sfr_full, SFR, rtol=1e-6)
    assert u.Unit(histories.vmax.units) == u.km / u.s

    if suffix != "ecsv":
        path.write_bytes(
            path.read_bytes()[: path.stat().st_size * 3 // 4 - 1500 * (suffix == "fits")]
        )
        with pytest.raises(SfhdaskError, match=f"table.{suffix} is (cut short|truncated)"):
            read("table", path, times=TIME)


def test_hdf5_datasets_with_their_own_time_axis(read, tmp_path):
    with h5py.File(path := tmp_path / "table.h5", "w") as file:
        file["galaxies/rate"], file["galaxies/mass"], file["z"] = SFR, MASS, [5.0, 3, 1, 0.5]
        file["galaxies/rate"].attrs["units"] = "Msun/yr"
    column = {"sfr_main": "galaxies/rate", "stellar_mass": "galaxies/mass", "redshift": "z"}
    with pytest.raises(SfhdaskError, match="does not give the unit of stellar_mass"):
        read("table", path, column=column, **PLANCK)
    catalog = read("table", path, column=column, catalog_units=True, **PLANCK)
    ages = cosmology.FlatLambdaCDM(70, 0.3).age([5, 3, 1, 0.5]).value
    np.testing.assert_allclose(catalog["histories"].time, ages, rtol=1e-6)
    np.testing.assert_array_equal(catalog["population"].redshift, 0.5)


def test_rows_without_ids_are_numbered_and_halos_counted_before_the_floor(
    read, tmp_path, part_bytes
):
    part_bytes(200)
    rows = pd.DataFrame({"stellar_mass": MASS, "halo_mass": 100 * MASS, "is_central": "yes"})
    for name in "a.csv", "b.csv":
        rows.to_csv(tmp_path / name, index=False)
    population = read("table", tmp_path, catalog_units=True, redshift=1, min_stellar_mass=1e10)
    population = population["population"]
    kept = np.flatnonzero(MASS >= 1e10)
    np.testing.assert_array_equal(population.galaxy_id, [*kept, *(10**12 + kept)])
    assert HaloCounts.from_attrs(population.attrs).in_bins(1.0, [9, 15]) == [60]
    assert "volume" not in population.attrs


def test_wide_histories_stop_at_their_own_redshift(read, tmp_path):
    padded = np.pad(SFR, ((0, 0), (0, 3)))
    pd.DataFrame(padded).add_prefix("s").to_csv(path := tmp_path / "wide.csv", index=False)
    options = {"column": "sfr_full=s0:s6", "catalog_units": True, "times": "1,2,3,4,5,6,7"}
    histories = read("table", path, redshift=1.7, **options, **PLANCK)["histories"]
    assert histories.time[-1] == pytest.approx(cosmology.FlatLambdaCDM(70, 0.3).age(1.7).value)
    np.testing.assert_allclose(histories.sfr_full * histories.dt, SFR, rtol=1e-6)
    with pytest.raises(SfhdaskError, match="stars forming until 4"):
        read("table", path, redshift=6, **options, **PLANCK)


def long_rows():
    rows = {"galaxy_id": IDS.repeat(4), "time": np.tile(TIME, 30), "sfr_main": SFR.ravel()}
    return pd.DataFrame(rows | {"stellar_mass": np.outer(MASS, TIME).ravel()})


def test_long_histories_in_any_order(read, tmp_path, part_bytes, monkeypatch):
    part_bytes(500)
    monkeypatch.setattr(scratch, "BUCKET_ROWS", 40)
    long_rows().drop([1, 119]).sample(frac=1, random_state=0).to_csv(path := tmp_path / "long.csv")
    catalog = read("table", path, catalog_units=True, rates="instantaneous", **PLANCK)
    histories = catalog["histories"].to_dataset().sortby("galaxy_id")
    assert histories.left_out == {"absent at the last time": 1}
    assert catalog["population"].sizes["galaxy"] == 118
    rates = SFR[:-1].copy()
    rates[0, 1] = np.interp(2, TIME[[0, 2]], rates[0, [0, 2]])
    formed = np.trapezoid(np.pad(rates, ((0, 0), (1, 0))), [0, *TIME])
    np.testing.assert_allclose((histories.sfr_main * histories.dt).sum("time"), formed, rtol=1e-6)
    np.testing.assert_allclose(histories.stellar_mass_history, np.outer(MASS, TIME)[:-1], rtol=1e-6)
    np.testing.assert_allclose(histories.stellar_mass, 8 * MASS[:-1], rtol=1e-6)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda rows: pd.concat([rows, rows[5:6]]), f"{IDS[1]} is a duplicate"),
        (lambda rows: rows.assign(time=rows.time + rows.index / 1e3), "do not share their time"),
        (lambda rows: rows.assign(time=rows.time * 1e3), "cosmic age in Gyr"),
        (lambda rows: rows.drop(columns="time"), "need a column for one of time"),
        (lambda rows: rows.assign(stellar_mass=10.5), "'log10 Msun' for logarithms"),
        (lambda rows: rows.assign(galaxy_id=rows.galaxy_id * 1.0), "lost the last digits"),
        (lambda rows: rows.assign(is_central=2), "is no flag"),
        (lambda rows: rows.drop(columns="galaxy_id"), "map a column to galaxy_id"),
        (lambda rows: rows[["stellar_mass"]], "gives no redshift"),
        (lambda rows: rows[:0], "no galaxies"),
    ],
)
def test_tables_that_would_be_misread_are_refused(change, message):
    with pytest.raises(SfhdaskError, match=message):
        sfhdask.from_dataframe(change(long_rows()))


def test_a_light_cone_must_be_declared():
    arrays = {"stellar_mass": np.full(2000, 1e9), "redshift": np.linspace(0, 1, 2000)}
    arrays |= {"halo_mass": 1e12, "is_central": True}
    with pytest.raises(SfhdaskError, match="light_cone=True"):
        sfhdask.from_arrays(arrays)
    assert "halo_counts" not in sfhdask.from_arrays(arrays, light_cone=True)["population"].attrs


def test_every_constructor_gives_the_same_histories(tmp_path):
    expected = sfhdask.from_arrays(galaxy_id=IDS, sfr_main=SFR, time=TIME)["histories"]
    np.testing.assert_allclose(expected.sfr_main, SFR, rtol=1e-6)
    rows = long_rows().drop(columns="stellar_mass").set_index("galaxy_id")
    cells = pd.DataFrame({"galaxy_id": IDS, "rate": list(SFR), "note": [{"a": 1}] * 30})
    lazy = da.from_array(SFR, chunks=(7, 2))
    for catalog in [
        sfhdask.from_arrays(galaxy_id=IDS, sfr_main=lazy, time=TIME, out=tmp_path / "a.zarr"),
        sfhdask.from_arrays(galaxy_id=IDS, sfr_main=SFR * u.Msun / u.yr, time=TIME * 1e3 * u.Myr),
        sfhdask.from_arrays(expected.to_dataset()),
        sfhdask.from_dataframe(rows),
        sfhdask.from_dataframe(dd.from_pandas(rows, 3), out=tmp_path / "b.zarr"),
        sfhdask.from_dataframe(cells, column={"sfr_main": "rate"}, times=TIME * u.Gyr),
        sfhdask.from_dataframe(Table({"galaxy_id": IDS, "sfr_main": SFR}), times=TIME),
    ]:
        xr.testing.assert_allclose(catalog["histories"].to_dataset(), expected.to_dataset())


def test_an_astropy_cosmology_gives_its_own_ages():
    redshifts = np.array([20, 6, 2, 0.5])
    histories = sfhdask.from_arrays(
        sfr_full=SFR,
        redshift=redshifts,
        stellar_mass=np.log10(MASS) * u.dex(u.Msun / cu.littleh),
        cosmology=cosmology.Planck18,
    )["histories"]
    np.testing.assert_allclose(histories.time, cosmology.Planck18.age(redshifts).value, rtol=1e-12)
    np.testing.assert_allclose(histories.stellar_mass, MASS / cosmology.Planck18.h, rtol=1e-6)
    again = sfhdask.from_arrays(
        sfr_full=SFR, time=histories.time, times_at="ends", cosmology=cosmology.Planck18
    )
    np.testing.assert_allclose(again["histories"].redshift, 0.5, atol=1e-5)


@pytest.mark.parametrize(
    "other", [cosmology.LambdaCDM(70, 0.3, 0.5), cosmology.FlatwCDM(70, 0.3, w0=-0.8)]
)
def test_cosmologies_far_from_flat_lambda_are_refused(other):
    with pytest.raises(SfhdaskError, match="flat Lambda-CDM"):
        sfhdask.from_arrays(sfr_full=SFR, time=TIME, cosmology=other)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"sfr_full": SFR.T, "time": TIME}, "30 steps, and time has 4"),
        ({"sfr_full": SFR, "time": TIME, "sfr": MASS[1:]}, "first axis"),
        ({"sfr_full": SFR, "time": SFR + TIME * 10}, "different time steps"),
        ({"sfr_ful": SFR}, "Did you mean 'sfr_full'"),
        ({"sfr": SFR, "redshift": 0}, "map the array to one of"),
        ({"galaxy_id": IDS // 4, "stellar_mass": MASS, "redshift": 0}, "is a duplicate"),
    ],
)
def test_arrays_that_do_not_fit_together(arrays, message):
    with pytest.raises(SfhdaskError, match=message):
        sfhdask.from_arrays(**arrays)
