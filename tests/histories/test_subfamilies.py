from itertools import combinations, pairwise

import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import curve_fit
from scipy.special import ndtr

import sfhdask
from sfhdask import Cosmology, SfhdaskError, find_subfamilies
from sfhdask.errors import MissingVariableError, TooFewGalaxiesError
from sfhdask.histories.quenching import quenching_time
from sfhdask.histories.subfamilies import find, pick_split, profile_families
from sfhdask.histories.subfamilies.optimal import optimal_cuts
from sfhdask.histories.subfamilies.parameters import DEFAULT_PARAMETERS


class Case:
    """A sample with its fits and subfamilies, and its rows for plain NumPy."""

    def __init__(self, path, **options):
        self.histories = h = sfhdask.open_catalog(path)["histories"].to_dataset().compute()
        self.sample = h.stellar_mass > 1e9
        self.fits = sfhdask.fit_lognormal(h), sfhdask.fit_pca(h, sample=self.sample)
        self.found = find_subfamilies(h, *self.fits, sample=self.sample, **options)
        self.own = own = h.isel(galaxy=self.sample)
        formed = (own.sfr_full.astype(float) * own.dt).cumsum("time").to_numpy()
        self.shares = formed / formed[:, -1:]
        ssfr = own.sfr / own.stellar_mass
        values = {name: self.fits[0][name][self.sample] for name in ("t_peak", "t_half")} | {
            "a0": self.fits[1].coefficients[self.sample, 0],
            "t_quench": quenching_time(own).t_quench,
            "ssfr": ssfr,
            "stellar_mass": own.stellar_mass,
            "halo_mass": own.halo_mass,
            "quiescent_stellar_mass": own.stellar_mass.where(ssfr < 1e-12),
        }
        self.values = {name: column.to_numpy() for name, column in values.items()}

    def families(self, split):
        values = self.values[split.parameter.item()]
        ends = [-np.inf, *split.edges.values.tolist(), np.inf]
        return [(values >= low) & (values < high) for low, high in pairwise(ends)]


@pytest.fixture(scope="module")
def real(real_trees):
    return Case(real_trees)


@pytest.fixture(scope="module")
def mock(mock_store):
    return Case(mock_store, edges={"halo_mass": [1e12, 1e13, 1e20]}, n_families=3)


def scatter(rows):
    return ((rows - rows.mean(axis=0)) ** 2).sum()


def assert_matches_numpy(case, split):
    members = case.families(split)
    np.testing.assert_array_equal(split.counts, [own.sum() for own in members])
    split = split.isel(family=split.counts > 0)
    families = [case.shares[own] for own in members if own.any()]
    means, spreads = (np.array([f(rows, axis=0) for rows in families]) for f in (np.mean, np.var))
    variance, whole = spreads.sum(axis=1), np.concatenate(families).var(axis=0).sum()
    weighted = np.average(variance, weights=split.counts)
    np.testing.assert_allclose(split.mean_history, means, atol=1e-6)
    np.testing.assert_allclose(split.mean_sfr * split.dt, np.diff(means, prepend=0), atol=1e-6)
    np.testing.assert_allclose(split.history_variance, spreads, atol=1e-7)
    np.testing.assert_allclose(split.variance, variance, atol=1e-6)
    np.testing.assert_allclose(split.delta_variance, variance.sum() - whole, atol=1e-6)
    np.testing.assert_allclose(split.delta_variance_weighted, weighted - whole, atol=1e-6)
    if len(families) == len(members):
        overlap = (variance[1:] + variance[:-1]) / (np.diff(means, axis=0) ** 2).sum(axis=1)
        np.testing.assert_allclose(split.overlap, overlap, rtol=1e-4)
    for rows, leading in zip(families, split.leading_variance, strict=True):
        _, singular, axes = np.linalg.svd(rows - rows.mean(axis=0), full_matrices=False)
        np.testing.assert_allclose(
            leading, singular[:3] ** 2 @ axes[:3] ** 2 / len(rows), atol=1e-6
        )


