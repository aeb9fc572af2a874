import io

import matplotlib
import numpy as np
import pytest
import xarray as xr
from matplotlib.backends.backend_pdf import PdfPages
from matplotlib.figure import Figure
from matplotlib.path import Path
from scipy.stats import multivariate_normal

import sfhdask
from sfhdask import plot
from sfhdask.errors import MissingVariableError, NotApplicableError, SfhdaskError
from sfhdask.plot import binned, labels
from sfhdask.plot.canvas import JournalFigure


def area_under(line):
    x, y = line.get_data()
    return np.trapezoid(y, x)


def test_components_are_the_stored_ones_from_a_tree_a_node_or_a_dataset(results):
    pca = results["pca"]
    for given in results, pca, pca.to_dataset():
        axes = plot.principal_components(given, ax=Figure())
        np.testing.assert_array_equal(axes[0].lines[0].get_ydata(), pca["mean_history"])
        np.testing.assert_array_equal(axes[2].lines[0].get_ydata(), pca["components"][1])
        assert axes[0].get_xlabel() == "cosmic time [Gyr]"


def test_overlaid_components_share_their_signs(results):
    pca = results["pca"].to_dataset()
    flipped = pca.assign(components=-pca["components"])
    first, second, _ = plot.principal_components({"a": pca, "b": flipped}, ax=Figure())[1].lines
    np.testing.assert_array_equal(first.get_ydata(), second.get_ydata())


def test_late_peaks_count_in_the_total_and_are_not_drawn(results, mock_store):
    is_sampled = sfhdask.open_catalog(mock_store)["histories"]["stellar_mass"].values > 1e9
    t_peak = results["lognormal"]["t_peak"].values[is_sampled]
    late = np.mean(t_peak[np.isfinite(t_peak)] > 30)
    ax = plot.time_distributions(results, ax=Figure())[0]
    assert area_under(ax.lines[0]) == pytest.approx(1 - late, abs=1e-3)
    assert ax.get_title().startswith(f"{late:.1%}")


@pytest.mark.parametrize("step", ["quality", "learning"])
def test_error_curves_cross_one_half_at_the_steps_own_median(results, step):
    ax = plot.fit_errors(results, step=step, ax=Figure())[1]
    for line, median in zip(ax.lines, results[step]["median_D"].values, strict=False):
        assert np.interp(np.log10(median), *line.get_data()) == pytest.approx(0.5, abs=0.02)


def test_contours_hold_68_and_95_percent_of_the_mixture(results):
    mixtures = results["mixtures"].to_dataset()
    z, mass = (float(mixtures[name][0]) for name in ("example_redshift", "example_mass_bin"))
    names = ["stellar_mass", "sfr"]
    axes = plot.corner(mixtures, redshift=z, log_halo_mass=mass, properties=names, ax=Figure())
    cell = mixtures.sel(redshift=z, mass_bin=mass, property=names, property2=names)
    parts = zip(*(cell[n].values for n in ("weights", "means", "covariances")), strict=True)
    drawn = np.vstack([multivariate_normal(m, c, seed=1).rvs(int(w * 2e4)) for w, m, c in parts])
    points, *contours = axes[1].lines
    shares = [Path(line.get_xydata()).contains_points(drawn).mean() for line in contours]
    assert shares == pytest.approx([0.95, 0.68], abs=0.025)
    assert len(points.get_xdata()) == min(cell["n_rows"], mixtures.sizes["example_row"])


def test_a_bin_without_a_stored_draw_shows_no_other_bins_galaxies(results):
    mixtures = results["mixtures"]
    mass = float(mixtures["example_mass_bin"].min()) - 0.4
    axes = plot.corner(results, log_halo_mass=mass, properties=["sfr", "radius"], ax=Figure())
    assert not len(axes[1].lines[0].get_xdata()) and len(axes[1].lines) == 3
    with pytest.raises(SfhdaskError, match="No galaxy was fitted"):
        plot.corner(results, log_halo_mass=3, ax=Figure())


def test_residuals_of_densities_are_percentages_of_the_catalogue(results):
    first = results["predictions"].isel(population=0).sel(property="sfr")
    (ax,) = plot.cosmic_densities(results, properties=["sfr"], ax=Figure())
    expected = 100 * (first["cosmic_density"] / first["cosmic_density_direct"] - 1)
    np.testing.assert_allclose(ax.child_axes[0].lines[-1].get_ydata(), expected)


def test_histories_that_end_early_are_cut_at_their_own_latest_peak(results):
    result = results["relations"].to_dataset()
    early = result.assign_coords(t_peak=result["t_peak"].assign_attrs(end=3.4))
    ax = plot.time_distributions(early, ax=Figure())[0]
    assert ax.get_title().endswith("later than 3.4 Gyr") and ax.get_xlim()[1] < 3.41


