import numpy as np
import pytest
import xarray as xr
from scipy import stats

from sfhdask.errors import SfhdaskError
from sfhdask.histories.halo_formation import halo_formation_time
from sfhdask.histories.statistics.trends import partial_correlations


def related(n, seed=0):
    rng = np.random.default_rng(seed)
    mass, x, y = rng.normal(size=(3, n))
    columns = {
        "stellar_mass": 10 ** (10 + mass),
        "x": np.maximum(mass + x, -0.5),
        "y": np.where(rng.random(n) < 0.8, np.exp(mass + y - x), np.nan),
        "other": rng.normal(size=n) + x,
    }
    return xr.Dataset({name: ("galaxy", values) for name, values in columns.items()})


def by_scipy(galaxies, *names):
    table = np.column_stack([galaxies[name] for name in names])
    ranks = stats.rankdata(table[~np.isnan(table).any(axis=1)], axis=0)
    matrix = np.corrcoef(ranks.T)
    inverse = np.linalg.inv(matrix)
    return -inverse[0, 1] / np.sqrt(inverse[0, 0] * inverse[1, 1]), matrix[0, 1], len(ranks)


@pytest.mark.parametrize(("n", "tolerance"), [(500, 1e-6), (100_000, 2e-3)])
@pytest.mark.parametrize("fixed", [["stellar_mass"], ["stellar_mass", "other"], []])
def test_against_scipy_with_ties_and_gaps(n, tolerance, fixed):
    galaxies = related(n)
    found = partial_correlations(galaxies.chunk(galaxy=n // 3), "x", "y", at_fixed=fixed)
    numbers = [found[name].item() for name in ("correlation", "plain_correlation", "n_galaxies")]
    assert numbers == pytest.approx(by_scipy(galaxies, "x", "y", *fixed), abs=tolerance)


def test_weights_repeat_galaxies():
    galaxies, repeats = related(300), np.arange(300) % 3 + 1
    found = partial_correlations(galaxies.assign(weight=("galaxy", repeats)), "x", "y")
    repeated = galaxies.isel(galaxy=np.arange(300).repeat(repeats))
    assert found["correlation"].item() == pytest.approx(
        by_scipy(repeated, "x", "y", "stellar_mass")[0]
    )


def test_the_error_is_the_scatter_between_samples():
    names = "x", "y", "stellar_mass"
    scatter = np.std([by_scipy(related(1000, seed), *names)[0] for seed in range(200)])
    found = partial_correlations(related(1000), "x", "y")
    assert found["correlation_uncertainty"].item() == pytest.approx(scatter, rel=0.3)


def test_what_cannot_be_known_is_withheld():
    galaxies = related(100)
    galaxies = galaxies.assign(twin=galaxies["stellar_mass"] * 2, same=0 * galaxies["x"])
    assert not partial_correlations(galaxies, "x", ["twin", "same"])["correlation"].count()
    assert not partial_correlations(related(15), "x", "y")["correlation"].count()
    nobody = partial_correlations(galaxies, "x", "y", sample=galaxies["x"] > 99)
    assert nobody["n_galaxies"] == 0
    with pytest.raises(SfhdaskError, match="held fixed"):
        partial_correlations(galaxies, "x", "stellar_mass")


def test_halo_formation_time_interpolates():
    masses = [[1, 3, 4.0], [3, 3, 4], [1, 1, 0]]
    halos = xr.Dataset({"halo_mass_history": (("galaxy", "time"), masses)}, {"time": [2, 4, 6]})
    np.testing.assert_array_equal(halo_formation_time(halos), [3, 2, np.nan])
