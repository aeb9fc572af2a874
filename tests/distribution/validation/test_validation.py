"""Validation: its split, its judge, and the whole of it on mock and real boxes."""

import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import ndtr

import sfhdask
from sfhdask.catalog.sample import Sample
from sfhdask.catalog.schema import POSITIONS
from sfhdask.compute.passes import finish
from sfhdask.distribution.validation.analysis import summarise, validate_model
from sfhdask.distribution.validation.classifier import classifier_auc
from sfhdask.distribution.validation.nearest import copy_galaxies, nearest_halos
from sfhdask.distribution.validation.parts import HOST, split_snapshots
from sfhdask.errors import NotApplicableError

QUICK = {"properties": ["stellar_mass", "sfr"], "max_components": 6}


@pytest.fixture(scope="module")
def population():
    return sfhdask.mock_catalog(24_000, redshifts=2)["population"].to_dataset().compute()


def split(galaxies, most, mask=None):
    columns = {name: galaxies[name] for name in ("stellar_mass", "host_halo_mass", *POSITIONS)}
    return finish(
        split_snapshots(finish(Sample.of(galaxies, mask)), {1.0: 12_000}, columns, most, 0)
    )[1.0]


@pytest.mark.parametrize("fills_box", [True, False])
@pytest.mark.parametrize("most", [1500, 10**6])
def test_the_parts_are_bounded_and_hold_whole_separate_halos(population, fills_box, most):
    galaxies = population if fills_box else population.assign_attrs(volume=None)
    how, *parts = split(galaxies.chunk(5000), most)
    assert (how.block is not None) == fills_box
    assert not np.intersect1d(*(part.hosts["galaxy_id"] for part in parts)).size
    snapshot = population.isel(galaxy=population["redshift"] == 1)
    for part in parts:
        members = snapshot["galaxy_id"][np.isin(snapshot["host_id"], part.hosts["galaxy_id"])]
        assert_array_equal(np.sort(part.galaxies["galaxy_id"]), np.sort(members))
        assert_array_equal(part.hosts["galaxy_id"][part.galaxies[HOST]], part.galaxies["host_id"])
        assert len(part.hosts["galaxy_id"]) == pytest.approx(0.7 * min(most, 6000), rel=0.15)


def test_a_sample_cuts_galaxies_and_keeps_their_halos(population):
    whole, cut = (split(population, 10**6, m)[2] for m in (None, population.stellar_mass > 1e9))
    assert_array_equal(cut.hosts["galaxy_id"], whole.hosts["galaxy_id"])
    assert len(cut.galaxies[HOST]) == np.sum(whole.galaxies["stellar_mass"] > 1e9)


def test_a_halo_that_is_known_gets_its_own_galaxies_moved_with_it(population):
    known = split(population, 10**6)[1]
    masses = np.sort(known.hosts["host_halo_mass"])
    rows = np.flatnonzero(known.hosts["host_halo_mass"] >= masses[-3])
    hosts = {name: values[rows] for name, values in known.hosts.items()}
    nearest = nearest_halos(known.hosts, hosts, {}, 0)
    copies = copy_galaxies(known, hosts | {"position_x": hosts["position_x"] + 5}, nearest)
    own = np.isin(known.galaxies[HOST], rows)
    assert_array_equal(copies["stellar_mass"], known.galaxies["stellar_mass"][own])
    assert_allclose(copies["position_x"], known.galaxies["position_x"][own] + 5, atol=1e-4)


@pytest.mark.parametrize("shift", [0, 1])
def test_the_auc_is_that_of_two_gaussians(shift):
    random = np.random.default_rng(0)
    first, second = random.normal(size=(2, 8000, 1))
    auc = classifier_auc((first, second + shift), tuple(random.random((2, 8000))))
    assert auc == pytest.approx(ndtr(shift / np.sqrt(2)), abs=0.02)


@pytest.fixture(scope="module")
def checked(population):
    return validate_model(population.chunk(7000), redshifts=[0], **QUICK)


def test_a_mock_box_is_validated_against_all_its_held_out_galaxies(population, checked):
    early = population.isel(galaxy=population["redshift"] == 0)
    is_far = early["is_central"] & (early["position_x"] >= early.attrs["box_size"] / 2)
    held_out = np.isin(early["host_id"], early["galaxy_id"][is_far]).sum()
    assert checked["n_held_out"] == held_out == checked["mass_counts_direct"].sum()
    counted = checked["mass_counts"].sum("log_stellar_mass")
    assert_allclose(checked["number_error"], counted / held_out - 1)
    assert (abs(checked["total_error"]) < 4 * checked["total_error_uncertainty"]).all()
    assert (checked["auc"] < 0.62).all()
    assert f"on {held_out:,} held-out galaxies" in summarise(checked)
    assert len(sfhdask.plot.model_validation(checked, ax=Figure())) == 4


def test_a_model_that_misses_the_held_out_galaxies_is_caught(population):
    far = population.set_coords("galaxy_id")["position_x"] >= population.attrs["box_size"] / 2
    altered = population.assign(sfr=population["sfr"] * (1 + 9 * far))
    checked = validate_model(altered, redshifts=[1], **QUICK).isel(redshift=0, method=0)
    assert checked["auc"] > 0.9
    assert checked["total_error"].sel(property="sfr") < -0.8


def test_what_cannot_be_validated_is_refused(population):
    with pytest.raises(NotApplicableError, match="host_id"):
        validate_model(population.drop_vars("host_id"))
    with pytest.raises(NotApplicableError, match="100 halos"):
        validate_model(sfhdask.mock_catalog(200))
    with pytest.raises(sfhdask.SfhdaskError, match=r"0\.000, 1\.000"):
        validate_model(population, redshifts=[3])


@pytest.mark.parametrize("halo_properties", [[], ["concentration", "spin"]])
def test_a_classifier_can_barely_tell_the_mock_from_sage(box, halo_properties):
    checked = validate_model(box, redshifts=[0], halo_properties=halo_properties)
    ours = checked.isel(redshift=0, method=0)
    assert ours["auc"] < 0.55
    assert abs(ours["quenched_fraction_error"]) < 0.03
