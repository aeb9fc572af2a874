import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sfhdask.kernels.formed import formed_share


@given(st.integers(0, 70), st.integers(1, 70), st.sampled_from(["float32", "float64", "int64"]))
def test_shares_match_a_cumulative_sum(n_galaxies, n_steps, dtype):
    rng = np.random.default_rng(n_steps)
    sfr = rng.uniform(1, 100, (n_galaxies, n_steps)).astype(dtype)
    dt = rng.uniform(0.1, 1, n_steps)
    share, formed = formed_share(sfr, dt)
    running = np.cumsum(sfr * dt, axis=1)
    np.testing.assert_allclose(formed, running[:, -1], rtol=1e-6)
    np.testing.assert_allclose(share, running / running[:, -1:], rtol=1e-6)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_bad_rows_are_marked_and_leave_their_neighbours_alone(dtype):
    sfr = np.ones((32, 20), dtype)
    sfr[0] = 0
    sfr[[1, 2, 3, 4], [3, 19, 0, 7]] = np.nan, np.inf, -np.inf, -1e-9
    share, formed = formed_share(sfr, np.ones(20))
    np.testing.assert_array_equal(formed, [0] + [np.nan] * 4 + [20] * 27)
    assert np.isnan(share[:5]).all()
    assert (share[5:, -1] == 1).all()
