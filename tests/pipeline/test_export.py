import csv

import astropy.units as u
import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from astropy.io import fits
from astropy.table import Table

import sfhdask
from sfhdask import SfhdaskError
from sfhdask.cli import main

TEXTS = ["=1+1", " @SUM(A1)", "-x", 'a "b", c', "é"]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("export")
    sfhdask.write_mock(folder / "mock.zarr", galaxies=500, chunk_size=90)
    sfhdask.run(folder / "mock.zarr", out=folder / "run", steps=["lognormal", "pca"])
    return folder / "run"


@pytest.fixture
def galaxies():
    return xr.Dataset(
        {
            "galaxy_id": ("galaxy", 2**62 + 1 + np.arange(5)),
            "sfr": ("galaxy", np.float32([0, -1e-7, np.nan, 1 / 3, 2e20]), {"units": "Msun/yr"}),
            "is_central": ("galaxy", np.arange(5) < 2),
            "status": ("galaxy", np.uint8([0, 1, 2, 200, 255])),
            "=note": ("galaxy", np.array(TEXTS, object)),
        }
    ).chunk(galaxy=2)


@pytest.mark.filterwarnings("ignore:It is strongly recommended that column names")
@pytest.mark.parametrize("suffix", ["parquet", "fits", "csv"])
def test_values_survive_exactly(tmp_path, galaxies, suffix):
    path = tmp_path / f"out.{suffix}"
    assert sfhdask.export(galaxies, path) == 5
    if suffix == "csv":
        table = pd.read_csv(path, dtype={"sfr": "f4"})
    else:
        table = Table.read(path)
        assert table["sfr"].unit == u.Msun / u.yr
    for name in "galaxy_id", "sfr", "is_central", "status":
        np.testing.assert_array_equal(np.asarray(table[name]), galaxies[name])
    if suffix == "fits":
        with fits.open(path) as file:
            file.verify("exception")
    assert [entry.name for entry in tmp_path.iterdir()] == [path.name]


def test_text_never_becomes_a_formula(tmp_path, galaxies):
    sfhdask.export(galaxies, path := tmp_path / "out.csv", columns=["=note"])
    cells = [row[1] for row in csv.reader(path.read_text().splitlines())]
    assert cells == ["'=note", "'=1+1", "' @SUM(A1)", "'-x", *TEXTS[3:]]
    sfhdask.export(galaxies, path := tmp_path / "out.parquet")
    assert pd.read_parquet(path)["=note"].tolist() == TEXTS


def test_an_existing_file_outlives_a_refusal_and_a_failure(tmp_path, galaxies):
    (path := tmp_path / "out.csv").write_text("precious")
    with pytest.raises(SfhdaskError, match="overwrite=True"):
        sfhdask.export(galaxies, path)

    def fail_late(block):
        if 4 in block:
            raise OSError("disk gone")
        return block

    failing = galaxies.assign(x=("galaxy", da.arange(5, chunks=2).map_blocks(fail_late)))
    with pytest.raises(OSError, match="disk gone"):
        sfhdask.export(failing, path, overwrite=True)
    assert path.read_text() == "precious" and list(tmp_path.iterdir()) == [path]


def test_results_join_their_catalogue(run, tmp_path, no_compute):
    results, catalog = sfhdask.open_results(run), sfhdask.open_catalog(run.parent / "mock.zarr")
    cut = "a0 > 0 and stellar_mass > 1e8"
    with pytest.raises(SystemExit, match="0"):
        main(["export", str(run), "--out", str(tmp_path / "out.parquet"), "--where", cut])
    table = pd.read_parquet(tmp_path / "out.parquet")
    a0 = results["pca"].coefficients.values[:, 0]
    kept = (a0 > 0) & (catalog["histories"].stellar_mass.values > 1e8)
    np.testing.assert_array_equal(table.galaxy_id, np.flatnonzero(kept))
    np.testing.assert_array_equal(table.a0, a0[kept])
    np.testing.assert_array_equal(table.t_peak, results["lognormal"].t_peak[kept])
    np.testing.assert_array_equal(table.halo_mass, catalog["histories"].halo_mass[kept])
    assert not table.columns.str.startswith("sfr_full").any()
    with no_compute():
        frame = sfhdask.to_dataframe(run, where=cut)
    frame = frame.compute().astype({"history": table["history"].dtype})
    pd.testing.assert_frame_equal(frame.reset_index(drop=True), table)


