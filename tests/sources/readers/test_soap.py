"""No real SOAP file is at hand, so swiftsimio, the format's own reader, vouches for the mock."""

import shutil

import h5py
import numpy as np
import pandas as pd
import pytest
from astropy.cosmology import FlatLambdaCDM

from sfhdask.catalog.schema import POSITIONS, VELOCITIES
from sfhdask.sources.readers import hdf5
from sfhdask.sources.readers.soap import tracks
from tests.sources.soap_files import APERTURE, BOX, OMEGA_M, SCALE_FACTORS, H, write_soap


@pytest.fixture
def run(tmp_path):
    return [write_soap(tmp_path / "run", snapshot, 200) for snapshot in range(6)]


@pytest.mark.parametrize("centrals_name_themselves", [True, False])
def test_the_population_matches_swiftsimio(
    read, tmp_path, small_parts, monkeypatch, centrals_name_themselves
):
    import swiftsimio

    monkeypatch.setattr(hdf5, "_SLAB_VALUES", 64)
    path = write_soap(tmp_path, 3, 500, centrals_name_themselves=centrals_name_themselves)
    galaxies = read("soap", path, columns=["InputHalos/IsCentral"])["population"].to_dataset()
    soap = swiftsimio.load(path)
    inner, bound = soap.exclusive_sphere_50kpc, soap.bound_subhalo

    def physical(values, unit):
        return values.to_physical().to_value(unit)

    ids, is_central = (
        soap.input_halos_hbtplus.track_id.value,
        soap.input_halos.is_central.value == 1,
    )
    host = np.where(is_central, np.arange(len(ids)), soap.soap.host_halo_index.value)
    m200 = physical(soap.spherical_overdensity_200_crit.total_mass, "Msun")
    has_gas = inner.star_forming_gas_mass.value > 0
    is_computed = bound.number_of_gas_particles.value >= 100
    want = {
        "redshift": soap.metadata.redshift,
        "stellar_mass": physical(inner.stellar_mass, "Msun"),
        "sfr": physical(inner.star_formation_rate, "Msun/yr"),
        "radius": physical(inner.half_mass_radius_stars, "kpc"),
        "h2_mass": np.where(is_computed, physical(inner.molecular_hydrogen_mass, "Msun"), np.nan),
        "gas_metallicity": np.where(
            has_gas, inner.star_forming_gas_mass_fraction_in_metals.value, np.nan
        ),
        "halo_mass": np.where(is_central, m200, physical(bound.total_mass, "Msun")),
        "host_halo_mass": m200[host],
        "halo_vmax": physical(bound.maximum_circular_velocity, "km/s"),
        "InputHalos_IsCentral": is_central,
        **dict(
            zip(
                POSITIONS, soap.input_halos.halo_centre.to_comoving().to_value("Mpc").T, strict=True
            )
        ),
        **dict(zip(VELOCITIES, physical(bound.centre_of_mass_velocity, "km/s").T, strict=True)),
    }
    for name, values in want.items():
        np.testing.assert_allclose(galaxies[name], values, rtol=1e-4, err_msg=name)
    np.testing.assert_array_equal(galaxies.galaxy_id, ids.astype(np.int64))
    np.testing.assert_array_equal(galaxies.host_id, ids[host].astype(np.int64))
    assert not is_computed.all() and not has_gas.all()
    assert galaxies.attrs["volume"] == pytest.approx(soap.metadata.boxsize.value.prod())
    assert (
        galaxies.attrs["cosmology"]["omega_m"] == OMEGA_M
        and not galaxies.attrs["h2_includes_helium"]
    )