@given(seed=st.integers(0, 999), n_bins=st.integers(1, 12))
def test_dynamic_programming_matches_brute_force(seed, n_bins):
    random = np.random.default_rng(seed)
    bins, rows = random.integers(n_bins, size=25), random.random((25, 3))
    counts = np.bincount(bins, minlength=n_bins)
    sums = np.array([rows[bins == i].sum(axis=0) for i in range(n_bins)])

    def cost(cuts):
        labels = np.digitize(bins, cuts)
        return sum(scatter(rows[labels == label]) for label in set(labels))

    best = optimal_cuts(counts, sums, 8, counts, 0)
    assert list(best) == list(range(2, min(8, np.count_nonzero(counts)) + 1))
    for n, cuts in best.items():
        assert len(set(np.digitize(bins, cuts))) == n
        assert cost(cuts) == pytest.approx(min(map(cost, combinations(range(1, n_bins), n - 1))))


@given(seed=st.integers(0, 999), fewest=st.integers(2, 13))
def test_no_family_is_smaller_than_allowed(seed, fewest):
    rows = np.random.default_rng(seed).standard_cauchy((25, 2))
    best = optimal_cuts(np.ones(25), rows, 3, np.ones(25), fewest)
    assert list(best) == [n for n in (2, 3) if n * fewest <= 25]
    for n, cuts in best.items():
        costs = {
            at: sum(map(scatter, np.split(rows, at)))
            for at in combinations(range(1, 25), n - 1)
            if np.diff([0, *at, 25]).min() >= fewest
        }
        assert costs[tuple(cuts)] == pytest.approx(min(costs.values()))


@pytest.mark.parametrize("parameter", DEFAULT_PARAMETERS)
def test_real_splits_match_a_search_over_every_threshold(real, parameter):
    values = real.values[parameter]
    order = np.argsort(values)[: np.isfinite(values).sum()]
    rows, cuts = real.shares[order], np.flatnonzero(np.diff(values[order])) + 1
    cuts = cuts[(cuts >= 10) & (cuts <= len(rows) - 10)]  # a family has ten galaxies or more
    head, tail = (
        {cut: scatter(rows[part(cut)]) for cut in cuts}
        for part in (slice, lambda c: slice(c, None))
    )
    sums, squares = rows.cumsum(axis=0), (rows**2).sum(axis=1).cumsum()

    def middle(i, j):
        return squares[j - 1] - squares[i - 1] - ((sums[j - 1] - sums[i - 1]) ** 2).sum() / (j - i)

    two = min(head[cut] + tail[cut] for cut in cuts)
    three = min(head[i] + middle(i, j) + tail[j] for i, j in combinations(cuts, 2) if j - i >= 10)
    found = real.found.delta_variance_weighted.sel(parameter=parameter, n_families=[2, 3])
    np.testing.assert_allclose(
        found, (np.array([two, three]) - scatter(rows)) / len(rows), atol=1e-6
    )
    assert real.found.n_undefined.sel(parameter=parameter) == len(values) - len(rows)


@pytest.mark.parametrize("name", ["real", "mock"])
def test_every_split_matches_numpy(request, name):
    case = request.getfixturevalue(name)
    for parameter in case.found.parameter.values:
        for n_families in 2, 5, 8:
            assert_matches_numpy(case, pick_split(case.found, parameter, n_families))
    for split in case.found.given_split.values:
        assert_matches_numpy(case, pick_split(case.found, split))


def test_fine_bins_lose_almost_nothing(mock):
    rows = mock.shares[np.argsort(mock.values["t_peak"])]
    below = np.arange(1, len(rows))
    sums = (rows - rows.mean(axis=0)).cumsum(axis=0)[:-1]
    best = ((sums**2).sum(axis=1) * (1 / below + 1 / below[::-1])).max() / len(rows)
    found = pick_split(mock.found, "t_peak", 2).delta_variance_weighted
    assert -best - 1e-7 <= found <= -best * 0.999


def test_history_parameters_separate_better_than_final_properties(real):
    delta = real.found.delta_variance_weighted
    history, final = (
        delta.sel(parameter=["a0", "t_peak"]),
        delta.sel(parameter=["ssfr", "stellar_mass"]),
    )
    assert (history.max("parameter") < final.min("parameter")).all()
    assert pick_split(real.found, "quiescent_or_not").delta_variance > 0