def test_given_axes_are_used_and_their_figure_keeps_its_size(results):
    figure = Figure(figsize=(7, 3))
    given = figure.subplots(1, 3)
    assert list(plot.mass_sfr_plane(results, ax=given)) == list(given)
    ax = figure.add_subplot()
    assert plot.width_relation(results, ax=ax) is ax and ax.get_legend()
    assert tuple(figure.get_size_inches()) == (7, 3)
    with pytest.raises(SfhdaskError, match="has 4 panels"):
        plot.principal_components(results, ax=given)


def test_without_axes_the_figure_is_pyplots_and_no_setting_changes(results):
    from matplotlib import pyplot

    pyplot.close(pyplot.figure())  # which settles the backend
    settings = dict(matplotlib.rcParams)
    ax = plot.a0_distribution(results)
    assert ax.figure is pyplot.gcf() and dict(matplotlib.rcParams) == settings
    pyplot.close(ax.figure)


def test_mistakes_name_the_remedy(results):
    with pytest.raises(MissingVariableError, match="the step quality"):
        plot.residuals(results["pca"], ax=Figure())
    with pytest.raises(MissingVariableError, match="needs the step mixtures"):
        plot.corner(results.drop_nodes("mixtures"), ax=Figure())
    with pytest.raises(SfhdaskError, match="Did you mean 'sfr'"):
        plot.property_functions(results, properties=["SFR"], ax=Figure())


@pytest.mark.parametrize("name", [r"$\bad{$", "_hidden", r"a\$b$", "50% & $5", "two\nlines"])
def test_names_stay_text_in_legends_and_beside_symbols(results, name):
    figure = Figure()
    ax = plot.a0_distribution({name: results, "other": results}, ax=figure)
    ax.set_xlabel(labels.axis(name, "Msun", log=True))
    figure.draw_without_rendering()
    shown = figure.legends[0].get_texts()[0].get_text()
    assert shown.replace(r"\$", "$").lstrip("\N{ZERO WIDTH SPACE}") == name.replace("\n", " ")


@pytest.mark.parametrize("n_galaxies", [1, 300, 10**8])
def test_merging_bins_keeps_every_galaxy_in_place(n_galaxies):
    values = np.random.default_rng(0).normal(size=5000)
    counts, edges = np.histogram(values, np.linspace(-5, 5, 402))
    table = xr.DataArray(counts, {"x": (edges[1:] + edges[:-1]) / 2})
    merged, (wider,) = binned.merged(table, {"x": binned.bulk(table, "x")}, n_galaxies)
    np.testing.assert_array_equal(merged, np.histogram(values, wider)[0])


def test_an_outlier_does_not_set_the_range():
    counts = xr.DataArray([0, 600, 400, 0, 0, 0, 1], {"x": np.arange(7.0)})
    assert binned.bulk(counts, "x") == (0.5, 2.5)


def test_a_saved_pdf_has_truetype_fonts_and_a_mock_says_so(results):
    from matplotlib import pyplot

    figure, content = plot.a0_distribution(results).figure, io.BytesIO()
    figure.savefig(content, format="pdf")
    pyplot.close(figure)
    assert b"/FontFile2" in content.getvalue() and b"/Type3" not in content.getvalue()
    assert [text.get_text() for text in figure.texts] == ["mock"]
    given = plot.variance_left(results["pca"], ax=Figure().add_subplot())
    assert given.get_title("right") == "mock"
    real = results["predictions"].to_dataset().assign_attrs(is_mock=False)
    assert not plot.sfr_density(real, ax=Figure()).figure.texts


@pytest.mark.parametrize("fonttype", [3, 42])
def test_a_page_among_several_is_written_for_the_fonts_that_its_file_embeds(results, fonttype):
    def pages_of(figure):
        content = io.BytesIO()
        plot.a0_distribution(results, ax=figure)
        with PdfPages(content, metadata={"CreationDate": None}) as pages:
            pages.savefig(figure)
        return content.getvalue()

    with matplotlib.rc_context({"pdf.fonttype": fonttype}):
        assert pages_of(JournalFigure()) == pages_of(Figure())


def test_masses_are_labelled_by_what_they_were_divided_by(results):
    for step, divisor in ("pca_halo", "peak"), ("pca_stellar", "final"):
        ax = plot.principal_components(results, step=step, ax=Figure())[0]
        assert ax.get_ylabel().endswith(f"/ {divisor} value")
        assert (ax.lines[0].get_ydata()[-1] == pytest.approx(1)) == (divisor == "final")


def test_the_means_of_early_halos_lie_over_the_single_ones(results):
    *singles, first, second = plot.halo_mass_at_peak(results, ax=Figure())[1].lines
    assert singles and all(line.get_label().startswith("mean of") for line in (first, second))


