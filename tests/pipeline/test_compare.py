import re
import shutil
from unittest.mock import patch

import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner

import sfhdask
from sfhdask import SfhdaskError, compare
from sfhdask.catalog.time_grid import TimeGrid
from sfhdask.cli import app
from sfhdask.distribution.compared_populations import compare_populations
from sfhdask.histories import compared_histories as comparison
from sfhdask.histories.regridding import common_grid, regrid
from sfhdask.pipeline.compare import comparison_table, open_comparison

MIXTURES = {"n_components": 1, "mass_edges": [11, 11.5, 12, 12.5]}


def run(catalog, **options):
    """Without the report, which takes longer than the run."""
    with patch("sfhdask.pipeline.run._write_report"):
        sfhdask.run(catalog, **options)


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """Two runs with everything to compare, the first with three samples."""
    folder = tmp_path_factory.mktemp("compare")
    samples = {"all": {}, "drawn": {"size": 300, "history": "main"}, "tiny": {"size": 2}}
    with sfhdask.start_cluster(1):
        for seed, (name, redshifts) in enumerate({"a": [0, 1], "b": [0.05, 1, 2]}.items()):
            catalog = folder / f"{name}.zarr"
            sfhdask.write_mock(catalog, galaxies=4000, seed=seed, redshifts=redshifts)
            properties = ["stellar_mass", "sfr", ["radius", "h2_mass"][seed]]
            run(
                catalog,
                out=folder / name,
                steps="relations,predictions",
                samples={} if seed else samples,
                options={"mixtures": MIXTURES | {"properties": properties}},
                seed=5,
            )
    return folder


@pytest.fixture(scope="module")
def both(runs):
    with patch("sfhdask.pipeline.compare.command._write_page"):
        return compare(runs / "a", runs / "b", out=runs / "both")


def histories_of(path):
    return sfhdask.open_catalog(path)["histories"].to_dataset()


def formed(histories):
    return (histories.sfr_full.astype(float) * histories.dt).cumsum("time").to_numpy()


@given(seed=st.integers(0, 999), n_old=st.integers(1, 30), n_new=st.integers(1, 30))
def test_regridding_keeps_the_formed_mass(seed, n_old, n_new):
    random = np.random.default_rng(seed)
    time = np.cumsum(random.uniform(0.1, 1, n_old))
    new = np.cumsum(random.uniform(0.1, 1, n_new))
    new *= time[-1] / new[-1] * random.choice([1, 0.7])
    dt = np.diff(time, prepend=time[0] / 2)  # the first step does not reach back to t = 0
    values = (("galaxy", "time"), random.random((5, n_old)))
    old = xr.Dataset(
        {"sfr_full": values, "halo_mass_history": values}, {"time": time, "dt": ("time", dt)}
    )
    found = regrid(old, new)
    for i in range(5):
        expected = np.interp(new, [time[0] / 2, *time], [0, *formed(old)[i]])
        np.testing.assert_allclose(formed(found)[i], expected, rtol=1e-5)
        expected = np.interp(new, time, values[1][i], left=0)
        np.testing.assert_allclose(found.halo_mass_history[i], expected, rtol=1e-5)


def test_regridding_is_lazy_and_hides_no_bad_value(no_compute):
    sfr = np.array([[1, 1, 1, 1], [5, -1, 5, 5], [1, 1, 1, np.inf]], "f4")
    satellite = np.eye(3, 4, 1, bool)
    histories = xr.Dataset(
        {
            "sfr_main": (("galaxy", "time"), sfr),
            "satellite_history": (("galaxy", "time"), satellite),
        },
        {"time": [1, 2, 3, 4]},
    )
    with no_compute():
        found = regrid(histories.chunk(galaxy=2), [2, 3])
    np.testing.assert_array_equal(found.sfr_main, [[1, 1], [np.nan] * 2, [np.nan] * 2])
    np.testing.assert_array_equal(found.satellite_history, [[1, 0], [0, 1], [0, 0]])
    with pytest.raises(SfhdaskError, match="end at 4 Gyr"):
        regrid(histories, [2, 5])


@pytest.mark.parametrize(
    ("times", "expected"),
    [
        ([[1, 2, 3, 4], [2, 4]], [2, 4]),
        ([[1, 2, 3, 3.5], [2, 4]], [2, 3.5]),
        ([[0.5, 1, 1.5, 2.1], [1, 2, 4]], [1, 2.1]),
        ([[1, 2, 3, 4, 5, 6], [0.5, 1, 1.5, 2]], [1, 2]),
    ],
)
def test_the_common_grid_is_the_coarsest_up_to_the_first_end(times, expected):
    np.testing.assert_allclose(common_grid([TimeGrid.from_times(t) for t in times]).time, expected)


