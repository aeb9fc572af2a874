"""``CGPD.fit`` and ``populate`` on mock galaxies whose true distribution is known."""

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy import stats

import sfhdask
from sfhdask import CGPD, SfhdaskError
from sfhdask.catalog.description import Description
from sfhdask.catalog.schema import POSITIONS, VELOCITIES
from sfhdask.errors import MissingVariableError, TooFewGalaxiesError
from sfhdask.kernels.draws import draw_counts
from tests.distribution.conftest import COSMOLOGY

SIDE = 100.0
NAMES = ["stellar_mass", "sfr"]


def mock_box(n_halos=6000, redshift=0.0, seed=0):
    """SFR has modes at -2 and 0.5 dex, whose weights change with mass, and a fifth are zero.

    Stellar mass grows with ``age``, and the number of satellites falls with it. That number is
    negative binomial, with an excess of 0.3.
    """
    random = np.random.default_rng(seed)
    log_mass, age = random.uniform(11, 13, n_halos), random.normal(size=n_halos)
    mean = 10 ** (log_mass - 12.3) * np.exp(-0.4 * age - 0.08)
    counts = 1 + random.poisson(mean * random.gamma(1 / 0.3, 0.3, n_halos))
    host = np.repeat(np.arange(n_halos), counts)
    size, first = len(host), (counts.cumsum() - counts)[host]
    is_central, noise = np.arange(size) == first, random.normal(size=(3, size))
    stars = np.where(is_central, 9 + (log_mass[host] - 11) + 0.2 * age[host], 8.5)
    is_high = random.random(size) < (13 - log_mass[host]) / 2
    sfr = 10 ** (np.where(is_high, 0.5, -2) + 0.1 * noise[1] + np.log10(1 + redshift))
    columns = {
        "galaxy_id": np.arange(size),
        "host_id": first,
        "redshift": np.full(size, redshift),
        "host_halo_mass": 10 ** log_mass[host],
        "is_central": is_central,
        "age": np.where(is_central, age[host], 99),
        "stellar_mass": 10 ** (stars + 0.1 * noise[0]),
        "sfr": sfr * (random.random(size) > 0.2),
    }
    scale = 10 ** ((log_mass[host] - 12) / 3) * ~is_central
    for x, v in zip(POSITIONS, VELOCITIES, strict=True):
        offsets = random.normal(size=(2, size)) * scale
        columns[x] = (random.uniform(0, SIDE, n_halos)[host] + 0.2 * offsets[0]) % SIDE
        columns[v] = random.normal(0, 300, n_halos)[host] + 100 * offsets[1]
    source = Description(
        is_mock=True,
        cosmology=COSMOLOGY,
        volume=SIDE**3,
        box_size=SIDE,
        halo_mass_definition="200c",
    )
    return xr.Dataset({n: ("galaxy", v) for n, v in columns.items()}, attrs=source.to_attrs())


def halos_of(log_mass, size=20_000, **columns):
    mass = {"halo_mass": ("halo", np.full(size, 10.0**log_mass))}
    return xr.Dataset(mass | {"redshift": 0.0} | columns)


def centrals(mock):
    return mock.isel(galaxy=mock["is_central"].values)


@pytest.fixture(scope="module")
def truth():
    return mock_box()


@pytest.fixture(scope="module")
def fitted(truth):
    return CGPD.fit(truth, properties=NAMES, halo_properties=["age"], max_components=12)


@pytest.mark.parametrize("log_mass", [11.4, 12.05, 12.6])
def test_modes_stay_where_they_are(truth, fitted, log_mass):
    binned = CGPD(sfhdask.fit_mixtures(truth, properties=NAMES, selection="centrals", restarts=4))
    for model in fitted, binned:
        sfr = centrals(model.populate(halos_of(log_mass, age=0.0), per="galaxy"))["sfr"].values
        upper = np.log10(sfr[sfr > 10**-0.75])
        assert upper.mean() == pytest.approx(0.5, abs=0.025)
        assert upper.std() == pytest.approx(0.1, abs=0.02)
        assert np.mean(sfr == 0) == pytest.approx(0.2, abs=0.07)
        assert len(upper) / len(sfr) == pytest.approx(0.4 * (13 - log_mass), abs=0.08)


