"""Cuts, weights, regions and volumes reach every analysis, through the real ``run``."""

import numpy as np
import pytest
import xarray as xr

import sfhdask
from sfhdask import SfhdaskError
from sfhdask.catalog.schema import GROUPS, POSITIONS
from sfhdask.catalog.store import write_catalog
from sfhdask.pipeline.steps import STEPS
from sfhdask.store.output import claim
from tests.pipeline.support import ended, start

QUICK = {"n_components": 1}
BOTH_QUICK = {"mixtures": QUICK, "satellite_mixtures": QUICK}
HALF = 62.5 / 0.73 / 2


def stored(path, **groups):
    with claim(path, "catalog", {name: {} for name in groups}) as output:
        write_catalog(output, groups)
    return path


def loaded(path, group):
    return sfhdask.open_catalog(path)[group].to_dataset().compute()


@pytest.fixture
def run(run_without_report):
    return lambda catalog, **keys: sfhdask.open_results(run_without_report(catalog, **keys))


def star_forming(galaxies):
    cosmology = sfhdask.Cosmology(**galaxies.attrs["cosmology"])
    threshold = 1 / (3e9 * cosmology.hubble_time(galaxies["redshift"].values))
    return galaxies["sfr"] > threshold * galaxies["stellar_mass"]


def test_a_floor_or_cut_applies_to_mixtures_and_the_default_floor_does_not(run, mock_store):
    galaxies = loaded(mock_store, "population")
    selected = star_forming(galaxies) & galaxies["is_central"]
    cases = [
        ({}, selected),
        ({"min_stellar_mass": 1e10}, selected & (galaxies["stellar_mass"] > 1e10)),
        ({"samples": {"a": {"where": "radius > 3"}}}, selected & (galaxies["radius"] > 3)),
        ({"where": "radius > 3"}, selected & (galaxies["radius"] > 3)),
    ]
    for keys, rows in cases:
        results = run(mock_store, steps="predictions", options=BOTH_QUICK, **keys)
        assert results["mixtures"]["n_rows"].sum() == rows.sum()
        at_zero = int((rows & (galaxies["redshift"] == 0)).sum())
        density = results["predictions"]["number_density"][0, 0]
        assert density == pytest.approx(at_zero / galaxies.attrs["volume"])


def test_a_cut_on_no_column_is_refused_whatever_the_steps(run, mock_store):
    for steps in "mixtures", "quenching":
        with pytest.raises(SfhdaskError, match="nosuch"):
            run(mock_store, steps=steps, samples={"a": {"where": "nosuch > 1"}})


def test_weights_of_real_centrals_move_the_mean_history(run, real_trees, tmp_path):
    histories = loaded(real_trees, "histories")
    histories["weight"] = xr.where(histories["is_central"], 10.0, 1.0)
    pca = run(stored(tmp_path / "c.zarr", histories=histories), steps="pca")["pca"]
    kept = histories.isel(galaxy=histories["stellar_mass"] > 1e9)
    formed = (kept["sfr_full"] * kept["dt"]).cumsum("time")
    expected = (formed / formed[:, -1]).weighted(kept["weight"]).mean("galaxy")
    assert pca["n_rows"] == 380
    np.testing.assert_allclose(pca["mean_history"], expected, atol=1e-5)
    assert pca["mean_history"].sel(time=6, method="nearest") == pytest.approx(0.466, abs=1e-3)


# These count rows on purpose, or come from a draw of rows.
OF_ROWS = "n_rows", "n_drawn", "halo_history_examples", "example", "fit_", "formed", "sfr"
OF_ROWS_IN_BINS = "_count", "n_measured"


