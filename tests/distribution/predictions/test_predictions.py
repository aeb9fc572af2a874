import astropy.units as u
import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import sfhdask
from sfhdask import CGPD, SfhdaskError
from sfhdask.distribution.predictions import PREDICTIONS, predict
from tests.distribution.conftest import by_redshift, fitted_rows

VOLUME = (62.5 / 0.73) ** 3


@pytest.fixture(scope="module")
def predictions(box, box_model, satellite_model):
    return predict(box_model + satellite_model, box)


@pytest.mark.parametrize(("population", "central"), [(0, True), (1, False), (2, None)])
def test_direct_values_are_plain_sums(box, predictions, population, central):
    rows, found = by_redshift(fitted_rows(box, central=central))[1], predictions.isel(redshift=1)
    found = found.isel(population=population, joint_redshift=1)
    found = found.sel(property="sfr", related="sfr", line="Halpha", plane="gas_metallicity, sfr")
    stars, sfr, metals = (
        np.log10(rows[n].values) for n in ("stellar_mass", "sfr", "gas_metallicity")
    )
    x, y = (np.append(v - 0.125, v[-1] + 0.125) for v in predictions["value"].values[[0, -1]])
    assert_allclose(found["cosmic_density_direct"], rows["sfr"].sum() / VOLUME, rtol=1e-5)
    assert_allclose(found["distribution_direct"] * VOLUME / 4, np.histogram(sfr, y)[0], atol=1.01)
    joint = np.histogram2d(stars, sfr, [x, y])[0]
    assert_allclose(found["joint_direct"] * len(sfr) / 16, joint, atol=1.01)
    chosen, in_bin = np.searchsorted(x, 9.1) - 1, sfr[(stars >= 9) & (stars < 9.25)]
    assert_allclose(found["relation_mean_direct"][chosen], in_bin.mean(), atol=1e-3)
    assert_allclose(found["relation_dispersion_direct"][chosen], in_bin.std(), atol=1e-3)
    plane = np.linalg.lstsq(np.column_stack([sfr**0, metals, sfr]).astype(float), stars)[0]
    assert_allclose(found["fundamental_plane_direct"][:3], plane, atol=1e-3)

    luminosity = rows["sfr"].values.astype(float) * 10**41.27 / 3.828e33
    assert_allclose(found["luminosity_density_direct"], luminosity.sum() / VOLUME, rtol=1e-5)
    factor = found["intensity_direct"] / found["luminosity_density_direct"]
    assert_allclose(
        found["shot_noise_direct"] / factor**2, (luminosity**2).sum() / VOLUME, rtol=1e-5
    )
    counts = np.histogram(np.log10(luminosity), np.linspace(-1, 12, 53))[0]
    assert_allclose(found["luminosity_function_direct"] * VOLUME / 4, counts, atol=1.01)


def test_errors_are_small(predictions):
    assert predictions.attrs["not_computed"] == {}
    assert set(predictions.variables) == set(PREDICTIONS) - {"edge_share"}
    found = predictions.isel(population=[0, -1])
    for name in "number_density", "cosmic_density", "whole_density", "intensity", "bias":
        assert abs(found[f"{name}_error"]).max() < 0.025
    assert abs(found["shot_noise_error"]).max() < 0.25
    is_full = found["n_rows"].isel(property=0, drop=True) >= 100
    for name in "relation_mean", "relation_dispersion":
        assert abs(found[f"{name}_error"].where(is_full)).max() < 0.15
    is_full = found["luminosity_function_direct"] * VOLUME / 4 >= 100
    assert abs(found["luminosity_function_error"].where(is_full)).max() < 0.15
    cells = ["value_bin", "related_bin"]
    misplaced = (
        abs(found["joint"] - found["joint_direct"]).sum(cells) / 2 / found["joint"].sum(cells)
    )
    assert misplaced.max() < 0.2


def test_units_parse():
    for variable in PREDICTIONS.values():
        assert u.Unit(variable.units) is not None and variable.long_name


def test_chunking_changes_nothing(model, galaxies):
    chunked = predict(model, galaxies.chunk(galaxy=5000))
    xr.testing.assert_allclose(chunked, predict(model, galaxies), atol=1e-6)


def test_both_sides_follow_an_outside_mass_function(model, galaxies):
    found = predict(model, galaxies, mass_function="tinker08", lines="CII")
    assert abs(found["luminosity_density_error"]).max() < 0.01
    assert abs(found["distribution_error"].where(found["n_rows"] > 500)).max() < 0.1
    density = model.cosmic_density("sfr", mass_function="tinker08", part="fitted")
    assert_allclose(found["cosmic_density"].sel(property="sfr")[0], density)
    assert_allclose(found["edge_share"].sel(property="sfr")[0], density.attrs["edge_share"])


def test_without_a_volume_the_rest_is_still_predicted(mixtures, galaxies):
    bare = mixtures.copy()
    bare.attrs = {name: value for name, value in mixtures.attrs.items() if name != "volume"}
    found = predict(CGPD(bare), galaxies)
    assert set(found.attrs["not_computed"]) == {"densities", "luminosities", "intensities"}
    assert "no volume" in found.attrs["not_computed"]["densities"]
    assert {"probability", "joint", "relation_mean", "per_halo", "bias"} <= set(found)
    assert "cosmic_density" not in found


def test_a_single_property_and_no_line(galaxies):
    fit = sfhdask.fit_mixtures(
        galaxies, properties=["stellar_mass"], selection=None, n_components=1
    )
    found = predict(CGPD(fit), galaxies)
    assert list(found.attrs["not_computed"]) == ["lines"]
    assert abs(found["cosmic_density_error"]).max() < 0.01


def test_other_galaxies_are_refused(model, galaxies):
    with pytest.raises(SfhdaskError, match="fitted to 24,000 centrals, but these data hold 100"):
        predict(model, galaxies.isel(galaxy=slice(100)))


def test_the_step_stores_its_predictions(mock_store, tmp_path, monkeypatch):
    monkeypatch.setattr("sfhdask.report.page.write_report", lambda *args, **kwargs: None)
    sfhdask.run(mock_store, out=tmp_path / "out", steps=["predictions"])
    results = sfhdask.open_results(tmp_path / "out" / "results.zarr")
    stored = xr.open_zarr(
        tmp_path / "out" / "results.zarr", group="predictions", consolidated=False
    )
    assert stored.sizes["population"] == 3 and stored.attrs["is_mock"]
    density = CGPD(results["mixtures"]).cosmic_density("sfr")
    assert_allclose(stored["whole_density"].sel(property="sfr")[0], density)
    assert abs(stored["whole_density_error"]).max() < 0.1


def test_a_tiny_value_does_not_widen_the_bins(galaxies):
    galaxies = galaxies.isel(galaxy=slice(2000)).copy(deep=True)
    galaxies["h2_mass"][0] = 1e-30
    mixtures = sfhdask.fit_mixtures(galaxies, properties=["stellar_mass", "h2_mass"])
    found = predict(CGPD(mixtures), galaxies, lines=[]).sel(property="h2_mass")
    assert_allclose(np.diff(found["value"]), 0.25)
    assert found["n_rows"].sum() == mixtures["n_rows"].sum() - 1
