import shutil
import tracemalloc

import dask
import h5py
import illustris_python
import numpy as np
import pytest
import xarray as xr
from astropy.cosmology import FlatLambdaCDM

from sfhdask.sources.readers.tng import snapshot
from tests.sources import native_files as mock
from tests.sources.star_files import FIELDS, mock_stars, write_run, write_stars

TO_MSUN = 1e10 / 0.6774
COSMOLOGY = FlatLambdaCDM(67.74, 0.3089)
CUTOUT = {"HubbleParam": 0.6774, "Omega0": 0.3089, "BoxSize": 75000.0, "Time": 1.0}
CUTOUT |= {"SnapshotNumber": 99, "CutoutType": "subhalo"}


def by_hand(stars, edges):
    """One galaxy's histories, with NumPy and astropy."""
    birth, mass, metals = (stars[name][stars[FIELDS[0]] > 0].astype(float) for name in FIELDS)
    time, mass, years = COSMOLOGY.age(1 / birth - 1).value, mass * TO_MSUN, np.diff(edges) * 1e9
    formed, squares, in_metals = (
        np.histogram(time, edges, weights=w)[0] for w in (mass, mass**2, mass * metals)
    )
    return {
        "sfr_full": formed / years,
        "sfr_full_uncertainty": np.sqrt(squares) / years,
        "metallicity_history": in_metals / np.where(formed > 0, formed, np.nan),
        "particle_count_history": np.histogram(time, edges)[0],
        "particle_count": len(time),
        "unbinned_mass": mass[(time < edges[0]) | (time > edges[-1])].sum(),
    }


def assert_matches(galaxy, stars, edges):
    for name, values in by_hand(stars, edges).items():
        np.testing.assert_allclose(galaxy[name], values, rtol=1e-5, err_msg=name)


@pytest.fixture
def run(tmp_path):
    """At z = 1. Half of the subhalos have no stars, and one has most of them."""
    subhalos, groups = mock.mock_groups(100)
    rng = np.random.default_rng(0)
    lengths = rng.geometric(0.1, len(subhalos["SubhaloSFR"])) * (subhalos["SubhaloSFR"] > 1)
    lengths[0], subhalos["SubhaloFlag"][0] = 1500, True
    return write_run(tmp_path / "run", subhalos, groups, lengths, snapshot=50)


def test_membership_matches_illustris_python(read, run, monkeypatch):
    monkeypatch.setattr(snapshot, "BLOCK_PARTICLES", 100)
    monkeypatch.setattr("sfhdask.sources.ingest.source.PART_ROWS", 37)
    catalog = read("tng", run, edges=[0.5, 1, 1.001, 3, 5.5, 9, 13], keep_flagged=True)
    histories, population = catalog["histories"].to_dataset(), catalog["population"].to_dataset()
    edges = [0.5, 1, 1.001, 3, 5.5, COSMOLOGY.age(0.9972942).value]  # which end at the snapshot
    np.testing.assert_allclose(histories.time, edges[1:], rtol=1e-6)
    np.testing.assert_allclose(histories.dt, np.diff(edges), rtol=1e-5)
    by_id, n_starless = histories.swap_dims(galaxy="galaxy_id"), 0
    for subhalo in population.galaxy_id.values:
        stars = illustris_python.snapshot.loadSubhalo(str(run), 50, subhalo, "stars", FIELDS)
        if stars["count"] and stars[FIELDS[0]].max() > 0:
            assert_matches(by_id.sel(galaxy_id=subhalo), stars, edges)
        else:
            n_starless += 1
    assert histories.attrs["left_out"] == {"without star particles": n_starless}
    assert histories.sizes["galaxy"] == population.sizes["galaxy"] - n_starless > 50
    xr.testing.assert_equal(
        histories[list(population)], population.isel(galaxy=histories.galaxy_id.values)
    )
    assert histories.attrs["volume"] == population.attrs["volume"]


def test_a_mass_floor_and_a_missing_chunk_shift_no_star(ingest, refused, run):
    whole = ingest("tng", run, time_steps=7)["histories"].swap_dims(galaxy="galaxy_id")
    assert whole.sizes["time"] == 7 and not whole.unbinned_mass.any()
    (run / "snapdir_050/snap_050.4.hdf5").unlink()
    refused("Found 4 of the 5 files of particles .* chunk 4", "tng", run)
    assert list(ingest("tng", run, only="population")) == ["population"]
    some = ingest("tng", run, time_steps=7, allow_partial=True, min_stellar_mass=5e9)["histories"]
    assert len(some.attrs["left_out"]) == 4 and "volume" not in some.attrs
    some, whole = (own.drop_vars("galaxy") for own in (some.swap_dims(galaxy="galaxy_id"), whole))
    xr.testing.assert_equal(some, whole.sel(galaxy_id=some.galaxy_id))


def test_snapshots_that_do_not_fit_are_refused(ingest, refused, run, tmp_path):
    refused("Give the group catalogue of snapshot 50", "tng", run / "snapdir_050")
    refused("no star particles are read", "tng", run / "groups_050", time_steps=5)
    refused("no trees are among the inputs", "tng", run, histories_from="trees")
    refused("only 5.8.* Gyr old", "tng", run, edges="7,8")
    refused("increasing order", "tng", run, edges="3,2,1")
    with h5py.File(run / "groups_050/fof_subhalo_tab_050.1.hdf5", "r+") as file:
        file["Subhalo/SubhaloLenType"][3, 4] += 1000
    refused("do not fit their groups", "tng", run)
    for path in (run / "snapdir_050").iterdir():
        with h5py.File(path, "r+") as file:
            file.pop("PartType4/GFM_InitialMass", None)
    assert list(ingest("tng", run)) == ["population"]
    refused("has no stars with .* GFM_InitialMass", "tng", run, histories_from="particles")
    with h5py.File(path, "r+") as file:
        file["Header"].attrs["Time"] = 0.6
    refused("differ in their time", "tng", run)