def test_every_statistic_of_weighted_histories_is_that_of_repeated_rows(run, tmp_path):
    histories = sfhdask.mock_catalog(380, seed=2)["histories"].to_dataset().compute()
    histories = histories.drop_vars(POSITIONS)  # so that both resample the same halos
    weight = np.where(histories["is_central"], 3, 1)
    repeated = histories.isel(galaxy=np.repeat(np.arange(380), weight))
    weighted = histories.assign(weight=("galaxy", weight.astype("f4")))
    left_out = "learning", "examples", "history_mixtures"
    steps = [
        name for name, step in STEPS.items() if step.group == "histories" and name not in left_out
    ]
    # What is withheld goes by rows, of which repeating makes more.
    options = {name: {"min_galaxies": 1} for name in ("statistics", "subfamilies")}
    options["pca_bins"] = {"edges": [0, 1e11, 1e16]}
    keys = {"steps": steps, "min_stellar_mass": 0, "options": options}
    found, expected = (
        run(stored(tmp_path / f"{n}.zarr", histories=rows), **keys)
        for n, rows in enumerate([weighted, repeated])
    )
    assert "skipped" not in found.attrs
    for step in steps:
        for name, values in expected[step].data_vars.items():
            is_of_draw = name.startswith(OF_ROWS) and (
                step == "model_summary" or "counts" not in name
            )
            if step == "statistics":
                is_of_draw = name == "n_rows" or name.endswith(OF_ROWS_IN_BINS)
            if name == "basis":  # the weakest modes are ruled by rounding
                values, own = values[:10], found[step][name][:10]
                np.testing.assert_allclose(own, values, atol=1e-4)
            elif "galaxy" not in values.dims and not is_of_draw and step != "examples":
                scale = np.abs(np.nan_to_num(values)).max(initial=0)
                np.testing.assert_allclose(
                    found[step][name],
                    values,
                    rtol=2e-3,
                    atol=2e-4 * scale,
                    err_msg=f"{step} {name}",
                )


def test_learning_is_trained_and_scored_with_the_weights(mock_store):
    histories = loaded(mock_store, "histories").isel(galaxy=slice(4000))
    options = {"inputs": "halo_mass", "n_trees": 5}
    weight = xr.where(histories["is_central"], 1.0, 8.0)
    plain = sfhdask.learn(histories, **options)
    learned = sfhdask.learn(histories.assign(weight=weight), **options)
    predicted = sfhdask.predict_galaxies(histories, learned)["stellar_mass"]
    is_scored = (histories["stellar_mass"] > 0) & ~np.isin(
        np.arange(4000), learned["training_rows"]
    )
    logs = [np.log10(mass[is_scored]) for mass in (histories["stellar_mass"], predicted)]
    covariance = np.cov(logs, aweights=weight[is_scored])
    expected = covariance[0, 1] / np.sqrt(covariance[0, 0] * covariance[1, 1])
    assert learned["correlation"].sel(target="stellar_mass").item() == pytest.approx(
        expected, abs=1e-4
    )
    assert not np.array_equal(learned["node_value"], plain["node_value"])


def test_small_weights_change_only_the_counts_and_the_report_is_drawn(tmp_path, monkeypatch):
    monkeypatch.setenv("SFHDASK_DEBUG", "1")
    catalog = sfhdask.mock_catalog(3000)
    groups = {
        g: catalog[g].to_dataset().assign(weight=("galaxy", np.full(3000, 2.0**-20)))
        for g in GROUPS
    }
    groups["population"].attrs.pop("halo_counts")
    results = sfhdask.run(stored(tmp_path / "c.zarr", **groups), out=tmp_path, options=BOTH_QUICK)
    assert "skipped" not in results.attrs
    plain = sfhdask.fit_relations(catalog, sample=catalog["histories"]["stellar_mass"] > 1e9)
    assert results["relations"]["sigma_t_exponent"] == pytest.approx(
        plain["sigma_t_exponent"].item()
    )
    assert results["relations"]["n_galaxies"] == plain["n_galaxies"] * 2.0**-20


def test_a_draw_counts_each_galaxy_once_and_has_no_density(mock_store):
    galaxies = loaded(mock_store, "histories")
    galaxies["weight"] = xr.where(galaxies["is_central"], 5.0, 1.0)
    drawn = sfhdask.select_sample(galaxies, where="stellar_mass > 1e8", size=2000)
    assert sfhdask.fit_pca(galaxies, sample=drawn)["n_galaxies"] == 2000
    model = sfhdask.CGPD(
        sfhdask.fit_mixtures(galaxies, sample=drawn & (galaxies["sfr"] > 0), **QUICK)
    )
    with pytest.raises(SfhdaskError, match="is a draw"):
        model.number_density()