def test_given_edges_are_kept_even_around_an_empty_family(mock):
    split = pick_split(mock.found, "halo_mass")
    np.testing.assert_array_equal(split.edges, [1e12, 1e13, 1e20])
    assert split.counts[-1] == 0 and split.mean_t_peak[-1].isnull()
    assert split.parameter_units == "Msun"


def test_mean_histories_have_their_lognormal_fits(real):
    split = pick_split(real.found, "a0", 3)
    for i in range(3):
        own = split.isel(family=i)
        best, _ = curve_fit(
            lambda t, a, t0, tau: a * ndtr((np.log(t) - t0) / tau),
            own.time,
            own.mean_history,
            [1, 1, 1],
        )
        np.testing.assert_allclose([own.mean_A, own.mean_T0, own.mean_tau], best, rtol=1e-2)


def test_property_distributions_match_numpy(mock):
    split, satellite = pick_split(mock.found, "ssfr", 3), ~mock.own.is_central.values
    for name in "a0", "t_peak", "ssfr", "stellar_mass", "halo_mass", "satellite_halo_mass":
        counts, values = split[f"{name}_counts"], mock.values[name.removeprefix("satellite_")]
        centres = counts[counts.dims[1]].values
        with np.errstate(divide="ignore"):
            values = np.log10(values) if counts.dims[1].startswith("log") else values
        bins = np.digitize(values, (centres[1:] + centres[:-1]) / 2)
        for own, found in zip(mock.families(split), counts, strict=True):
            own = own & satellite if name.startswith("satellite") else own
            np.testing.assert_allclose(found, np.bincount(bins[own], minlength=32), atol=1)
            assert found.sum() == own.sum()


def test_labels_agree_with_the_splits_and_cover_every_row(mock):
    for parameter in mock.found.parameter.values:
        labels = mock.found.label.sel(parameter=parameter)[mock.sample].values
        for label, own in enumerate(mock.families(pick_split(mock.found, parameter, 3))):
            np.testing.assert_array_equal(labels == label, own)
        np.testing.assert_array_equal(labels == -1, np.isnan(mock.values[parameter]))
    assert (mock.found.label.sel(parameter="a0")[~mock.sample] >= 0).any()
    assert mock.found.label.dtype == np.int8


def test_chunking_changes_nothing_and_labels_stay_lazy(mock):
    inputs = [given.chunk(galaxy=2345) for given in (mock.histories, *mock.fits)]
    options = {"edges": {"halo_mass": [1e12, 1e13, 1e20]}, "n_families": 3}
    chunked = find_subfamilies(*inputs, sample=mock.sample, **options)
    assert chunked.label.chunks
    fitted = [name for name in chunked if "mean_" in name and not name.endswith(("history", "sfr"))]
    xr.testing.assert_allclose(chunked.drop_vars(fitted), mock.found.drop_vars(fitted), atol=1e-9)


def test_a_large_sample_estimates_only_the_leading_share(mock, monkeypatch):
    monkeypatch.setattr(find, "_N_DRAWN", 2000)
    found = find_subfamilies(mock.histories, *mock.fits, sample=mock.sample, parameters="a0")
    assert found.n_drawn == pytest.approx(2000, rel=0.1)
    drawn, exact = (pick_split(result, "a0", 3) for result in (found, mock.found))
    xr.testing.assert_allclose(drawn.history_variance, exact.history_variance)
    np.testing.assert_allclose(*(s.leading_variance.sum("time") for s in (drawn, exact)), rtol=0.05)


