import base64
import csv
import html
import inspect
import io
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import matplotlib
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from matplotlib.figure import Figure

import sfhdask
from sfhdask import plot
from sfhdask.cli import main
from sfhdask.errors import SfhdaskError
from sfhdask.pipeline.reports import write_reports
from sfhdask.pipeline.steps import STEPS
from sfhdask.plot.canvas import paint
from sfhdask.plot.drawing import chart_of
from sfhdask.report import findings, history_figures, population_figures, wording
from sfhdask.report.exhibit import Exhibit, as_pdf
from sfhdask.report.headlines import headlines
from sfhdask.report.numbers import as_csv
from sfhdask.report.page import run_page, write_report
from sfhdask.report.sections import Gallery, Section
from sfhdask.report.tables import WITHHELD, NumberTable
from sfhdask.report.templates import as_html

TOPICS = findings.TOPICS | history_figures.TOPICS | population_figures.TOPICS
COMPARED = history_figures.COMPARED | population_figures.COMPARED
HOSTILE = r"<img src=x onerror=alert(1)> $\bad{$ {0}"


def names_in(page):
    return re.findall(r'<figure id="(.*?)"', page)


def names_of(topics):
    return [e.name for exhibits in topics.values() for e in exhibits if not e.is_fallback]


def text_of(page):
    return html.unescape(re.sub(r"<style>.*?</style>|<.*?>", "", page, flags=re.S))


def numbers_of(page, name):
    encoded = re.search(rf'{name}.csv" href="data:text/csv;base64,(.*?)"', page)[1]
    return pd.read_csv(io.BytesIO(base64.b64decode(encoded)))


def samples_of(folder):
    names = sfhdask.open_results(folder).attrs["samples"]
    return {name: sfhdask.open_results(folder, sample=name) for name in names}


def report(*arguments):
    with pytest.raises(SystemExit) as stop:
        main(["report", *map(str, arguments)])
    return stop.value.code


@pytest.fixture
def strict(monkeypatch):
    """A figure that fails is an error."""
    monkeypatch.setenv("SFHDASK_DEBUG", "1")


@pytest.fixture(scope="module")
def mock_page(every_step):
    return run_page(every_step)


@pytest.fixture(scope="module")
def mock_html(mock_page):
    return Path(mock_page.write()).read_text()


@pytest.fixture(scope="module")
def two_samples(run_without_report, real_trees):
    cut = {"where": "stellar_mass > 1e9"}
    samples = {"full": cut, "main": cut | {"history": "main"}}
    return run_without_report(real_trees, steps="lognormal,pca", samples=samples)


@pytest.fixture(scope="module")
def box(run_without_report, real_box):
    options = {"mixtures": {"n_components": 1}}
    return run_without_report(real_box, steps="predictions,model_predictions", options=options)


@pytest.fixture(scope="module")
def one_volume(run_without_report, real_data, tmp_path_factory):
    """Real snapshots without a volume, of which only the model's predictions are given one."""
    catalog = tmp_path_factory.mktemp("snapshots") / "catalog.zarr"
    files = sorted((real_data / "lgalaxies2020-snapshots").glob("SA_*"))
    with pytest.warns(UserWarning, match="gas_metallicity is impossible"):
        sfhdask.ingest("lgalaxies", files, out=catalog, simulation="MRscPlanck1", only="population")
    options = {
        "mixtures": {"n_components": 1, "timescale": "age"},
        "model_predictions": {"volume": 54321},
    }
    return run_without_report(catalog, steps="predictions,model_predictions", options=options)


@pytest.fixture
def folder(two_samples, tmp_path):
    return shutil.copytree(two_samples, tmp_path / "run")


def test_a_mock_with_every_step_shows_every_figure_offline(every_step, strict, no_compute):
    settings = dict.copy(matplotlib.rcParams)
    with no_compute():  # so no per-galaxy value is read
        write_report(every_step)
    page = (every_step / "report.html").read_text()
    assert names_in(page) == names_of(TOPICS)
    assert page.count("(mock).</strong>") == len(names_in(page))
    assert "These are mock galaxies" in page and "81% to 88%" not in page
    links = re.findall(r'(?:src|href)="(.*?)"', page)
    assert all(link.startswith("data:") or f'id="{link[1:]}"' in page for link in links)
    tables = re.findall(r'download="mock-.*?" href="(.*?)"', page)
    assert len(set(tables)) == len(names_in(page)) and "<script" not in page
    assert dict.copy(matplotlib.rcParams) == settings


