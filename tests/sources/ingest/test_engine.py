import functools
import os
from contextlib import nullcontext

import dask
import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner

import sfhdask
from sfhdask.catalog.halo_counts import HaloCounts, fine_bin
from sfhdask.cli import app
from sfhdask.sources.ingest.engine import read_source, write_source
from sfhdask.sources.ingest.options import IngestOptions
from sfhdask.sources.ingest.source import FORMATS, Batch, Part, Source
from sfhdask.sources.readers.sage.files import LAYOUT
from sfhdask.sources.simulation import Simulation, presets, simulation_for
from sfhdask.store import scratch
from tests.sources.native_files import write_snapshot

MINI = {"simulation": "mini-Millennium"}


def write(out, readers, **options):
    source = Source([Part(f"file{n}", read) for n, read in enumerate(readers)], Simulation())
    how = {"out": out, "overwrite": False, "format": "mock", "identity": ""}
    return write_source(lambda _: source, IngestOptions(**options), **how)[
        "population"
    ].to_dataset()


def reader(**columns):
    return lambda: [Batch({name: np.asarray(values) for name, values in columns.items()})]


@pytest.fixture
def box(tmp_path):
    """Eight mock SAGE files of 100 centrals each."""
    (folder := tmp_path / "box").mkdir()
    for number in range(8):
        records = np.zeros(100, LAYOUT.dtype)
        records["SnapNum"], records["GalaxyIndex"] = 63, 2**53 + 100 * number + np.arange(100)
        records["StellarMass"], records["CentralMvir"] = np.geomspace(1e-3, 10, 100), 50
        write_snapshot(folder / f"model_z0.000_{number}", records)
    return folder


@given(st.lists(st.integers(0, 20), min_size=1, max_size=5).filter(any), st.integers(4, 30))
def test_rows_keep_their_order_whatever_the_parts_and_chunks(tmp_path_factory, sizes, chunk_size):
    parts = np.split(np.arange(sum(sizes)), np.cumsum(sizes)[:-1])
    out = tmp_path_factory.mktemp("rows") / "catalog.zarr"
    galaxies = write(out, [reader(galaxy_id=ids) for ids in parts], chunk_size=chunk_size)
    assert galaxies.galaxy_id.values.tolist() == list(range(sum(sizes)))
    assert max(galaxies.chunks["galaxy"]) == min(chunk_size, sum(sizes))


def test_extra_columns_of_any_kind_reach_a_remote_store(tmp_path):
    first = reader(galaxy_id=[1], name=["a"], count=[2**60 + 1], h2_mass=[5e6])
    second = reader(galaxy_id=[2], name=["Ångström"], count=np.int16([3]))
    galaxies = write(f"memory://{tmp_path.name}/catalog.zarr", [first, second]).compute()
    assert galaxies["name"].values.tolist() == ["a", "Ångström"]
    assert galaxies["count"].values.tolist() == [2**60 + 1, 3]
    np.testing.assert_array_equal(galaxies.h2_mass, [5e6, np.nan])


def test_extra_columns_get_names_that_any_file_system_keeps_apart(tmp_path):
    columns = {"galaxy_id": [1], "sfr": [1.0], "Sfr": [2.0], "M/L": [3.0], "time": [4.0]}
    galaxy = write(tmp_path / "catalog.zarr", [reader(**columns)]).isel(galaxy=0).compute()
    stored = {name: values.item() for name, values in galaxy.items()}
    assert stored == {"sfr": 1, "source_Sfr": 2, "M_L": 3, "source_time": 4}


def test_duplicates_are_found_across_files_and_buckets(tmp_path, monkeypatch):
    monkeypatch.setattr(scratch, "BUCKET_ROWS", 300)
    ids = 2**55 + np.arange(1000)
    readers = [reader(galaxy_id=ids, redshift=0), reader(galaxy_id=ids, redshift=1)]
    assert write(tmp_path / "fine.zarr", readers).sizes["galaxy"] == 2000
    with pytest.raises(sfhdask.SfhdaskError, match=f"{ids[617]} .* redshift 1, in file1 and file2"):
        write(tmp_path / "twice.zarr", [*readers, reader(galaxy_id=ids[617:618], redshift=1)])


