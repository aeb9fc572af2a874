import h5py
import numpy as np
import pytest
import xarray as xr
from astropy.cosmology import FlatLambdaCDM

import sfhdask
from sfhdask.catalog.schema import POSITIONS, VELOCITIES
from sfhdask.sources.readers.record_layouts import read_layouts
from sfhdask.sources.readers.sage import histories as sage_histories
from sfhdask.sources.readers.sage.files import LAYOUT
from sfhdask.sources.simulation import presets
from tests.sources.native_files import (
    mock_forest,
    sage_snapshots,
    write_sage_binary,
    write_sage_hdf5,
    write_snapshot,
)

MINI = {"simulation": "mini-Millennium"}


@pytest.fixture(scope="module")
def real_histories(real_data, tmp_path_factory):
    out = tmp_path_factory.mktemp("sage") / "catalog.zarr"
    return sfhdask.ingest("sage", real_data / "sage-histories", out=out, disrupted=True).compute()


@pytest.fixture(scope="module")
def real_records(real_data):
    """Each snapshot of the HDF5 run, as binary records."""
    snapshots = {}
    with h5py.File(real_data / "sage-histories/model_0.hdf5") as file:
        for snapshot in range(64):
            group = file[f"Snap_{snapshot}"]
            records = snapshots[snapshot] = np.zeros(len(group["Type"]), LAYOUT.dtype)
            for name in set(LAYOUT.names) & set(group):
                records[name] = group[name][:]
            records["DiskScaleRadius"] = group["DiskRadius"][:]
        return snapshots, file["Header/snapshot_redshifts"][:]


def test_the_real_box_matches_the_expected_totals(real_box, real_data, expected):
    population = sfhdask.open_catalog(real_box)["population"].to_dataset().compute()
    snapshots = population.groupby("redshift")
    for (_, galaxies), want in zip(
        snapshots, expected["sage-minimillennium"].values(), strict=True
    ):
        assert (galaxies.sizes["galaxy"], galaxies.is_central.sum()) == (
            want["galaxies"],
            want["centrals"],
        )
        for name in "stellar_mass", "sfr":
            assert galaxies[name].astype(float).sum() == pytest.approx(want[name], rel=1e-6)
    assert population.attrs["halo_mass_definition"] == "200c"
    resolved = population.is_central & (population.halo_mass > 1e12)
    assert population.halo_spin[resolved].median() == pytest.approx(0.035, abs=0.007)  # Bullock's
    assert population.attrs["volume"] == pytest.approx((62.5 / 0.73) ** 3)
    assert (
        read_layouts(real_data / "sage-minimillennium/record_layout.csv")[0].dtype == LAYOUT.dtype
    )


def test_a_volume_needs_every_file_or_the_user(ingest, refused, real_data):
    some = real_data / "sage-minimillennium/model_z*_[0-6]"
    assert "volume" not in ingest("sage", some, **MINI)["population"].attrs
    assert ingest("sage", some, volume=5e5, **MINI)["population"].attrs["volume"] == 5e5
    uneven = [some, some.with_name("model_z0.000_7")]
    refused("no one volume", "sage", uneven, volume=5e5, **MINI)


def test_units_by_hand(ingest, tmp_path):
    records = np.zeros(1, LAYOUT.dtype)
    values = {"SnapNum": 63, "GalaxyIndex": 2**53 + 1, "StellarMass": 7.3, "Mvir": 73}
    values |= {"CentralMvir": 730, "ColdGas": 0.73, "MetalsColdGas": 0.0073, "SfrDisk": 1}
    values |= {"Pos": [0.73, 7.3, 73], "Vel": [1, 2, -3], "Vmax": 210, "Vvir": 200, "Rvir": 0.25}
    values |= {"Spin": [0, 2, 2]}
    for name, value in (values | {"SfrBulge": 2, "DiskScaleRadius": 0.00073}).items():
        records[name] = value
    write_snapshot(tmp_path / "model_z0.000_0", records)
    write_snapshot(tmp_path / "model_z0.000_1", records[:0])
    galaxy = ingest("sage", tmp_path, h=0.73)["population"].isel(galaxy=0)
    want = {"stellar_mass": 1e11, "halo_mass": 1e12, "host_halo_mass": 1e13, "sfr": 3}
    want |= {"cold_gas_mass": 1e10, "gas_metallicity": 0.01, "radius": 1.67835, "redshift": 0}
    want |= {"position_y": 10, "velocity_z": -3, "halo_vmax": 210, "halo_spin": 0.04}
    assert {name: galaxy[name].item() for name in want} == pytest.approx(want, rel=1e-5)
    assert galaxy.galaxy_id.item() == 2**53 + 1