def test_a_run_with_trees_and_particles_needs_a_choice(ingest, refused, run):
    mock.write_tng_trees(run.parent, [mock.mock_forest(2, 50, roots=[50])], final=50)
    refused("both trees, .* and star particles", "tng", run.parent, snapshots=":50")
    assert "histories" not in ingest("tng", run.parent, only="population")
    from_trees = ingest("tng", run.parent, snapshots=":50", histories_from="trees")
    assert "sfr_main" in from_trees["histories"]
    for option in {"histories_from": "particles"}, {"time_steps": 3}:
        assert "particle_count" in ingest("tng", run.parent, **option)["histories"]


def test_one_giant_galaxy_is_read_in_blocks(tmp_path, ingest, run, monkeypatch):
    ingest("tng", run)  # which loads the kernels
    subhalos, groups = mock.mock_groups(5)
    lengths = np.full(len(subhalos["SubhaloSFR"]), 10)
    lengths[1] = 2_000_000
    giant = write_run(tmp_path / "giant", subhalos, groups, lengths, n_chunks=1)
    monkeypatch.setattr(snapshot, "BLOCK_PARTICLES", 2**14)
    tracemalloc.start()
    with dask.config.set(scheduler="synchronous"):
        histories = ingest("tng", giant, keep_flagged=True)["histories"]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert histories.particle_count.max() == pytest.approx(0.98 * 2e6, rel=1e-3)
    assert peak < 4 * 2_000_000  # less than one of its columns


def test_the_real_cutout(ingest, real_data):
    folder = real_data / "star-particles/tng-cutout"
    [histories] = ingest("tng", folder, time_steps=20).values()
    galaxy = histories.isel(galaxy=0)
    assert galaxy.galaxy_id == 565261 and galaxy.redshift == 0 and galaxy.particle_count == 517
    assert (galaxy.sfr_full * galaxy.dt * 1e9).sum() == pytest.approx(8.856618e8, rel=1e-6)
    assert histories.attrs["simulation"] == "TNG100-1" and "volume" not in histories.attrs
    with h5py.File(folder / "stars_565261.hdf5") as file:
        stars = {name: file["PartType4"][name][:] for name in FIELDS}
    assert_matches(galaxy, stars, np.linspace(0, COSMOLOGY.age(0).value, 21))
    with h5py.File(real_data / "sublink-branches/sublink_mpb_565261.hdf5") as tree:
        assert galaxy.stellar_mass == pytest.approx(
            tree["SubhaloMassType"][0, 4] * TO_MSUN, rel=1e-5
        )


def test_cutouts_alone_and_with_their_catalogue(ingest, refused, tmp_path):
    folder, rng = tmp_path / "cutouts", np.random.default_rng(0)
    folder.mkdir()
    stars = {subhalo: mock_stars(size, rng) for subhalo, size in {2: 300, 9: 0, 11: 40}.items()}
    for subhalo, own in stars.items():
        write_stars(folder / f"cutout_{subhalo}.hdf5", own, CUTOUT | {"CutoutID": subhalo})
    [alone] = ingest("tng", folder, edges="0,5,13").values()
    assert alone.galaxy_id.values.tolist() == [2, 11] and "stellar_mass" not in alone
    assert alone.attrs["left_out"] == {"without star particles": 1}
    assert_matches(alone.isel(galaxy=1), stars[11], [0, 5, 13])
    refused("without their group catalogue", "tng", folder, aperture="two-radii")

    groups = mock.write_tng_groups(tmp_path, 99, *mock.mock_groups(20), 2)
    catalog = ingest("tng", [folder, groups], edges="0,5,13", keep_flagged=True)
    population = catalog["population"].isel(galaxy=[2, 11])
    xr.testing.assert_equal(catalog["histories"][list(population)], population)
    xr.testing.assert_equal(catalog["histories"].sfr_full, alone.sfr_full)
    assert "volume" not in catalog["histories"].attrs

    lean = {name: stars[2][name] for name in FIELDS[:2]}
    write_stars(folder / "cutout_2.hdf5", lean, CUTOUT | {"CutoutID": 2})
    metals = ingest("tng", folder, edges="0,5,13")["histories"].metallicity_history
    assert metals[0].isnull().all() and metals[1].equals(alone.metallicity_history[1])

    shutil.copy(folder / "cutout_2.hdf5", path := folder / "cutout_99.hdf5")
    refused("ID 2 is a duplicate", "tng", folder)
    for change, message in [
        ({"CutoutType": "halo"}, "whole halo"),
        ({"Time": 0.5}, "different snapshots"),
    ]:
        write_stars(path, stars[2], CUTOUT | {"CutoutID": 99} | change)
        refused(message, "tng", folder)
    write_stars(path, {"Masses": np.ones(3)}, CUTOUT | {"CutoutID": 99})
    refused("lacks the stars' GFM_StellarFormationTime and GFM_InitialMass", "tng", folder)
