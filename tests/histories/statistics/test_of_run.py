import numpy as np
import pytest
from matplotlib.figure import Figure

import sfhdask
from sfhdask.compute.passes import finish
from sfhdask.errors import SfhdaskError, TooFewGalaxiesError
from sfhdask.histories.statistics import of_run
from sfhdask.plot import statistics as figures


@pytest.fixture(scope="module")
def trees(real_trees):
    return sfhdask.open_catalog(real_trees)["histories"].to_dataset().compute()


@pytest.fixture(scope="module")
def found(trees):
    return of_run.history_statistics(trees, sample=trees["stellar_mass"] > 1e9)


def test_real_centrals_and_satellites_match_numpy(trees, found):
    measures, mass = sfhdask.measure_histories(trees), trees["stellar_mass"]
    for name, is_central in ("centrals", True), ("satellites", False):
        is_kind = trees["is_central"] == is_central
        members = ((mass >= 1e9) & (mass < 10**9.5) & is_kind).values
        own = found.sel(population=name).isel(stellar_mass_bin=0)
        assert own["n_galaxies"] == members.sum()
        expected = np.percentile(trees["sfr_full"][members], [16, 50, 84], axis=0)
        np.testing.assert_allclose(own["sfr"].T, expected, rtol=1e-5)
        assert own["is_quiescent"] == pytest.approx(measures["is_quiescent"].values[members].mean())
        t50 = measures["t50"][((mass > 1e9) & is_kind).values]
        assert own["median_t50"] == pytest.approx(float(t50.median()))
        assert f"{len(t50)} {name}: median t50 {t50.median():.2f} +- 0." in of_run.summarise(found)


def test_sparse_bins_keep_only_their_counts(trees, found):
    is_sparse = found["n_rows"] < 10
    assert is_sparse.any()
    assert (found["t50"].isnull().all("percentile") == is_sparse).all()
    with pytest.raises(TooFewGalaxiesError, match="No bin"):
        of_run.history_statistics(trees.isel(galaxy=slice(9)))
    with pytest.raises(SfhdaskError, match="with a list"):
        of_run.history_statistics(trees.isel(galaxy=0))


def of_centrals(ax):
    """The second curve, not counting the rings around points that have no error."""
    return [line for line in ax.lines if line.get_fillstyle() != "none"][1]


def test_the_figures_draw_the_stored_values(found):
    own = found.sel(population="centrals")
    line = figures.median_histories(found, ax=Figure())[0].lines[0]
    np.testing.assert_array_equal(line.get_ydata(), own["sfr"][0, :, 1])
    line = of_centrals(figures.formation_times(found, ax=Figure())[1])
    np.testing.assert_array_equal(line.get_ydata().astype(float), own["t50"][:, 1])
    line = of_centrals(figures.quiescent_shares(found, ax=Figure()))
    np.testing.assert_array_equal(line.get_ydata().astype(float), own["is_quiescent"])


def test_trends_of_each_population(trees):
    trends = finish(of_run.trends_at_fixed_mass(trees, sample=trees["stellar_mass"] > 1e9))
    counts = trends["n_galaxies"].sel(quantity="t50", against="host_halo_mass").values
    assert counts[0] == counts[1] + counts[2] == (trees["stellar_mass"] > 1e9).sum()
    assert "t50 of centrals correlates with halo_formation_time" in of_run.summarise_trends(trends)
    line = figures.trends(trends, ax=Figure()).lines[0]
    np.testing.assert_array_equal(line.get_xdata(), trends["correlation"][0].values.ravel())


def test_bare_long_histories_are_thinned():
    rng, time = np.random.default_rng(0), np.linspace(0.01, 13, 1300)
    sfr = (("galaxy", "time"), rng.random((40, 1300)))
    bare = sfhdask.mock_catalog(40)["histories"].to_dataset()[["stellar_mass"]].drop_attrs()
    bare = bare.assign(sfr_main=sfr, stellar_mass=bare["stellar_mass"] * 0 + 2e9)
    found = of_run.history_statistics(bare.assign_coords(time=time), history="main")
    assert found["sfr"].shape == (1, 1, 100, 3)
    assert "quiescent" not in of_run.summarise(found)
    assert len(figures.median_histories(found, ax=Figure())) == 1