@given(
    st.lists(st.tuples(st.integers(0, 40), st.integers(0, 1)), min_size=1, max_size=12),
    st.booleans(),
)
def test_duplicates_are_found_exactly_when_there_are_some(tmp_path_factory, rows, in_order):
    table = np.array(sorted(rows, key=lambda row: row[::-1]) if in_order else rows)
    readers = [reader(galaxy_id=p[:, 0], redshift=p[:, 1]) for p in np.array_split(table, 5)]
    plan = Source([Part("file", read) for read in readers], Simulation())
    folder = scratch.Scratch.create(str(tmp_path_factory.mktemp("ids")))
    repeats = len(set(rows)) < len(rows)
    with pytest.raises(sfhdask.SfhdaskError, match="duplicate") if repeats else nullcontext():
        read_source(plan, IngestOptions(), folder, format="mock")


def test_an_interrupted_ingest_reads_no_part_twice(tmp_path):
    reads = []

    def read(number):
        reads.append(number)
        if len(reads) == 3:
            raise KeyboardInterrupt
        return [Batch({"galaxy_id": np.array([number])})]

    readers, out = [functools.partial(read, n) for n in range(4)], tmp_path / "catalog.zarr"
    with dask.config.set(scheduler="synchronous"):
        with pytest.raises(KeyboardInterrupt):
            write(out, readers)
        with pytest.raises(sfhdask.SfhdaskError):
            sfhdask.open_catalog(out)
        assert write(out, readers).galaxy_id.values.tolist() == [0, 1, 2, 3]
    assert len(reads) == 5 and list(tmp_path.iterdir()) == [out]


def test_halos_are_counted_before_the_floor(ingest, box):
    galaxies = ingest("sage", box, min_stellar_mass=1e9, **MINI)["population"]
    assert galaxies.stellar_mass.min() >= 1e9
    assert galaxies.attrs["left_out"] == {
        "below the stellar mass floor": 800 - galaxies.sizes["galaxy"]
    }
    assert HaloCounts.from_attrs(galaxies.attrs).in_bins(0.0, [11, 11.8, 12]).tolist() == [0, 800]


def test_fine_bins_agree_with_float32_edges():
    edges = (10 ** (np.arange(3601) / 200)).astype(np.float32)
    masses = np.concatenate([edges[:-1], np.nextafter(edges[1:], np.float32(0))])
    np.testing.assert_array_equal(fine_bin(masses), np.searchsorted(edges, masses, "right") - 1)
    assert fine_bin([0, -1, np.nan, np.inf]).tolist() == [-1] * 4


def test_an_existing_store_survives_everything_but_a_good_overwrite(box, tmp_path):
    ingest = functools.partial(sfhdask.ingest, "sage", box, out=tmp_path / "catalog.zarr", **MINI)
    original = ingest().compute()
    with pytest.raises(sfhdask.SfhdaskError, match="already exists"):
        ingest()
    with pytest.raises(sfhdask.SfhdaskError, match="no galaxies"):
        ingest(min_stellar_mass=1e20, overwrite=True)
    os.utime(box / "model_z0.000_3", (0, 0))
    with pytest.raises(sfhdask.SfhdaskError, match="input_files"):
        ingest()
    xr.testing.assert_identical(sfhdask.open_catalog(tmp_path / "catalog.zarr"), original)
    assert ingest(min_stellar_mass=1e10, overwrite=True)["population"].sizes["galaxy"] < 800


def test_plain_xarray_reads_large_ids_and_zeros(box, tmp_path):
    sfhdask.ingest("sage", box, out=tmp_path / "catalog.zarr", **MINI)
    galaxies = xr.open_zarr(tmp_path / "catalog.zarr", group="population")
    assert galaxies.galaxy_id.values.tolist() == list(range(2**53, 2**53 + 800))
    assert (galaxies.sfr == 0).all()


def test_worker_processes_write_the_same(ingest, real_data):
    inputs = {
        "tng": ("tng100-2", {"allow_partial": True}),
        "sage": ("sage-histories", {"snapshots": "60:63"}),
    }
    here = {f: ingest(f, real_data / folder, **options) for f, (folder, options) in inputs.items()}
    with sfhdask.start_cluster(2, processes=True):
        for format, (folder, options) in inputs.items():
            for name, group in ingest(format, real_data / folder, **options).items():
                xr.testing.assert_identical(group, here[format][name])