def test_other_apertures_and_a_masked_overdensity(ingest, refused, run):
    [galaxies] = ingest(
        "soap", run[5], aperture="BoundSubhalo", halo_mass_definition="vir"
    ).values()
    with h5py.File(run[5]) as file:
        np.testing.assert_allclose(
            galaxies.stellar_mass, file["BoundSubhalo/StellarMass"][:] * 1e10, rtol=1e-6
        )
        hosts = file["SO/BN98/TotalMass"][:][file["SOAP/HostHaloIndex"][:]]
    assert 0 < np.count_nonzero(hosts) < len(hosts) and "h2_mass" not in galaxies
    np.testing.assert_allclose(
        galaxies.host_halo_mass, np.where(hosts, hosts * 1e10, np.nan), rtol=1e-6
    )
    refused(
        f"Did you mean '{APERTURE}/StellarMass'", "soap", run[5], aperture="ExclusiveSphere/30kpc"
    )
    refused("no dataset .*/GasMassFractionInMetals", "soap", run[5], metallicity="all")


def test_main_histories_follow_tracks(read, ingest, run, monkeypatch):
    monkeypatch.setattr(tracks, "history_rows", lambda n_steps: 20)
    monkeypatch.setattr(tracks, "_PIECE_ROWS", 100)
    catalog = read("soap", run[0].parent)
    monkeypatch.undo()
    histories = catalog["histories"].to_dataset()
    rows = catalog["population"].to_dataset().to_dataframe()
    ages = FlatLambdaCDM(100 * H, OMEGA_M).age(1 / SCALE_FACTORS - 1).value
    np.testing.assert_allclose(histories.time, ages, rtol=1e-6)
    final = rows[rows.redshift == 0].set_index("galaxy_id")
    own = histories[list(final)].to_dataframe().set_index("galaxy_id")
    pd.testing.assert_frame_equal(own.sort_index(), final.sort_index())

    def along(name):
        table = rows.pivot(index="galaxy_id", columns="redshift", values=name).iloc[:, ::-1]
        table = table.loc[own.index].set_axis(ages, axis=1)
        return table.interpolate("index", axis=1).fillna(0).to_numpy()

    rates = np.pad(along("sfr"), [(0, 0), (1, 0)])
    np.testing.assert_allclose(histories.sfr_main, (rates[:, 1:] + rates[:, :-1]) / 2, rtol=1e-5)
    np.testing.assert_allclose(histories.stellar_mass_history, along("stellar_mass"), rtol=1e-5)
    np.testing.assert_allclose(histories.halo_mass_history, along("halo_mass"), rtol=1e-5)
    assert "sfr_full" not in histories and histories.attrs["volume"] == pytest.approx(BOX**3)

    # Without the earlier files, the first one only begins a step.
    is_in_first = own.index.isin(rows.galaxy_id[rows.redshift == np.unique(rows.redshift)[3]])
    for inputs, options in (run[2:], {}), (run, {"snapshots": "3:"}):
        late = ingest("soap", inputs, only="histories", **options)["histories"]
        np.testing.assert_allclose(late.dt, np.diff(ages)[2:], rtol=1e-6)
        late = late.swap_dims(galaxy="galaxy_id").sel(galaxy_id=own.index[is_in_first])
        np.testing.assert_array_equal(late.sfr_main, histories.sfr_main[is_in_first, 3:])


def test_gaps_subsets_and_other_files(ingest, refused, run, tmp_path):
    refused("1, 2 are missing", "soap", run[::3], only="histories")
    refused("not successive snapshots", "soap", [run[1], shutil.copy(run[1], tmp_path)])
    with h5py.File(run[5], "r+") as file:
        file.create_group("Parameters").attrs["centrals_only"] = 1
    assert "volume" not in ingest("soap", run[5])["population"].attrs
    with h5py.File(run[5], "r+") as file:
        file["SOAP/HostHaloIndex"][2] = 10**6
    refused("names a host in row 1,000,000", "soap", run[5])
    with h5py.File(run[5], "r+") as file:
        file["Cosmology"].attrs["w_0"] = [-0.8]
    refused("evolving dark energy", "soap", run[5])
    with h5py.File(run[5], "r+") as file:
        del file["InputHalos/HBTplus"]
    refused("no SOAP catalogue of HBT-HERONS", "soap", run[5])
