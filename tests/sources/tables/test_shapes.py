"""The shapes in which people keep galaxies: over files, in arrays, and with stated units."""

import tracemalloc

import h5py
import numpy as np
import pandas as pd
import pytest
from astropy.io import fits
from astropy.table import MaskedColumn, Table
from typer.testing import CliRunner

import sfhdask
from sfhdask import SfhdaskError, SfhdaskWarning
from sfhdask.catalog.halo_counts import HaloCounts
from sfhdask.cli import app
from sfhdask.sources.tables.binary import FitsTable

PLAIN = {"redshift": 0, "catalog_units": True}
MASS = np.array([2e10, 3e9, 1e9])
SFR = np.array([[1, 3, 2, 1], [0.25, 0.5, 4, 1], [2, 1, 2, 0]])


@pytest.fixture
def hdf5(tmp_path):
    def write(datasets, name="table.hdf5", attrs=None, **how):
        with h5py.File(path := tmp_path / name, "w", **how) as file:
            file.require_group("galaxies").update(datasets)
            for dataset, labels in (attrs or {}).items():
                file["galaxies"][dataset].attrs.update(labels)
        return path

    return write


@pytest.mark.parametrize(
    "labels",
    [
        {"units": "[Msun/Gyr]"},
        {"UNIT": np.bytes_("M_sun / Gyr")},
        {"Units": np.array([b"(Msun per Gyr)"])},
    ],
)
def test_a_unit_however_hdf5_stores_it(ingest, hdf5, labels):
    path = hdf5({"sfr": [2.5e9, 0]}, attrs={"sfr": labels}, userblock_size=512)
    np.testing.assert_allclose(ingest("table", path, **PLAIN)["population"]["sfr"], [2.5, 0])


def test_code_units_are_not_taken_for_the_catalogues(refused, hdf5):
    path = hdf5({"sfr": [2.5]}, attrs={"sfr": {"CGSConversionFactor": 6.4e26}})
    refused("unknown unit 'code units'", "table", path, **PLAIN)


def test_overruling_a_stated_unit_is_not_silent(ingest, hdf5):
    path = hdf5({"sfr": [2.5]}, attrs={"sfr": {"units": "Msun/Gyr"}})
    with pytest.warns(SfhdaskWarning, match="overrules 'Msun/Gyr'"):
        assert ingest("table", path, unit="sfr=Msun/yr", **PLAIN)["population"]["sfr"] == 2.5


def test_a_metallicity_under_another_name_needs_its_unit(refused, text_file):
    path = text_file("Z\n0.3\n0.9\n")
    refused("unit of gas_metallicity", "table", path, column="gas_metallicity=Z", redshift=0)


def test_a_mark_in_a_column_of_logarithms():
    logs = {"stellar_mass": "log10 Msun", "sfr": "log10 Msun/yr"}
    with pytest.warns(SfhdaskWarning, match="stellar_mass is impossible for 1 "):
        catalog = sfhdask.from_arrays(stellar_mass=[9, -99], sfr=[-99, 0], unit=logs, redshift=0)
    np.testing.assert_allclose(catalog["population"]["stellar_mass"], [1e9, np.nan], rtol=1e-6)
    np.testing.assert_array_equal(catalog["population"]["sfr"], [0, 1])


@pytest.mark.parametrize(
    ("unit", "comoving"),
    [("pkpc", 9), ("physical kpc", 9), ("ckpc", 3), ("kpccm", 3), ("kpc/h", 6), ("Mpc", 3000)],
)
def test_positions_become_comoving(unit, comoving):
    options = {"unit": {"position_x": unit}, "redshift": 2, "h": 0.5, "omega_m": 0.3}
    galaxies = sfhdask.from_arrays(position_x=[3000], **options)["population"]
    assert galaxies["position_x"].item() == pytest.approx(comoving)


def test_positions_in_plain_kpc_are_ambiguous_before_today():
    given = {"position_x": [3000], "unit": {"position_x": "kpc"}}
    assert sfhdask.from_arrays(redshift=0, **given)["population"]["position_x"] == 3
    with pytest.raises(SfhdaskError, match="comoving or physical"):
        sfhdask.from_arrays(redshift=1, **given)