@pytest.mark.parametrize("age", [-1.0, 1.0])
def test_galaxies_and_their_number_follow_a_halo_property(fitted, age):
    mock = fitted.populate(halos_of(12.5, age=age))
    stars = np.log10(centrals(mock)["stellar_mass"].values)
    assert stars.mean() == pytest.approx(10.5 + 0.2 * age, abs=0.02)
    assert stars.std() == pytest.approx(0.1, abs=0.015)
    counts = np.bincount(mock["halo_index"]) - 1
    assert counts.mean() == pytest.approx(10**0.2 * np.exp(-0.4 * age - 0.08), rel=0.1)
    assert np.mean(counts * (counts - 1)) / counts.mean() ** 2 == pytest.approx(1.3, abs=0.12)


def test_a_halo_with_an_unknown_property_goes_by_its_mass(fitted):
    stars = np.log10(centrals(fitted.populate(halos_of(12, age=np.nan)))["stellar_mass"].values)
    assert len(stars) == 20_000 and stars.std() == pytest.approx(np.hypot(0.2, 0.1), abs=0.025)


def test_satellites_orbit_their_hosts_across_the_sides_of_the_box():
    # The usual box has too few satellites of such hosts to fix their orbits this well.
    fitted = CGPD.fit(mock_box(24_000), properties=NAMES, halo_properties=["age"], max_components=6)
    place = dict.fromkeys(POSITIONS, 0.0) | dict.fromkeys(VELOCITIES, 500.0)
    mock = fitted.populate(halos_of(12.9, 5000, age=0.0, **place).assign_attrs(box_size=SIDE))
    assert (centrals(mock)["position_x"] == 0).all() and (centrals(mock)["velocity_z"] == 500).all()
    assert (mock["host_id"] == centrals(mock)["galaxy_id"].values[mock["halo_index"]]).all()
    satellites = mock.isel(galaxy=~mock["is_central"].values)
    for x, v in zip(POSITIONS, VELOCITIES, strict=True):
        assert satellites[x].min() >= 0 and satellites[x].max() < SIDE
        offsets = (satellites[x].values + 50) % SIDE - 50, satellites[v].values - 500
        for offset, sigma in zip(offsets, (0.2, 100), strict=True):
            assert stats.kstest(offset / (sigma * 10**0.3), "norm").statistic < 0.02


def test_lines_have_their_scatter_and_mean(truth, fitted):
    line = sfhdask.PowerLawLine(
        name="X", rest_frequency=100, intercept=7, slopes={"sfr": 1}, scatter=0.3
    )
    mock = fitted.populate(truth, lines=line)
    xr.testing.assert_equal(mock.drop_vars("luminosity_X"), fitted.populate(truth))
    luminosity, sfr = mock["luminosity_X"].values, mock["sfr"].values
    assert (luminosity[sfr == 0] == 0).all()
    ratios = np.log10(luminosity[sfr > 0] / sfr[sfr > 0])
    assert stats.kstest(ratios, stats.norm(7, 0.3).cdf).pvalue > 1e-3
    density = fitted.luminosity_density(line).item()
    assert luminosity.sum() / SIDE**3 == pytest.approx(density, rel=0.06)


def test_no_drawn_ssfr_passes_the_highest_real_one(truth, fitted):
    halos = halos_of(11.1, 100_000, age=-2.0)
    real, clipped, free = (
        (galaxies["sfr"] / galaxies["stellar_mass"]).max()
        for galaxies in (truth, fitted.populate(halos), fitted.populate(halos, clip=False))
    )
    assert clipped <= 1.0001 * real < free


