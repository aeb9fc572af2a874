"""Standard errors against the scatter between mock boxes whose galaxies are clustered."""

import numpy as np
import pytest
import xarray as xr

import sfhdask
from sfhdask.catalog.schema import POSITIONS
from sfhdask.histories.compared_histories import Described, compare_histories

N_BOXES, N_HALOS, SIDE = 40, 400, 100.0
TIME = np.linspace(1, 13.8, 12)


def mock_box(seed):
    """Halos of five alike galaxies, in 64 cubes that each shift their galaxies' peaks."""
    rng = np.random.default_rng(seed)
    host = np.arange(N_HALOS).repeat(5)
    place = rng.uniform(0, SIDE, (N_HALOS, 3))[host]
    cube = (place // (SIDE / 4) @ [16, 4, 1]).astype(int)

    def normal():
        shared = rng.normal(size=64)[cube] + rng.normal(size=N_HALOS)[host]
        return (shared + rng.normal(size=len(host))) / 3**0.5

    peak, width, mass = normal(), normal(), normal()
    tau = 0.5 * np.exp(0.2 * width + 0.1 * peak)[:, None]
    sfr = np.exp(-0.5 * ((np.log(TIME / 5) - 0.25 * peak[:, None]) / tau) ** 2)
    columns = dict(zip(POSITIONS, place.T, strict=True)) | {
        "stellar_mass": 10 ** (10 + 0.4 * mass - 0.2 * peak),
        "halo_mass": 10 ** (12 + 0.4 * mass + 0.3 * width),
        "is_late": peak > 0.5,
    }
    bursts = rng.lognormal(0, 0.4 * np.exp(0.3 * normal())[:, None], sfr.shape)
    variables = {name: ("galaxy", values) for name, values in columns.items()}
    variables["sfr_full"] = ("galaxy", "time"), (sfr * bursts).astype("f4")
    share = 1 / (1 + np.exp(0.5 * normal()[:, None] * (1 - TIME / 5) - 1))
    variables["sfr_main"] = ("galaxy", "time"), (sfr * bursts * share).astype("f4")
    return xr.Dataset(variables, {"time": TIME}, {"box_size": SIDE, "volume": SIDE**3})


def described(box):
    lognormal, pca = sfhdask.fit_lognormal(box), sfhdask.fit_pca(box)
    return lognormal, Described(pca, sfhdask.fit_relations(box, lognormal, pca))


def estimates(box, reference):
    lognormal, own = described(box)
    box["t_peak"] = lognormal["t_peak"]
    binned = sfhdask.binned_statistics(box, ["t_peak", "is_late"], {"stellar_mass": [1e10, 1e12]})
    compared = compare_histories({"reference": reference, "own": own}, {}).isel(entry=1)
    families = sfhdask.find_subfamilies(box, lognormal, own.pca, parameters=["t_peak"])
    in_bins = sfhdask.fit_binned_pca(box, edges=[1e12, 1e15])
    of_mergers = sfhdask.full_vs_main(box, full=lognormal)
    results = {
        "t_peak t_peak_mean is_late n_galaxies share": binned.isel(percentile=2),
        "mean_history variance_ratio total_variance": own.pca.isel(component=0, time=4),
        "cumulative_variance_ratio": own.pca.isel(component=2),
        "sigma_t_exponent sigma_t_prefactor sigma_t_scatter median_t_peak median_log_sigma_t "
        "correlation": own.relations.sel(quantity="t_peak", quantity2="log_sigma_t"),
        "median_D poor_share": sfhdask.fit_quality(box, lognormal),
        "mean_t_peak offset shared_variance": compared.isel(component=0),
        "removed_share": families.sel(n_families=4),
        "variance_ratio total_variance": in_bins.isel(bin=0, component=0),
        "mean_log_ratio mean_shift median_shift shift_scatter": of_mergers.isel(parameter=0),
        "correlation plain_correlation": sfhdask.partial_correlations(box, "t_peak", "halo_mass"),
    }
    return {
        (name, index): (result[name].item(), result[f"{name}_uncertainty"].item())
        for index, (names, result) in enumerate(results.items())
        for name in names.split()
    }


@pytest.fixture(scope="module")
def repeated():
    reference = described(mock_box(N_BOXES))[1]
    boxes = [estimates(mock_box(seed), reference) for seed in range(N_BOXES)]
    return {key: np.array([box[key] for box in boxes]).T for key in boxes[0]}


def test_each_error_is_the_scatter_between_boxes(repeated):
    # The scatter of 40 boxes is itself uncertain by 11%.
    ratios = {key: errors.mean() / values.std(ddof=1) for key, (values, errors) in repeated.items()}
    assert not {key: ratio for key, ratio in ratios.items() if not 0.7 < ratio < 1.4}


def test_one_and_two_errors_cover_the_truth_as_often_as_they_should(repeated):
    pulls = np.abs([(values - values.mean()) / errors for values, errors in repeated.values()])
    assert np.mean(pulls < 1) == pytest.approx(0.68, abs=0.07)
    assert np.mean(pulls < 2) == pytest.approx(0.95, abs=0.04)


def test_resampling_single_galaxies_would_not_do(repeated):
    loose = mock_box(0).drop_vars(POSITIONS)
    error = sfhdask.fit_pca(loose)["mean_history_uncertainty"][4]
    assert error < 0.5 * repeated["mean_history", 1][0].std()


def test_long_histories_get_the_same_errors_from_a_second_pass():
    box = mock_box(0)
    long = sfhdask.regrid(box, np.linspace(0, 13.8, 201)[1:])
    short = sfhdask.fit_pca(long.isel(time=slice(128)))
    longer = sfhdask.fit_pca(long.isel(time=slice(129)))
    for name in "variance_ratio", "total_variance":
        found, wanted = (pca[f"{name}_uncertainty"] for pca in (longer, short))
        np.testing.assert_allclose(found, wanted, rtol=0.03)


def test_errors_of_scores_are_their_scatter_between_held_out_boxes():
    """The same galaxies train each forest, and each box is scored in turn."""
    boxes = xr.concat([mock_box(seed) for seed in range(21)], "galaxy")
    fits, number = (
        (sfhdask.fit_lognormal(boxes), sfhdask.fit_pca(boxes)),
        np.arange(21).repeat(2000),
    )
    options = {"sample": number == 20, "inputs": ["halo_mass"], "n_trees": 2, "max_D": 1}
    scores = xr.concat(
        [
            sfhdask.learn(boxes, *fits, score_sample=number == box, **options)[
                [
                    "correlation",
                    "correlation_uncertainty",
                    "median_error",
                    "median_error_uncertainty",
                ]
            ]
            for box in range(20)
        ],
        "box",
    )
    for name in "correlation", "median_error":
        ratios = scores[f"{name}_uncertainty"].mean("box") / scores[name].std("box", ddof=1)
        assert ratios.mean() == pytest.approx(1, abs=0.3)


def test_real_errors_are_those_of_a_bootstrap_over_halos(real):
    pca, fits, hosts = real.pca, real.lognormal, real.histories["host_id"].values
    relations = sfhdask.fit_relations(real.histories, fits, pca, sample=real.sample)
    formed = (real.histories[f"sfr_{real.history}"] * pca["dt"]).cumsum("time").values
    peak, width, is_usable = (fits[name].values for name in ("t_peak", "sigma_t", "is_usable"))
    halos = [np.flatnonzero(real.sample & (hosts == host)) for host in set(hosts[real.sample])]
    rng, again = np.random.default_rng(0), []
    for _ in range(300):
        rows = np.concatenate([halos[i] for i in rng.integers(len(halos), size=len(halos))])
        variances = np.linalg.eigvalsh(np.cov(formed[rows].T / formed[rows, -1]))
        rows = rows[is_usable[rows]]
        exponent = np.polyfit(np.log(peak[rows]), np.log(width[rows]), 1)[0]
        correlation = np.corrcoef(peak[rows], pca["coefficients"].values[rows, 0])[0, 1]
        again.append([variances[-1] / variances.sum(), exponent, correlation])
    found = [
        pca["variance_ratio_uncertainty"][0],
        relations["sigma_t_exponent_uncertainty"],
        relations["correlation_uncertainty"].sel(quantity="t_peak", quantity2="a0"),
    ]
    np.testing.assert_allclose(found, np.std(again, axis=0), rtol=0.3)