@pytest.mark.parametrize("source", ["masses_1", "masses[1]"])
def test_one_component_of_a_vector(ingest, refused, hdf5, source):
    path = hdf5({"masses": np.outer(MASS, [5, 1, 7]), "sfr": SFR[:, :1]})
    galaxies = ingest("table", path, column={"stellar_mass": source}, columns="masses_2", **PLAIN)
    np.testing.assert_allclose(galaxies["population"]["stellar_mass"], MASS, rtol=1e-6)
    np.testing.assert_array_equal(galaxies["population"]["masses_2"], 7 * MASS)
    np.testing.assert_array_equal(galaxies["population"]["sfr"], SFR[:, 0])
    refused("components 0 to 2", "table", path, column="stellar_mass=masses_3", **PLAIN)
    refused("masses_0", "table", path, column="stellar_mass=masses", **PLAIN)


@pytest.mark.parametrize("kind", ["fits", "hdf5"])
def test_one_row_that_holds_whole_columns(ingest, hdf5, tmp_path, kind):
    cells = {"stellar_mass": [MASS], "sfr_full": [SFR], "redshift": [0.5]}
    if kind == "fits":
        Table(cells).write(path := tmp_path / "table.fits")
    else:
        path = hdf5(cells)
    histories = ingest("table", path, catalog_units=True, times="1,2,3,4")["histories"]
    np.testing.assert_allclose(histories["stellar_mass"], MASS, rtol=1e-6)
    np.testing.assert_array_equal(histories["sfr_full"], SFR)
    np.testing.assert_array_equal(histories["redshift"], [0.5] * 3)


@pytest.mark.parametrize("kind", ["fits", "hdf5", "csv"])
def test_arrays_of_variable_length(ingest, refused, tmp_path, part_bytes, kind):
    def write(rows):
        cells, path = np.empty(len(rows), object), tmp_path / f"{len(rows)}.{kind}"
        cells[:] = list(rows)
        if kind == "fits":
            fits.BinTableHDU.from_columns([fits.Column("sfh", "PD()", array=cells)]).writeto(path)
        elif kind == "csv":  # in which NumPy wraps each over several lines
            pd.DataFrame({"sfh": cells}).to_csv(path)
        else:
            with h5py.File(path, "w") as file:
                dataset = file.create_dataset("sfh", len(rows), h5py.vlen_dtype(float))
                for index, row in enumerate(rows):
                    dataset[index] = row
        return path

    part_bytes(100)
    rates = np.random.default_rng(0).uniform(0, 3, (3, 20))
    options = {"column": "sfr_full=sfh", "times": np.linspace(0, 10, 21), "catalog_units": True}
    stored = ingest("table", write(rates), **options)["histories"]["sfr_full"]
    np.testing.assert_allclose(stored, rates, rtol=1e-5)
    refused("differ in length|different time", "table", write([rates[0], rates[1, 1:]]), **options)


def test_empty_chunks_are_passed_over(ingest, hdf5, text_file):
    chunks = [hdf5(d, f"{i}.hdf5") for i, d in enumerate([{}, {"sfr": [1.5]}, {"sfr": []}])]
    assert ingest("table", chunks, table="galaxies", **PLAIN)["population"]["sfr"] == [1.5]
    texts = ["stellar_mass,sfr\n", "# none\n", "stellar_mass,sfr\n1e9,2\n"]
    chunks = [text_file(text, f"{i}.csv") for i, text in enumerate(texts)]
    assert ingest("table", chunks, **PLAIN)["population"]["sfr"] == [2]


@pytest.mark.parametrize("suffix", ["fits", "parquet", "csv"])
def test_nulls_in_whole_numbers_and_flags(ingest, tmp_path, suffix):
    table = Table({"stellar_mass": MASS, "count": MaskedColumn([5, 6, 7], mask=[0, 1, 0])})
    table["is_central"] = MaskedColumn([1, 0, 1], mask=[0, 0, 1])
    path = tmp_path / f"table.{suffix}"
    table.to_pandas().to_parquet(path) if suffix == "parquet" else table.write(path)
    galaxies = ingest("table", path, columns="count", **PLAIN)["population"]
    np.testing.assert_array_equal(galaxies["count"], [5, np.nan])
    np.testing.assert_array_equal(galaxies["is_central"], [True, False])
    assert galaxies.attrs["left_out"] == {"not marked as central or satellite": 1}


