"""The halo model's power spectrum, against pairs of real galaxies and against colossus."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import sfhdask
from sfhdask.catalog.schema import POSITIONS
from sfhdask.distribution.lines.power import nfw_transform

K = np.array([0.01, 0.3, 1, 3])


def test_the_nfw_transform_equals_its_integral():
    r = (np.arange(4000) + 0.5) / 4000
    mass, k = r / (1 + 5 * r) ** 2, np.array([1e-4, 1, 5, 30])
    assert_allclose(
        nfw_transform(k), np.sinc(np.outer(k, r) / np.pi) @ mass / mass.sum(), rtol=1e-3
    )


def test_centrals_alone_give_linear_clustering_and_shot_noise(model):
    from colossus.cosmology.cosmology import Cosmology

    power = model.power_spectrum("CO10", K, units="uK").sel(redshift=2)
    settings = {"H0": 70, "Om0": 0.3, "Ob0": 0.05, "sigma8": 0.8, "ns": 0.96, "relspecies": False}
    matter = Cosmology(name="test", persistence="", **settings).matterPowerSpectrum(K / 0.7, 2)
    amplitude = (model.bias("CO10") * model.brightness_temperature("CO10")).sel(redshift=2).item()
    assert_allclose(power["two_halo"], amplitude**2 * matter / 0.7**3, rtol=1e-6)
    assert_allclose(power["shot"], model.shot_noise("CO10", units="uK").sel(redshift=2).item())
    assert_allclose(power["total"], power["two_halo"] + power["shot"])
    assert power["total"].attrs["units"] == "uK2 Mpc3"


def summed_over_pairs(galaxies):
    """SFR times SFR times sin(kr) / kr, over the pairs that share a host."""
    table = galaxies[["host_id", "sfr", *POSITIONS]].to_dataframe().query("sfr > 0")
    pairs = table.merge(table, on="host_id").query("galaxy_id_x != galaxy_id_y")
    apart = abs(np.array([pairs[f"{name}_x"] - pairs[f"{name}_y"] for name in POSITIONS]))
    distance = np.linalg.norm(np.minimum(apart, galaxies.attrs["box_size"] - apart), axis=0)
    return np.sinc(np.outer(K, distance) / np.pi) @ (pairs["sfr_x"] * pairs["sfr_y"])


def test_the_one_halo_term_is_a_sum_over_pairs(box):
    galaxies = box.isel(galaxy=abs(box["redshift"] - 2.07) < 0.01)
    model = sfhdask.CGPD.fit(galaxies, properties=["stellar_mass", "sfr"])
    per_sfr = model.intensity("Halpha").item() / model.cosmic_density("sfr").item()
    power = model.power_spectrum("Halpha", K).isel(redshift=0) * box.attrs["volume"] / per_sfr**2

    drawn = [summed_over_pairs(model.populate(galaxies, per="galaxy", seed=s)) for s in range(12)]
    assert_allclose(power["one_halo"], np.mean(drawn, axis=0), rtol=0.1)
    real = summed_over_pairs(galaxies) + (galaxies["sfr"].values.astype(float) ** 2).sum()
    assert_allclose(power["one_halo"] + power["shot"], real, rtol=0.1)


@pytest.mark.parametrize("k", [0, [], [np.nan], [[1, 2]]])
def test_bad_wavenumbers_are_refused(model, k):
    with pytest.raises(sfhdask.SfhdaskError, match="wavenumbers"):
        model.power_spectrum("CII", k)
