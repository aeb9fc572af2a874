import shutil

import h5py
import numpy as np
import pytest
from astropy.cosmology import FlatLambdaCDM

from sfhdask.catalog.schema import POSITIONS, VELOCITIES
from tests.sources.shark_files import BOX, REDSHIFTS, H, write_shark


@pytest.fixture
def run(tmp_path):
    """Two of four subvolumes, at two snapshots."""
    root = tmp_path / "run"
    return root, {(s, n): write_shark(root, s, n, 200) for s in (3, 5) for n in (0, 2)}


def test_the_real_box(ingest, real_data):
    catalog = ingest("shark", real_data / "box20-shark")
    population, histories = catalog["population"], catalog["histories"]
    assert np.unique(population.redshift) == pytest.approx([0, 1.02208486])
    today = population.isel(galaxy=population.redshift == 0)
    for galaxies in today, histories:
        assert galaxies.sizes["galaxy"] == 772
        assert galaxies.stellar_mass.astype(float).sum() == pytest.approx(7.698492e12, rel=1e-6)
        assert galaxies.sfr.astype(float).sum() == pytest.approx(594.472, rel=1e-5)
        assert galaxies.attrs["volume"] == pytest.approx((20 / 0.73) ** 3)
        assert 0 <= galaxies.position_x.min() < galaxies.position_x.max() < 20 / 0.73
        hosts = galaxies.swap_dims(galaxy="galaxy_id").sel(galaxy_id=galaxies.host_id.values)
        assert hosts.is_central.all()
        np.testing.assert_array_equal(hosts.halo_mass, galaxies.host_halo_mass)
    formed = (histories.sfr_full * histories.dt * 1e9).sum("time")
    assert formed.sum() == pytest.approx(1.648125e13, rel=1e-5)
    assert (histories.stellar_mass / formed).median() == pytest.approx(1 - 0.4588, rel=1e-4)
    np.testing.assert_allclose(histories.sfr_full[:, -1], histories.sfr, rtol=1e-5, atol=1e-12)
    assert population.attrs["h2_includes_helium"] and population.attrs["cosmology"]["h"] == 0.73


def test_histories_end_at_the_last_snapshot_asked_for(ingest, real_data):
    [histories] = ingest(
        "shark", real_data / "box20-shark", snapshots=":30", only="histories"
    ).values()
    assert dict(histories.sizes) == {"galaxy": 679, "time": 21}
    assert histories.time[-1] == pytest.approx(FlatLambdaCDM(73, 0.25).age(1.02208486).value)


def test_every_variable_against_the_files(read, run, small_parts):
    root, written = run
    catalog = read("shark", root, columns=["M_BH"])
    galaxies, (own, tracks) = (
        catalog["population"].to_dataset().isel(galaxy=slice(200, 400)),
        written[3, 2],
    )
    stars, gas = own["mstars_disk"] + own["mstars_bulge"], own["mgas_disk"] + own["mgas_bulge"]
    central = own["id_galaxy"][own["type"] == 0]
    want = {
        "redshift": REDSHIFTS[3],
        "stellar_mass": stars / H,
        "sfr": (own["sfr_disk"] + own["sfr_burst"]) / H / 1e9,
        "cold_gas_mass": gas / H,
        "h2_mass": (own["mmol_disk"] + own["mmol_bulge"]) / H,
        "gas_metallicity": (own["mgas_metals_disk"] + own["mgas_metals_bulge"]) / gas,
        "radius": (
            own["rstar_disk"] * own["mstars_disk"] + own["rstar_bulge"] * own["mstars_bulge"]
        )
        / stars
        * 1e3
        / H,
        "halo_mass": np.where(own["type"], own["mvir_subhalo"], own["mvir_hosthalo"]) / H,
        "halo_vmax": own["vmax_subhalo"],
        "m_bh": own["m_bh"],
        **{name: own[name] / H for name in POSITIONS},
        **{name: own[name] for name in VELOCITIES},
    }
    for name, values in want.items():
        np.testing.assert_allclose(galaxies[name], values, rtol=1e-5, err_msg=name)
    np.testing.assert_array_equal(galaxies.galaxy_id - 2 * 10**10, own["id_galaxy"])
    np.testing.assert_array_equal(galaxies.host_id - 2 * 10**10, np.repeat(central, 4))
    assert galaxies.attrs["volume"] == pytest.approx((BOX / H) ** 3 / 2)

    histories, (_, tracks) = catalog["histories"].to_dataset(), written[5, 2]
    assert histories.attrs["left_out"] == {"not in the file of histories": 20}
    listed = histories.swap_dims(galaxy="galaxy_id").sel(galaxy_id=tracks["ids"] + 2 * 10**10)
    np.testing.assert_allclose(listed.sfr_full, tracks["rates"].sum(0) / H, rtol=1e-5)
    with np.errstate(invalid="ignore"):
        metallicity = (tracks["rates"] * tracks["metals"]).sum(0) / tracks["rates"].sum(0)
    assert np.isnan(metallicity).any()
    np.testing.assert_allclose(listed.metallicity_history, metallicity, rtol=1e-5)
    ages = FlatLambdaCDM(100 * H, 0.3).age(REDSHIFTS).value
    np.testing.assert_allclose(histories.time, ages[1:], rtol=1e-6)
    np.testing.assert_allclose(histories.dt, np.diff(ages), rtol=1e-6)


def test_incomplete_and_mixed_runs(ingest, refused, run):
    root, _ = run
    refused("Give the galaxies.hdf5 beside it", "shark", root / "5/0/star_formation_histories.hdf5")
    refused("no snapshot is selected", "shark", root, snapshots="6:")
    shutil.copytree(root / "5/0", root / "5/multiple_batches")
    refused("both hold subvolume 0 of snapshot 5", "shark", root)
    with h5py.File(root / "5/multiple_batches/galaxies.hdf5", "r+") as file:
        file["run_info"].attrs["model_name"] = "another"
    refused("differ in their model", "shark", root)
    shutil.rmtree(root / "5/multiple_batches")

    (root / "5/2/star_formation_histories.hdf5").unlink()
    refused("5/2/galaxies.hdf5 has no star_formation_histories", "shark", root)
    catalog = ingest("shark", root, allow_partial=True)
    assert "volume" in catalog["population"].attrs and "volume" not in catalog["histories"].attrs
    assert (
        "volume"
        not in ingest("shark", root, allow_partial=True, only="histories")["histories"].attrs
    )
    shutil.rmtree(root / "5/2")
    refused("Snapshot 5.* lacks subvolume 2", "shark", root)
    assert "volume" not in ingest("shark", root, allow_partial=True)["population"].attrs

    path = root / "3/0/galaxies.hdf5"
    path.write_bytes(path.read_bytes()[:2000])
    refused("3/0/galaxies.hdf5 is truncated", "shark", root)
