import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from sfhdask import SfhdaskError, select_sample
from sfhdask.catalog.cuts import Cut
from sfhdask.catalog.selecting import SampleSpec
from sfhdask.compute.draws import Stream, uniform
from sfhdask.errors import MissingVariableError

N = 30_000


@pytest.fixture(scope="module")
def galaxies():
    random = np.random.default_rng(3)
    satellite = random.random((N, 4)) < 0.3
    columns = {
        "stellar_mass": 10 ** (7.5 + random.exponential(0.9, N)).clip(max=13).astype("f4"),
        "halo_mass": 10 ** (10.3 + random.exponential(0.9, N)).astype("f4"),
        "sfr": (random.exponential(size=N) * (random.random(N) < 0.7)).astype("f4"),
        "is_central": ~satellite[:, -1],
        "galaxy_id": 2**60 + np.arange(N),
    }
    dataset = xr.Dataset({name: ("galaxy", values) for name, values in columns.items()})
    return dataset.assign(satellite_history=(("galaxy", "time"), satellite))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("stellar_mass > 1e10 and is_central", lambda g: (g.stellar_mass > 1e10) & g.is_central),
        ("(sfr > 1) | ~is_central", lambda g: (g.sfr > 1) | ~g.is_central),
        ("NOT is_central\n  AND sfr == 0", lambda g: ~g.is_central & (g.sfr == 0)),
        ("is_central == false", lambda g: ~g.is_central),
        ("1e8 < stellar_mass <= 10**9", lambda g: (g.stellar_mass > 1e8) & (g.stellar_mass <= 1e9)),
        ("log10(sfr / stellar_mass) < -9", lambda g: g.sfr < 1e-9 * g.stellar_mass.astype(float)),
        ("halo_mass**4 > 1e48", lambda g: g.halo_mass.astype(float) > 1e12),
        ("halo_mass < 1e300", lambda g: g.halo_mass > 0),
        (f"galaxy_id in [{2**60 + 1}, 5]", lambda g: np.arange(N) == 1),
        (f"galaxy_id != {2**60 + 3}", lambda g: np.arange(N) != 3),
        ("galaxy_id % 2 == 1", lambda g: np.arange(N) % 2 == 1),
        ("is_central % 300 == 1", lambda g: g.is_central),
        ("satellite_history[0] or 1 > 2", lambda g: g.satellite_history[:, 0]),
    ],
)
def test_a_cut_matches_numpy(galaxies, text, expected):
    np.testing.assert_array_equal(select_sample(galaxies, where=text), expected(galaxies))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("open('notes.txt')", "unknown function"),
        ("sfr.max() > 1", "only columns"),
        ("sfr.real > 1", "only columns"),
        ("[x for x in sfr]", "only columns"),
        ("sfr > 'high'", "only a number"),
        ("sfr = 1", "=="),
        ("sfr is 1", "=="),
        ("", "not a whole expression"),
        ("stellar_mass > 10^9", r"10\*\*9"),
        ("log(sfr) > 1", "log10"),
        ("1 < 2", "no column"),
        ("sfr in 3", "list of numbers"),
        ("-" * 200 + "sfr > 0", "nests"),
        ("sfr > 0 and " * 2000 + "is_central", "longer than"),
    ],
    ids=lambda text: text[:20],
)
def test_bad_syntax_is_refused_without_data(text, message):
    with pytest.raises(SfhdaskError, match=message):
        Cut(text)
    with pytest.raises(ValidationError, match=message):
        SampleSpec(where=text)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"where": "stellar_mass"}, "is a number"),
        ({"where": "sfr > 1 & halo_mass > 1e12"}, "need brackets"),
        ({"where": "satellite_history"}, "choose a step"),
        ({"where": "satellite_history[9]"}, "only 4 steps"),
        ({"where": "sfr[0] > 1"}, "no steps"),
        ({"where": "Stelar_mass > 1"}, "Did you mean 'stellar_mass'"),
        ({"recipe": "ran"}, "'random'"),
        ({"size": 0}, "size is 0"),
        ({"bins": 3}, "need even_in"),
        ({"even_in": "sfr", "size": 5}, "log_range"),
        ({"recipe": "halo_mass", "log_range": (1e11, 1e13)}, "log_range"),
        ({"recipe": "halo_mass", "even_in": "satellite_history"}, "one number"),
        ({"size": 5, "seed": -1}, "seed"),
    ],
)
def test_bad_options_fail_before_any_work(galaxies, no_compute, options, message):
    with no_compute(), pytest.raises(SfhdaskError, match=message):
        select_sample(galaxies.chunk(galaxy=9000), **options)


def test_a_recipe_names_the_variable_that_it_lacks(galaxies):
    with pytest.raises(MissingVariableError, match="satellite_history"):
        select_sample(galaxies.drop_vars("satellite_history"), recipe="massive_centrals")


def test_a_cut_is_lazy(galaxies, no_compute):
    with no_compute():
        mask = select_sample(galaxies.chunk(galaxy=9000), recipe="massive_centrals")
    assert mask.chunks == ((9000, 9000, 9000, 3000),)
    central = ~galaxies.satellite_history[:, -2:].any("time")
    np.testing.assert_array_equal(mask, central & (galaxies.halo_mass >= 1e12))


@pytest.mark.parametrize(
    ("name", "ends"), [("halo_mass", (10.6, 15.6)), ("stellar_mass", (8, 12.43))]
)
def test_even_recipes_fill_each_bin_or_take_it_all(galaxies, name, ends):
    mask = select_sample(galaxies, recipe=name).to_numpy()
    logs = np.log10(galaxies[name].to_numpy().astype(float))
    available, drawn = (np.histogram(values, 20, ends)[0] for values in (logs, logs[mask]))
    assert available.min() < 2000 < available.max()
    np.testing.assert_array_equal(drawn, np.minimum(available, 2000))
    assert drawn.sum() == mask.sum()


def test_where_adds_to_a_recipe_and_size_replaces_its_own(galaxies):
    mask = select_sample(galaxies, recipe="random", where="is_central or sfr > 1", size=500)
    chosen = galaxies.isel(galaxy=mask)
    assert mask.sum() == 500
    assert ((chosen.stellar_mass > 1e9) & (chosen.is_central | (chosen.sfr > 1))).all()
    assert select_sample(galaxies, recipe="random").sum() == (galaxies.stellar_mass > 1e9).sum()


@given(rows=st.integers(3000, N), seed=st.integers(0, 2**32 - 1), even=st.booleans())
def test_draws_do_not_depend_on_chunking(galaxies, rows, seed, even):
    options = {"size": 40, "seed": seed, "recipe": "halo_mass" if even else None}
    chunked = select_sample(galaxies.chunk(galaxy=rows), **options)
    np.testing.assert_array_equal(chunked, select_sample(galaxies, **options))


def test_draws_are_uniform_and_independent(galaxies):
    first, second = (select_sample(galaxies, size=N // 10, seed=s).to_numpy() for s in (0, 1))
    assert (first & second).sum() == pytest.approx(N / 100, rel=0.2)
    np.testing.assert_allclose(first.reshape(5, -1).mean(axis=1), 0.1, rtol=0.15)
    # Such as the draw of training galaxies, which has the same seed.
    assert uniform(0, np.flatnonzero(first), Stream.TRAINING).mean() == pytest.approx(0.5, abs=0.03)
