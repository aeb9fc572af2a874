"""The real history file, and fixtures in the layouts of the model's own readers."""

import itertools
import shutil

import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr

from sfhdask import SfhdaskError
from sfhdask.catalog.halo_counts import HaloCounts
from sfhdask.sources.readers.santacruz import subvolumes

RUN = {"h": 0.678, "omega_m": 0.307}
CENTRES = 0.25 + 0.5 * np.arange(20)
# By position in galprop text, with the name in HDF5 files.
GALPROP = {0: "HaloIndex", 1: "BirthHaloID", 3: "Redshift", 4: "SatType", 5: "Mvir", 8: "Mstar"}
GALPROP |= {9: "Mbulge", 13: "Rdisk", 14: "Rbulge", 15: "Mcold", 17: "MH2", 20: "Zcold"}
GALPROP |= {21: "Sfr", 27: "MBH"}
HALOPROP = {0: "Index", 4: "Redshift", 5: "Mvir", 21: "SnapNum"}
WITH_HISTORY = [3, 0, 2]


def subvolume(seed):
    rng = np.random.default_rng(seed)
    galaxies, halos = (pd.DataFrame(rng.integers(1, 999, (5, n)) / 8) for n in (41, 22))
    halos[0], halos[4], halos[21] = range(5), [2, 1, 1, 1, 2], [33, 50, 50, 50, 33]
    galaxies[0], galaxies[1], galaxies[4] = [0, 0, 1, 1, 3], [7, 8, 9, 10, 11], [0, 1, 0, 1, 0]
    galaxies[3], galaxies[9] = halos[4][galaxies[0]].to_numpy(), galaxies[8] / 4
    formed = rng.integers(1, 99, (3, 20, 2)) / 8
    formed[:, 12:], formed[1, 7:] = 0, 0  # after z = 1, and after z = 2
    return galaxies, halos, formed


def write_text(folder, galaxies, halos, formed):
    for name, table in ("galprop", galaxies), ("haloprop", halos):
        rows = table.to_csv(sep=" ", index=False, header=False)
        (folder / f"{name}_0-99.dat").write_text("# a column\n" * table.shape[1] + rows)
    lines = ["2 20", "-1 0 ", " ".join(map(str, CENTRES))]
    for row, history in zip(WITH_HISTORY, formed, strict=True):
        lines.append(f"{galaxies[0][row]} {galaxies[1][row]} {galaxies[3][row]}")
        lines += [f"{a:g} {b:g} " for a, b in history]
    (folder / "sfhist_0-99.dat").write_text("\n".join(lines) + "\n")


def write_hdf5(folder, galaxies, halos, formed):
    with h5py.File(folder / "subvolume.hdf5", "w") as file:
        file.create_group("Header").attrs["Nsubvolumes"] = 8
        for group, table, names in ("Galprop", galaxies, GALPROP), ("Haloprop", halos, HALOPROP):
            for position, name in names.items():
                dtype = "u4" if name.endswith(("Index", "ID")) else "f4"
                file[f"{group}/{group}{name}"] = table[position].to_numpy(dtype)
        file["Galprop/GalpropPos"] = galaxies[[35, 36, 37]].to_numpy("f4")
        file["Galprop/GalpropVel"] = galaxies[[38, 39, 40]].to_numpy("f4")
    with h5py.File(folder / "sfh.hdf5", "w") as file:
        file["Header/SFH_tbins"] = CENTRES
        file["Header"].attrs.update({"h": RUN["h"], "Omega_m": RUN["omega_m"]})
        file["Histprop/HistpropSFH"] = formed.sum(axis=2, dtype="f4")
        file["Linkprop/LinkproptoGalprop"] = WITH_HISTORY


def write_box(root, write):
    for seed, name in enumerate(itertools.product("01", repeat=3)):
        (folder := root / "_".join(name)).mkdir(parents=True)
        write(folder, *subvolume(seed))
    return root


