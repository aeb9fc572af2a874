"""Histories lent by real galaxies."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import sfhdask
from sfhdask.compute.passes import finish
from sfhdask.distribution.mocks.donors import history_donors
from sfhdask.distribution.mocks.histories import with_histories

KNOWN = ["stellar_mass", "sfr", "host_halo_mass", "is_central"]


@pytest.fixture(scope="module")
def histories():
    return sfhdask.mock_catalog(24_000, only="histories")["histories"].to_dataset().compute()


@pytest.fixture(scope="module")
def donors(histories):
    return finish(history_donors(histories.isel(galaxy=slice(12_000)), KNOWN[:2]))


@pytest.fixture(scope="module")
def held_out(histories):
    return histories.isel(galaxy=slice(12_000, None))


def test_histories_of_unseen_galaxies_have_their_mean_scatter_and_bursts(donors, held_out):
    drawn = with_histories(held_out[KNOWN], donors, "auto")
    assert_array_equal(drawn["sfr_history"][:, -1], held_out["sfr"])
    mass = held_out["stellar_mass"].values[:, None] + 1
    ours, theirs = (
        np.log10(sfr.values[:, 8:-1] / mass + 1e-13)
        for sfr in (drawn["sfr_history"], held_out["sfr_full"])
    )
    assert_allclose(ours.mean(axis=0), theirs.mean(axis=0), atol=0.05)
    assert_allclose(ours.std(axis=0), theirs.std(axis=0), rtol=0.1)
    assert np.diff(ours).std() == pytest.approx(np.diff(theirs).std(), rel=0.1)


def test_a_history_forms_the_drawn_mass_and_gives_a_missing_sfr(histories, held_out):
    def with_formed(galaxies):
        return galaxies.assign(
            formed_mass=1e9 * (galaxies["sfr_full"] * galaxies["dt"]).sum("time")
        )

    donors = finish(history_donors(with_formed(histories), ["formed_mass", "sfr"]))
    for names in ["formed_mass"], ["formed_mass", "sfr"]:
        drawn = with_histories(with_formed(held_out)[names], donors, "donors")
        formed = 1e9 * (drawn["sfr_history"] * drawn["dt"]).sum("time")
        assert_allclose(formed, drawn["formed_mass"], rtol=1e-5)
        assert_array_equal(drawn["sfr_history"][:, -1], drawn["sfr"])
        assert drawn["sfr_history"].min() >= 0


def test_chunking_changes_neither_the_donors_nor_the_draws(histories, donors, held_out):
    lazy = histories.isel(galaxy=slice(12_000)).chunk(galaxy=2500)
    assert finish(history_donors(lazy, KNOWN[:2])).identical(donors)
    assert donors.sizes["donor"] < 4000
    assert donors["donor_weight"].sum() == pytest.approx(12_000, rel=1e-5)
    some = held_out[KNOWN].isel(galaxy=slice(3000))
    whole, chunked = (with_histories(g, donors, "auto") for g in (some, some.chunk(700)))
    assert_array_equal(whole["sfr_history"], chunked["sfr_history"])
    other = with_histories(some.assign_attrs(seed=1), donors, "auto")
    assert (other["sfr_history"] != whole["sfr_history"]).any("time").mean() > 0.5


def test_galaxies_without_stars_and_no_galaxies(donors, held_out):
    some = held_out[KNOWN].isel(galaxy=slice(5))
    drawn = with_histories(some.assign(stellar_mass=0 * some.sfr, sfr=0 * some.sfr), donors, "auto")
    assert_array_equal(drawn["sfr_history"], 0)
    assert with_histories(some.isel(galaxy=[]), donors, "auto")["sfr_history"].shape == (0, 48)


def test_donors_are_of_the_models_selection(histories):
    donors = finish(history_donors(histories, ["sfr"], selection=sfhdask.Selection("satellites")))
    assert not donors["donor_values"].sel(donor_feature="is_central").any()


def test_real_histories_keep_their_shares_and_scatter(real_data, tmp_path):
    files = sorted((real_data / "lgalaxies2015-trees").glob("SA_galtree_*"))
    options = {"simulation": "MRscPlanck1", "snapshots": "11:58"}
    catalog = sfhdask.ingest("lgalaxies", files, out=tmp_path / "c.zarr", **options)
    real = catalog["histories"].to_dataset().compute()
    halos = real[["redshift", "host_halo_mass", "is_central"]].isel(galaxy=[*range(1448)] * 10)
    mock = sfhdask.CGPD.fit(real).populate(halos, per="galaxy")

    def described(galaxies, name):
        big = galaxies.isel(
            galaxy=(galaxies["is_central"] & (galaxies["stellar_mass"] > 1e9)).values
        )
        sfr = big[name].values
        is_quenched = sfr[:, -1] < big["stellar_mass"].values / (3 * 14.53e9)
        is_rising = sfr[:, -5:].sum(axis=1) > sfr[:, -10:-5].sum(axis=1)
        return [is_quenched.mean(), is_rising.mean()], np.log10(sfr[:, 8:] + 1e-3).std(axis=0)

    ours, theirs = described(mock, "sfr_history"), described(real, "sfr_full")
    assert_allclose(ours[0], theirs[0], atol=0.05)
    assert_allclose(ours[1], theirs[1], rtol=0.2)
