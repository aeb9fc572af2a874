import tracemalloc

import astropy.table
import astropy.units as u
import dask
import dask.array as da
import h5py
import numpy as np
import pandas as pd
import pytest
from astropy.cosmology import FlatLambdaCDM, Planck15
from hypothesis import given
from hypothesis import strategies as st

import sfhdask
from sfhdask.sources.particles import sorting, table
from sfhdask.sources.particles.binning import Binning, StarSums

EDGES = np.array([0, 0.5, 0.5001, 4, 9, 13.5])


def mock_particles(n_particles, n_galaxies, seed=0):
    """In no order, and with a third of them in one galaxy."""
    rng = np.random.default_rng(seed)
    galaxy = rng.integers(n_galaxies, size=n_particles) * (rng.random(n_particles) > 1 / 3)
    return pd.DataFrame(
        {
            "galaxy_id": 2**60 + 3 * galaxy,
            "birth_time": rng.uniform(0, 13.5, n_particles),
            "birth_mass": rng.uniform(1e5, 2e5, n_particles),
            "mass": rng.uniform(5e4, 1e5, n_particles),
            "metallicity": rng.uniform(0, 0.03, n_particles),
        }
    )


def assert_matches_pandas(histories, stars, edges=EDGES):
    stars = stars.assign(step=pd.cut(stars.birth_time, edges), count=1, squares=stars.birth_mass**2)
    stars = stars.assign(metals=stars.birth_mass * stars.metallicity)
    cells, years = stars.groupby(["galaxy_id", "step"], observed=False).sum(), np.diff(edges) * 1e9
    want = {
        "sfr_full": cells["birth_mass"].unstack() / years,
        "sfr_full_uncertainty": np.sqrt(cells["squares"].unstack()) / years,
        "particle_count_history": cells["count"].unstack(),
        "metallicity_history": (cells["metals"] / cells["birth_mass"]).unstack(),
        "stellar_mass": stars.groupby("galaxy_id")["mass"].sum(),
        "particle_count": stars.groupby("galaxy_id").size(),
    }
    np.testing.assert_array_equal(histories["galaxy_id"], want["stellar_mass"].index)
    for name, values in want.items():
        np.testing.assert_allclose(histories[name], values, rtol=1e-5, err_msg=name)


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr("sfhdask.sources.tables.table.PART_VALUES", 16 * 300)
    monkeypatch.setattr("sfhdask.sources.ingest.source.PART_ROWS", 40)
    monkeypatch.setattr(table, "BLOCK_ROWS", 500)
    monkeypatch.setattr(sorting, "PART_WORK", 9000)


@given(
    st.lists(st.floats(0, 14), min_size=2, max_size=40, unique=True),
    st.lists(st.floats(1e-6, 15), max_size=40),
)
def test_steps_are_found_as_by_bisection(edges, times):
    edges = np.unique(np.round([*edges, 14.5], 9))
    times = np.concatenate([times, edges[edges > 0], np.nextafter(edges[:-1], 20)])
    sums, rows = StarSums(len(times), Binning(edges)), np.arange(len(times))
    sums.add(rows, rows, rows + 1, {"birth": times, "birth_mass": np.ones(len(times))})
    step = np.where(times == edges[0], 0, np.searchsorted(edges, times) - 1)
    step[np.isclose(times, edges[-1], rtol=1e-6, atol=0)] = len(edges) - 2
    want = step[:, None] == np.arange(len(edges) - 1)
    np.testing.assert_array_equal(sums.histories()["particle_count_history"], want)


@pytest.mark.parametrize("order", ["none", "galaxy_id", "birth_time"])
def test_any_order_gives_the_same_histories(small_blocks, order):
    stars = mock_particles(3000, 300)
    stars = stars if order == "none" else stars.sort_values(order)
    histories = sfhdask.from_particles(**stars, edges=EDGES)["histories"]
    assert_matches_pandas(histories, stars)
    np.testing.assert_allclose(histories["dt"], np.diff(EDGES))


def test_tables_of_particles(read, refused, tmp_path, small_blocks):
    stars = mock_particles(2000, 100)
    stars["M200"] = 1e12 + 1e9 * (stars.galaxy_id % 1000)
    stars["position_x"] = np.linspace(0, 1, len(stars))  # the particles' own, so not read
    (folder := tmp_path / "stars").mkdir()
    stars[:700].to_csv(folder / "0.csv", index=False)
    stars[700:].to_parquet(folder / "1.parquet")
    options = {"edges": EDGES, "catalog_units": True, "redshift": 0.0}
    histories = read("particles", folder, column={"host_halo_mass": "M200"}, **options)["histories"]
    assert_matches_pandas(histories, stars)
    np.testing.assert_allclose(histories["host_halo_mass"], stars.groupby("galaxy_id").M200.max())
    assert "position_x" not in histories and not histories["redshift"].any()
    refused(
        "position_x differs between the particles",
        "particles",
        folder,
        column={"position_x": "position_x"},
        **options,
    )
    refused("does not give the unit of birth_time", "particles", folder, edges=EDGES)
    refused("time steps are unknown", "particles", folder, catalog_units=True)
    refused("no birth_mass", "particles", folder, column={"birth_mass": ""}, **options)

    quantities = {"sub": stars.galaxy_id, "t": stars.birth_time.values * 1e3 * u.Myr}
    quantities |= {n: stars[n].values * u.Msun for n in ("birth_mass", "mass")}
    astropy.table.QTable(quantities | {"metallicity": stars.metallicity}).write(
        tmp_path / "stars.fits"
    )
    mapped = {"galaxy_id": "sub", "birth_time": "t"}
    assert_matches_pandas(
        read("particles", tmp_path / "stars.fits", column=mapped, edges=EDGES)["histories"], stars
    )