def test_half_of_the_real_box_has_its_own_halos_and_volume(run, real_box):
    galaxies = loaded(real_box, "population")
    results = run(real_box, steps="predictions", region={"x": (0, HALF)}, options=BOTH_QUICK)
    mixtures = results["mixtures"].to_dataset()
    assert mixtures.attrs["volume"] == pytest.approx(galaxies.attrs["volume"] / 2)
    now = galaxies.isel(galaxy=galaxies["redshift"] == 0)
    hosts = now.isel(galaxy=now["is_central"] & (now["position_x"] < HALF))
    assert mixtures["n_halos"][0].sum() == (hosts["host_halo_mass"] > 0).sum()
    inside = np.isin(now["host_id"], hosts["galaxy_id"])
    total = now["stellar_mass"].astype(float)[inside].sum() / mixtures.attrs["volume"]
    direct = results["predictions"]["whole_density_direct"].sel(property="stellar_mass")[0, 0]
    assert direct == pytest.approx(float(total), rel=1e-6)
    drawn = sfhdask.CGPD(mixtures).populate(hosts, extrapolate=True)["has_galaxy"].sum()
    assert int(drawn) == pytest.approx(float(mixtures["n_galaxies"][0].sum()), rel=0.02)


def test_the_command_line_takes_a_region(mock_store, tmp_path):
    arguments = "run", mock_store, "--out", tmp_path, "--steps", "examples", "--region"
    assert "as in x=0:40" in ended(start(*arguments, "x=10"))[1]
    assert ended(start(*arguments, "x=0:10", "--region", "Y=5:30"))[0] == 0
    selection = sfhdask.open_results(tmp_path).attrs["samples"]["default"]["selection"]
    assert "0 <= x < 10 Mpc and 5 <= y < 30 Mpc" in selection


@pytest.mark.parametrize("chunk_size", [None, 700])
def test_a_region_holds_whole_halos_in_any_row_order(chunk_size):
    lazy = sfhdask.mock_catalog(6000, chunk_size=chunk_size)["population"].to_dataset()
    galaxies = lazy.compute()
    expected = galaxies["position_z"].values[galaxies["host_id"].values] < 12
    assert (expected != (galaxies["position_z"] < 12)).any()
    for rows in lazy, galaxies:
        np.testing.assert_array_equal(sfhdask.select_sample(rows, region={"z": (0, 12)}), expected)


def test_a_region_survives_and_but_not_or(mock_store):
    galaxies = loaded(mock_store, "population")
    side, massive = galaxies.attrs["box_size"], galaxies["stellar_mass"] > 1e8
    left, low = (sfhdask.select_sample(galaxies, region={axis: (0, side / 2)}) for axis in "xy")
    quarter = sfhdask.fit_mixtures(galaxies, sample=massive & left & low, **QUICK)
    assert quarter.attrs["volume"] == pytest.approx(side**3 / 4)
    assert quarter["n_halos"].sum() == (left & low & galaxies["is_central"]).sum()
    for mask in left | massive, ~left:
        with pytest.raises(SfhdaskError, match="does not lie within"):
            sfhdask.fit_mixtures(galaxies, sample=mask, **QUICK)


def test_dropped_rows_give_shapes_but_no_density_and_whole_snapshots_give_both(mock_store):
    galaxies = loaded(mock_store, "population")
    model = sfhdask.CGPD(sfhdask.fit_mixtures(galaxies.isel(galaxy=slice(0, None, 2)), **QUICK))
    assert np.isfinite(model.distribution("sfr", normalized=True)).all()
    for call in (
        model.number_density,
        model.galaxies_per_halo,
        lambda: model.populate([1e12], redshift=0),
    ):
        with pytest.raises(SfhdaskError, match=r"sample=MASK.*region="):
            call()
    whole, one = (
        sfhdask.CGPD(sfhdask.fit_mixtures(rows, **QUICK)).number_density().sel(redshift=1)
        for rows in (galaxies, galaxies.isel(galaxy=galaxies["redshift"] == 1))
    )
    assert one.item() == pytest.approx(whole.item())