def test_validation_shows_each_auc_with_its_error_and_no_fraction_of_a_few_galaxies(results):
    result = results["validation"].to_dataset().copy(deep=True)
    result["auc"][0, 1] = 0.3
    result["mass_counts"][0, 1] = result["mass_counts"][0, 1].clip(max=9)
    auc, _, quenched, *_ = plot.model_validation(result, ax=Figure())
    bars = np.array([bars.get_segments() for bars in auc.collections])[..., 1]
    np.testing.assert_allclose(np.ptp(bars, axis=-1).T, 2 * result["auc_uncertainty"])
    assert auc.get_ylim()[0] < bars.min()
    has_values = [np.isfinite(line.get_ydata()).any() for line in quenched.lines]
    assert has_values == [True, True, False]


def test_an_overflow_bin_is_counted_in_the_title_and_not_drawn(results):
    result = results["full_vs_main"].to_dataset().copy(deep=True)
    counts = result["shift_counts"].values
    counts[:, [0, -1]] = 0
    counts[:, 0] = counts.sum(axis=1)
    ax = plot.full_vs_main(result, ax=Figure())[1]
    assert ax.get_title() == "50.0% shift by over 15 Gyr"
    assert area_under(ax.lines[0]) == pytest.approx(0.5)


def test_a_lone_filled_bin_is_a_spike_and_does_not_fill_its_panel(results):
    result = results["full_vs_main"].to_dataset()
    unmoved = result.assign(shift_counts=result["shift_counts"] * (abs(result["shift"]) < 1e-6))
    ax = plot.full_vs_main(unmoved, ax=Figure())[1]
    assert np.ptp(ax.get_xlim()) > 5 * np.ptp(ax.lines[0].get_xdata())


def test_rates_stand_in_the_middle_of_their_steps_and_masses_at_the_end(results):
    ends, widths = (results["pca"][name].values for name in ("time", "dt"))
    for axes, expected in (
        (plot.median_histories(results, ax=Figure()), ends - widths / 2),
        (plot.principal_components(results, step="pca_sfr", ax=Figure()), ends - widths / 2),
        (plot.principal_components(results, ax=Figure()), ends),
    ):
        np.testing.assert_allclose(np.asarray(axes[0].lines[0].get_xdata(), float), expected)


def test_bins_without_halos_are_not_drawn_as_empty_halos(results):
    result = results["predictions"].to_dataset()
    has_halos = result["halo_density"].values[0] > 0
    assert not has_halos.all()
    for given in result, result.drop_vars("halo_density"):
        drawn = plot.halo_occupation(given, redshifts=[0], ax=Figure())[0].lines[0].get_ydata()
        assert np.isnan(drawn[~has_halos]).all() and np.isfinite(drawn[has_halos]).any()


def test_only_masses_and_rates_are_cosmic_densities(results):
    axes = plot.cosmic_densities(results, ax=Figure())
    assert len(axes) == 3 and all("Mpc³" in ax.get_ylabel() for ax in axes)
    legend = [text.get_text() for text in axes[0].figure.legends[0].get_texts()]
    assert legend == ["all galaxies", "model", "catalogue"]
    (ax,) = plot.cosmic_densities(results, properties=["radius"], ax=Figure())
    assert "mean" in ax.get_ylabel() and "Mpc³" not in ax.get_ylabel()


def test_one_snapshot_has_one_redshift_on_its_axis(results):
    today = results["predictions"].to_dataset().isel(redshift=[0])
    (ax,) = plot.cosmic_densities(today, properties=["sfr"], ax=Figure())
    assert [label.get_text() for label in ax.child_axes[0].get_xticklabels()] == ["0"]
    assert plot.line_intensities(today, ax=Figure())[0].get_xticklabels()[0].get_text() == "[CII]"
    with pytest.raises(NotApplicableError, match="one redshift"):
        plot.sfr_density(today, ax=Figure())


def test_a_redshift_with_a_few_galaxies_is_shown_only_if_asked_for(results):
    result = results["predictions"].to_dataset().copy(deep=True)
    result["n_rows"][:, -1] //= 500
    for asked, expected in (None, ["z = 0", "z = 1"]), ([2], ["z = 2"]):
        ax = plot.stellar_mass_function(result, redshifts=asked, ax=Figure())
        assert ax.get_legend_handles_labels()[1] == expected


def test_a_figure_without_values_is_refused(results):
    result = results["power_spectrum"].to_dataset()
    with pytest.raises(NotApplicableError, match="no value"):
        plot.sfr_power(result.assign(power=result["power"] * np.nan), ax=Figure())


def test_median_histories_show_the_bin_that_is_asked_for(results):
    (ax,) = plot.median_histories(results, log_masses=[10.2], ax=Figure())
    stored = results["statistics"]["sfr"].sel(population="centrals", percentile=50)
    np.testing.assert_array_equal(ax.lines[0].get_ydata(), stored.sel(stellar_mass_bin=1e10))
