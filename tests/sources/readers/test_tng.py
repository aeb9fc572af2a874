import shutil

import h5py
import illustris_python
import numpy as np
import pytest
import xarray as xr

from sfhdask.catalog.halo_counts import HaloCounts
from tests.sources import native_files as mock

TNG = {"simulation": "TNG100-1"}
TO_MSUN = 1e10 / 0.6774
TREES = "postprocessing/trees/SubLink"


@pytest.fixture
def run(tmp_path):
    """Three tree files, and a final group catalogue in which every subhalo is a central."""
    root = tmp_path / "run"
    forests = [mock.mock_forest(3, 99, seed) for seed in range(3)]
    for forest in forests:
        forest["central"][forest["snapshot"] == 99] = True
    mock.write_tng_trees(root, forests)
    final = {n: np.concatenate([f[n][f["snapshot"] == 99] for f in forests]) for n in mock.VALUES}
    rows = np.arange(len(final["sfr"]), dtype=np.int32)
    subhalos = mock.subhalo_fields(final) | {"SubhaloGrNr": rows, "SubhaloFlag": rows != 1}
    groups = {"GroupFirstSub": rows, "Group_M_TopHat200": final["host_mass"]}
    mock.write_tng_groups(root, 99, subhalos, groups, 2)
    return root, forests


def test_the_real_partial_download(ingest, refused, real_data, expected):
    folder, want = real_data / "tng100-2", expected["tng100-2"]
    refused("Found 11 of the 56 files", "tng", folder)
    refused("particle_mass", "tng", folder, allow_partial=True, **TNG)
    everything = ingest("tng", folder, allow_partial=True, keep_flagged=True)["population"]
    assert everything.sizes["galaxy"] == want["subhalos"]
    assert everything.is_central.sum() == want["groups"]
    assert everything.stellar_mass.astype(float).sum() == pytest.approx(
        want["SubhaloMassType_stars_msun"], rel=1e-6
    )
    assert everything.sfr.astype(float).sum() == pytest.approx(want["SubhaloSFR"], rel=1e-6)
    assert everything.attrs["simulation"] == "TNG100-2" and "volume" not in everything.attrs
    assert not {"cold_gas_mass", "h2_mass"} & set(everything)

    options = {
        "aperture": "two-radii",
        "metallicity": "sfr-weighted",
        "halo_mass_definition": "200c",
    }
    galaxies = ingest("tng", folder, allow_partial=True, **options)["population"]
    flagged = galaxies.attrs["left_out"]["flagged as not galaxies"]
    assert 0 < flagged == want["subhalos"] - galaxies.sizes["galaxy"]
    assert options.items() <= galaxies.attrs["options"].items()
    with h5py.File(folder / "groups_099/fof_subhalo_tab_099.0.hdf5") as file:
        first = {
            name: values[0]
            for table in ("Subhalo", "Group")
            for name, values in file[table].items()
        }
    by_hand = {
        "stellar_mass": first["SubhaloMassInRadType"][4] * TO_MSUN,
        "sfr": first["SubhaloSFRinRad"],
        "gas_metallicity": first["SubhaloGasMetallicitySfrWeighted"],
        "host_halo_mass": first["Group_M_Crit200"] * TO_MSUN,
    }
    assert {name: galaxies[name][0].item() for name in by_hand} == pytest.approx(by_hand)


