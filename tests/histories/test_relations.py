import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import sfhdask
from sfhdask.errors import TooFewGalaxiesError
from sfhdask.histories.relations.correlations import GappyMoments
from sfhdask.kernels.halo_growth import halo_growth, never

TEN = "log_halo_mass log_stellar_mass log_sfr t_peak log_sigma_t log_A a0 a1 a2 log_formed_mass"


def relations_of(data, **options):
    return sfhdask.fit_relations(data.histories, data.lognormal, data.pca, **options)


def half_way(mass, clock):
    if not mass[-1] > 0:
        return np.nan
    step = np.argmax(mass >= mass[-1] / 2)
    pair = slice(max(step - 1, 0), step + 1)
    return np.interp(mass[-1] / 2, mass[pair], clock[pair])


def with_reference_parameters(real, real_data):
    """The fits, with peaks and widths from a dense float64 search."""
    table = pd.read_csv(real_data / "lgalaxies2015-trees/expected_fits.csv", index_col=0)
    table = table.loc[real.histories["galaxy_id"].values]
    T0, tau = (table[f"{name}_{real.history}"].to_numpy() for name in ("T0", "tau"))
    t_peak = np.exp(T0 - tau**2)
    sigma_t = 2 * t_peak * np.sinh(np.sqrt(2 * np.log(2)) * tau)
    return real.lognormal.assign(t_peak=("galaxy", t_peak), sigma_t=("galaxy", sigma_t))


# A few fits lie in valleys so flat that equally good ones differ in their parameters.
@pytest.mark.parametrize(("fits", "tolerance"), [("reference", 1e-5), ("ours", 1e-3)])
def test_real_trees_give_the_expected_relations(real, real_data, expected, fits, tolerance):
    lognormal = real.lognormal if fits == "ours" else with_reference_parameters(real, real_data)
    wanted = expected["lgalaxies2015-trees"][real.history]["stellar_mass_above_1e9"]
    relations = sfhdask.fit_relations(real.histories, lognormal, real.pca, sample=real.sample)
    with_t_peak = relations["correlation"].sel(quantity="t_peak")
    found = {
        "galaxies": relations["n_galaxies"],
        "corr_a0_t_peak": with_t_peak.sel(quantity2="a0"),
        "corr_t_peak_log_sigma_t": with_t_peak.sel(quantity2="log_sigma_t"),
        "sigma_t_prefactor": relations["sigma_t_prefactor"],
        "sigma_t_exponent": relations["sigma_t_exponent"],
    }
    for name, value in found.items():
        assert value == pytest.approx(wanted[name], abs=tolerance), name


def test_correlations_and_their_pca_match_pandas(real):
    histories, fits = real.histories, real.lognormal
    halo, stellar = (sfhdask.fit_pca(histories, quantity=q) for q in ("halo_mass", "stellar_mass"))
    relations = relations_of(real, halo_pca=halo, stellar_pca=stellar)

    in_range = (fits["t_peak"] > 0.1) & (fits["t_peak"] < 30)
    shape = fits[["t_peak", "sigma_t", "t_half", "A", "sfr_peak"]].where(in_range)
    columns = {
        **histories[["halo_mass", "stellar_mass", "sfr"]],
        **shape,
        "formed_mass": fits["formed_mass"],
    }
    table = {
        f"log_{name}": np.log10(v.where(v > 0).values.astype(float)) for name, v in columns.items()
    }
    table["t_peak"] = shape["t_peak"].values
    for prefix, pca in {"a": real.pca, "halo_a": halo, "stellar_a": stellar}.items():
        table |= {f"{prefix}{n}": pca["coefficients"].values[:, n] for n in range(3)}
    redshift = sfhdask.Cosmology(**histories.attrs["cosmology"]).redshift(histories["time"])
    table["halo_half_mass_redshift"] = [
        half_way(m, redshift) for m in histories["halo_mass_history"].values
    ]
    frame = pd.DataFrame(table)[fits["t_peak"].notnull().values][relations["quantity"].values]

    assert set(frame) == set(table)
    np.testing.assert_allclose(relations["correlation"], frame.corr(), atol=1e-5)
    np.testing.assert_array_equal(relations["n_pairs"], frame.notna().T.astype(int) @ frame.notna())
    assert relations["n_zero_sfr"] == frame["log_sfr"].isna().sum()
    assert relations["n_early_peak"] + relations["n_late_peak"] == frame["t_peak"].isna().sum()

    ten = frame[TEN.split()].dropna()
    _, singular, vectors = np.linalg.svd((ten - ten.mean()) / ten.std(), full_matrices=False)
    assert relations["n_joint"] == len(ten)
    np.testing.assert_allclose(
        relations["joint_variance_ratio"], singular**2 / sum(singular**2), atol=1e-6
    )
    overlaps = np.sum(relations["joint_components"].values * vectors, axis=1)
    np.testing.assert_allclose(abs(overlaps), 1, atol=1e-6)

    t_peak_edges = np.append(relations["t_peak"].values - 0.1, np.inf)
    counts, _ = np.histogram(fits["t_peak"].dropna("galaxy"), t_peak_edges)
    np.testing.assert_array_equal(relations["t_peak_counts"], counts)
    assert relations["t_peak_a0_counts"].sum() == frame["t_peak"].count()
    mean_a0 = relations["a0"].weighted(relations["a0_counts"]).mean()
    assert mean_a0 == pytest.approx(frame["a0"].mean(), abs=0.005)