def test_opening_a_fits_table_does_not_load_it(tmp_path):
    Table({"sfr": np.ones(2**20)}).write(path := tmp_path / "table.fits")
    tracemalloc.start()
    FitsTable(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < path.stat().st_size / 4


@pytest.mark.parametrize("suffix", ["fits", "fits.gz"])
def test_every_kind_of_fits_column_reads_as_in_astropy(ingest, tmp_path, monkeypatch, suffix):
    monkeypatch.setattr("sfhdask.sources.tables.table.PART_VALUES", 16 * 40)
    monkeypatch.setattr("sfhdask.sources.tables.binary._CACHED_BYTES", 1000)
    rng = np.random.default_rng(0)
    table = Table({f"n{i}": rng.integers(100, size=99).astype(t) for i, t in enumerate("BhHiIqfd")})
    table["text"], table["flag"] = "abc", rng.random(99) < 0.5
    table["sfr"], table["pair"] = rng.random(99), rng.random((99, 2))
    table.write(path := tmp_path / f"t.{suffix}")
    with fits.open(path, "update") as file:
        file[1].header["TSCAL2"], file[1].header["TZERO4"] = 0.5, 7
    names = [*table.colnames[:8], "flag"]
    galaxies = ingest("table", path, columns=[*names, "pair_1"], **PLAIN)["population"]
    expected = fits.getdata(path)
    for name in names:
        np.testing.assert_array_equal(galaxies[name], expected[name])
    np.testing.assert_array_equal(galaxies["pair_1"], expected["pair"][:, 1])


def test_a_null_fits_flag_is_not_false(ingest, tmp_path):
    Table({"sfr": [1.0, 2, 3], "is_central": [True, False, True]}).write(
        path := tmp_path / "t.fits"
    )
    last = np.array(3, ">f8").tobytes()
    path.write_bytes(path.read_bytes().replace(last + b"T", last + b"\0"))
    assert ingest("table", path, **PLAIN)["population"]["is_central"].values.tolist() == [1, 0]


@pytest.mark.parametrize("column", [{}, {"is_satellite": "UPID"}, {"upid": "col2"}])
def test_a_upid_of_minus_one_marks_a_central(ingest, text_file, column):
    path = text_file("#galaxy_id upid halo_mass\n0 -1 1e12\n11 0 1e11\n12 12 5e11\n")
    galaxies = ingest("table", path, column=column, **PLAIN)["population"]
    assert galaxies["is_central"].values.tolist() == [True, False, True]
    assert galaxies["host_id"].values.tolist() == [0, 0, 12]
    np.testing.assert_allclose(galaxies["host_halo_mass"], [1e12, 1e12, 5e11], rtol=1e-6)


@pytest.mark.parametrize("shape", ["population", "wide", "long"])
def test_satellites_get_their_hosts_mass_in_their_own_snapshot(read, tmp_path, part_bytes, shape):
    part_bytes(100)
    # 4 is in 3, which is in 9. The host of 5 is not listed, and that of 6 is below the floor.
    rows = {"id": [4, 3, 5, 6, 9, 0], "upid": [3, 9, 77, 0, -1, -1], "a": 1.0, "b": 2.0}
    rows |= {"halo_mass": np.arange(1, 7) * 1e11, "stellar_mass": [1e9] * 5 + [1e7]}
    now = pd.DataFrame(rows).assign(redshift=0)
    before = now.assign(redshift=1, halo_mass=now["halo_mass"] / 2)
    frame = now if shape == "wide" else pd.concat([now, before])
    frame.to_csv(path := tmp_path / "halos.csv", index=False)
    options = {"catalog_units": True, "min_stellar_mass": 1e8, "h": 0.7, "omega_m": 0.3} | {
        "population": {},
        "wide": {"column": "sfr_main=a:b", "times": "0,5,13.4"},
        "long": {"column": "sfr_main=a"},
    }[shape]
    catalog = read("table", path, **options)
    assert len(catalog.children) == 1 + (shape != "population")
    for node in catalog.children.values():
        for redshift, galaxies in node.to_dataset().sortby("galaxy_id").groupby("redshift"):
            assert galaxies["galaxy_id"].values.tolist() == [3, 4, 5, 6, 9]
            assert galaxies["host_id"].values.tolist() == [9, 9, 77, 0, 9]
            expected = np.array([5, 5, np.nan, 6, 5]) * 1e11 / (1 + redshift)
            np.testing.assert_allclose(galaxies["host_halo_mass"], expected, rtol=1e-6)


def test_a_table_of_host_halos(ingest, text_file):
    path = text_file("halo_mass position_x vmax\n1e12 1 200\n2e13 101 500\n")
    halos = ingest("table", path, centrals=True, columns="vmax", box_size=50, h=0.5, **PLAIN)
    halos = halos["population"]
    assert halos["is_central"].all() and halos["host_id"].values.tolist() == [0, 1]
    np.testing.assert_array_equal(halos["host_halo_mass"], halos["halo_mass"])
    np.testing.assert_array_equal(halos["position_x"], [1, 1])
    assert HaloCounts.from_attrs(halos.attrs).in_bins(0.0, [11, 13, 14]).tolist() == [1, 1]


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("redshift sfr\n0 1\n2 1\n", {}, "whose redshift runs from 0 to 2"),
        ("scale_factor sfr\n0.5 1\n", {}, "whose scale_factor runs"),
        ("snapshot sfr\n5 1\n6 1\n", {}, "whose snapshot runs from 5 to 6"),
        ("snapshot sfr\n40 1\n", {"simulation": "Millennium"}, "whose snapshot runs"),
        ("redshift sfr_full\n3 1\n1 2\n", {"h": 0.7, "omega_m": 0.3}, "the last step of"),
        ("is_central sfr\n0 1\n", {"centrals": True}, "has a column for is_central"),
        ("host sfr\n-1 1\n", {"column": "is_satellite=host"}, "map it to upid"),
        ("time sfr_full\n[1,2] [3,4]\n", {"times": "2,4"}, "differs from the column"),
    ],
)
def test_no_option_overrides_a_column(refused, text_file, text, options, message):
    refused(message, "table", text_file(text), **PLAIN, **options)