def test_trees_agree_with_the_same_galaxies_in_coarse_bins(real_data, tmp_path):
    """Without disrupted satellites, which the bins do not hold."""
    files, trees = sorted((real_data / "lgalaxies2015-trees").glob("SA_galtree_*")), tmp_path / "t"
    sfhdask.ingest("lgalaxies", files, out=trees, simulation="MRscPlanck1", snapshots="11:58")
    files = sorted((real_data / "lgalaxies2015-snapshots").glob("SA_z0.00*"))
    sfhdask.ingest("lgalaxies", files, out=tmp_path / "bins.zarr", simulation="MRscPlanck1")
    found = compare(tmp_path / "bins.zarr", trees, names=["bins", "trees"])["histories"]
    assert found.sizes["time"] == 13 and list(found.regridded) == [False, True]
    assert list(found.n_galaxies) == [380, 380]
    assert found.distance[1] < 0.02 and found.alignment.min() > 0.99
    # On their own steps the two differ by a factor of eight.
    np.testing.assert_allclose(*found.total_variance, rtol=0.05)
    np.testing.assert_allclose(*found.sigma_t_exponent, atol=0.05)

    where = "is_central and 1e10 < stellar_mass < 10**10.7"
    centrals = compare(tmp_path / "bins.zarr", trees, where=where)["histories"]
    np.testing.assert_allclose(centrals.median_t50, 7.17, atol=0.03)
    np.testing.assert_allclose(centrals.median_t50_uncertainty, 0.20, rtol=0.3)  # by bootstrap


def test_a_comparison_matches_numpy(runs):
    first, second = (histories_of(runs / name).compute() for name in ("a.zarr", "b.zarr"))
    first, second = (h.isel(galaxy=h.stellar_mass > m) for h, m in ((first, 1e9), (second, 1e10)))
    found = compare(first, second, names=["low", "high"])["histories"].sel(entry="high")
    reference, shares = (mass / mass[:, -1:] for mass in map(formed, (first, second)))
    axes = np.linalg.svd(reference - reference.mean(axis=0), full_matrices=False)[2][:3]
    shift = shares.mean(axis=0) - reference.mean(axis=0)
    np.testing.assert_allclose(found.distance, np.linalg.norm(shift), rtol=1e-5)
    np.testing.assert_allclose(abs(found.offset), abs(axes @ shift), atol=1e-5)
    expected = (shares @ axes.T).var(axis=0).sum() / shares.var(axis=0).sum()
    np.testing.assert_allclose(found.shared_variance, expected, rtol=1e-5)
    t_peak = sfhdask.fit_lognormal(second).t_peak
    np.testing.assert_allclose(found.median_t_peak, t_peak.median(), atol=0.2)
    np.testing.assert_allclose(found.late_peak_share, (t_peak >= 30).mean())
    np.testing.assert_allclose(found.t_peak_share.sum(), 1)


def test_opposite_signs_are_aligned(runs):
    histories = histories_of(runs / "a.zarr").compute()
    fits, pca = sfhdask.fit_lognormal(histories), sfhdask.fit_pca(histories)
    flipped = pca.assign(basis=-pca.basis, coefficients=-pca.coefficients)
    described = {
        name: comparison.Described(own, sfhdask.fit_relations(histories, fits, own))
        for name, own in {"plain": pca, "flipped": flipped}.items()
    }
    found = comparison.compare_histories(described, {})
    for name in "components", "correlation", "a0_share":
        np.testing.assert_allclose(*found[name], atol=1e-3 if name == "a0_share" else 1e-12)


def test_runs_give_their_samples_and_say_what_is_left_out(runs, both):
    found = both["histories"]
    assert list(found.entry) == ["a:all", "a:drawn", "b"] and not found.regridded.any()
    stored = sfhdask.open_results(runs / "a", sample="drawn")
    np.testing.assert_array_equal(found.mean_history[1], stored["pca"].mean_history)
    assert found.sigma_t_exponent[1] == stored["relations"].sigma_t_exponent
    assert "Left out: a:tiny" in comparison_table(both)


def test_a_refit_takes_the_same_sample_as_the_run(runs):
    stored = sfhdask.open_results(runs / "a", sample="drawn")
    time = stored["pca"].time[3::4]
    found = compare(stored, runs / "b", time=time)["histories"]
    assert found.regridded.all() and found.n_galaxies[0] == 300
    np.testing.assert_allclose(found.mean_history[0], stored["pca"].mean_history[3::4], atol=1e-6)


