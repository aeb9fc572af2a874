"""Nothing is lost or leaked, and work that is stopped stops."""

import signal
import time
from contextlib import nullcontext

import numpy as np
import pytest

import sfhdask
from sfhdask import SfhdaskError
from sfhdask.compute.interrupts import interruptible
from sfhdask.compute.passes import LostClusterError, finish
from sfhdask.errors import DamagedStoreError
from sfhdask.store.files import OUR_PAGE
from sfhdask.store.location import filesystem, without_secrets
from sfhdask.store.output import Output, claim
from sfhdask.store.scratch import Scratch


@pytest.fixture
def table(tmp_path):
    path = tmp_path / "table.csv"
    masses = np.geomspace(1e8, 1e12, 20_000, dtype="f4")
    path.write_text("stellar_mass,redshift\n" + "".join(f"{float(m)},0\n" for m in masses))
    return path, masses


def test_a_mock_never_replaces_real_data(toys, table, catalog, tmp_path):
    real, out = tmp_path / "real.zarr", tmp_path / "out"
    sfhdask.ingest("table", table[0], out=real, catalog_units=True)
    sfhdask.run(real, out=out, steps="heaviest")
    with pytest.raises(SfhdaskError, match="never replace real data"):
        sfhdask.write_mock(real, galaxies=10, overwrite=True)
    with pytest.raises(SfhdaskError, match="never replace real data"):
        sfhdask.run(catalog, out=out, overwrite=True)
    assert sfhdask.open_catalog(real)["population"].sizes["galaxy"] == 20_000
    assert sfhdask.open_results(out)["heaviest"]["mass"] == table[1][-1]


@pytest.mark.parametrize("share", [0, 0.3, 0.6])
def test_damaged_working_files_are_made_again(table, tmp_path, monkeypatch, share):
    def killed(output, name, dataset):
        output._begin()
        raise KeyboardInterrupt

    store = tmp_path / "a.zarr"
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Output, "write", killed)
        sfhdask.ingest("table", table[0], out=store, catalog_units=True)
    files = [path for path in (tmp_path / "a.zarr.work").rglob("*") if path.is_file()]
    largest = max(files, key=lambda path: path.stat().st_size)
    with largest.open("r+b") as file:
        file.seek(int(share * largest.stat().st_size))
        file.write(b"\xfe" * 4096)
    found = sfhdask.ingest("table", table[0], out=store, catalog_units=True)["population"]
    np.testing.assert_array_equal(found["stellar_mass"], table[1])
    assert len(np.unique(found["galaxy_id"])) == 20_000


@pytest.mark.parametrize(
    ("failure", "is_kept"),
    [
        (SfhdaskError, False),
        (PermissionError, False),
        (LostClusterError, True),
        (DamagedStoreError, True),
        (KeyboardInterrupt, True),
    ],
)
def test_working_files_stay_only_if_the_command_can_go_on(tmp_path, failure, is_kept):
    with pytest.raises(failure), claim(tmp_path / "a", "catalog", {"histories": {}}) as output:
        Scratch.create(output.scratch("histories"))
        raise failure("stopped")
    assert [path.name for path in tmp_path.iterdir()] == (["a.work"] if is_kept else [])


def test_no_output_goes_inside_a_store(catalog):
    for out in catalog, catalog / "below":
        with pytest.raises(SfhdaskError, match="inside the catalog"):
            sfhdask.run(catalog, out=out)
    with pytest.raises(SfhdaskError, match="inside the catalog store"):
        sfhdask.write_mock(catalog / "histories/more.zarr", galaxies=10)


def test_results_record_neither_the_cluster_nor_a_password(toys, tmp_path, monkeypatch, capsys):
    place = f"memory://me:hunter2@{tmp_path.name}"
    sfhdask.write_mock(f"{place}/mock.zarr", galaxies=50)
    monkeypatch.setattr("sfhdask.pipeline.run._cluster", lambda *job, is_long: nullcontext())
    cluster = {"kind": "slurm", "prologue": ["export KEY=hunter2"]}
    sfhdask.run(f"{place}/mock.zarr", out=f"{place}/out", cluster=cluster)
    fs, path = filesystem(place)
    assert not [file for file in fs.find(path) if b"hunter2" in fs.cat_file(file)]
    assert "hunter2" not in capsys.readouterr().out


@pytest.mark.parametrize(
    ("text", "public"),
    [
        ("at sftp://me:p@ss/w@host/a.zarr now", "at sftp://me@host/a.zarr now"),
        ("https://token@host/a.zarr?sig=abc&x=1", "https://host/a.zarr"),
        ("abfs://box@account/a.zarr", None),
        ("http://host:8080/a@b.zarr", None),
        ("/data/me:you@here/a.zarr", None),
    ],
)
def test_only_secrets_are_taken_out_of_urls(text, public):
    assert without_secrets(text) == (public or text)


def test_a_path_may_hold_colons_and_brackets(tmp_path):
    folder = tmp_path / "a::b [1]"
    catalog = sfhdask.write_mock(folder / "mock.zarr", galaxies=300, chunk_size=100)
    sfhdask.write_mock(catalog, galaxies=200, chunk_size=100, overwrite=True)
    assert len(sfhdask.open_catalog(catalog)["histories"]["sfr"][50:150].values) == 100
    with claim(folder / "text.zarr", "catalog", {"population": {}}) as output:
        names = sfhdask.mock_catalog(2)["population"].to_dataset().assign(name=("a", ["x", "y"]))
        finish(output.write("population", names))
    assert list(sfhdask.open_catalog(folder / "text.zarr")["population"]["name"]) == ["x", "y"]


def test_an_export_removes_what_a_killed_one_left(catalog, tmp_path):
    ours, other = (tmp_path / f"{name}.csv.{'a' * 32}.partial" for name in ("rows", "other"))
    ours.touch()
    other.touch()
    sfhdask.export(catalog, tmp_path / "rows.csv")
    assert (ours.exists(), other.exists()) == (False, True)


def test_a_comparison_stopped_before_its_page_is_finished_by_repeating_it(tmp_path, monkeypatch):
    def stopped(url, comparison):
        raise KeyboardInterrupt

    sources = [sfhdask.mock_catalog(300, seed=seed, only="histories") for seed in (0, 1)]
    page = tmp_path / "comparison.html"
    for overwrite in False, True:
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr("sfhdask.pipeline.compare.command._write_page", stopped)
            sfhdask.compare(*sources, out=tmp_path, overwrite=overwrite)
        assert not page.exists()
        with monkeypatch.context() as patch:
            write = lambda url, comparison: page.write_bytes(OUR_PAGE)  # noqa: E731
            patch.setattr("sfhdask.pipeline.compare.command._write_page", write)
            sfhdask.compare(*sources, out=tmp_path)
        assert page.exists()
    with pytest.raises(SfhdaskError, match="is complete"):
        sfhdask.compare(*sources, out=tmp_path)


@pytest.mark.parametrize("seconds", [0, 30])
def test_ctrl_c_in_a_finaliser_stops_the_work(seconds):
    class Finalised:
        def __del__(self):
            raise KeyboardInterrupt

    finished = []
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt), interruptible():
            Finalised()
            time.sleep(seconds)
            finished.append(seconds)
    finally:
        signal.signal(signal.SIGINT, before)
    assert 30 not in finished
