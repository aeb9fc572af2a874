import dataclasses
import shutil
from collections import Counter

import numpy as np
import pytest
import xarray as xr
import zarr

import sfhdask
from sfhdask import SfhdaskError, open_results
from sfhdask.errors import DamagedStoreError
from sfhdask.pipeline.steps import STEPS
from sfhdask.store.array import CheckedArray
from tests.pipeline.support import assert_same_results

SAMPLES = {
    "big": {"where": "stellar_mass > 1e10"},
    "centrals": {"where": "is_central"},
    "main": {"history": "main"},
    "none": {"where": "stellar_mass > 1e20", "history": "main"},
}


@pytest.fixture
def run(toys, catalog, tmp_path):
    return lambda **options: sfhdask.run(catalog, **{"out": tmp_path / "out"} | options)


def test_samples_match_numpy_and_share_the_fits(run, toys, catalog, tmp_path, capsys):
    results = run(samples=SAMPLES)
    galaxies = xr.open_zarr(catalog, group="histories").compute()
    resolved = galaxies.stellar_mass > 1e9
    for name, mask, history in [
        ("big", galaxies.stellar_mass > 1e10, "full"),
        ("centrals", galaxies.is_central & resolved, "full"),
        ("main", resolved, "main"),
    ]:
        view = open_results(tmp_path / "out", sample=name)
        total = galaxies[f"sfr_{history}"].values.sum(1, dtype=float)
        np.testing.assert_allclose(view["total"]["total"], total)
        np.testing.assert_allclose(view["twice"]["mean"], 2 * total[mask].mean())
        assert set(view.children) == {"total", "mean", "twice", "heaviest"}
        assert view["mean"]["other_history"] == 1
        assert results.attrs["samples"][name]["size"] == mask.sum()
    assert Counter(toys) == {0: 2, 200: 2, 400: 2}
    assert set(results["samples/main"].children) == {"total", "mean", "twice"}
    assert xr.open_zarr(tmp_path / "out/results.zarr", group="samples/centrals/mean")["mean"] > 0

    skipped = open_results(tmp_path / "out/results.zarr", sample="none").attrs["skipped"]
    assert set(skipped) == {"mean", "twice", "dust"}
    assert "Skipped mean.\n    A mean of 0 galaxies" in capsys.readouterr().out
    with pytest.raises(SfhdaskError, match="Did you mean 'centrals'"):
        open_results(tmp_path / "out", sample="central")


def test_the_stored_job_gives_the_same_results(run, tmp_path):
    job = run(samples=SAMPLES, steps="twice", options={"total": {"factor": 3}}).attrs["job"]
    sfhdask.run(job.pop("catalog"), **job | {"out": tmp_path / "again"})
    assert_same_results(tmp_path / "again", tmp_path / "out")


def test_the_floor_is_the_resolution_limit_if_that_is_higher(run, catalog):
    zarr.open_group(catalog / "histories").update_attributes({"resolved_stellar_mass": 3e9})
    masses = xr.open_zarr(catalog, group="histories").stellar_mass.values
    assert run().attrs["samples"]["default"]["size"] == (masses > 3e9).sum()
    everything = run(min_stellar_mass=0, overwrite=True)
    assert everything.attrs["samples"]["default"]["size"] == len(masses)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"min_stellar_mass": 1e20}, "selection is empty"),
        ({"steps": "dust"}, "dust cannot run.*'dust_mass'"),
        ({"samples": {"a": {"where": "stelar_mass > 1"}}}, "Did you mean 'stellar_mass'"),
    ],
)
def test_a_run_that_cannot_work_leaves_the_old_results(run, tmp_path, options, message):
    run()
    with pytest.raises(SfhdaskError, match=message):
        run(overwrite=True, **options)
    assert "twice" in open_results(tmp_path / "out")
    assert (tmp_path / "out/report.html").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "is complete"),
        ({"steps": "total"}, "is complete"),
        ({"history": "main"}, "different history"),
        ({"min_stellar_mass": 1e10}, "different selection"),
        ({"seed": 1}, "different seed"),
        ({"samples": {"other": {}}}, "different first sample"),
        ({"options": {"total": {"factor": 2}}}, "factor = 1.0, not 2.0"),
    ],
)
def test_old_results_are_neither_replaced_nor_mixed(run, tmp_path, options, message):
    run()
    with pytest.raises(SfhdaskError, match=f"{message}.*overwrite"):
        run(**options)
    run(**options, overwrite=True)
    run(**options, out=tmp_path / "fresh")
    assert_same_results(tmp_path / "out", tmp_path / "fresh")