def test_real_histories_match_link_following(real_histories, real_records, expected):
    histories, (snapshots, _) = real_histories["histories"].to_dataset(), real_records
    want = expected["sage-histories"]["snapshot 63"]
    assert histories.sizes == {"galaxy": want["galaxies"], "time": 64}
    assert histories.stellar_mass.astype(float).sum() == pytest.approx(
        want["stellar_mass"], rel=1e-6
    )
    assert "volume" not in histories.attrs  # the header claims a box that its 3 files cannot fill

    ends_in = {index: row for row, index in enumerate(histories.galaxy_id.values.tolist())}
    final, full, main = set(ends_in), np.zeros((len(ends_in), 64)), np.zeros((len(ends_in), 64))
    for snapshot in range(63, -1, -1):
        for row in snapshots[snapshot]:
            index = int(row["GalaxyIndex"])
            if row["mergeType"] and snapshot < 63:
                later = snapshots[row["mergeIntoSnapNum"]]["GalaxyIndex"]
                target = later[later // 10**9 == index // 10**9][row["mergeIntoID"]]
                ends_in[index] = ends_in.get(int(target))
            if ends_in.get(index) is not None:
                skips = row["dT"] / 730 > 1.4 * histories.dt.values[snapshot]
                steps, rate = (
                    slice(snapshot - skips, snapshot + 1),
                    row["SfrDisk"] + row["SfrBulge"],
                )
                full[ends_in[index], steps] += rate
                main[ends_in[index], steps] += rate * (index in final)
    np.testing.assert_allclose(histories.sfr_main, main, rtol=1e-5)
    np.testing.assert_allclose(histories.sfr_full, full, rtol=1e-5)


def test_formed_mass_accounts_for_the_stars(ingest, real_data):
    histories = ingest("sage", real_data / "sage-histories", only="histories")["histories"]
    histories = histories.isel(galaxy=histories.stellar_mass > 1e8)
    surviving = 0.57 * (histories.sfr_full * histories.dt).sum("time") * 1e9
    assert surviving.sum().item() == pytest.approx(histories.stellar_mass.sum().item(), rel=0.005)
    assert np.mean(abs(surviving / histories.stellar_mass - 1) < 0.02) > 0.9


def test_binary_files_in_small_parts_give_the_same(
    ingest, tmp_path, real_records, real_histories, monkeypatch
):
    snapshots, _ = real_records
    write_sage_binary(tmp_path, snapshots)
    write_sage_hdf5(tmp_path / "core.hdf5", snapshots)
    monkeypatch.setattr(sage_histories, "_FINAL_GALAXIES", 150)
    for inputs, options in (tmp_path / "model_z*", MINI), (tmp_path / "core.hdf5", {}):
        catalog = ingest("sage", inputs, snapshots="40:63", disrupted=True, **options)
        whole = real_histories["histories"].to_dataset().isel(time=slice(40, None))
        whole = whole.drop_vars([*POSITIONS, *VELOCITIES, "host_id", "halo_vmax", "halo_spin"])
        xr.testing.assert_allclose(catalog["histories"][list(whole)], whole)
        assert catalog["population"].sizes["galaxy"] == sum(
            len(snapshots[s]) for s in range(40, 64)
        )


def test_bad_hdf5_is_refused(ingest, refused, tmp_path):
    master, part = tmp_path / "model.hdf5", tmp_path / "model_0.hdf5"
    with h5py.File(master, "w") as file:
        file["Core_0"] = h5py.ExternalLink(part.name, "/")
    refused("Found 0 of the 1 files .* model_0.hdf5", "sage", master)
    every = sage_snapshots(mock_forest(30, 63, merger_chance=0.1))
    snapshots = {s: every[s] for s in (62, 63)}
    write_sage_hdf5(part, snapshots)
    assert list(ingest("sage", master)) == ["population"]
    refused("files have box_size = 100", "sage", master, **MINI)
    snapshots[62]["mergeIntoID"] += 10_000
    write_sage_hdf5(part, snapshots)
    refused("model_0.hdf5 has a broken tree link", "sage", master, snapshots="62:63")
    snapshots[63]["GalaxyIndex"][1] = snapshots[63]["GalaxyIndex"][0]
    write_sage_hdf5(part, snapshots)
    refused("duplicate.* redshift 0, in .*model_0.hdf5", "sage", master)
    with h5py.File(part, "r+") as file:
        file["Header/Runtime"].attrs["UnitLength_in_cm"] = 3.08568e21
    refused("units are unknown", "sage", master)
    part.write_bytes(part.read_bytes()[:-500])
    refused("model_0.hdf5 is truncated", "sage", master)


def test_a_rate_holds_over_the_steps_that_its_galaxy_skipped(ingest, tmp_path):
    ages = FlatLambdaCDM(73, 0.25).age(1 / np.array(presets()["Millennium"]["scale_factors"]) - 1)
    records = np.zeros(2, LAYOUT.dtype)
    records["SnapNum"], records["SfrDisk"] = [61, 63], [2, 3]
    records["dT"] = np.diff(ages[[60, 61, 63]].to_value("Myr")) * 0.73
    write_sage_binary(tmp_path, {s: records[records["SnapNum"] == s] for s in range(60, 64)})
    histories = ingest("sage", tmp_path, snapshots="60:63", **MINI)["histories"]
    assert (
        histories.sfr_main.values.tolist() == histories.sfr_full.values.tolist() == [[0, 2, 3, 3]]
    )


def write_tasks(folder, tree_files, n_tasks):
    """A run on some of mini-Millennium's eight tree files, shared out evenly among tasks."""
    sizes = [42, 36, 56, 66, 42, 47, 36, 40]  # as uneven as the real ones
    index = np.concatenate([n * 10**15 + np.arange(sizes[n]) * 10**9 for n in tree_files])
    records = np.zeros(len(index), LAYOUT.dtype)
    records["SnapNum"], records["GalaxyIndex"] = 63, index
    for task, share in enumerate(np.array_split(records, n_tasks)):
        write_sage_binary(folder, {63: share}, task)
    return [folder / f"model_z0.000_{task}" for task in range(n_tasks)]


@pytest.mark.parametrize("n_tasks", [1, 3, 8, 9, 12])
def test_a_volume_follows_the_tree_files_and_not_the_tasks(ingest, tmp_path, n_tasks):
    def volume(files):
        return ingest("sage", files, **MINI)["population"].attrs.get("volume")

    (tmp_path / "half").mkdir()
    assert volume(write_tasks(tmp_path / "half", range(4), n_tasks)) is None
    files = write_tasks(tmp_path, range(8), n_tasks)
    assert volume(files) == pytest.approx((62.5 / 0.73) ** 3)
    if n_tasks > 1:
        assert volume(files[:1] + files[2:]) is None
        assert volume(files[:-1]) is None
        files[-1].unlink()
        assert volume(files[:-1]) is None


@pytest.mark.parametrize(("scatter", "definition"), [(0, "vir"), (0.1, "200c")])
def test_consistent_trees_give_virial_masses(ingest, tmp_path, scatter, definition):
    rng = np.random.default_rng(0)
    records = np.zeros(200, LAYOUT.dtype)
    records["SnapNum"], records["GalaxyIndex"] = 63, np.arange(200) * 10**9
    records["Mvir"] = 2 + 5 * rng.pareto(1, 200)
    records["Len"] = np.rint(records["Mvir"] / 0.0155 * rng.lognormal(0, scatter, 200))
    write_sage_binary(tmp_path, {63: records})
    assert ingest("sage", tmp_path, h=0.7)["population"].halo_mass_definition == definition
    given = ingest("sage", tmp_path, h=0.7, halo_mass_definition="fof")
    assert given["population"].halo_mass_definition == "fof"


def test_hdf5_from_consistent_trees_text_says_so(ingest, tmp_path):
    write_sage_hdf5(tmp_path / "model_0.hdf5", {63: sage_snapshots(mock_forest(3, 63))[63]})
    assert ingest("sage", tmp_path)["population"].halo_mass_definition == "200c"
    with h5py.File(tmp_path / "model_0.hdf5", "r+") as file:
        file["TreeInfo"].attrs["FileNr_Mulfac"] = 0
    assert ingest("sage", tmp_path)["population"].halo_mass_definition == "vir"