@pytest.mark.parametrize(
    ("options", "floor"),
    [({}, 1e9), ({"min_stellar_mass": 1e8}, 1e8), ({"history": "main"}, 1e9)],
)
def test_cuts_and_the_history_hold_for_runs_catalogues_and_datasets(runs, options, floor):
    histories = histories_of(runs / "b.zarr").compute()
    sources = runs / "b", runs / "b.zarr", histories.isel(galaxy=histories.stellar_mass > floor)
    found = compare(*sources, f"{runs}/a:all", where="is_central", **options)
    sample = (histories.stellar_mass > floor) & histories.is_central
    history = options.get("history", "full")
    t50 = sfhdask.measure_histories(histories, history=history).t50[sample.values]
    assert found["histories"].n_galaxies[:3].values.tolist() == [t50.count()] * 3
    np.testing.assert_allclose(found["histories"].median_t50[:3], t50.median(), atol=0.01)
    assert "without these cuts" in comparison_table(found)


def test_every_estimate_in_the_table_has_its_error(runs):
    table = comparison_table(compare(runs / "a.zarr", runs / "b.zarr"))
    rows = table.split("\n\n")[0].splitlines()[2:]
    exact = [row.split()[0] for row in rows if len(re.findall(r"\d%? \+- \d", row)) != 2]
    assert exact == ["history", "galaxies", "usable"]


