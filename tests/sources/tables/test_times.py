"""What a list of times means: edges, ends, centres or sampling points, from any epoch."""

import numpy as np
import pandas as pd
import pytest
from astropy.cosmology import Planck18

import sfhdask
from sfhdask import SfhdaskError

SFR = np.random.default_rng(0).uniform(0, 9, (3, 8)).round(2)
TODAY, AT_TWO = Planck18.age([0, 2]).value
EDGES = np.linspace(0, AT_TWO, 9)
UNEVEN = AT_TWO * np.linspace(0, 1, 9) ** 2


def centres(edges):
    return (edges[1:] + edges[:-1]) / 2


def wide(kind, times, sfr=SFR, **options):
    return sfhdask.from_arrays(sfr_full=sfr, **{kind: times}, **options)["histories"]


def long(kind, times, sfr=SFR, **options):
    rows = {"galaxy_id": np.arange(3).repeat(len(times)), "sfr_full": sfr.ravel()}
    frame = pd.DataFrame(rows | {kind: np.tile(times, 3)})
    return sfhdask.from_dataframe(frame, **options)["histories"]


def check(histories, edges, rates=SFR):
    np.testing.assert_allclose(histories["time"], edges[1:], rtol=1e-6)
    np.testing.assert_allclose(histories["dt"], np.diff(edges), rtol=1e-6)
    np.testing.assert_allclose(histories["sfr_full"], rates, rtol=1e-6)


@pytest.mark.parametrize("edges", [EDGES, UNEVEN, EDGES + 1])
def test_edges(edges):
    check(wide("time", edges), edges)
    check(wide("times", edges[::-1], SFR[:, ::-1]), edges)


def test_edges_as_redshifts():
    redshifts = np.linspace(10, 2, 9)
    histories = wide("redshift", redshifts, cosmology=Planck18)
    check(histories, Planck18.age(redshifts).value)
    assert histories["redshift"].values.tolist() == [2] * 3


def test_edges_in_files(ingest, text_file):
    path = text_file("sfr_full lookback_time\n" + "[1,2] [0,1,3]\n" * 2)
    histories = ingest("table", path, redshift=2, h=0.7, omega_m=0.3, catalog_units=True)
    age = sfhdask.Cosmology(0.7, 0.3).age(2)
    check(histories["histories"], age - np.array([3, 1, 0]), [[2, 1]] * 2)


@pytest.mark.parametrize("origin", [AT_TWO, TODAY])
@pytest.mark.parametrize(("make", "first"), [(wide, 0), (wide, 1), (long, 1)])
def test_look_back_times_count_from_the_galaxies_epoch_or_from_today(make, first, origin):
    lookback = (origin - UNEVEN[first:])[::-1]
    histories = make("lookback_time", lookback, SFR[:, ::-1], redshift=2, cosmology=Planck18)
    np.testing.assert_allclose(histories["time"], UNEVEN[1:], rtol=1e-6)
    np.testing.assert_allclose(histories["sfr_full"], SFR, rtol=1e-6)
    np.testing.assert_allclose(histories["redshift"], 2, rtol=1e-4)


@pytest.mark.parametrize("make", [wide, long])
def test_without_a_redshift_look_back_times_must_reach_the_big_bang(make):
    edges = np.linspace(0, TODAY, 9)
    check(make("lookback_time", TODAY - edges[1:], cosmology=Planck18), edges)
    with pytest.raises(SfhdaskError, match="could count from any epoch"):
        make("lookback_time", AT_TWO - EDGES[1:], cosmology=Planck18)


@pytest.mark.parametrize("make", [wide, long])
@pytest.mark.parametrize(
    ("edges", "options"),
    [
        (EDGES, {}),
        (UNEVEN, {}),
        (np.linspace(1, AT_TWO, 9), {"redshift": 2, "cosmology": Planck18}),
    ],
)
def test_centres_are_not_guessed_to_be_ends(make, edges, options):
    with pytest.raises(SfhdaskError, match="centres of the steps or their ends"):
        make("time", centres(edges), **options)
    check(make("time", centres(edges), times_at="centres", **options), edges)
    np.testing.assert_allclose(
        make("time", centres(edges), times_at="ends")["time"], centres(edges)
    )


@pytest.mark.parametrize("seed", range(10))
def test_centres_of_irregular_steps_from_the_big_bang_are_asked_about(seed):
    rng = np.random.default_rng(seed)
    edges = np.append(0, rng.uniform(0.2, 1.5, rng.integers(3, 9)).cumsum())
    with pytest.raises(SfhdaskError, match="centres of the steps or their ends"):
        wide("time", centres(edges), SFR[:, : len(edges) - 1])


def test_centres_half_a_step_short_of_today_are_asked_about():
    edges = TODAY - np.array([9, 6, 5, 3, 2.5, 1.5, 1, 0.5, 0])
    with pytest.raises(SfhdaskError, match="centres of the steps or their ends"):
        wide("time", centres(edges), cosmology=Planck18)
    check(wide("time", edges[1:], cosmology=Planck18), np.append(0, edges[1:]))


def test_centres_with_their_widths():
    with pytest.raises(SfhdaskError, match="centres of the steps or their ends"):
        wide("time", centres(UNEVEN + 1), dt=np.diff(UNEVEN))
    check(wide("time", centres(UNEVEN + 1), dt=np.diff(UNEVEN), times_at="centres"), UNEVEN + 1)


def test_look_back_bins_that_stop_short_of_the_epoch_are_asked_about():
    lookback = centres(np.array([0, 0.03, 0.1, 0.3, 0.5, 1, 1.5, 2, 3]))
    with pytest.raises(SfhdaskError, match="or give the 9 edges"):
        wide("lookback_time", lookback, redshift=2, cosmology=Planck18)


@pytest.mark.parametrize("name", ["MRscPlanck1", "TNG100-1", "Millennium"])
def test_the_ends_of_real_snapshots_are_taken_as_ends(name):
    by_snapshot = sfhdask.from_arrays(sfr_full=np.ones((1, 40)), simulation=name, snapshots="11:50")
    time = by_snapshot["histories"]["time"].values
    np.testing.assert_array_equal(wide("time", time, np.ones((1, 40)))["time"], time)


@pytest.mark.parametrize("make", [wide, long])
@pytest.mark.parametrize("cosmology", [None, Planck18])
def test_rates_sampled_from_the_big_bang(make, cosmology):
    time = UNEVEN[:8]
    histories = make("time", time, rates="instantaneous", cosmology=cosmology)
    check(histories, time, (SFR[:, 1:] + SFR[:, :-1]) / 2)
    with pytest.raises(SfhdaskError, match="t = 0, where no step can end"):
        make("time", time, cosmology=cosmology)


@pytest.mark.parametrize("option", [{"rates": "instantaneous"}, {"times_at": "ends"}])
def test_options_that_edges_leave_no_room_for(option):
    with pytest.raises(SfhdaskError, match="are the edges of 8 steps"):
        wide("time", EDGES, **option)