@pytest.mark.parametrize("like_illustris", [False, True])
def test_group_catalogues_match_illustris_python(ingest, tmp_path, small_parts, like_illustris):
    subhalos, groups = mock.mock_groups(300)
    if like_illustris:
        groups["GroupFirstSub"] = groups["GroupFirstSub"].astype(np.uint32)
    mock.write_tng_groups(
        tmp_path, 50, subhalos, groups, 12, spelling="Nsubhalos" if like_illustris else "Nsubgroups"
    )
    mock.write_tng_groups(tmp_path, 0, *mock.mock_groups(0), 2)
    galaxies = ingest("tng", tmp_path / "output")["population"]

    base = str(tmp_path / "output")
    subhalos = illustris_python.groupcat.loadSubhalos(base, 50, list(subhalos))
    groups = illustris_python.groupcat.loadHalos(base, 50, list(groups))
    rows = np.flatnonzero(subhalos["SubhaloFlag"])
    host = groups["Group_M_TopHat200"][subhalos["SubhaloGrNr"][rows]] * TO_MSUN
    is_central = np.isin(rows, groups["GroupFirstSub"])
    want = {
        "galaxy_id": rows,
        "is_central": is_central,
        "host_halo_mass": host,
        "halo_mass": np.where(is_central, host, subhalos["SubhaloMass"][rows] * TO_MSUN),
        "stellar_mass": subhalos["SubhaloMassType"][rows, 4] * TO_MSUN,
        "radius": subhalos["SubhaloHalfmassRadType"][rows, 4] / 1.9972942 / 0.6774,
        "sfr": subhalos["SubhaloSFR"][rows],
        "redshift": 0.9972942,
    }
    for name, values in want.items():
        np.testing.assert_allclose(galaxies[name], values, rtol=1e-6)
    assert galaxies.attrs["volume"] == pytest.approx((75 / 0.6774) ** 3)
    [counts] = HaloCounts.from_attrs(galaxies.attrs).by_redshift.values()
    assert counts.sum() == len(np.unique(subhalos["SubhaloGrNr"])) > is_central.sum()


def test_a_hole_in_a_download_shifts_no_id_or_host(ingest, refused, tmp_path):
    subhalos, groups = mock.mock_groups(300)
    folder = mock.write_tng_groups(tmp_path, 99, subhalos, groups, 6)
    whole = ingest("tng", folder, keep_flagged=True)["population"]
    (folder / "fof_subhalo_tab_099.4.hdf5").unlink()
    refused("Found 5 of the 6 files .* chunk 4", "tng", folder)
    some = ingest("tng", folder, keep_flagged=True, allow_partial=True)["population"]
    xr.testing.assert_equal(some, whole.isel(galaxy=some.galaxy_id.values))
    assert "volume" not in some.attrs and len(some.attrs["left_out"]) == 2
    seen = some.sizes["galaxy"] + sum(some.attrs["left_out"].values())
    assert seen == pytest.approx(0.8 * whole.sizes["galaxy"], abs=1)


def test_the_h2_supplement_joins_by_subhalo(ingest, refused, tmp_path):
    for snapshot in 50, 99:
        mock.write_tng_groups(tmp_path, snapshot, *mock.mock_groups(20), 1)
    listed = {"id_subhalo": [7.0, 2.0], "m_h2_GK11_map": [7e8, 2e8], "m_h2_K13_vol": [7e9, 2e9]}
    mock.write_hdf5(tmp_path / "postprocessing/hih2/hih2_galaxy_099.hdf5", listed)
    galaxies = ingest("tng", tmp_path, keep_flagged=True, h2_model="k13_vol")["population"]
    known = galaxies.isel(galaxy=galaxies.h2_mass.notnull())
    assert known.galaxy_id.values.tolist() == [2, 7] and (known.snapshot == 99).all()
    np.testing.assert_allclose(known.h2_mass, [2e9, 7e9])
    assert galaxies.attrs["h2_includes_helium"] is False
    refused(
        "hih2_galaxy_099.hdf5 has no column 'm_h2_L08_vol'", "tng", tmp_path, h2_model="L08_vol"
    )


def test_trees_match_illustris_python_and_link_following(ingest, run, small_parts):
    root, forests = run
    catalog = ingest("tng", root / TREES, **TNG)
    histories = catalog["histories"]
    assert histories.galaxy_id.max() > 2**53 and "volume" not in histories.attrs
    assert catalog["population"].sizes["galaxy"] == sum(len(forest["sfr"]) for forest in forests)
    for row in range(histories.sizes["galaxy"]):
        galaxy = histories.isel(galaxy=row)
        subhalo = galaxy.subfind_id.item()
        branch = illustris_python.sublink.loadTree(str(root / "output"), 99, subhalo, onlyMPB=True)
        assert galaxy.galaxy_id.item() == branch["SubhaloID"][0]
        seen = galaxy.isel(time=branch["SnapNum"])
        np.testing.assert_allclose(
            seen.stellar_mass_history, branch["SubhaloMassType"][:, 4] * TO_MSUN, rtol=1e-6
        )
        np.testing.assert_array_equal(
            seen.satellite_history, branch["GroupFirstSub"] != branch["SubfindID"]
        )
        number, root_row = divmod(galaxy.galaxy_id.item(), 10**16)
        want = mock.follow_links(
            forests[number], root_row, histories.time.values, instantaneous=True
        )
        for name in "sfr_main", "sfr_full":
            np.testing.assert_allclose(galaxy[name], want[name], rtol=1e-5)