def test_real_camels_stars(real_data):
    folder = real_data / "star-particles/camels"
    with (
        h5py.File(folder / "camels_snap.hdf5") as file,
        h5py.File(folder / "camels_subhalo.hdf5") as groups,
    ):
        own = {name: values[:] for name, values in file["PartType4"].items()}
        redshift = 1 / file["Header"].attrs["Time"] - 1
        ids = np.repeat(np.arange(10), groups["Subhalo/SubhaloLenType"][:, 4])
    histories = sfhdask.from_particles(
        galaxy_id=ids,
        birth_scale_factor=own["GFM_StellarFormationTime"],
        birth_mass=own["GFM_InitialMass"],
        mass=own["Masses"],
        metallicity=own["GFM_Metallicity"],
        unit=dict.fromkeys(["birth_mass", "mass"], "1e10 Msun/h"),
        cosmology=sfhdask.Cosmology(0.6711, 0.3),
        redshift=redshift,
        time_steps=12,
    )["histories"].to_dataset()
    cosmology, is_star = FlatLambdaCDM(67.11, 0.3), own["GFM_StellarFormationTime"] > 0
    own = {name: values[is_star].astype(float) for name, values in own.items()}
    stars = {"galaxy_id": ids[is_star], "metallicity": own["GFM_Metallicity"]}
    stars["birth_time"] = cosmology.age(1 / own["GFM_StellarFormationTime"] - 1).value
    stars |= {
        "birth_mass": own["GFM_InitialMass"] * 1e10 / 0.6711,
        "mass": own["Masses"] * 1e10 / 0.6711,
    }
    assert_matches_pandas(
        histories, pd.DataFrame(stars), np.linspace(0, cosmology.age(redshift).value, 13)
    )
    formed = (histories.sfr_full * histories.dt * 1e9).sum()
    assert histories.stellar_mass.sum() / formed == pytest.approx(0.60, abs=0.01)


def test_quantities_constants_and_an_astropy_cosmology():
    scale_factors = np.array([0.1, 0.3, 0.49, -0.2])
    histories = sfhdask.from_particles(
        galaxy_id=4,
        birth_scale_factor=scale_factors,
        birth_mass=2e39 * u.g,
        edges=[0, 2000, 3000, 9000] * u.Myr,
        cosmology=Planck15,
        redshift=1,
    )["histories"]
    np.testing.assert_allclose(histories["time"], [2, 3, Planck15.age(1).value])
    np.testing.assert_allclose(
        histories["sfr_full"][0] * histories["dt"] * 1e9, 2e39 * u.g.to("Msun"), rtol=1e-6
    )
    assert histories.attrs["options"]["particles"] == {"read": 4, "wind": 1}


def test_particles_that_are_in_no_history_are_counted():
    stars = {
        "galaxy_id": [-1, 1, 1, 1, 1, 2, 2],
        "birth_time": [1, 0, 1, 9, np.nan, -99, 1],
        "birth_mass": [1e9, 1e9, 2e9, 4e9, 8e9, 1e9, -1],
    }
    with pytest.warns(sfhdask.SfhdaskWarning) as caught:
        histories = sfhdask.from_particles(**stars, edges=[0, 1])["histories"]
    assert [str(w.message)[:17] for w in caught] == ["3 of 7 particles,", "1 of 7 particles,"]
    assert histories["sfr_full"].values.tolist() == [[3]] and histories["unbinned_mass"] == 4e9
    assert histories.attrs["left_out"] == {"without star particles": 1}
    assert histories.attrs["options"]["particles"]["in no galaxy"] == 1


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"birth_time": [3e3, 9e3]}, "No star .* was born within the steps"),
        ({"birth_mass": [1e-4, 2e-4]}, "below 0.01 Msun"),
        ({"birth_mass": [1e6]}, "one value for each particle"),
        ({"birth_scale_factor": [0.5, 0.6]}, "both birth_time and birth_scale_factor"),
        ({"birth_time": None}, "no birth_time or birth_scale_factor"),
        ({"birth_time": None, "birth_scale_factor": [0.5, 0.6]}, "need a cosmology"),
        ({"galaxy_id": [0.5, 1]}, "has a fraction"),
        ({"metallicity": [1.5, 2.5]}, "mass fraction"),
        ({"metalicity": [0.1, 0.1]}, "Did you mean 'metallicity'"),
        ({"edges": [0, 5000, 13000]}, "in Gyr of cosmic age"),
        ({"time_steps": 4}, "the edges set the steps"),
    ],
)
def test_refusals(change, message):
    stars = {"galaxy_id": [0, 1], "birth_time": [3, 9], "birth_mass": [1e6, 1e6], "edges": EDGES}
    with pytest.raises(sfhdask.SfhdaskError, match=message):
        sfhdask.from_particles(**stars | change)


def test_memory_follows_the_block_with_one_giant_galaxy(tmp_path, monkeypatch):
    sfhdask.from_particles(**mock_particles(10, 3), edges=EDGES)  # which loads the kernels
    monkeypatch.setattr(table, "BLOCK_ROWS", 2**16)
    size = 2**22
    row = da.arange(size, chunks=2**16)
    stars = {"galaxy_id": da.where(row % 50, 7, row % 997), "birth_time": (row % 13) + 0.25}
    tracemalloc.start()
    with dask.config.set(scheduler="synchronous"):
        catalog = sfhdask.from_particles(
            **stars, birth_mass=1e4, edges=EDGES, out=tmp_path / "c.zarr"
        )
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    counts = catalog["histories"]["particle_count"].values
    assert counts.sum() == size and counts[7] > 0.98 * size
    assert peak < 4 * size  # half of one column