@pytest.mark.parametrize("size", [5_000, 2**25])
def test_real_histories(read, real_data, part_bytes, size):
    part_bytes(size)
    histories = read("santacruz", real_data / "santacruz", **RUN)["histories"]
    lines = next((real_data / "santacruz").iterdir()).read_text().splitlines()[3:]
    summed = np.loadtxt([line for line in lines if len(line.split()) == 12]).reshape(10, -1).sum(1)
    formed = (histories.sfr_full * histories.dt * 1e9).sum("time")
    np.testing.assert_allclose(formed, summed * 1e9, rtol=1e-6)
    assert formed[histories.birthhaloid == 6359824] == pytest.approx(7.687969e10, rel=1e-6)
    assert histories.time[-1] == pytest.approx(1.1787, abs=1e-4)  # and not 13.8
    assert histories.sfr_full[7, -1] > 100


def test_real_histories_refuse_a_universe_that_is_too_young(read, real_data):
    with pytest.raises(SfhdaskError, match=r"stars forming until 1\.180 Gyr"):
        read("santacruz", real_data / "santacruz", h=0.7, omega_m=0.4)


def test_text_and_hdf5_agree_with_values_worked_by_hand(read, tmp_path, part_bytes, monkeypatch):
    part_bytes(600)
    monkeypatch.setattr(subvolumes, "_WINDOW", 2)
    options = {"disk_radius": "half-mass", "solar_metallicity": 0.02, "columns": "mBH"}
    options |= {"box_size": 67.8}
    text = read("santacruz", write_box(tmp_path / "text", write_text), **RUN, **options)
    hdf5 = read("santacruz", write_box(tmp_path / "hdf5", write_hdf5), **options)
    for group in "histories", "population":
        xr.testing.assert_allclose(text[group].to_dataset(), hdf5[group].to_dataset())
        assert text[group].attrs["left_out"] == hdf5[group].attrs["left_out"]
    rows = text["population"].to_dataset().reset_coords().to_dataframe().set_index("galaxy_id")
    hosts = rows.loc[rows["host_id"]]
    assert hosts["is_central"].all() and list(hosts["halo_index"]) == list(rows["halo_index"])

    galaxies, halos, formed = subvolume(7)
    last = hdf5["population"].isel(galaxy=slice(-5, None))
    np.testing.assert_array_equal(last.galaxy_id, 10101 * 10**10 + np.arange(5))
    np.testing.assert_allclose(last.host_halo_mass, halos[5][galaxies[0]] * 1e9, rtol=1e-6)
    np.testing.assert_allclose(last.h2_mass, galaxies[17] * 1e9, rtol=1e-6)
    np.testing.assert_allclose(last.gas_metallicity, 0.02 * galaxies[20] / galaxies[15], rtol=1e-6)
    np.testing.assert_allclose(last.radius, 0.75 * galaxies[13] + 0.25 * galaxies[14], rtol=1e-6)
    np.testing.assert_allclose(last.position_y, galaxies[36] % 100, rtol=1e-5)  # Mpc, with no h
    np.testing.assert_allclose(last.velocity_z, galaxies[40])
    for catalog in text, hdf5:
        attrs = catalog["population"].attrs
        assert attrs["volume"] == pytest.approx(1e6)
        assert HaloCounts.from_attrs(attrs).in_bins(1.0, [8, 13]) == [24]  # one has no galaxy
    last = text["histories"].isel(galaxy=slice(-2, None))
    np.testing.assert_allclose(last.stellar_mass, galaxies[8][[3, 2]] * 1e9, rtol=1e-6)
    np.testing.assert_allclose(last.sfr_full * last.dt, formed[[0, 2], :12].sum(2), rtol=1e-6)


@pytest.mark.parametrize("write", [write_text, write_hdf5])
def test_a_missing_subvolume(read, tmp_path, write):
    shutil.rmtree(write_box(tmp_path / "box", write) / "0_1_0")
    with pytest.raises(SfhdaskError, match=r"Found 7 subvolumes .* expected 8"):
        read("santacruz", tmp_path / "box", **RUN)
    options = {"allow_partial": True, "box_size": 50, "snapshots": "33", "redshift": 2}
    catalog = read("santacruz", tmp_path / "box", **RUN, **options)
    assert [catalog[group].sizes["galaxy"] for group in ("histories", "population")] == [7, 14]
    assert "volume" not in catalog["population"].attrs
    assert not {"radius", "gas_metallicity"} & set(catalog["population"])  # nothing is guessed