def test_halo_mass_at_peak_and_stalled_galaxies_match_numpy(mock):
    relations = relations_of(mock, stalled_mass=1e11, stalled_before=6)
    time, halos = mock.histories["time"].values, mock.histories["halo_mass_history"].values
    t_peak = mock.lognormal["t_peak"].values
    rows = np.flatnonzero(
        ~mock.histories["satellite_history"].any("time") & (t_peak > 0.1) & (t_peak <= time[-1])
    )
    mass = np.array([np.interp(t_peak[row], time, halos[row]) for row in rows])
    assert relations["n_peaked_centrals"] == relations["peak_halo_mass_counts"].sum() == len(rows)
    below = relations["peak_halo_mass_counts"].sel(log_peak_halo_mass=slice(None, 11)).sum()
    assert below == np.sum(mass < 1e11)
    for branch, is_member in {"stalled": mass < 1e11, "growing": mass >= 1e11}.items():
        members, found = rows[is_member & (t_peak[rows] < 6)], relations.sel(branch=branch)
        assert found["n_early"] == len(members) > 0
        assert found["n_early_poor"] == np.sum(mock.lognormal["D"].values[members] > 0.1)
        mean = np.ma.masked_equal(halos[members].astype(float), 0).mean(axis=0).filled(np.nan)
        np.testing.assert_allclose(found["mean_halo_history"], mean)
        examples = found["halo_history_examples"].dropna("example").values
        assert len(examples) == min(len(members), 200)
        assert set(map(tuple, examples)) <= set(map(tuple, halos[members]))


@given(st.integers(1, 40), st.integers(0, 50))
def test_halo_growth_matches_interpolation(n_steps, n_galaxies):
    rng = np.random.default_rng(n_steps)
    mass = rng.integers(0, 6, (n_galaxies, n_steps)).astype("f4") * 2.0**36
    time, when = np.arange(1.0, n_steps + 1), rng.uniform(0, n_steps + 1, n_galaxies)
    reading, then = halo_growth(mass, time, -(time**2), when)
    np.testing.assert_allclose(reading, [half_way(m, -(time**2)) for m in mass], rtol=1e-5)
    wanted = [np.interp(t, time, m, right=np.nan) for t, m in zip(when, mass, strict=True)]
    np.testing.assert_allclose(then, wanted, atol=1e7)
    np.testing.assert_array_equal(never(mass == 0), mass.all(axis=1))


@given(st.integers(0, 30_000))
def test_moments_survive_gaps_and_a_large_mean(cut):
    rng = np.random.default_rng(1)
    table = (12 + 1e-3 * rng.normal(size=(4, 30_000)).cumsum(axis=0)).astype("f4")
    table[rng.random(table.shape) < 0.1] = np.nan
    parts = [
        GappyMoments.of(dict(zip("abcd", part, strict=True)), None, np.arange(part.shape[1]) % 64)
        for part in np.hsplit(table, [cut])
    ]
    correlation, *_ = (parts[0] + parts[1]).pairwise()
    np.testing.assert_allclose(correlation, pd.DataFrame(table.T).corr(), atol=1e-6)


def test_one_absurdly_early_peak_does_not_bend_the_power_law(real):
    fits, row = real.lognormal.copy(deep=True), int(real.sample.argmax("galaxy"))
    fits["t_peak"][row] = 1e-5
    bent = sfhdask.fit_relations(real.histories, fits, real.pca, sample=real.sample)
    usual = relations_of(real, sample=real.sample)
    assert (bent["n_early_peak"], usual["n_early_peak"]) == (1, 0)
    assert abs(bent["sigma_t_exponent"] - usual["sigma_t_exponent"]) < 0.01


def test_chunks_change_nothing(mock):
    lazy = mock.histories.chunk(galaxy=(9000, 1, 10999))
    chunked = sfhdask.fit_relations(lazy, mock.lognormal, mock.pca, sample=mock.sample)
    xr.testing.assert_allclose(chunked, relations_of(mock, sample=mock.sample), atol=1e-6)


def test_parts_without_their_variables_are_named_and_left_out(mock):
    bare = xr.Dataset(mock.histories[["stellar_mass"]].data_vars)
    relations = sfhdask.fit_relations(bare, mock.lognormal, mock.pca)
    assert relations.attrs["lacks"] == [
        "halo_mass",
        "sfr",
        "halo_mass_history",
        "satellite_history",
    ]
    assert not {"joint_components", "n_early", "n_zero_sfr"} & set(relations.variables)
    assert relations["sigma_t_exponent"] == pytest.approx(
        relations_of(mock)["sigma_t_exponent"].item()
    )

    bare["halo_mass_history"] = mock.histories["halo_mass_history"]
    assert (
        "halo_half_mass_time" in sfhdask.fit_relations(bare, mock.lognormal, mock.pca)["quantity"]
    )


@pytest.mark.parametrize("size", [0, 2])
def test_too_few_galaxies(mock, size):
    with pytest.raises(TooFewGalaxiesError, match="Widen the sample"):
        relations_of(mock, sample=mock.sample & (mock.sample.cumsum() <= size))


def test_time_bins_follow_the_epoch(mock):
    early = mock.histories.sel(time=slice(1.6))
    fits = sfhdask.fit_lognormal(early)
    relations = sfhdask.fit_relations(early, fits, sample=mock.sample)
    end, t_peak = relations["t_peak"].attrs["end"], fits["t_peak"][mock.sample.values]
    assert end == pytest.approx(30 * early["time"].values[-1] / 13.8, abs=0.02)
    assert relations["t_peak_counts"][-1] == (t_peak >= end).sum()
    assert relations["median_t_peak"] == pytest.approx(float(t_peak.median()), abs=0.02)