def test_every_plot_function_has_a_place_in_a_page():
    topics = [*TOPICS.values(), *COMPARED.values()]
    assert {e.function.__name__ for exhibits in topics for e in exhibits} == {
        name for name, value in vars(plot).items() if inspect.isfunction(value)
    } - {"one_galaxy"}  # of a galaxy that the user names


def test_real_trees_stand_beside_the_published_numbers(two_samples):
    (table,) = headlines(samples_of(two_samples))
    assert table.heads == ["", "full", "main", "Cohn (2018)"]
    rows = {title: cells for title, *cells in table.rows}
    assert rows["Galaxies"][0] == "380"
    ours, _, published = rows["Variance in three components"]
    assert re.fullmatch(r"98.1% ±\s0.\d%", ours) and published == "at least 97%"


def test_histories_without_disrupted_satellites_get_no_published_numbers(two_samples):
    samples = samples_of(two_samples)
    samples["full"].attrs["descriptions"]["histories"]["options"]["disrupted"] = False
    (table,) = headlines(samples)
    assert table.heads == ["", "full", "main"] and "--disrupted" in table.note


def test_the_command_draws_each_sample_and_writes_pdfs(folder, strict, capsys):
    with matplotlib.rc_context({"text.usetex": True}):
        assert not report(folder, "--pdf", folder / "pdf")
    assert "report.html" in capsys.readouterr().out
    names = names_in((folder / "report.html").read_text())
    assert names == ["example-fits.full", "example-fits.main", "pca", "variance-left"]
    assert all((folder / "pdf" / f"{name}.pdf").read_bytes()[:4] == b"%PDF" for name in names)


@pytest.mark.parametrize("name", ["report.html", "pca.pdf"])
def test_a_file_of_the_users_is_never_replaced(folder, name, monkeypatch):
    monkeypatch.setitem(history_figures.TOPICS, "Lognormal fits", ())
    (folder / name).write_text("mine")
    with pytest.raises(SfhdaskError, match="did not write it"):
        write_reports(folder, pdf=folder)
    assert (folder / name).read_text() == "mine"
    (folder / name).unlink()
    assert write_reports(folder, pdf=folder) == write_reports(folder, pdf=folder)


def test_a_figure_that_fails_is_named_and_costs_no_other(folder, monkeypatch):
    def broken(results):
        raise KeyError("oops")

    monkeypatch.delenv("SFHDASK_DEBUG", raising=False)
    exhibit = Exhibit("broken", "pca", broken, "Broken", "")
    monkeypatch.setitem(history_figures.TOPICS, "Lognormal fits", [exhibit])
    with pytest.warns(UserWarning, match='"Broken, sample .*" is left out.*oops'):
        write_report(folder)
    page = html.unescape((folder / "report.html").read_text())
    assert names_in(page) == ["pca", "variance-left"]
    assert "Broken, sample main" in page and "Drawing it failed (KeyError: 'oops')" in page


def test_names_from_files_stay_text(run_without_report, tmp_path, strict):
    rng = np.random.default_rng(0)
    columns = {"host_halo_mass": 10 ** rng.uniform(11, 11.4, 400), "x": rng.lognormal(size=400)}
    catalog = tmp_path / f"{HOSTILE}.zarr"
    sfhdask.from_arrays(columns, columns=["x"], redshift=0, out=catalog)
    options = {"mixtures": {"properties": ["x"], "selection": "all", "restarts": 2}}
    folder = run_without_report(catalog, steps="mixtures", options=options)
    write_report(folder)
    page = (folder / "report.html").read_text()
    assert "<img src=x" not in page and HOSTILE in html.unescape(page)
    assert "mixture" in names_in(page)


@pytest.mark.parametrize("name", ["=1+<u>$x$", '@b,"{0}', r"-$\bad{$"])
def test_a_users_names_stay_text_in_the_page_the_table_and_the_pdf(results, name, strict):
    predictions = results["predictions"].to_dataset().isel(population=[0], property=[0])
    renamed = predictions.assign_coords(property=[name], population=[name])
    trends = results["trends"].to_dataset().isel(quantity=[0]).assign_coords(quantity=[name])
    for chart in chart_of(plot.property_functions, renamed), chart_of(plot.trends, trends):
        page, numbers = as_html(chart), as_csv(chart, is_mock=False)
        assert name in text_of(page) and "<u>" not in page
        fields = [field for row in csv.reader(io.StringIO(numbers)) for field in row]
        assert any(name in field for field in fields)
        assert not any(field.startswith(name) for field in fields)
        assert as_pdf(chart, is_mock=False).startswith(b"%PDF")