def test_steps_and_samples_can_be_added(run, toys, tmp_path):
    run(steps="total", samples={"big": SAMPLES["big"]})
    run(steps="heaviest", samples={"big": SAMPLES["big"]})
    two = {name: SAMPLES[name] for name in ("big", "centrals")}
    assert "heaviest" in run(steps="twice", samples=two)
    assert len(toys) == 3
    assert "heaviest" in open_results(tmp_path / "out", sample="big")


def test_an_interrupted_run_keeps_its_finished_chunks(run, toys, tmp_path):
    run(out=tmp_path / "undisturbed")
    run(options={"total": {"factor": 2}})
    toys.clear()
    toys.fail_at = 2
    with pytest.raises(OSError, match="disk failed"):
        run(overwrite=True)
    with pytest.raises(SfhdaskError, match="unfinished"):
        open_results(tmp_path / "out")
    assert not (tmp_path / "out/report.html").exists()
    written = len(list((tmp_path / "out/results.zarr/total/total/c").iterdir()))
    toys.clear()
    toys.fail_at = None
    run(overwrite=True)
    assert len(toys) == 3 - written < 3
    assert_same_results(tmp_path / "out", tmp_path / "undisturbed")


def test_a_missing_report_or_damaged_result_is_mended(run, toys, tmp_path):
    run()
    (tmp_path / "out/report.html").unlink()
    run()
    assert (tmp_path / "out/report.html").exists()
    (tmp_path / "out/results.zarr/total/total/c/1").write_bytes(b"damage")
    toys.clear()
    run()
    assert toys == [200]


def test_someone_elses_report_is_kept(run, tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/report.html").write_text("mine")
    with pytest.raises(SfhdaskError, match="did not write it"):
        run(overwrite=True)
    assert (tmp_path / "out/report.html").read_text() == "mine"


def test_a_changed_catalogue_is_noticed_and_a_moved_one_is_not(run, catalog, tmp_path):
    run(steps="total")
    moved = shutil.copytree(catalog, tmp_path / "moved.zarr")
    sfhdask.run(moved, out=tmp_path / "out", steps="mean")
    zarr.open_array(moved / "histories/sfr_full", mode="r+")[300, 7] = 123
    with pytest.raises(SfhdaskError, match=r"different catalogue \(histories/sfr_full\)"):
        sfhdask.run(moved, out=tmp_path / "out")
    sfhdask.write_mock(catalog, galaxies=600, chunk_size=200, seed=1, overwrite=True)
    with pytest.raises(SfhdaskError, match="different catalogue"):
        run(steps="heaviest")


def test_a_catalogue_that_changes_during_the_run_is_noticed(run, catalog, tmp_path):
    def edit(stored):
        zarr.open_array(catalog / "histories/sfr_full", mode="r+")[300, 7] = 123
        return "edited"

    STEPS["total"] = dataclasses.replace(STEPS["total"], summary=edit)
    with pytest.raises(SfhdaskError, match="changed during the run"):
        run()
    with pytest.raises(SfhdaskError, match="unfinished"):
        open_results(tmp_path / "out")


@pytest.mark.parametrize("damage", ["flipped", "truncated", "missing"])
def test_a_damaged_catalogue_is_an_error_until_it_is_mended(run, catalog, tmp_path, damage):
    run(out=tmp_path / "undisturbed")
    chunk = catalog / "histories/sfr_full/c/1/0"
    content = bytearray(chunk.read_bytes())
    content[100] ^= 1
    chunk.write_bytes(content[:-9] if damage == "truncated" else content)
    if damage == "missing":
        chunk.unlink()
    with pytest.raises(DamagedStoreError, match="sfr_full/c/1/0"):
        run()
    sfhdask.write_mock(catalog, galaxies=600, chunk_size=200)
    run()
    assert_same_results(tmp_path / "out", tmp_path / "undisturbed")


def test_steps_in_one_pass_share_each_read_and_each_result(run, toys, monkeypatch):
    reads, read = [], CheckedArray.__getitem__

    def counting(array, selection):
        reads.append(array.url.rsplit("/", 2)[1:])
        return read(array, selection)

    monkeypatch.setattr(CheckedArray, "__getitem__", counting)
    samples = {name: {"where": f"stellar_mass > {n}"} for n, name in enumerate("abcd")}
    run(steps="mean", samples=samples)
    assert reads.count(["histories", "sfr_full"]) == len(toys) == 3
    assert reads.count(["total", "total"]) == 0


def test_a_performance_report_is_left_and_replaced(run, tmp_path):
    for _ in range(2):
        run(steps="total", performance_report=True, overwrite=True)
        assert "Task Stream" in (tmp_path / "out/performance.html").read_text()


def test_results_may_be_on_any_fsspec_url(run, tmp_path):
    run()
    run(out=f"memory://{tmp_path.name}")
    assert_same_results(f"memory://{tmp_path.name}", tmp_path / "out")