def test_the_population_table_has_errors_and_counts(runs, both):
    rows = comparison_table(both).split("Galaxy properties")[1].split("\n\n")[0].splitlines()[2:]
    assert [row.split()[0] for row in rows if "+- " not in row] == [
        "redshift",
        "halo",
        "in",
        "galaxies",
    ]
    assert not any("?" in row for row in rows)

    found, results = both["population"].sel(source="b"), sfhdask.open_results(runs / "b")
    wanted = results["predictions"]["intensity_uncertainty"].isel(population=-1).sel(line="CII")
    np.testing.assert_array_equal(found.intensity_uncertainty.sel(line="CII"), wanted)
    galaxies = sfhdask.open_catalog(runs / "b.zarr")["population"].to_dataset().compute()
    is_fitted = sfhdask.select_sample(galaxies, selection="star-forming centrals")
    is_fitted &= (galaxies.redshift == 1) & (np.log10(galaxies.host_halo_mass) // 0.5 == 23)
    masses = np.log10(galaxies.stellar_mass.values[is_fitted])
    error = found.mean_uncertainty.sel(property="stellar_mass")[1, 1].item()
    assert error == pytest.approx(masses.std(ddof=1) / len(masses) ** 0.5, rel=0.02)


def test_a_refit_keeps_the_soft_prior_and_says_so(runs, tmp_path):
    options = {"lognormal": {"soft_prior": True}}
    run(runs / "b.zarr", out=tmp_path, steps="relations", options=options, workers=1)
    histories = histories_of(runs / "b.zarr").compute()
    coarse = regrid(histories, histories.time[3::4])
    found = compare(tmp_path, runs / "b", names=["soft", "plain"], time=coarse.time)
    for entry, soft_prior in enumerate([True, False]):
        fits = sfhdask.fit_lognormal(coarse, soft_prior=soft_prior)
        wanted = sfhdask.fit_relations(coarse, fits, sample=coarse.stellar_mass > 1e9)
        exponents = found["histories"].sigma_t_exponent
        assert exponents[entry] == pytest.approx(float(wanted.sigma_t_exponent), rel=1e-6)
    assert exponents[0] != exponents[1]
    soft = found["histories"].isel(entry=0)
    assert (soft.late_peak_share, soft.late_peak_share_uncertainty) == (
        0,
        1 / (soft.n_galaxies + 1),
    )
    noted = [line for line in comparison_table(found).splitlines() if "soft prior" in line]
    assert [line.split(":")[0] for line in noted] == ["soft"]


def test_a_source_that_ends_early_is_named(runs):
    histories = histories_of(runs / "b.zarr").compute()
    early, coarse = histories.sel(time=slice(1.3)), regrid(histories, [1, 3, 6, 13])
    with pytest.raises(
        SfhdaskError, match=r"early ends at 1\.\d+ Gyr, and by then coarse has only"
    ):
        compare(histories, early, coarse, names=["fine", "early", "coarse"])
    assert "are cut there" in comparison_table(compare(histories, histories.sel(time=slice(4))))


def test_the_command_takes_cuts_and_steps(runs):
    arguments = ["compare", f"{runs}/a.zarr", f"{runs}/b.zarr", "--workers", "1", "--time"]
    cuts = "--where", "not is_central", "--min-stellar-mass", "1e8", "--history", "main"
    output = CliRunner().invoke(app, [*arguments, "2,4,8,13", *cuts]).output
    assert all(part in output for part in ("on 4 steps", "not is_central", "1e+08", " main"))
    assert "List ages in Gyr" in CliRunner().invoke(app, [*arguments, "soon"]).output


def test_populations_keep_their_own_redshifts_and_properties(runs, both):
    found = both["population"]
    np.testing.assert_array_equal(found.redshift, [[0, 1, np.nan], [0.05, 1, 2]])
    assert found["mean"].sel(source="a", property="h2_mass").isnull().all()
    results = sfhdask.open_results(runs / "b")
    own, mixtures = found.sel(source="b"), results["mixtures"].sel(property="sfr")
    expected = results["predictions"].isel(population=-1)
    np.testing.assert_array_equal(own.intensity.sel(line="CII"), expected.intensity.sel(line="CII"))
    for name in "whole_density", "distribution":
        wanted = expected[name].sel(property="h2_mass")
        np.testing.assert_array_equal(
            own[name].sel(property="h2_mass")[..., : wanted.shape[-1]], wanted
        )
    np.testing.assert_allclose(own["mean"].sel(property="sfr"), mixtures.means[..., 0])
    variance = mixtures.covariances.sel(property2="sfr")[..., 0]
    np.testing.assert_allclose(own.dispersion.sel(property="sfr") ** 2, variance)


@pytest.mark.parametrize("order", [1, -1])
def test_what_only_one_source_has_is_nan_for_the_other(runs, order):
    a, b = (sfhdask.open_results(runs / name) for name in "ab")
    fitted = {
        "a": (a["mixtures"].dataset, None),
        "b": (b["mixtures"].dataset, b["predictions"].dataset),
    }
    found = compare_populations(dict(list(fitted.items())[::order]))
    assert found.intensity.notnull().any(["snapshot", "line"]).values.tolist()[::order] == [
        False,
        True,
    ]

    whole = histories_of(runs / "b.zarr").compute()
    found = compare(*[whole[["sfr_full"]], whole][::order])["histories"]
    totals = found.log_halo_mass_share.sum("log_halo_mass", skipna=False)
    np.testing.assert_allclose(totals[::order], [np.nan, 1])


def test_the_stored_comparison_is_kept_unless_overwritten(runs, both):
    stored = open_comparison(runs / "both")
    for group in "histories", "population":
        xr.testing.assert_equal(stored[group].to_dataset(), both[group].to_dataset())
    assert comparison_table(stored) == comparison_table(both)
    with pytest.raises(SfhdaskError, match="overwrite=True"):
        compare(f"{runs}/a:all", runs / "b", out=runs / "both")


def test_only_a_refit_needs_the_catalogue_and_needs_it_unchanged(runs, tmp_path):
    catalog, out = tmp_path / "c.zarr", tmp_path / "c"
    shutil.copytree(runs / "b.zarr", catalog)
    with sfhdask.start_cluster(1):
        run(catalog, out=out, steps="relations")
    shutil.rmtree(catalog)
    assert compare(out, runs / "b")["histories"].distance[1] == pytest.approx(0, abs=1e-9)
    with pytest.raises(SfhdaskError, match=r"needs its catalogue.* does not exist"):
        compare(out, runs / "b", time=[2, 4, 8, 13])
    shutil.copytree(runs / "a.zarr", catalog)
    with pytest.raises(SfhdaskError, match="has changed"):
        compare(out, runs / "b", time=[2, 4, 8, 13])


@pytest.mark.parametrize(
    ("sources", "options", "message"),
    [
        (["b"], {}, "nothing to compare"),
        (["a:tiny", "a:all"], {}, "nothing to compare.*at least 4"),
        (["a:drwn", "b"], {}, "Did you mean 'drawn'"),
        (["a", "absent"], {}, "does not exist"),
        (["a", "b"], {"names": ["one"]}, "2 different"),
        (["a:all", "b"], {"time": [1, 2, 3, 20]}, "a:all end at 13.*Leave out the later times"),
        (["a:all", "b"], {"time": [1, 2]}, "3 or more steps"),
        (["a:all", "b"], {"min_stellar_mass": 10}, "logarithm"),
        (["a:all", "b"], {"history": "mian"}, "'full' or 'main'"),
        (["a:all", "b"], {"where": "is_centrl"}, "Did you mean 'is_central'"),
    ],
)
def test_refusals(runs, sources, options, message):
    with pytest.raises(SfhdaskError, match=message):
        compare(*(runs / source for source in sources), **options)


def test_the_command_prints_a_table(runs, tmp_path):
    arguments = f"{runs}/a:all", f"{runs}/b", "--name", "[red]x", "--name", "y", "--workers", "1"
    result = CliRunner().invoke(app, ["compare", *arguments, "--out", str(tmp_path)])
    assert result.exit_code == 0, result.output
    assert "[red]x:all (mock)" in result.output and "stellar_mass density" in result.output
    assert "<figure" in (tmp_path / "comparison.html").read_text()
    assert list(open_comparison(tmp_path)["population"].source) == ["[red]x", "y"]