def test_a_comparison_of_a_mock_and_a_real_box_has_a_page(
    every_step, two_samples, box, one_volume, tmp_path, strict
):
    runs, names = (every_step, two_samples, box, one_volume), [HOSTILE, "_b", "c", "no volume"]
    with sfhdask.start_cluster(1):
        sfhdask.compare(*runs, names=names, out=tmp_path)
    page = (tmp_path / "comparison.html").read_text()
    assert names_in(page) == names_of(COMPARED)
    assert page.index("PC0, a0</dfn>") < page.index("<pre>")
    assert "<img src=x" not in page and f"{HOSTILE} (mock)" in html.unescape(page)


def test_the_page_opens_with_the_usual_results_and_defines_its_terms(mock_html):
    unfolded = mock_html.partition('<details class="topic">')[0]
    assert names_in(unfolded) == names_of(findings.TOPICS)
    for words in "stellar mass function", "[CII]", "Cosmic SFR density", "Quenched fraction", "±":
        assert words in text_of(unfolded)
    for term in "PC0", "a0", "BIC", "star-forming", "t50", "AUC":
        marked = text_of(re.sub(r"<dfn>(.*?)</dfn>", r"{\1}", mock_html))
        defined = re.search(rf"{{[^}}]*\b{term}\b[^}}]*}}", marked)
        assert defined.start() < re.search(rf"\b{term}\b", marked).start(), term


def test_every_estimate_of_the_opening_has_its_error(every_step, mock_page):
    samples = samples_of(every_step)
    for topic in findings.TOPICS:
        (table,) = findings.tables(topic, samples)
        cells = [cell for title, *row in table.rows for cell in row if title != "Galaxies"]
        assert cells and all(re.search(r"\d%? ±\s\d", cell) for cell in cells), topic
    for shown in mock_page.gallery.figures[: len(names_of(findings.TOPICS))]:
        assert "standard error of" in as_csv(shown.picture.chart, is_mock=True), shown.name


@pytest.mark.parametrize(
    "figure, head, step, name, at",
    [
        ("formation-times", "panel 2; satellites; t_50 [Gyr]", "statistics", "t50",
         {"population": "satellites", "percentile": 50}),
        ("quenched-histories", "panel 1; centrals; standard error of quenched fraction",
         "statistics", "is_quiescent_uncertainty", {"population": "centrals"}),
        ("intensities", "panel 3; [CII], catalogue; bias", "model_predictions", "bias_direct",
         {"population": "all galaxies", "line": "CII"}),
        ("validation", "panel 1 (can a classifier tell?); model; AUC (0.5 is perfect)",
         "validation", "auc", {"method": "model"}),
    ],
)  # fmt: skip
def test_downloads_hold_the_stored_numbers(mock_html, results, figure, head, step, name, at):
    stored = results[step][name].sel(at).to_series().dropna()
    column = numbers_of(mock_html, figure)[f"mock {head}"].dropna()
    assert len(stored) > 1
    np.testing.assert_allclose(column, stored, rtol=1e-5)


def test_the_page_follows_the_options_of_each_step(one_volume, strict):
    write_report(one_volume)
    text = text_of((one_volume / "report.html").read_text())
    assert "54,321 comoving Mpc^3: Statistics of all galaxies" in text
    assert "not recorded: Predictions of the mixtures" in text
    assert "place of t_H in selecting for “Mixtures of galaxy properties”" in text
    assert "that are not star-forming centrals" in text
    caveats = sfhdask.open_results(one_volume)["model_predictions"].attrs["caveats"]
    (lines,) = findings.tables(findings.LINES, samples_of(one_volume))
    assert caveats and all(caveat in lines.note for caveat in caveats)