def test_a_column_that_agrees_or_is_set_aside(ingest, text_file):
    path = text_file("snapshot redshift sfr\n62 0.02 1\n63 0.001 2\n")
    assert ingest("table", path, snapshots="63", simulation="Millennium", **PLAIN)["population"][
        "sfr"
    ].values.tolist() == [2]
    galaxies = ingest("table", path, column=["redshift=", "snapshot="], **PLAIN)["population"]
    assert galaxies["redshift"].values.tolist() == [0, 0]


def test_a_file_for_each_snapshot(ingest, refused, text_file):
    paths = [text_file(f"galaxy_id sfr\n1 {n}\n2 0\n", f"snap_{n}.txt") for n in (9, 10)]
    galaxies = ingest("table", paths, redshifts="1,0", catalog_units=True)["population"]
    assert galaxies["redshift"].values.tolist() == [1, 1, 0, 0]
    assert galaxies["sfr"].values.tolist() == [9, 0, 10, 0]
    run = {"snapshots": "62:63", "simulation": "Millennium", "catalog_units": True}
    redshifts = ingest("table", paths, **run)["population"]["redshift"]
    np.testing.assert_allclose(redshifts, [0.02, 0.02, 0, 0], atol=1e-3)
    histories = ingest("table", paths, column=["sfr_main=sfr"], **run)["histories"]
    np.testing.assert_array_equal(histories["sfr_main"], [[9, 10], [0, 0]])
    refused("given in another", "table", paths[::-1], redshifts="0,1", catalog_units=True)
    refused("each of the 2 files", "table", paths, redshifts="2,1,0", catalog_units=True)
    refused("z = 1 was given", "table", paths, redshifts="1,0", **run)


def test_a_file_for_each_galaxy(ingest, text_file):
    paths = [text_file(f"4 {n}\n8 3\n13 2\n", f"run2_galaxy{n}.txt") for n in (7, 102)]
    options = {"column": ["time=col1", "sfr_main=col2"], "catalog_units": True}
    histories = ingest("table", paths, **options)["histories"]
    assert histories["galaxy_id"].values.tolist() == [7, 102]
    np.testing.assert_array_equal(histories["sfr_main"], [[7, 3, 2], [102, 3, 2]])