def test_closed_forms_agree_with_draws(truth, fitted):
    mock = xr.concat([fitted.populate(truth, seed=seed) for seed in range(8)], "galaxy")
    stars, edges = np.log10(mock["stellar_mass"].values), [8, 9, 10, 11]
    ssfr = mock["sfr"].values / mock["stellar_mass"].values
    quenched = stats.binned_statistic(stars, ssfr <= 1e-11, bins=edges).statistic
    assert_allclose(fitted.quenched_fraction(edges, ssfr=1e-11)[0], quenched, atol=0.015)
    own, limits = ssfr[(stars > 9) & (stars < 10)], np.arange(-12, -7.9, 0.5)
    found = fitted.ssfr_distribution(limits, stellar_mass=(9, 10))
    assert_allclose(found[0] / 2, np.histogram(own, 10**limits)[0] / len(own), atol=0.015)
    assert found["share_below"].item() == pytest.approx(np.mean(own < 1e-12), abs=0.015)
    relation = fitted.scaling_relation("sfr", given={"stellar_mass": 9.5})
    near = mock["sfr"].values[(abs(stars - 9.5) < 0.05) & (ssfr > 0)]
    assert relation["mean"].item() == pytest.approx(np.log10(near).mean(), abs=0.06)
    assert_allclose(fitted.stellar_to_halo()["log_ratio"][0], -2, atol=0.03)


def test_a_given_zero_chooses_its_components(truth, fitted):
    known = fitted.populate(truth, given="sfr")
    assert known["has_galaxy"].all() and np.allclose(known["sfr"], truth["sfr"])
    for rows in truth["sfr"] == 0, truth["sfr"] > 1:
        pair = (galaxies["stellar_mass"].values[rows] for galaxies in (known, truth))
        assert stats.ks_2samp(*pair).statistic < 0.03


def test_chunks_change_neither_the_fit_nor_the_draw(truth, fitted):
    lazy = truth.chunk(galaxy=1700)
    again = CGPD.fit(lazy, properties=NAMES, halo_properties=["age"], max_components=12)
    xr.testing.assert_allclose(again.distribution("sfr"), fitted.distribution("sfr"), rtol=1e-3)
    xr.testing.assert_identical(fitted.populate(lazy).compute(), fitted.populate(truth))


def test_thinning_keeps_numbers_and_totals(truth):
    model = CGPD.fit(truth, properties=NAMES, halo_properties=["age"], training_rows=600)
    assert model.number_density().item() * SIDE**3 == pytest.approx(truth.sizes["galaxy"])
    assert_allclose(model.cosmic_density("sfr") * SIDE**3, truth["sfr"].sum(), rtol=1e-3)
    assert_allclose(model._joint["n_training"], 600, rtol=0.15)


def test_a_weight_counts_as_so_many_copies(truth):
    weight = np.where(truth["sfr"] == 0, 3.0, 1.0)
    weighted = truth.assign(weight=("galaxy", weight))
    model = CGPD.fit(weighted, properties=NAMES, halo_properties=["age"], max_components=4)
    share = np.average(truth["sfr"] == 0, weights=weight)
    assert model.quenched_fraction(ssfr=1e-20).item() == pytest.approx(share, abs=0.01)


def test_between_snapshots(tmp_path):
    boxes = xr.concat([mock_box(2500, z, seed=z) for z in (0, 1, 4)], "galaxy")
    model = CGPD.fit(boxes, properties=NAMES, halo_properties=["age"], max_components=6)
    halos = halos_of(11.5, age=0.0, redshift=("halo", np.linspace(0, 1, 20_000)))
    mock = centrals(model.populate(halos))
    assert (mock["halo_index"] == np.arange(20_000)).all()
    upper = np.log10((mock["sfr"] / (1 + mock["redshift"])).values[mock["sfr"] > 0.2])
    assert upper.mean() == pytest.approx(0.5, abs=0.02) and upper.std() < 0.12

    between = model.at([0.4, 1])
    density = between.cosmic_density("sfr") / between.number_density()
    assert density[0] / density[1] == pytest.approx(0.7, rel=0.05)
    between.save(tmp_path / "between")
    loaded = CGPD.load(tmp_path / "between")
    xr.testing.assert_identical(loaded.distribution("sfr"), between.distribution("sfr"))
    xr.testing.assert_identical(loaded.populate(halos), model.populate(halos))
    with pytest.raises(SfhdaskError, match="between the fitted redshifts 1 and 4, a gap too wide"):
        model.at(2)
    with pytest.raises(SfhdaskError, match="outside the fitted redshifts"):
        model.at(5)