def test_the_mixtures_open_the_page_where_only_they_have_densities(results, strict):
    without_volume = (
        results["model_predictions"].to_dataset().drop_vars(["whole_density", "intensity"])
    )
    view = results.copy()
    view["model_predictions"] = xr.DataTree(without_volume)
    samples, gallery = {"default": view}, Gallery(is_mock=True)
    for topic in findings.POPULATION, findings.LINES:
        gallery.add_run(Section(topic, False), findings.TOPICS[topic], samples)
    assert [shown.name for shown in gallery.figures[-2:]] == ["sfr-density", "intensities"]
    assert all("star-forming" in shown.caption for shown in gallery.figures[-2:])
    assert not gallery.left_out and "star-forming" in findings.tables(topic, samples)[0].title


def test_matplotlib_paints_every_figure_of_the_page(mock_page):
    for shown in mock_page.gallery.figures:
        figure = Figure()
        paint(shown.picture.chart, figure, is_mock=True)
        assert len(figure.axes) == len(shown.picture.chart.panels), shown.name


def test_the_box_has_the_mass_function_and_densities_of_its_own_galaxies(box, real_box, strict):
    write_report(box)
    page = (box / "report.html").read_text()
    population = sfhdask.open_catalog(real_box)["population"].to_dataset().compute()
    today, volume = population.isel(galaxy=population["redshift"].values < 0.01), (62.5 / 0.73) ** 3
    table = numbers_of(page, "stellar-mass-function")
    mass = table["panel 1; z = 0, catalogue; log10 M_* [Msun]"].dropna()
    function = table["panel 1; z = 0, catalogue; log10 φ [1/(dex Mpc³)]"].dropna()
    width = mass.diff().min()
    for centre, value in zip(mass[mass > 8], function[mass > 8], strict=True):
        edges = 10 ** (centre + np.array([-width, width]) / 2)
        (count,), _ = np.histogram(today["stellar_mass"], edges)
        assert value == pytest.approx(np.log10(count / width / volume), abs=2e-3)
    density = np.log10(float(today["sfr"].sum(dtype=float)) / volume)
    assert f"SFR density [M☉/yr/Mpc³]{density:.2f} ±" in text_of(page)
    assert f"{volume:,.0f} comoving" in page
    fitted = sfhdask.open_results(box)["mixtures"]["n_rows"].sel(redshift=0, method="nearest").sum()
    assert f"Galaxies fitted{int(fitted):,} at z = 0" in text_of(page)


def test_the_line_under_a_figure_writes_just_its_pdf(folder, monkeypatch, capsys):
    write_report(folder)
    page = html.unescape((folder / "report.html").read_text())
    monkeypatch.chdir(folder)
    assert not report(*shlex.split(re.search("<code>sfhdask report (.*?)</code>", page)[1]))
    (pdf,) = folder.glob("*.pdf")
    assert pdf.name == "example-fits.full.pdf" and b"/Type3" not in pdf.read_bytes()
    assert report(".", "--pdf", ".", "--figure", "pcb") and report(".", "--figure", "pca")
    errors = capsys.readouterr().err
    assert "Did you mean 'pca'" in errors and "--pdf" in errors


def test_the_page_loads_neither_the_analyses_nor_matplotlibs_figures(folder):
    code = (
        "import sys; from sfhdask.pipeline.reports import write_reports; "
        "write_reports(sys.argv[1]); print({'numba', 'matplotlib.figure'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code, folder], text=True) == "set()\n"


def test_withheld_numbers_are_left_out_with_their_reason():
    rows = {"known": ["1", WITHHELD], "withheld": [WITHHELD, ""], "absent": ["", ""]}
    table = NumberTable.of("Title", "ab", rows)
    assert table.rows == [["known", "1", WITHHELD]]
    assert "too few: withheld." in table.note and "absent" not in table.note


def test_reasons_are_in_plain_words_and_keep_what_is_to_be_typed():
    assert set(wording.STEPS) == set(STEPS)
    reason = (
        "It needs the step pca_halo. X needs the variable 'is_central', which this dataset lacks."
    )
    assert not re.search(r"_|dataset", wording.in_plain_words(reason))
    for name in "halo_mass_history", "satellite_history", "host_id", "h2_mass", "position_x":
        assert not re.search(r"\w_\w|the the|the is", wording.in_plain_words(f"It lacks {name}."))
    typed = "Ingest again with --column is_central=NAME, or lower min_galaxies."
    assert wording.in_plain_words(typed) == typed
