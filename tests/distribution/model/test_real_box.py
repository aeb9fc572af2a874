"""The model against direct sums over the SAGE mini-Millennium box."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import sfhdask
from sfhdask import PowerLawLine
from tests.distribution.conftest import by_redshift, fitted_rows

VOLUME = (62.5 / 0.73) ** 3


def sums(galaxies, name, power=1):
    return [
        np.nansum(g[name].values.astype(float) ** power) / VOLUME for g in by_redshift(galaxies)
    ]


@pytest.fixture(scope="module")
def with_quenched(box):
    return sfhdask.CGPD(sfhdask.fit_mixtures(box, selection=None))


def test_cosmic_densities(box, box_model):
    for name in box_model.properties:
        fitted = box_model.cosmic_density(name, part="fitted")
        assert_allclose(fitted, sums(fitted_rows(box), name), rtol=0.025)
        whole = box_model.cosmic_density(name, mass_function="catalog")
        assert_allclose(whole, sums(box, name), rtol=0.025)
        assert_allclose(
            fitted.attrs["share"], np.divide(sums(fitted_rows(box), name), sums(box, name)), 1e-4
        )
    assert_allclose(box_model.number_density(part="all") * VOLUME, [36531, 35881, 22022])


def test_cosmic_densities_with_quenched_galaxies(box, with_quenched):
    for name in with_quenched.properties:
        assert_allclose(with_quenched.cosmic_density(name), sums(box, name), rtol=0.025)


def test_totals_over_centrals_and_satellites(box, box_model, satellite_model):
    both, rows = box_model + satellite_model, fitted_rows(box, central=None)
    assert_allclose(both.number_density(), sums(rows, "sfr", 0))
    assert_allclose(both.number_density(part="all"), box_model.number_density(part="all"))
    for name in both.properties:
        assert_allclose(both.cosmic_density(name, part="fitted"), sums(rows, name), rtol=0.025)
        assert_allclose(both.cosmic_density(name), sums(box, name), rtol=0.025)
    assert_allclose(
        both.intensity("CII"), box_model.intensity("CII") + satellite_model.intensity("CII")
    )


@pytest.mark.parametrize("name", ["stellar_mass", "sfr"])
def test_property_functions(box, box_model, name):
    edges = np.arange(-6, 13, 0.25)
    counts = np.array(
        [np.histogram(np.log10(g[name]), edges)[0] for g in by_redshift(fitted_rows(box))]
    )
    full = counts >= 100
    binned = box_model.binned_distribution(name, edges).values
    at_centres = box_model.distribution({name: edges[:-1] + 0.125}).values
    assert full.sum() > 30
    for predicted in binned, at_centres:
        assert abs(np.log10(predicted[full] * 0.25 * VOLUME / counts[full])).max() < 0.15


@pytest.mark.parametrize("slope", [1, 1.4])
def test_shot_noise(box, box_model, with_quenched, slope):
    line = PowerLawLine(name="sfr", rest_frequency=100, intercept=0, slopes={"sfr": slope})
    for model, rows in (box_model, fitted_rows(box)), (with_quenched, box):
        factor = model.intensity(line) / model.luminosity_density(line)
        assert_allclose(model.shot_noise(line) / factor**2, sums(rows, "sfr", 2 * slope), rtol=0.25)


def test_model_mass_function_matches_the_halo_counts(box, box_model):
    halos = box_model.halos("model").sel(mass_bin=slice(11.5, None))
    edges = np.append(halos["mass_bin"] - 0.1, halos["mass_bin"][-1] + 0.1)
    centrals = by_redshift(box.isel(galaxy=box["is_central"]))
    counts = np.array([np.histogram(g["host_halo_mass"], 10**edges)[0] for g in centrals])
    full = counts >= 100
    assert full.sum() >= 14
    assert_allclose(halos["halo_density"].values[full] * VOLUME, counts[full], rtol=0.25)
    assert_allclose(halos["model_to_catalog"].values[full], 1, rtol=0.25)


def test_a_stellar_mass_floor_leaves_the_density_above_it(real_data, tmp_path, box, box_model):
    files = sorted((real_data / "sage-minimillennium").glob("model_z*"))
    out = tmp_path / "floor.zarr"
    sfhdask.ingest("sage", files, out=out, simulation="mini-Millennium", min_stellar_mass=1e9)
    floored, rows = sfhdask.CGPD(sfhdask.fit_mixtures(sfhdask.open_catalog(out))), fitted_rows(box)
    above = {"stellar_mass": 9}
    assert_allclose(
        floored.number_density(above=above),
        sums(rows.isel(galaxy=rows["stellar_mass"] >= 1e9), "sfr", 0),
    )
    for mass_function in "catalog", "model":
        densities = (
            m.number_density(above=above, mass_function=mass_function) for m in (floored, box_model)
        )
        assert_allclose(*densities, rtol=0.03)