def test_a_stated_volume_reaches_the_satellites_and_the_report(tmp_path):
    galaxies = sfhdask.mock_catalog(6000, redshifts=1)["population"].to_dataset()
    del galaxies.attrs["volume"]
    options = BOTH_QUICK | {"predictions": {"volume": 12345}}
    results = sfhdask.run(
        stored(tmp_path / "c.zarr", population=galaxies), out=tmp_path, options=options
    )
    counts = [results[step]["n_galaxies"].sum() for step in ("mixtures", "satellite_mixtures")]
    np.testing.assert_allclose(
        results["predictions"]["number_density"][:, 0] * 12345, [*counts, sum(counts)]
    )
    assert "12,345 comoving" in (tmp_path / "report.html").read_text()


def test_weighted_fits_stay_weighted(run_without_report, mock_store):
    steps, options = ["lognormal", "full_vs_main", "relations"], {"lognormal": {"weighted": True}}
    folder = run_without_report(mock_store, steps=steps, options=options)
    results, histories = sfhdask.open_results(folder), loaded(mock_store, "histories")
    rows = results["examples"]["example_row"].values
    np.testing.assert_allclose(
        results["examples"]["fit_t_peak"][0], results["lognormal"]["t_peak"][rows], rtol=1e-3
    )
    sample = histories["stellar_mass"] > 1e9
    fits = {
        kind: sfhdask.fit_lognormal(histories, history=kind, weighted=True)
        for kind in ("full", "main")
    }
    expected = sfhdask.full_vs_main(histories, sample=sample, **fits)
    np.testing.assert_allclose(results["full_vs_main"]["mean_shift"], expected["mean_shift"])
    time = histories["time"].values[1::2]
    coarse = sfhdask.regrid(histories, time)
    relations = sfhdask.fit_relations(
        coarse, sfhdask.fit_lognormal(coarse, weighted=True), sample=sample
    )
    compared = sfhdask.compare(folder, histories, time=time)["histories"]
    assert compared["sigma_t_exponent"][0] == pytest.approx(
        relations["sigma_t_exponent"].item(), rel=1e-4
    )


def test_the_star_forming_cut_asks_for_a_cosmology_only_if_it_matters(run, tmp_path):
    galaxies = sfhdask.mock_catalog(3000, redshifts=1)["population"].to_dataset().compute()
    del galaxies.attrs["cosmology"]
    with pytest.raises(SfhdaskError, match="depends on the cosmology"):
        run(stored(tmp_path / "c.zarr", population=galaxies), steps="mixtures")
    galaxies["sfr"] = xr.where(
        galaxies["sfr"] > 1e-10 * galaxies["stellar_mass"], galaxies["sfr"], 0
    )
    fitted = sfhdask.fit_mixtures(galaxies, **QUICK)
    assert fitted["n_rows"].sum() == (galaxies["is_central"] & (galaxies["sfr"] > 0)).sum()


def test_a_few_stripped_satellites_cannot_rule_the_halo_components(run, tmp_path):
    histories = sfhdask.mock_catalog(3000)["histories"].to_dataset().compute()
    stripped = histories.copy(deep=True)
    stripped["halo_mass_history"][np.flatnonzero(histories["stellar_mass"] > 1e9)[:3], -3:] *= 1e-3
    before, after = (
        run(stored(tmp_path / f"{n}.zarr", histories=rows), steps="pca_halo")["pca_halo"][
            "components"
        ][0]
        for n, rows in enumerate([histories, stripped])
    )
    assert before.values @ after.values > 0.999


def test_options_that_take_no_effect_are_named(run, mock_store, capsys):
    run(
        mock_store,
        steps="quenching",
        options={"pca": {"n_components": 2}},
        min_stellar_mass=1e9,
        history="main",
    )
    unused = [line for line in capsys.readouterr().out.splitlines() if line.startswith("Not used")]
    assert [line.split(",")[0] for line in unused] == [
        f"Not used: {what}" for what in ("the options of pca", "min_stellar_mass", "history")
    ]
