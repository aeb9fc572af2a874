"""Halo properties, against brute force, colossus and SAGE's own values."""

import gc

import dask
import numpy as np
import pytest
import xarray as xr

import sfhdask
from sfhdask.catalog import environment
from sfhdask.catalog.halo_properties import add_halo_properties, as_feature, define, halo_values
from sfhdask.catalog.halo_sizes import circular_velocity, halo_radius
from sfhdask.catalog.schema import POSITIONS
from sfhdask.compute.passes import finish
from sfhdask.errors import MissingVariableError, SfhdaskWarning

SIDE = 32.0


def random_halos(n=1200, seed=0):
    rng = np.random.default_rng(seed)
    columns = {name: rng.uniform(0, SIDE, n).astype("f4") for name in POSITIONS}
    columns |= {"halo_mass": 10 ** rng.uniform(10, 14, n), "redshift": rng.choice([0, 1.1], n)}
    return xr.Dataset({k: ("galaxy", v) for k, v in columns.items()}, attrs={"box_size": SIDE})


def brute_force(halos, side):
    places = np.stack([halos[name].values.astype(float) for name in POSITIONS], axis=1)
    apart = abs(places[:, None] - places)
    squared = (np.minimum(apart, side - apart) ** 2).sum(axis=2)
    weight = np.maximum(1 - squared / environment.REACH**2, 0) ** 2
    weight *= halos["redshift"].values == halos["redshift"].values[:, None]
    np.fill_diagonal(weight, 0)
    return weight @ halos["halo_mass"].values


@pytest.mark.parametrize("periodic", [True, False])
@pytest.mark.parametrize(("chunk", "tile_rows"), [(None, 10**6), (None, 300), (250, 100)])
def test_environment_equals_a_sum_over_all_pairs(monkeypatch, periodic, chunk, tile_rows):
    monkeypatch.setattr(environment, "_TILE_ROWS", tile_rows)
    halos = random_halos() if periodic else random_halos().drop_attrs()
    found = add_halo_properties(halos.chunk(chunk) if chunk else halos, "environment")
    assert bool(found["environment"].chunks) == bool(chunk)
    expected = brute_force(halos, SIDE if periodic else np.inf)
    np.testing.assert_allclose(found["environment"], expected, rtol=1e-5)


def test_working_files_last_as_long_as_the_result(tmp_path):
    with dask.config.set({"temporary-directory": str(tmp_path)}):
        found = add_halo_properties(random_halos().chunk(500), "environment")["environment"] * 2
    gc.collect()
    assert found.max() > 0
    del found
    gc.collect()
    assert not list(tmp_path.iterdir())


def test_satellites_take_their_hosts_values_and_add_no_mass():
    halos = random_halos(300).assign(redshift=("galaxy", np.zeros(300)))
    hosts = np.append(np.arange(200), [*range(99), -1])
    halos = halos.assign(
        galaxy_id=("galaxy", np.arange(300)),
        host_id=("galaxy", hosts),
        is_central=("galaxy", np.arange(300) < 200),
        spin=("galaxy", np.arange(300.0)),
    )
    found = add_halo_properties(halos.chunk(70), ["environment", "spin"]).compute()
    expected = brute_force(halos.isel(galaxy=slice(200)), SIDE)[hosts[:-1]]
    np.testing.assert_allclose(found["environment"][:-1], expected, rtol=1e-5)
    np.testing.assert_array_equal(found["spin"], [*hosts[:-1], np.nan])


def test_a_halo_without_a_position_spoils_no_other():
    halos = random_halos(300)
    halos["position_y"][0] = np.nan
    found = add_halo_properties(halos, "environment")["environment"]
    assert np.isnan(found[0])
    expected = brute_force(halos.isel(galaxy=slice(1, None)), SIDE)
    np.testing.assert_allclose(found[1:], expected, rtol=1e-5)


def test_dropped_halos_are_noticed():
    population = sfhdask.mock_catalog(3000, redshifts=1)["population"].to_dataset().compute()
    with pytest.warns(SfhdaskWarning, match="before dropping rows"):
        add_halo_properties(population.isel(galaxy=population.host_halo_mass < 1e12), "environment")


def test_only_positive_sizes_and_wide_ranges_are_logged():
    columns = {"spin": [0, 0.1], "concentration": [-1, 1], "age": [1, 9], "rate": [1, 1e4]}
    halos = xr.Dataset({name: ("galaxy", values) for name, values in columns.items()})
    definitions = finish(define(halos, list(columns)))
    features = [as_feature(definitions[name], values) for name, values in columns.items()]
    np.testing.assert_allclose(features, [[np.nan, -1], [-1, 1], [1, 9], [0, 4]], atol=1e-6)


def test_a_model_of_the_velocity_ratio_ignores_another_kind_of_concentration():
    cosmology = sfhdask.Cosmology(h=0.7, omega_m=0.3)
    halos = xr.Dataset(
        {"halo_mass": ("galaxy", [1e12]), "vmax": ("galaxy", [180]), "redshift": 0.0},
        attrs={"cosmology": vars(cosmology), "halo_mass_definition": "200c"},
    )
    definitions = finish(define(halos, ["concentration"]))
    found = finish(halo_values(halos.assign(concentration=("galaxy", [9.0])), definitions))
    assert found["concentration"].item() == pytest.approx(180 / 144.4, rel=1e-3)


@pytest.mark.parametrize(
    ("name", "remedy"), [("concentration", "vmax to compute"), ("halo_mas", "Did you mean")]
)
def test_a_missing_property_is_named(name, remedy):
    with pytest.raises(MissingVariableError, match=f"lack the property '{name}'.*{remedy}"):
        add_halo_properties(random_halos(10), name)


@pytest.mark.parametrize("definition", ["200c", "200m", "500c", "vir"])
def test_halo_sizes_agree_with_colossus(definition):
    from colossus.cosmology import cosmology as colossus
    from colossus.halo import mass_so

    parameters = {"flat": True, "H0": 70, "Om0": 0.3, "Ob0": 0.05, "sigma8": 0.8, "ns": 1}
    colossus.setCosmology("test", parameters, relspecies=False, persistence="")
    proper = mass_so.M_to_R(0.7e13, 1.5, definition) / 700
    halo = 1e13, 1.5, sfhdask.Cosmology(h=0.7, omega_m=0.3), definition
    assert halo_radius(*halo) == pytest.approx(2.5 * proper, rel=1e-3)
    assert circular_velocity(*halo) == pytest.approx(np.sqrt(4.301e4 / proper), rel=1e-3)


def test_the_concentration_is_sages_own_ratio(real_data, tmp_path):
    files = sorted((real_data / "sage-minimillennium").glob("model_z2*_0"))
    catalog = sfhdask.ingest(
        "sage", files, out=tmp_path / "c.zarr", simulation="mini-Millennium", columns=["Vvir"]
    )
    found = add_halo_properties(catalog, ["concentration", "spin"]).compute()
    hosts = found.isel(galaxy=found["is_central"] & (found["host_halo_mass"] > 0))
    error = abs(hosts["concentration"] * hosts["Vvir"] / hosts["halo_vmax"] - 1)
    assert error.median() < 1e-3
    np.testing.assert_array_equal(hosts["spin"], hosts["halo_spin"])