def test_a_group_catalogue_gives_trees_their_flags_and_volume(ingest, refused, run):
    root, _ = run
    catalog = ingest("tng", root)
    for galaxies in catalog.values():
        assert galaxies.attrs["left_out"] == {"flagged as not galaxies": 1}
        assert "volume" in galaxies.attrs and 1 not in galaxies.subfind_id
    np.testing.assert_array_equal(
        catalog["histories"].stellar_mass, catalog["population"].stellar_mass
    )

    (root / TREES / "tree_extended.2.hdf5").rename(root / TREES / "tree_extended.3.hdf5")
    refused("Found 3 of at least 4 tree files", "tng", root)
    (root / TREES / "tree_extended.3.hdf5").unlink()  # which no numbering can reveal
    assert ["volume" in group.attrs for group in ingest("tng", root).values()] == [False, True]
    shutil.copytree(root / TREES, root / f"{TREES}_gal")
    refused("not one numbered set", "tng", root)


def test_bad_tree_files_are_refused(refused, run):
    path = run[0] / TREES / "tree_extended.1.hdf5"
    refused("does not give h", "tng", path.parent)
    with h5py.File(path, "r+") as file:
        file["DescendantID"][np.argmax(file["SnapNum"][:] == 99) + 5] = 12345
    refused("tree_extended.1.hdf5 has a broken tree link", "tng", path.parent, **TNG)
    path.write_bytes(path.read_bytes()[:3000])
    refused("tree_extended.1.hdf5 is truncated", "tng", path.parent, **TNG)


def test_whole_trees_from_the_web_service_give_full_histories(ingest, tmp_path):
    forests = [mock.mock_forest(1, 99, seed, roots=[99]) for seed in range(2)]
    for number, forest in enumerate(forests):
        mock.write_hdf5(
            tmp_path / f"sublink_{number}.hdf5", mock.sublink_fields(forest, number * 10**16)
        )
    [histories] = ingest("tng", tmp_path, **TNG).values()
    want = [mock.follow_links(f, 0, histories.time.values, instantaneous=True) for f in forests]
    np.testing.assert_allclose(histories.sfr_full, [w["sfr_full"] for w in want], rtol=1e-5)
    assert "halo_counts" not in histories.attrs


@pytest.mark.parametrize(("subhalo", "simulation"), [(565261, "TNG100-1"), (1030, "Illustris-3")])
def test_real_branches_give_main_histories(ingest, refused, real_data, subhalo, simulation):
    path = real_data / f"sublink-branches/sublink_mpb_{subhalo}.hdf5"
    [histories] = ingest("tng", path, simulation=simulation).values()
    galaxy = histories.isel(galaxy=0)
    assert galaxy.subfind_id == subhalo and galaxy.redshift == 0 and "sfr_full" not in galaxy
    formed = (galaxy.sfr_main * galaxy.dt * 1e9).sum().item()
    with h5py.File(path) as file:
        rates = np.bincount(file["SnapNum"][:], file["SubhaloSFR"][:])
    assert formed == pytest.approx(np.trapezoid(rates, galaxy.time.values) * 1e9, rel=1e-5)
    if simulation == "TNG100-1":  # the other is a cluster's central, which accreted most stars
        assert 0.4 < galaxy.stellar_mass / formed < 0.7
    refused("particle_mass", "tng", path, simulation="TNG300-1")
    refused("different simulations", "tng", path.parent, simulation=simulation)