def test_hdf5_fields_are_found_in_any_letter_case(read, tmp_path):
    write_hdf5(tmp_path, *subvolume(0))
    usual = read("santacruz", tmp_path, allow_partial=True)
    with h5py.File(tmp_path / "subvolume.hdf5", "r+") as file:
        file.move("Galprop/GalpropSfr", "Galprop/GalpropSFR")
        file.move("Galprop/GalpropMvir", "Galprop/GalpropMHalo")
        file.move("Galprop/GalpropPos", "Galprop/Galproppos")
        file.move("Haloprop/HalopropMvir", "Haloprop/HalopropMVir")
    xr.testing.assert_equal(read("santacruz", tmp_path, allow_partial=True), usual)
    with h5py.File(tmp_path / "subvolume.hdf5", "r+") as file:
        del file["Galprop/GalpropSFR"]
    with pytest.raises(SfhdaskError, match=r"subvolume\.hdf5 has no column 'GalpropSfr'"):
        read("santacruz", tmp_path, allow_partial=True)


@pytest.mark.parametrize("helium", [None, False, True])
def test_helium_is_recorded_only_as_the_user_gives_it(read, tmp_path, helium):
    write_text(tmp_path, *subvolume(0))
    population = read("santacruz", tmp_path, **RUN, h2_includes_helium=helium)["population"]
    assert population.attrs.get("h2_includes_helium") is helium


def test_a_header_that_names_the_columns_overrides_the_usual_order(read, tmp_path):
    galaxies, halos, formed = subvolume(0)
    write_text(tmp_path, galaxies, halos, formed)
    header = "".join(f"# {i} {n} text\n" for i, n in enumerate(["snap_num", "m_vir", "redshift"]))
    rows = halos[[21, 5, 4, 0]].to_csv(sep=" ", index=False, header=False)
    (tmp_path / "haloprop_0-99.dat").write_text(header + "# 3 halo_index\n" + rows)
    population = read("santacruz", tmp_path / "galprop_0-99.dat")["population"]
    np.testing.assert_allclose(population.host_halo_mass, halos[5][galaxies[0]] * 1e9, rtol=1e-6)


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("haloprop", lambda lines: lines[:-2], "halo 3, which the haloprop file beside it lacks"),
        ("galprop", lambda lines: [f"{line} 1" for line in lines], "42 values .* should have 41"),
        ("sfhist", lambda lines: lines[:-1], "'1 9 1' does not have 20 lines"),
        ("sfhist", lambda lines: lines[:9] + lines[10:] + lines[-1:], "'1 10 1' does not have"),
        ("sfhist", lambda lines: [*lines[:-1], "0"], "Expected 2 columns"),
        ("sfhist", lambda lines: lines[1:], "time bins do not rise"),
    ],
)
def test_faulty_text(read, tmp_path, name, change, message):
    write_text(tmp_path, *subvolume(0))
    path = tmp_path / f"{name}_0-99.dat"
    path.write_text("\n".join(change(path.read_text().splitlines())))
    with pytest.raises(SfhdaskError, match=message):
        read("santacruz", tmp_path, **RUN)


def test_histories_without_metallicities_need_their_unit(read, tmp_path):
    path = tmp_path / "sfhist.dat"
    path.write_text("0.3 0.7\n3\n0.5 1.5 2.5\n4 5 2.3\n0.5 2 0.1\n1.5 4 0.1\n2.5 0 0\n")
    with pytest.raises(SfhdaskError, match="`history_unit`"):
        read("santacruz", path, **RUN)
    for unit in "Msun/yr", "1e9 Msun":
        histories = read("santacruz", path, **RUN, history_unit=unit)["histories"]
        np.testing.assert_allclose(histories.sfr_full, [[2, 4, 0]], rtol=1e-6)
