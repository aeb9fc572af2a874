"""The ways in which Illustris, CAMELS and zoom runs differ from a TNG box."""

import h5py
import numpy as np
import pytest
import xarray as xr
from astropy.cosmology import FlatLambdaCDM

from tests.sources import native_files as mock


def edit_headers(folder, drop=(), group="Header", **attrs):
    for path in folder.iterdir():
        with h5py.File(path, "r+") as file:
            file.require_group(group).attrs.update(attrs)
            for name in drop:
                del file[group].attrs[name]


@pytest.mark.parametrize("table", ["Subhalo", "Group"])
def test_a_zoom_run_has_no_volume(ingest, tmp_path, table):
    subhalos, groups = mock.mock_groups(50)
    if table == "Group":
        groups["GroupMassType"] = np.zeros((50, 6))
    (subhalos | groups)[f"{table}MassType"][-1, 2] = 10
    [galaxies] = ingest("tng", mock.write_tng_groups(tmp_path, 99, subhalos, groups, 3)).values()
    assert "volume" not in galaxies.attrs and galaxies.attrs["options"]["zoom"]


def test_a_zoom_run_is_also_told_by_its_build(ingest, tmp_path, real_data):
    folder = mock.write_tng_groups(tmp_path, 99, *mock.mock_groups(5), 1)
    with h5py.File(real_data / "tng100-2/groups_099/fof_subhalo_tab_099.0.hdf5") as box:
        edit_headers(folder, group="Config", **box["Config"].attrs)
    assert "volume" in ingest("tng", folder)["population"].attrs
    edit_headers(folder, group="Config", PLACEHIGHRESREGION=2)
    assert "volume" not in ingest("tng", folder)["population"].attrs


@pytest.mark.parametrize("stated_in", ["Header", "Parameters"])
def test_other_code_units_give_the_same_catalogue(ingest, tmp_path, stated_in):
    subhalos, groups = mock.mock_groups(50)
    vectors = np.random.default_rng(0).random((len(subhalos["SubhaloSFR"]), 3))
    subhalos |= {"SubhaloPos": vectors * 75e3, "SubhaloVel": vectors, "SubhaloVmax": vectors[:, 0]}
    [usual] = ingest(
        "tng", mock.write_tng_groups(tmp_path / "kpc", 50, subhalos, groups, 2)
    ).values()
    factors = {"SubhaloPos": 1e-3, "SubhaloHalfmassRadType": 1e-3, "SubhaloMass": 1e10}
    factors |= {"SubhaloMassType": 1e10, "SubhaloVel": 1e3, "SubhaloVmax": 1e3}
    subhalos = subhalos | {name: subhalos[name] * factor for name, factor in factors.items()}
    groups["Group_M_TopHat200"] *= 1e10
    folder = mock.write_tng_groups(tmp_path / "Mpc", 50, subhalos, groups, 2)
    edit_headers(folder, BoxSize=75.0)
    units = {"UnitLength_in_cm": 3.085678e24, "UnitMass_in_g": 1.98841e33}
    edit_headers(folder, group=stated_in, UnitVelocity_in_cm_per_s=100.0, **units)
    [other] = ingest("tng", folder).values()
    xr.testing.assert_allclose(other, usual, rtol=1e-6)
    assert other.attrs["volume"] == usual.attrs["volume"] and "halo_vmax" in other


def test_original_illustris_headers_state_no_cosmology(ingest, refused, tmp_path):
    subhalos, groups = mock.mock_groups(20)
    folder = mock.write_tng_groups(tmp_path, 99, subhalos, groups, 2)
    edit_headers(folder, drop=["HubbleParam", "Omega0"])
    refused("does not give h", "tng", folder)
    [given] = ingest("tng", folder, simulation="Illustris-1", keep_flagged=True).values()
    np.testing.assert_allclose(
        given.stellar_mass, subhalos["SubhaloMassType"][:, 4] * 1e10 / 0.704, rtol=1e-6
    )
    edit_headers(folder, drop=["BoxSize"], SimulationName=np.bytes_("Illustris-1"))
    [named] = ingest("tng", folder, keep_flagged=True).values()
    xr.testing.assert_equal(named, given)
    assert named.attrs["volume"] == pytest.approx((75 / 0.704) ** 3)


