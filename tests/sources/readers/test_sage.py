import shutil

import h5py
import numpy as np
import pytest
import xarray as xr

import sfhdask
from sfhdask.catalog.schema import POSITIONS, VELOCITIES
from sfhdask.sources.readers.record_layouts import read_layouts
from sfhdask.sources.readers.sage import histories as sage_histories
from sfhdask.sources.readers.sage.files import LAYOUT
from tests.sources.native_files import write_sage_hdf5, write_snapshot

MINI = {"simulation": "mini-Millennium"}


@pytest.fixture(scope="module")
def real_histories(real_data, tmp_path_factory):
    out = tmp_path_factory.mktemp("sage") / "catalog.zarr"
    return sfhdask.ingest("sage", real_data / "sage-histories", out=out).compute()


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
    for name, value in (values | {"SfrBulge": 2, "DiskScaleRadius": 0.00073}).items():
        records[name] = value
    write_snapshot(tmp_path / "model_z0.000_0", records)
    write_snapshot(tmp_path / "model_z0.000_1", records[:0])
    galaxy = ingest("sage", tmp_path, h=0.73)["population"].isel(galaxy=0)
    want = {"stellar_mass": 1e11, "halo_mass": 1e12, "host_halo_mass": 1e13, "sfr": 3}
    want |= {"cold_gas_mass": 1e10, "gas_metallicity": 0.01, "radius": 1.67835, "redshift": 0}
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
    histories = ingest("sage", real_data / "sage-histories", disrupted=False, only="histories")[
        "histories"
    ]
    histories = histories.isel(galaxy=histories.stellar_mass > 1e8)
    surviving = 0.57 * (histories.sfr_full * histories.dt).sum("time") * 1e9
    assert surviving.sum().item() == pytest.approx(histories.stellar_mass.sum().item(), rel=0.005)
    assert np.mean(abs(surviving / histories.stellar_mass - 1) < 0.02) > 0.9


def test_binary_files_in_small_parts_give_the_same(
    ingest, tmp_path, real_records, real_histories, monkeypatch
):
    snapshots, redshifts = real_records
    trees = np.unique(np.concatenate([r["GalaxyIndex"] for r in snapshots.values()]) // 10**9)
    for snapshot, records in snapshots.items():
        sizes = np.bincount(
            np.searchsorted(trees, records["GalaxyIndex"] // 10**9), minlength=len(trees)
        )
        write_snapshot(tmp_path / f"model_z{redshifts[snapshot]:.3f}_0", records, sizes)
    write_sage_hdf5(tmp_path / "core.hdf5", snapshots)
    monkeypatch.setattr(sage_histories, "_FINAL_GALAXIES", 150)
    for inputs, options in (tmp_path / "model_z*", MINI), (tmp_path / "core.hdf5", {}):
        catalog = ingest("sage", inputs, snapshots="40:63", **options)
        whole = real_histories["histories"].to_dataset().isel(time=slice(40, None))
        whole = whole.drop_vars([*POSITIONS, *VELOCITIES, "host_id"])  # not in these records
        xr.testing.assert_allclose(catalog["histories"][list(whole)], whole)
        assert catalog["population"].sizes["galaxy"] == sum(
            len(snapshots[s]) for s in range(40, 64)
        )


def test_bad_hdf5_is_refused(ingest, refused, tmp_path, real_data, real_records):
    master = shutil.copyfile(real_data / "sage-histories/model.hdf5", tmp_path / "model.hdf5")
    part = tmp_path / "model_0.hdf5"
    refused("Found 0 of the 1 files .* model_0.hdf5", "sage", master)
    snapshots = {s: real_records[0][s].copy() for s in (62, 63)}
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
