import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from colossus.cosmology import cosmology
from numpy.testing import assert_allclose

import sfhdask
from sfhdask import CGPD, SfhdaskError
from sfhdask.distribution.halos.mass_function import mass_function_table
from sfhdask.errors import NotApplicableError

MASSES = np.linspace(10, 13, 7)
POWER_LAW = xr.DataArray(
    np.outer([1, 0.1], 10 ** (9 - MASSES)), {"redshift": [0, 4], "log_mass": MASSES}
)


def without(mixtures, *names):
    return mixtures.drop_attrs(deep=False).assign_attrs(
        {name: value for name, value in mixtures.attrs.items() if name not in names}
    )


def test_a_table_is_integrated_over_each_bin(model):
    expected = np.outer([1, 0.1**0.5], -np.diff(10 ** (9 - np.linspace(11, 11.8, 5))) / np.log(10))
    frame = POWER_LAW.to_dataframe("dn_dlog10m").reset_index().sample(frac=1, random_state=0)
    for table in POWER_LAW, frame, frame.to_dict("list"), model.halos(frame)["halo_density"]:
        assert_allclose(model.halos(table)["halo_density"], expected)
    density = model.cosmic_density("sfr", mass_function=POWER_LAW, part="fitted")
    terms = model.per_halo("sfr").values * expected
    assert_allclose(density, terms.sum(1))
    assert_allclose(density.attrs["edge_share"], terms[:, [0, -1]].sum(1) / terms.sum(1))


def test_a_model_weights_only_complete_bins_and_lighter_ones_keep_their_counts(mixtures):
    halos = CGPD(mixtures, complete_range=(11.1, 11.6)).halos("tinker08")
    assert ((halos["halo_density"] > 0) == [True, True, True, False]).all()
    assert_allclose(halos["model_to_catalog"][:, 0], 1)
    resolved = CGPD(mixtures.assign_attrs(particle_mass=2e9)).halos("model")
    assert (np.isclose(resolved["model_to_catalog"], 1) == [True, True, False, False]).all()
    joined = CGPD(without(mixtures, "volume"), complete_range=(11.2, 12))
    scale = joined.halos("model")["halo_density"] / mixtures["n_halos"]
    assert_allclose(scale[:, 0], scale[:, 1])
    cut = mixtures.assign_attrs(particle_mass=1e8, is_mock=False, source_format="table")
    with pytest.raises(NotApplicableError, match="complete_range"):
        CGPD(cut).number_density(mass_function="model")


def test_without_a_volume_only_densities_are_refused(mixtures, model):
    bare = CGPD(without(mixtures, "volume"))
    with pytest.raises(NotApplicableError, match="no volume"):
        bare.cosmic_density("sfr")
    relations = (m.scaling_relation("sfr", given="stellar_mass") for m in (bare, model))
    xr.testing.assert_allclose(*relations)
    assert_allclose(bare.bias("CII"), model.bias("CII"))
    assert_allclose(CGPD(*bare.populations, volume=2e6).number_density(), 0.006)


def test_a_grid_gives_back_the_box_that_it_samples(galaxies):
    """Halos even in log mass, weighted by a steep mass function, inside one wide bin."""
    grid = galaxies.assign_attrs(sampling="grid")
    fit = sfhdask.fit_mixtures(
        grid,
        properties=["sfr"],
        selection="centrals",
        mass_edges=[11, 11.8],
        mass_function=POWER_LAW,
    )
    with pytest.raises(NotApplicableError, match="no mass function of its own"):
        CGPD(fit).number_density()
    first = galaxies.isel(galaxy=galaxies["redshift"] == 0)
    expected = 0.8 * (first["sfr"] * 1e9 / first["host_halo_mass"]).mean()
    density = CGPD(fit).cosmic_density("sfr", mass_function=POWER_LAW)
    assert density[0] == pytest.approx(expected.item(), rel=0.03)


@pytest.mark.parametrize(
    ("mass_function", "message"),
    [
        ("sheth99", "is for fof masses.*'200c'"),
        ("tinker8", "Did you mean 'tinker08'"),
        (POWER_LAW.assign_attrs(halo_mass_definition="vir"), "is for 'vir' masses"),
        (POWER_LAW.sel(log_mass=slice(11.5, None)), "covers log10 halo masses"),
        (POWER_LAW.assign_coords(redshift=[0, 1]), "covers redshifts"),
        (POWER_LAW.isel(redshift=0, drop=True), "no redshift column"),
        (np.log10(POWER_LAW), "not its logarithm"),
        (pd.DataFrame({"M": [1e11], "n": [1]}), "columns"),
        (None, "columns"),
    ],
)
def test_bad_mass_functions(model, mass_function, message):
    with pytest.raises(SfhdaskError, match=message):
        model.number_density(mass_function=mass_function)


def test_the_mass_definition_and_cosmology_must_be_known(mixtures):
    with pytest.raises(SfhdaskError, match="catalogue's masses are '200c'"):
        CGPD(mixtures, halo_mass_definition="fof")
    unknown = without(mixtures, "halo_mass_definition")
    with pytest.raises(NotApplicableError, match="mass definition"):
        CGPD(unknown, complete_range=(11, 12)).halos("model")
    friends = CGPD(unknown, complete_range=(11, 12), halo_mass_definition="fof")
    with pytest.raises(SfhdaskError, match="spherical overdensity"):
        friends.halos("tinker08")
    assert (friends.halos("model")["halo_density"] > 0).all() and (friends.bias("CII") > 0).all()
    with pytest.raises(NotApplicableError, match="sigma8"):
        CGPD(mixtures, cosmology=sfhdask.Cosmology(0.7, 0.3)).bias("CII")


def test_bias_is_one_near_the_collapse_mass_and_rises(box_model):
    bias = box_model.halo_bias()
    assert bias.isel(redshift=0).sel(mass_bin=12.9) == pytest.approx(1, abs=0.1)
    assert (bias.diff("mass_bin") > 0).all() and (bias.diff("redshift") > 0).all()


def test_threads_and_the_users_colossus_do_not_interfere(model):
    theirs = cosmology.setCosmology("WMAP9", persistence="")
    sources = [
        replace(model.description, cosmology=replace(model.description.cosmology, sigma8=sigma8))
        for sigma8 in (0.6, 1.0)
    ]
    redshifts = np.linspace(1, 3, 30)
    with ThreadPoolExecutor(2) as pool:
        low, high = pool.map(lambda s: mass_function_table("model", s, redshifts, [14]), sources)
    assert (high > 10 * low).all()
    assert (np.diff(np.log(high), 2, axis=0) < 0).all() and (np.diff(low, axis=0) < 0).all()
    assert cosmology.getCurrent() is theirs


def test_colossus_writes_nothing_at_home(tmp_path):
    code = (
        "import sfhdask; from sfhdask.distribution.halos.mass_function import *;"
        "c = sfhdask.Cosmology(0.7, 0.3, 0.05, 0.8, 1);"
        "d = Description(cosmology=c, halo_mass_definition='vir');"
        "mass_function_table('model', d, 0, [12])"
    )
    subprocess.run(
        [sys.executable, "-c", code], env=os.environ | {"HOME": str(tmp_path)}, check=True
    )
    assert not list(tmp_path.iterdir())