def test_snapshot_numbers_may_have_gaps(ingest, refused, tmp_path):
    numbers = np.array([14, 18, 24, 28, 32, 34, 36, 90])
    times = np.take(mock.TNG["scale_factors"], numbers)
    forest = mock.mock_forest(12, 7, roots=[7], merger_chance=0.2)
    fields = mock.sublink_fields(forest, 0) | {"SnapNum": numbers[forest["snapshot"]]}
    mock.write_hdf5(trees := tmp_path / "tree_extended.hdf5", fields)
    for number in numbers:
        subhalos, groups = mock.mock_groups(10)
        subhalos["SubhaloFlag"][:] = True
        # A box of no preset, which would bring its own times.
        edit_headers(mock.write_tng_groups(tmp_path, number, subhalos, groups, 1), BoxSize=25e3)
    ages = FlatLambdaCDM(67.74, 0.3089).age(1 / times - 1).value
    roots = np.flatnonzero(forest["snapshot"] == 7)
    want = [mock.follow_links(forest, root, ages, instantaneous=True)["sfr_full"] for root in roots]
    histories = ingest("tng", tmp_path)["histories"]
    np.testing.assert_allclose(histories.time, ages, rtol=1e-6)
    np.testing.assert_allclose(histories.sfr_full, want, rtol=1e-5)
    assert (histories.snapshot == 90).all() and histories.attrs["options"]["snapshots"] == "14:90"

    part = ingest("tng", tmp_path, snapshots="20:34")["histories"]
    np.testing.assert_allclose(part.dt, np.diff(ages)[1:5], rtol=1e-6)
    np.savetxt(tmp_path / "a.txt", times)
    listed = ingest("tng", trees, scale_factors=tmp_path / "a.txt", h=0.6774, omega_m=0.3089)
    np.testing.assert_allclose(listed["histories"].sfr_full, want, rtol=1e-5)
    refused("run from 14 to 90", "tng", tmp_path, snapshots=":99")
    (tmp_path / "output/groups_024/fof_subhalo_tab_024.0.hdf5").unlink()
    refused("snapshot 24, whose time is unknown", "tng", tmp_path)


def test_earlier_histories_name_their_descendants(ingest, tmp_path, small_parts):
    forest = mock.mock_forest(6, 99, roots=[99, 97], seed=2)
    mock.write_tng_trees(tmp_path, [forest])
    options = {"simulation": "TNG100-1", "only": "histories"}
    [histories] = ingest("tng", tmp_path, snapshots=":50", **options).values()
    want = []
    for row in np.flatnonzero(forest["snapshot"] == 50):
        root = row
        while forest["descendant"][root] >= 0:
            root = forest["descendant"][root]
        want.append(root if forest["snapshot"][root] == 99 else -1)
    assert min(want) == -1 < max(want)
    np.testing.assert_array_equal(histories.descendant_id, want)
    assert "descendant_id" not in ingest("tng", tmp_path, **options)["histories"]


def test_refusals_name_a_remedy_that_works(refused, tmp_path):
    folder = mock.write_tng_groups(tmp_path, 99, *mock.mock_groups(20), 3)
    (folder / "fof_subhalo_tab_099.0.hdf5").unlink()
    for allow_partial in False, True:
        refused("Fetch chunk 0. A subhalo's ID", "tng", folder, allow_partial=allow_partial)
    mock.write_hdf5(path := tmp_path / "lhalotree_mpb_7.hdf5", {"FirstProgenitor": [-1]})
    refused("LHaloTree file.* Fetch the SubLink", "tng", path, simulation="TNG100-1")