@pytest.mark.parametrize(
    ("message", "options"),
    [
        ("Did you mean 'snapshots'", {"snapshot": 63}),
        ("FIRST:LAST", {"snapshots": "58:11"}),
        ("Did you mean 'mini-Millennium'", {"simulation": "minimillenium"}),
        ("units of 100 km/s/Mpc", {"h": 73}),
        ("volume is -1", {"volume": -1}),
        ("layout is 'nowhere.csv'", {"layout": "nowhere.csv"}),
    ],
)
def test_bad_options_are_explained(refused, box, message, options):
    refused(message, "sage", box, **options)


def test_every_missing_input_is_named(refused, box):
    refused("No such file or folder: .*one, .*two", "sage", [box / "one", box, box / "two"])
    refused("holds no files", "tng", box)


def test_presets_are_complete_and_consistent():
    for name in presets():
        simulation = simulation_for(IngestOptions(simulation=name))
        assert None not in vars(simulation.cosmology).values()
        if simulation.scale_factors:
            assert abs(simulation.redshifts[simulation.present_snapshot]) < 1e-3
        # Particles come in a cube, of all the matter or of the dark matter.
        density = simulation.omega_m - simulation.omega_b * name.startswith(("TNG", "Illustris"))
        side = simulation.box_size * (2.775366e11 * density / simulation.particle_mass) ** (1 / 3)
        cubes = np.array([270, 455, 540, 625, 910, 1080, 1250, 1820, 2048, 2160, 2500])
        assert np.abs(side / cubes - 1).min() < 5e-3


def test_a_simulation_file_and_options_override_a_preset(tmp_path):
    path, times = tmp_path / "mine.toml", tmp_path / "times.txt"
    path.write_text('like = "Millennium"\nbox_size = 100\nsigma8 = 0.8')
    times.write_text("# a\n0.5, 0.75\n\n1\n")
    simulation = simulation_for(IngestOptions(simulation=path, sigma8=0.7, scale_factors=times))
    assert (simulation.name, simulation.h, simulation.box_size, simulation.sigma8) == (
        "mine",
        0.73,
        100,
        0.7,
    )
    np.testing.assert_allclose(simulation.redshifts, [1, 1 / 3, 0])
    for text, message in (
        ("boxsize = 1", "Did you mean 'box_size'"),
        ("scale_factors = [2, 1]", "rise"),
        ("h =", "TOML"),
    ):
        path.write_text(text)
        with pytest.raises(sfhdask.SfhdaskError, match=message):
            simulation_for(IngestOptions(simulation=path))


def command(*words):
    return CliRunner().invoke(app, [str(word) for word in words])


def test_the_commands_ingest_describe_and_verify(box, tmp_path):
    out = tmp_path / "catalog.zarr"
    options = ["--simulation", "mini-millennium", "--columns", "Vmax,Len", "--only", "population"]
    options += ["--volume", 627_583]  # since these files' IDs do not show every tree file
    result = command("ingest", "sage", box, "--out", out, "--workers", 1, *options)
    assert result.exit_code == 0 and "800 galaxies at z = 0.00" in result.stdout
    result = command("info", out, "--verify", "--workers", 1)
    for text in "627,583 comoving Mpc^3", "only = population", "Vmax", "match their checksums":
        assert text in result.stdout

    chunk = out / "population/sfr/c/0"
    chunk.write_bytes(chunk.read_bytes()[:-1] + bytes([chunk.read_bytes()[-1] ^ 1]))
    result = command("info", out, "--verify", "--workers", 1)
    assert result.exit_code == 1 and "sfr/c/0 fails its checksum" in result.stderr


def test_info_describes_results(mock_store, tmp_path):
    sfhdask.run(mock_store, out=tmp_path, steps=["pca"])
    result = command("info", tmp_path)
    assert result.exit_code == 0 and "pca: 20,000 galaxies" in result.stdout
    assert sfhdask.open_results(tmp_path).attrs["summaries"]["pca"] in result.stdout


def test_the_notebook_display_is_lazy_and_keeps_names_as_text(no_compute):
    catalog = sfhdask.mock_catalog(1_234, only="histories")
    catalog["histories"].attrs["simulation"] = "<script>alert(1)</script>"
    with no_compute():
        page = sfhdask.info(catalog)._repr_html_()
    assert "1,234 galaxies, 48 steps" in page and "Msun/yr" in page
    assert "&lt;script&gt;" in page and "<script>" not in page


@pytest.mark.parametrize("format", FORMATS)
def test_each_format_has_a_command(format):
    result = command("ingest", format, "--help")
    assert result.exit_code == 0 and "--simulation" in result.stdout
