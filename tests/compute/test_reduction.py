import pickle

import dask.array as da
import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from sfhdask import SfhdaskError
from sfhdask.compute.draws import Draw, uniform
from sfhdask.compute.moments import Moments
from sfhdask.compute.passes import finish, in_passes, together
from sfhdask.compute.reduction import Reduction, add

ROWS = np.random.default_rng(0).normal([12, 0, -3], [0.001, 1, 5], (200, 3))
MASK = ROWS[:, 1] > -0.5
MOMENTS = Reduction(lambda chunk: Moments.of(chunk["x"]), add)


@given(st.integers(1, 200))
def test_moments_match_numpy_whatever_the_chunks(rows):
    moments = MOMENTS.over_galaxies({"x": da.from_array(ROWS, (rows, 2))}, sample=MASK).compute()
    assert moments.count == MASK.sum()
    np.testing.assert_allclose(moments.mean, ROWS[MASK].mean(0), rtol=1e-13)
    np.testing.assert_allclose(moments.covariance(1), np.cov(ROWS[MASK].T), rtol=1e-8)


def test_a_weight_of_two_is_a_repeated_row():
    weighted = Moments.of(ROWS, 1.0 + MASK)
    repeated = Moments.of(np.concatenate([ROWS, ROWS[MASK]]))
    np.testing.assert_allclose(weighted.scatter, repeated.scatter, rtol=1e-8)


@given(st.integers(1, 200))
def test_a_draw_is_the_lowest_priorities_whatever_the_chunks(rows):
    draw = Reduction(lambda chunk: Draw.of(chunk, 20, seed=3, stream=0), add)
    dataset = xr.Dataset({"x": (("column", "galaxy"), ROWS.T)}).chunk(galaxy=rows)
    drawn = draw.over_galaxies(dataset, sample=MASK).compute()
    wanted = np.argsort(np.where(MASK, uniform(3, np.arange(200), 0), 2))[:20]
    np.testing.assert_array_equal(drawn.galaxies.rows, wanted)
    np.testing.assert_array_equal(drawn.galaxies["x"], ROWS[wanted])


def test_draws_are_uniform_and_independent():
    rows = np.arange(100_000)
    draws = [
        uniform(0, rows, 0),
        uniform(0, rows + 1, 0),
        uniform(1, rows, 0),
        uniform(0, rows, stream=1),
    ]
    assert stats.kstest(draws[0], "uniform").pvalue > 0.01
    assert np.abs(np.corrcoef(draws) - np.eye(4)).max() < 0.015


def test_partial_results_merge_in_order():
    assert Reduction(lambda i: [i], add).over_items(range(100)).compute() == list(range(100))


def test_mismatched_lengths_are_refused():
    with pytest.raises(SfhdaskError, match="different numbers of galaxies"):
        MOMENTS.over_galaxies({"x": ROWS}, sample=MASK[1:])


def test_the_graph_follows_chunks_and_not_galaxies():
    def size(rows):
        lazy = da.zeros((20 * rows, 3), chunks=(rows, 3))
        return len(pickle.dumps(dict(Reduction(len, add).over_galaxies({"x": lazy}).dask)))

    assert size(10**7) < 1.1 * size(10)


def test_analyses_that_advance_together_share_each_read():
    reads = []
    lazy = da.from_array(ROWS, (50, 3)).map_blocks(lambda b: reads.append(1) or b, meta=ROWS)

    @in_passes
    def count(repeats):
        total = 0
        for _ in range(repeats):
            total += (yield MOMENTS.over_galaxies({"x": lazy})).count
        return total

    assert finish(together({"a": count.passes(1), "b": count.passes(2)})) == {"a": 200, "b": 400}
    assert len(reads) == 2 * 4
    assert count(1) == 200
