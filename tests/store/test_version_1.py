"""What commit 5c079d5 wrote opens whole, and still runs, exports and draws.

The stores are written afresh by that commit's own code, which git supplies.
"""

import io
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import sfhdask
from sfhdask.pipeline.reports import write_reports
from sfhdask.store.record import read_record

WRITE = """
import numpy, pathlib, sfhdask, sfhdask.pipeline.run, sfhdask.pipeline.compare.command
sfhdask.pipeline.run._write_report = lambda folder: None
sfhdask.pipeline.compare.command._write_page = lambda url, comparison: None
sfhdask.write_mock("mock.zarr", galaxies=3000, chunk_size=1000)
quick = {"n_components": 1}
options = {"mixtures": quick, "satellite_mixtures": quick}
options["learning"] = {"n_trees": 2, "inputs": ["halo_pca"], "predict_all": True}
samples = {"all": {}, "few": {"size": 700, "history": "main"}}
results = sfhdask.run("mock.zarr", out="run", samples=samples, options=options, workers=1)
sfhdask.compare("run", out="compared")
model = sfhdask.CGPD(results["mixtures"])
model.save("model.npz")
densities = [model.cosmic_density("sfr", clip=clip) for clip in (True, False)]
numpy.save("densities.npy", [*densities, model.intensity("CII"), model.shot_noise("CII")])
pathlib.Path("t.csv").write_text("stellar_mass,redshift\\n1e9,0\\n1e10,0\\n")
sfhdask.ingest("table", "t.csv", out="table.zarr", catalog_units=True)
"""


@pytest.fixture(scope="module")
def old(tmp_path_factory):
    pytest.importorskip("dask", "2026.3")  # as that commit's code needs
    folder = tmp_path_factory.mktemp("version-1")
    archive = subprocess.run(
        ["git", "archive", "5c079d5", "sfhdask"], cwd=Path(__file__).parents[2], capture_output=True
    )
    if archive.returncode:
        pytest.skip("this checkout lacks the commit that wrote format version 1")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder, filter="data")
    subprocess.run([sys.executable, "-c", WRITE], cwd=folder, check=True, capture_output=True)
    assert read_record(str(folder / "mock.zarr")).format_version == 1
    return folder


def test_version_1_opens_whole_and_still_runs_exports_and_draws(
    old, run_without_report, monkeypatch
):
    monkeypatch.setenv("SFHDASK_DEBUG", "1")
    catalog, results = sfhdask.open_catalog(old / "mock.zarr"), sfhdask.open_results(old / "run")
    stores = {
        "mock.zarr": catalog,
        "run/results.zarr": results,
        "compared/comparison.zarr": sfhdask.open_comparison(old / "compared"),
    }
    for path, opened in stores.items():
        for node in xr.open_datatree(old / path, engine="zarr").descendants:
            ours = opened[node.path].to_dataset().drop_vars("galaxy", errors="ignore")
            xr.testing.assert_equal(ours, node.to_dataset())
            assert opened[node.path].attrs.keys() >= node.attrs.keys()

    again = sfhdask.open_results(run_without_report(old / "mock.zarr", steps="pca,predictions"))
    np.testing.assert_allclose(again["pca"]["components"], results["pca"]["components"], atol=1e-5)
    assert "number_density" in again["predictions"]
    assert sfhdask.export(old / "run", old / "rows.parquet") == 3000
    assert len(write_reports(old / "run") + write_reports(old / "compared")) == 2
    coarse = sfhdask.compare(old / "run", time=catalog["histories"]["time"].values[1::2])
    assert coarse["histories"]["n_galaxies"][1] == 700

    predicted = sfhdask.predict_galaxies(catalog, results["learning"])
    np.testing.assert_allclose(predicted["t_peak"], results["learning"]["predicted_t_peak"])
    model = sfhdask.CGPD.load(old / "model.npz")
    assert model.populate([5e11] * 99, redshift=0.5)["sfr"].notnull().any()
    model.save(old / "again.npz")
    for one in model, sfhdask.CGPD(results["mixtures"]), sfhdask.CGPD.load(old / "again.npz"):
        found = [one.cosmic_density("sfr", clip=clip) for clip in (True, False)]
        found += [one.intensity("CII"), one.shot_noise("CII")]
        np.testing.assert_allclose(found, np.load(old / "densities.npy"), rtol=1e-6)

    half = catalog["population"].to_dataset().isel(galaxy=slice(0, None, 2))
    assert "volume" not in sfhdask.fit_mixtures(half, n_components=1).attrs
    with pytest.raises(sfhdask.SfhdaskError, match="already exists, and is complete"):
        sfhdask.ingest("table", old / "t.csv", out=old / "table.zarr", catalog_units=True)


def test_version_1_shows_no_cluster_and_refuses_an_erased_description(old, tmp_path):
    assert "cluster" in (old / "run/results.zarr/zarr.json").read_text()
    assert "cluster" not in sfhdask.open_results(old / "run").attrs["job"]
    store = shutil.copytree(old / "mock.zarr", tmp_path / "mock.zarr")
    mine = xr.Dataset({"mine": ("galaxy", np.arange(3000))})
    mine.to_zarr(store, group="histories", mode="a", consolidated=False)
    with pytest.raises(sfhdask.SfhdaskError, match="has lost its attributes"):
        sfhdask.open_catalog(store)
    sfhdask.write_mock(store, galaxies=3000, chunk_size=1000, overwrite=True)
    np.testing.assert_array_equal(sfhdask.open_catalog(store)["histories"]["mine"], mine["mine"])
