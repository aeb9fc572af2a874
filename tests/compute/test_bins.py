import numpy as np
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

from sfhdask.compute.bins import Bins, bin_centres, bin_counts, count_pairs, log10, trim
from sfhdask.variables import Schema

BINS = Bins(-2, 2, 0.25)


@given(st.integers(0, 3000), st.integers(0, 100))
def test_counts_match_numpy_with_open_ends(size, seed):
    x, y = np.random.default_rng(seed).integers(-300, 300, (2, size)) / 64
    other = Bins(0, 3, 0.5)
    expected, *_ = np.histogram2d(x.clip(-2, 2), y.clip(0, 3), [BINS.edges, other.edges])
    np.testing.assert_array_equal(count_pairs(BINS, x, other, y), expected)
    np.testing.assert_array_equal(BINS.count(x), expected.sum(axis=1))


def test_infinities_are_counted_at_the_ends_and_nan_is_not():
    counts = BINS.count(log10(np.array([0, 0, np.inf, np.nan, -1, 1e30] * 50)))
    assert (counts[0], counts[-1], counts.sum()) == (100, 100, 200)


def test_quantiles_are_right_to_within_a_bin():
    values = np.random.default_rng(0).normal(0, 0.5, 5000)
    for share in 0.16, 0.5, 0.9:
        assert abs(BINS.quantile(BINS.count(values), share) - np.quantile(values, share)) < 0.05
    assert np.isnan(BINS.quantile(BINS.count(values[:0]), 0.5))


def test_trimming_keeps_every_count():
    counts = {"a": ("x", BINS.count(np.array([0.1]))), "b": ("x", BINS.count(np.array([-0.6])))}
    schema = Schema(
        bin_centres("x", "1", "x"), bin_counts("a", "a", "x"), bin_counts("b", "b", "x")
    )
    trimmed = trim(xr.Dataset(counts, {"x": BINS.centres}), schema, "x", "absent")
    assert trimmed["x"].values.tolist() == [-0.625, -0.375, -0.125, 0.125]
    assert trimmed["a"].sum() == trimmed["b"].sum() == 1
