"""The model of every galaxy against all the galaxies of real catalogues, by plain sums."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial import KDTree

import sfhdask
from sfhdask import CGPD
from tests.distribution.conftest import by_redshift

SIDE = 62.5 / 0.73
EDGES = np.arange(5, 12.6, 0.25)


def totals(galaxies, names):
    return np.array([np.nansum(galaxies[name].values, dtype=float) for name in names])


def densities(model):
    return np.array([model.cosmic_density(name).values for name in model.properties]).T


def ingested(folder, *source, **options):
    catalog = sfhdask.ingest(*source, out=folder / "catalog.zarr", **options)
    return catalog["population"].to_dataset().compute()


@pytest.fixture(scope="module")
def whole(box):
    return CGPD.fit(box)


@pytest.mark.parametrize("z", range(3))
def test_mass_function_quenched_fraction_and_densities(box, whole, z):
    galaxies = by_redshift(box)[z]
    assert_allclose(densities(whole)[z] * SIDE**3, totals(galaxies, whole.properties), rtol=0.01)
    galaxies = galaxies.isel(galaxy=galaxies["stellar_mass"] > 0)
    stars = galaxies["stellar_mass"].values
    hubble_years = 977.79e9 / (73 * np.sqrt(0.25 * (1 + whole.redshifts[z]) ** 3 + 0.75))
    is_quenched = galaxies["sfr"].values <= stars / (3 * hubble_years)
    counts, quenched = (np.histogram(s, 10**EDGES)[0] for s in (stars, stars[is_quenched]))
    full = counts >= 400
    function = whole.binned_distribution("stellar_mass", EDGES).values[z]
    assert_allclose(function[full] * 0.25 * SIDE**3, counts[full], rtol=0.05)
    fractions = whole.quenched_fraction(EDGES).values[z]
    assert_allclose(fractions[full], quenched[full] / counts[full], atol=0.03)
    assert whole.quenched_fraction()[z] == pytest.approx(is_quenched.mean(), abs=0.03)


def test_every_cluster_gets_its_galaxies(box, whole):
    now = by_redshift(box)[0]
    mocks = [whole.populate(now, seed=seed) for seed in range(10)]
    for name in "is_central", "stellar_mass":
        real, *drawn = (g[name].where(g["host_halo_mass"] > 1e13).sum() for g in (now, *mocks))
        assert np.mean(drawn) == pytest.approx(real.item(), rel=0 if name == "is_central" else 0.08)
    drawn = np.mean([totals(mock, whole.properties) for mock in mocks], axis=0)
    assert_allclose(drawn, totals(now, whole.properties), rtol=0.025)


def test_massive_galaxies_cluster_as_the_real_ones(box):
    """They do not if components settle on the halo properties of single clusters."""
    now = sfhdask.add_halo_properties(by_redshift(box)[0], ["concentration", "environment"])
    model = CGPD.fit(now, halo_properties=["concentration", "environment"])

    def pairs(galaxies):
        places = np.column_stack([galaxies[f"position_{x}"] for x in "xyz"]).astype(float)
        tree = KDTree(places[galaxies["stellar_mass"].values > 1e10] % SIDE, boxsize=SIDE)
        return tree.count_neighbors(tree, [0.14, 1, 3, 11], cumulative=False)[1:] / tree.n**2

    drawn = np.mean([pairs(model.populate(now, seed=seed)) for seed in range(10)], axis=0)
    assert_allclose(drawn, pairs(now), rtol=0.1)


def test_a_snapshot_that_was_left_out(real_data, tmp_path, whole):
    files = sorted(real_data.glob("sage-minimillennium-extra/model_z3.060_*"))
    galaxies = ingested(tmp_path, "sage", files, simulation="mini-Millennium")
    between, real = whole.at(galaxies["redshift"].values[0]), totals(galaxies, whole.properties)
    assert_allclose(densities(between)[0] * SIDE**3, real, rtol=0.1)
    assert_allclose(totals(whole.populate(galaxies), whole.properties), real, rtol=0.1)
    checked = sfhdask.predict(between, galaxies, lines=[]).isel(population=-1, redshift=0)
    assert_allclose(checked["whole_density_direct"] * SIDE**3, real, rtol=1e-4)
    with pytest.raises(sfhdask.SfhdaskError, match="gap too wide"):
        whole.at(1)


def test_uncertainties_are_those_of_the_regions(box, whole):
    now = by_redshift(box)[0]
    checked = sfhdask.predict(whole.at(0), now, lines=[]).isel(population=-1, redshift=0)
    places = np.column_stack([now[f"position_{x}"] for x in "xyz"])
    cells = np.histogramdd(places, 4, [(0, SIDE)] * 3, weights=now["sfr"].values)[0]
    error = checked["cosmic_density_uncertainty"].sel(property="sfr") * SIDE**3
    assert error == pytest.approx(cells.std(ddof=1) * 8, rel=0.01)
    # The galaxies without a host are not modelled, and the comparison says so.
    hostless = np.mean(now["host_halo_mass"].values == 0)
    assert checked["number_density_error"] == pytest.approx(-hostless) != 0


def test_an_outside_mass_function_keeps_the_unresolved_halos(whole):
    early = whole.at(4.18)
    ratio = early.cosmic_density("sfr", mass_function="model") / early.cosmic_density("sfr")
    assert ratio.item() == pytest.approx(1, abs=0.15)


def test_mixtures_of_all_galaxies_include_those_with_zeros(box):
    now = by_redshift(box)[0]
    model = CGPD(sfhdask.fit_mixtures(now, selection=None, max_components=4, restarts=4))
    massive = model.number_density(above={"stellar_mass": 11}).item() * SIDE**3
    assert massive == pytest.approx(np.sum(now["stellar_mass"].values > 1e11), rel=0.15)
    has_stars = now.isel(galaxy=now["stellar_mass"] > 0)
    quenched = np.mean(has_stars["sfr"].values <= 1e-11 * has_stars["stellar_mass"].values)
    assert model.quenched_fraction(ssfr=1e-11).item() == pytest.approx(quenched, abs=0.03)


def test_the_few_galaxies_of_lgalaxies_2020(real_data, tmp_path):
    files = sorted(real_data.glob("lgalaxies2020-snapshots/SA*"))
    galaxies = ingested(tmp_path, "lgalaxies", files, simulation="MRscPlanck1")
    galaxies = galaxies.assign_attrs(volume=1.0)
    for model in CGPD.fit(galaxies), CGPD(sfhdask.fit_mixtures(galaxies)):
        real = [totals(snapshot, model.properties) for snapshot in by_redshift(galaxies)]
        assert_allclose(densities(model), real, rtol=0.03)
