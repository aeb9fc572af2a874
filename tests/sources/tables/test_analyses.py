"""A plain table of galaxies reaches an analysis."""

import numpy as np
import pandas as pd
import pytest

import sfhdask
from sfhdask import SfhdaskError

QUICK = {"mixtures": {"n_components": 1, "restarts": 1}}


@pytest.fixture
def galaxies():
    rng = np.random.default_rng(0)
    logs = rng.normal([10, -0.3, 12], [0.3, 0.5, 0.15], (400, 3))
    return pd.DataFrame(10**logs, columns=["stellar_mass", "sfr", "halo_mass"])


def test_a_table_of_centrals_takes_the_one_option_that_is_named(galaxies, tmp_path):
    sfhdask.from_dataframe(galaxies, redshift=0, out=tmp_path / "a.zarr")
    with pytest.raises(SfhdaskError, match="No step can run") as refusal:
        sfhdask.run(tmp_path / "a.zarr", out=tmp_path / "a")
    assert "`centrals" in str(refusal.value).splitlines()[0]
    assert "Use a source" not in str(refusal.value) and "histories" not in str(refusal.value)
    sfhdask.from_dataframe(galaxies, redshift=0, centrals=True, out=tmp_path / "b.zarr")
    with pytest.warns(sfhdask.SfhdaskWarning, match="include quiescent galaxies"):
        sfhdask.run(tmp_path / "b.zarr", out=tmp_path / "b", steps="mixtures", options=QUICK)
    mixtures = sfhdask.open_results(tmp_path / "b")["mixtures"]
    assert mixtures.attrs["selection"] == "centrals"  # with no cosmology for the cut in SFR
    assert mixtures["n_galaxies"].sum() == mixtures["n_halos"].sum() == 400


def test_without_halo_masses_there_is_one_mixture_for_each_redshift(galaxies, tmp_path):
    galaxies = galaxies.drop(columns="halo_mass").assign(redshift=np.arange(400) % 2)
    galaxies["sfr"] *= 1000  # so that all pass the cut
    sfhdask.from_dataframe(galaxies, volume=1000, h=0.7, omega_m=0.3, out=tmp_path / "a.zarr")
    sfhdask.run(tmp_path / "a.zarr", out=tmp_path / "a", options=QUICK)
    results = sfhdask.open_results(tmp_path / "a")
    logs = np.log10(galaxies[["stellar_mass", "sfr"]]).groupby(galaxies["redshift"]).mean()
    np.testing.assert_allclose(results["mixtures"]["means"].squeeze(), logs, atol=1e-5)
    predictions = results["predictions"]
    np.testing.assert_allclose(predictions["number_density"], 0.2)
    assert "distribution" in predictions and "bias" not in predictions
    assert "without halo masses" in predictions.attrs["not_computed"]["per_halo"]
