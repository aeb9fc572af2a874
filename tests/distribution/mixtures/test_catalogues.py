"""The real box, histories as properties, and the steps of a run."""

import numpy as np
import pytest
import xarray as xr
from sklearn.mixture import GaussianMixture

import sfhdask
from sfhdask.distribution.mixtures import MixtureStatus
from tests.distribution.mixtures.samples import log_density


@pytest.fixture(scope="module")
def sage(real_box):
    return sfhdask.open_catalog(real_box)["population"].to_dataset().compute()


def test_real_bins_do_as_well_as_converged_scikit_learn(sage):
    box = sage.isel(galaxy=(sage["redshift"] == 0).values)
    fit = sfhdask.fit_mixtures(box, n_components=3).isel(redshift=0)
    values = box[fit["property"].values].to_dataarray().values.T.astype(float)
    hubble_time = 977.79e9 / 73
    chosen = box["is_central"] & (box["sfr"] > box["stellar_mass"] / (3 * hubble_time))
    chosen = chosen.values & (values > 0).all(axis=1)
    filled = fit.isel(mass_bin=(fit["n_rows"] >= 200).values)
    assert filled.sizes["mass_bin"] >= 8
    for centre in filled["mass_bin"].values:
        one, mass = filled.sel(mass_bin=centre), box["host_halo_mass"].values
        here = (mass >= 10 ** (centre - 0.1)) & (mass < 10 ** (centre + 0.1))
        logs = np.log10(values[chosen & here])
        peer = GaussianMixture(3, tol=1e-5, n_init=3, max_iter=1000, random_state=0).fit(logs)
        assert one["n_rows"] == len(logs) and one["status"] == MixtureStatus.CONVERGED
        assert log_density(one, logs).mean() > peer.score(logs) - 0.002


def test_the_real_box_is_fully_accounted_for(sage):
    fit = sfhdask.fit_mixtures(sage, n_components=1)
    parts = (fit["fitted_sum"] + fit["remainder_sum"]).sum("mass_bin") + fit["unbinned_sum"]
    direct = sage[["stellar_mass", "sfr"]].astype(float).groupby(sage["redshift"]).sum()
    for name in direct:
        np.testing.assert_allclose(parts.sel(property=name), direct[name])
    assert fit["n_halos"].sum() == (sage["is_central"] & (sage["host_halo_mass"] > 0)).sum()
    three = fit["pca_variance_ratio"][..., :3].sum("principal_axis")
    assert three.where(fit["n_rows"] >= 200).min() > 0.9  # as Zhang et al. find


def test_history_parameters_are_properties(mock_store):
    histories = sfhdask.open_catalog(mock_store)["histories"].to_dataset()
    fits, pca = sfhdask.fit_lognormal(histories).compute(), sfhdask.fit_pca(histories).compute()
    basis = pca[["coefficients", "mean_history", "components"]]
    joined = xr.merge([histories, fits, basis], compat="override")
    fit = sfhdask.fit_mixtures(
        joined, properties=["t_peak", "a0"], selection=None, mass_edges=[8, 16], n_components=1
    )
    kept = fits["is_usable"].values
    latest = 30 * histories["time"][-1] / 13.8
    assert fit.attrs["rows"]["late_peak"] == (fits["t_peak"] >= latest).sum() > 0
    assert fit.attrs["rows"]["early_peak"] == (~kept & (fits["t_peak"] < latest)).sum()
    assert fit.attrs["rows"]["fitted"] == kept.sum()
    assert fit["is_logged"].values.tolist() == [True, False]
    assert fit["property_units"].values.tolist() == ["Gyr", "1"]
    expected = np.log10(fits["t_peak"].values[kept]), pca["coefficients"].values[kept, 0]
    np.testing.assert_allclose(fit["means"].squeeze(), np.mean(expected, axis=1), atol=1e-5)
    np.testing.assert_array_equal(fit["history_components"], pca["components"])


def test_a_run_stores_what_the_function_returns(mock_store, tmp_path):
    quick = {"n_components": 1}
    centrals = quick | {"properties": ["stellar_mass", "sfr"], "mass_edges": [11, 12, 13]}
    options = {"mixtures": centrals, "satellite_mixtures": quick, "history_mixtures": quick}
    results = sfhdask.run(mock_store, out=tmp_path, steps=list(options), options=options)

    stored = xr.open_zarr(tmp_path / "results.zarr", group="mixtures")
    direct = sfhdask.fit_mixtures(sfhdask.open_catalog(mock_store), **centrals)
    xr.testing.assert_equal(stored.compute(), direct)
    satellites = results["satellite_mixtures"]
    assert satellites.attrs["selection"] == "star-forming satellites"
    xr.testing.assert_equal(satellites["n_halos"], results["mixtures"]["n_halos"])
    assert satellites["property"].values.tolist() == ["stellar_mass", "sfr"]
    assert results["history_mixtures"]["property"].values.tolist()[-3:] == ["a0", "a1", "a2"]
    assert not list(tmp_path.glob("*.work"))