def test_long_histories_use_thinned_steps_for_the_families_components(real):
    histories = sfhdask.regrid(real.own, np.linspace(0, float(real.own.time[-1]), 251)[1:])
    found = find_subfamilies(histories, parameters=["a0"], n_families=2)
    family = histories.isel(galaxy=found.label[:, 0] == 0)
    leading = pick_split(found, "a0", 2).leading_variance[0]
    np.testing.assert_allclose(leading.sum(), sfhdask.fit_pca(family).variance.sum(), rtol=0.002)
    profiles = profile_families(histories, found).sel(kind="full", parameter="a0")
    means = pick_split(found, "a0", 2).mean_history.sel(time=profiles.time)
    assert profiles.sizes["time"] == 84
    np.testing.assert_allclose(profiles.mean_history, means, atol=1e-6)


def test_bare_histories_with_bad_galaxies(mock):
    histories = mock.own[["sfr_full"]].drop_attrs().isel(galaxy=slice(200)).copy(deep=True)
    histories.sfr_full[:3], histories.sfr_full[3, 5] = 0, np.nan
    found = find_subfamilies(
        histories.assign(kind=("galaxy", np.arange(200) % 3)), edges={"kind": 1}
    )
    assert (found.n_galaxies, found.n_empty, found.n_invalid) == (196, 3, 1)
    assert list(found.parameter) == ["a0", "t_peak", "t_half", "kind"]
    assert "'stellar_mass'" in found.attrs["missing_parameters"]["stellar_mass"]
    assert (found.label[:4] == -1).all()
    np.testing.assert_array_equal(
        found.counts.sel(parameter="kind").sum("family")[:3], [196, 196, 0]
    )
    with pytest.raises(SfhdaskError, match="Ask for fewer"):
        pick_split(found, "kind", 4)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"n_families": 9}, SfhdaskError, "less than or equal to 8"),
        ({"parameters": ["stelar_mass"]}, MissingVariableError, "Did you mean 'stellar_mass'"),
        ({"parameters": ["tpeak"]}, MissingVariableError, "Did you mean 't_peak'"),
        ({"parameters": ["sfr_full"]}, SfhdaskError, "one number"),
        ({"edges": {"t_peak": [5, 2]}}, SfhdaskError, "increasing"),
        ({"history": "main"}, SfhdaskError, "mix full and main"),
        ({"sample": np.arange(20_000) < 15}, TooFewGalaxiesError, "at least 20"),
    ],
)
def test_refusals(mock, options, error, message):
    with pytest.raises(error, match=message):
        find_subfamilies(mock.histories, *mock.fits, **options)


def test_profiles_match_numpy(mock):
    chunked = mock.histories.chunk(galaxy=7000)
    profiles = profile_families(chunked, mock.found, sample=mock.sample).sel(parameter="a0")
    formed = (mock.own.sfr_main.astype(float) * mock.own.dt * 1e9).cumsum("time").values
    kinds = {"main": formed, "halo_mass": mock.own.halo_mass_history.values.astype(float)}
    for i, own in enumerate(mock.families(pick_split(mock.found, "a0", 3))):
        assert profiles.mass_sfr_counts[i].sum() == own.sum()
        for kind, values in kinds.items():
            found, rows = (
                profiles.isel(family=i).sel(kind=kind),
                values[own] / values[own].max(axis=1)[:, None],
            )
            np.testing.assert_allclose(found.mean_history, rows.mean(axis=0), atol=1e-6)
            np.testing.assert_allclose(found.history_variance, rows.var(axis=0), atol=1e-6)
            ratio = np.median(values[own, -1] / formed[own, -1])
            np.testing.assert_allclose(found.final_ratio, ratio, rtol=0.01)


def test_quenching_time_is_the_last_downward_crossing(real):
    h = real.histories
    cosmology = Cosmology(**h.attrs["cosmology"])
    hubble = cosmology.to_astropy().H(cosmology.redshift(h.time)).to_value("1/yr")
    above = (h.sfr_main > h.stellar_mass_history * hubble / 3).values
    expected = [
        h.time.values[np.flatnonzero(row)[-1]] if row.any() and not row[-1] else np.nan
        for row in above
    ]
    found = quenching_time(h.chunk(galaxy=500)).t_quench
    np.testing.assert_allclose(found, expected, rtol=1e-6)
    assert 0 < found.count() < len(found)
    with pytest.raises(MissingVariableError, match="cosmology"):
        quenching_time(h.drop_attrs())