@pytest.mark.parametrize("is_long", [False, True])
def test_properties_and_histories_are_joined_on_id(read, tmp_path, part_bytes, is_long):
    part_bytes(30)
    pd.DataFrame({"ID": [8, 5, 6], "M": MASS}).to_csv(tmp_path / "properties.csv", index=False)
    rates = pd.DataFrame(SFR, pd.Index([5, 7, 8], name="ID"), ["a", "b", "c", "d"])
    column, steps = (
        {"galaxy_id": "ID", "stellar_mass": "M", "sfr_full": "a:d"},
        {"times": "1,2,3,4"},
    )
    if is_long:
        rates = rates.set_axis(pd.Index([1, 2, 3, 4], name="time"), axis=1).stack().rename("rate")
        column, steps = column | {"sfr_full": "rate"}, {}
    rates.to_csv(tmp_path / "rates.csv")
    catalog = read("table", tmp_path.glob("*.csv"), column=column, **steps, **PLAIN)
    histories = catalog["histories"].to_dataset().sortby("galaxy_id")
    assert histories["galaxy_id"].values.tolist() == [5, 8]
    np.testing.assert_allclose(histories["stellar_mass"], MASS[[1, 0]], rtol=1e-6)
    np.testing.assert_array_equal(histories["sfr_full"], SFR[[0, 2]])
    assert histories.attrs["left_out"] == {"absent from the table of properties": 1}
    assert catalog["population"]["galaxy_id"].values.tolist() == [8, 5, 6]


@pytest.mark.parametrize(
    ("properties", "cosmology", "redshift"),
    [
        ("galaxy_id stellar_mass redshift\n5 1e9 1\n", {}, 1),
        ("galaxy_id stellar_mass\n5 1e9\n", {"h": 0.7, "omega_m": 0.3}, 1),
        ("galaxy_id stellar_mass redshift\n5 3e9 1.01\n5 1e9 1\n", {"h": 0.7, "omega_m": 0.3}, 1),
        ("galaxy_id stellar_mass redshift\n5 3e9 0\n5 1e9 2\n", {"h": 0.7, "omega_m": 0.3}, "no r"),
        ("galaxy_id stellar_mass\n5 1e9\n", {}, "give the galaxies' redshift"),
    ],
)
def test_either_table_of_a_join_gives_the_redshift(
    ingest, refused, text_file, properties, cosmology, redshift
):
    paths = [text_file(properties, "a.txt"), text_file("galaxy_id a b\n5 1 2\n", "b.txt")]
    times = [0, 2, float(sfhdask.Cosmology(0.7, 0.3).age(1))]
    options = {"column": "sfr_full=a:b", "times": times, "catalog_units": True} | cosmology
    if isinstance(redshift, str):
        refused(redshift, "table", paths, **options)
        return
    catalog = ingest("table", paths, **options)
    assert catalog["histories"]["stellar_mass"].item() == 1e9
    assert catalog["histories"]["redshift"].item() == pytest.approx(redshift)
    assert catalog["histories"]["redshift"].item() in catalog["population"]["redshift"]


def test_files_with_other_properties_are_not_stacked(refused, text_file):
    paths = [text_file(f"galaxy_id {name}\n1 2\n", f"{name}.txt") for name in ("sfr", "radius")]
    refused("Several files are stacked", "table", paths, **PLAIN)


def test_a_dry_run_shows_what_was_understood_and_writes_nothing(text_file, tmp_path):
    path = text_file("# id Mstar [1e10 Msun] a b\n7 2 1 3\n8 0.3 -99 4\n")
    words = ["ingest", "table", str(path), "--dry-run", "--out", str(tmp_path / "c.zarr")]
    result = CliRunner().invoke(app, words)
    assert result.exit_code == 1 and "line 1 as header" in result.stdout
    assert "id, Mstar [1e10 Msun], a, b" in result.stdout
    words += ["--column", "stellar_mass=Mstar", "--column", "sfr_full=a:b", "--times", "0,4,9"]
    lines = CliRunner().invoke(app, [*words, "--catalog-units"]).stdout.splitlines()
    lines = [" ".join(line.split()) for line in lines]
    assert "stellar_mass Mstar [1e10 Msun] 1e10 Msun Msun" in lines
    assert "stellar_mass Msun 2e+10 3e+09" in lines
    assert "2 steps from 0 Gyr, ending at [4 9] Gyr" in lines
    assert any(line.startswith("An impossible sfr_full, such as -99") for line in lines)
    assert list(tmp_path.iterdir()) == [path]


def test_a_dry_run_of_native_files(real_data):
    result = CliRunner().invoke(
        app, ["ingest", "sage", str(real_data / "sage-histories"), "--dry-run"]
    )
    assert result.exit_code == 0
    assert "First rows of the histories" in result.stdout and "64 steps" in result.stdout