def test_choosing_columns_steps_and_groups(run):
    def names(source=run, **options):
        return list(sfhdask.to_dataframe(source, **options).columns)

    assert names(columns="D,a1,sfr_main_47") == ["galaxy_id", "D", "a1", "sfr_main_47"]
    assert len(names(columns=["sfr_full"])) == 49
    assert "t_peak" not in names(steps=["pca"])
    of_catalog = names(run.parent / "mock.zarr", group="population")
    assert names(group="population") == [*of_catalog, "in_sample"]


@pytest.mark.parametrize("suffix", ["parquet", "fits", "csv"])
def test_a_cut_that_nothing_passes_gives_an_empty_table(tmp_path, galaxies, suffix):
    path = tmp_path / f"out.{suffix}"
    assert sfhdask.export(galaxies, path, where="sfr < -1", columns="sfr") == 0
    assert Table.read(path).colnames == ["galaxy_id", "sfr"]


def test_another_catalogue_is_never_joined(run, tmp_path):
    sfhdask.write_mock(other := tmp_path / "other.zarr", galaxies=500, chunk_size=90, seed=1)
    with pytest.raises(SfhdaskError, match="is not the catalogue that"):
        sfhdask.to_dataframe(run, catalog=other)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"columns": ["tpeak"]}, "Did you mean 't_peak'"),
        ({"steps": ["mixtures"]}, "no per-galaxy results of a step 'mixtures'"),
        ({"out": "table.xlsx"}, "ending in .parquet"),
        ({"catalog": "nowhere.zarr"}, "`catalog`"),
    ],
)
def test_mistakes_are_named(run, tmp_path, options, message):
    with pytest.raises(SfhdaskError, match=message):
        sfhdask.export(run, **{"out": tmp_path / "out.csv"} | options)


def test_an_export_says_which_history_sample_and_fits(
    real_trees, tmp_path, run_without_report, capsys
):
    samples = {"all": {}, "drawn": {"history": "main", "size": 50, "where": "is_central"}}
    run = run_without_report(real_trees, steps=["lognormal", "measures"], samples=samples, seed=3)
    headings = [line for line in capsys.readouterr().out.splitlines() if " histories" in line]
    assert [line.partition(" histories")[0] for line in headings] == [
        *("Whole catalogue: 1,448 full", "Sample all: 380 full"),
        *("Whole catalogue: 1,448 main", "Sample drawn: 50 main"),
    ]
    for sample, history, size in ("all", "full", 380), ("drawn", "main", 50):
        table = sfhdask.to_dataframe(run, sample=sample).compute()
        assert set(table["history"]) == {history} and table["in_sample"].sum() == size
        examples = sfhdask.open_results(run, sample=sample)["examples"]
        assert table["in_sample"][examples["example_row"].values].all()
        assert table["t_peak"].mean() > 30 > 10 > table["t_peak"][table["is_usable"]].mean()
        assert {"t50", "measures_status"} < set(table)
        sfhdask.export(run, path := tmp_path / f"{sample}.fits", sample=sample)
        assert fits.getheader(path, 1)["SFH"] == history == Table.read(path)["history"][0]


def test_fits_on_their_own_say_which_history(run, tmp_path):
    main_fits = sfhdask.fit_lognormal(
        sfhdask.open_catalog(run.parent / "mock.zarr"), history="main"
    )
    sfhdask.export(main_fits, path := tmp_path / "main.csv")
    assert set(pd.read_csv(path)["history"]) == {"main"}
