import numpy as np
import pytest

import sfhdask
from sfhdask import SfhdaskError, select_sample


@pytest.fixture(scope="module")
def histories(real_trees):
    return sfhdask.open_catalog(real_trees)["histories"].to_dataset()


def test_a_redshift_names_the_nearest_snapshot(histories, real_trees, run_without_report):
    mass = histories["stellar_mass_history"].to_numpy()
    expected = (mass[:, 30 - 11] > 1e10) & (mass[:, -1] > 3e10)  # snapshot 30 is at z = 2.07
    cut = "stellar_mass_history[z=2] > 1e10 and stellar_mass_history[ z = 0 ] > 3e10"
    assert 10 < expected.sum() < 100
    np.testing.assert_array_equal(select_sample(histories, where=cut), expected)
    table = sfhdask.to_dataframe(real_trees, columns="sfr", where=cut).compute()
    np.testing.assert_array_equal(table.index, np.flatnonzero(expected))
    folder = run_without_report(real_trees, steps="pca", where=cut, min_stellar_mass=0)
    assert sfhdask.open_results(folder)["pca"]["n_galaxies"] == expected.sum()
    assert sfhdask.export(folder, folder / "cut.csv", where=cut) == expected.sum()


@pytest.mark.parametrize(
    ("cut", "message"),
    [
        ("sfr_full[z=20] > 1", "nearest step ends at z = 9"),
        ("sfr_full[z=-1] > 1", "negative"),
        ("sfr_full[z=sfr] > 1", "only a number"),
        ("sfr[z=1] > 1", "has no steps"),
    ],
)
def test_a_redshift_that_cannot_be_honoured_is_refused(histories, cut, message):
    with pytest.raises(SfhdaskError, match=message):
        select_sample(histories, where=cut)


def test_a_redshift_needs_a_cosmology(histories):
    with pytest.raises(SfhdaskError, match="a cosmology"):
        select_sample(histories.drop_attrs(), where="sfr_full[z=1] > 1")