def test_satellites_go_on_in_proportion_to_a_heavier_host(truth, fitted):
    fit = sfhdask.fit_mixtures(truth, properties=NAMES, selection="satellites", n_components=1)
    for model in fitted, CGPD(fit):
        mock = model.populate(halos_of(15, 200, age=0.0), extrapolate=True)
        assert (~mock["is_central"]).sum() / 200 == pytest.approx(10**2.7, rel=0.3)


@pytest.mark.parametrize(
    ("halos", "message"),
    [
        (halos_of(12, 3), "lack the property 'age'"),
        (halos_of(14, 3, age=0.0), r"10\^14.00 Msun is outside"),
        (halos_of(12, 3, age=1000.0), "age = 1000, far outside"),
        (halos_of(12, 3, age=0.0, redshift=1.0), "z = 1 is outside"),
        (halos_of(12, 3, age=0.0).assign_attrs(halo_mass_definition="vir"), "definition is 'vir'"),
    ],
)
def test_unsuitable_halos_are_refused(fitted, halos, message):
    with pytest.raises(SfhdaskError, match=message):
        fitted.populate(halos)


def test_unsuitable_catalogues_are_refused(truth, fitted):
    with pytest.raises(MissingVariableError, match="is_central"):
        CGPD.fit(truth.drop_vars("is_central"))
    with pytest.raises(TooFewGalaxiesError, match="needs 20 galaxies"):
        CGPD.fit(truth, truth["galaxy_id"] < 5)
    with pytest.raises(SfhdaskError, match="has sfr already"):
        CGPD.fit(truth, halo_properties=["sfr"])
    with pytest.raises(SfhdaskError, match="cannot be added"):
        fitted + fitted


def test_a_tiny_catalogue_with_bad_values():
    tiny = mock_box(25)
    tiny["sfr"][:4] = [np.nan, -1, np.inf, 0]
    tiny["host_halo_mass"][-1] = 0
    model = CGPD.fit(tiny, properties=NAMES, halo_properties=["age"])
    assert model.number_density(part="all").item() * SIDE**3 == pytest.approx(tiny.sizes["galaxy"])
    total = tiny["sfr"].values[4:].sum()
    assert model.cosmic_density("sfr").item() * SIDE**3 == pytest.approx(total, rel=0.01)
    assert model.populate(tiny)["stellar_mass"].notnull().all()


def test_one_call_loads_the_model_of_a_run(mock_store, run_without_report):
    options = {"model": {"max_components": 3}}
    folder = run_without_report(mock_store, steps=["model_predictions"], options=options)
    model, stored = CGPD.load(folder), sfhdask.open_results(folder)["model_predictions"]
    assert model.selection == stored["population"].values[-1] == "all galaxies"
    assert_allclose(stored["whole_density"].sel(property="sfr")[-1], model.cosmic_density("sfr"))
    assert abs(stored["cosmic_density_error"]).max() < 0.01
    assert "position_x" in model.populate(sfhdask.open_catalog(mock_store))


@pytest.mark.parametrize(
    ("mean", "excess", "exact"),
    [
        (0.02, 0, stats.poisson(0.02)),
        (3000, 0, stats.poisson(3000)),
        (40, 0.25, stats.nbinom(4, 1 / 11)),
        (3, -0.1, stats.binom(10, 0.3)),
    ],
)
def test_counts_invert_their_distribution(mean, excess, exact):
    chances, counts = (np.arange(999) + 0.37) / 999, np.empty(999, np.int64)
    draw_counts(np.full(999, mean, float), np.full(999, excess, float), chances, 10**6, counts)
    assert (counts == exact.ppf(chances)).all()
