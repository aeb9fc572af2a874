import base64
import html
import inspect
import re
import shutil

import matplotlib
import numpy as np
import pytest

import sfhdask
from sfhdask import plot
from sfhdask.cli import main
from sfhdask.errors import SfhdaskError
from sfhdask.report import history_figures, population_figures
from sfhdask.report.exhibit import Exhibit
from sfhdask.report.headlines import headlines
from sfhdask.report.page import write_report

TOPICS = history_figures.TOPICS | population_figures.TOPICS
COMPARED = history_figures.COMPARED | population_figures.COMPARED
HOSTILE = r"<img src=x onerror=alert(1)> $\bad{$ {0}"


def names_in(page):
    return re.findall(r'<figure id="(.*?)">', page)


def names_of(topics):
    return [exhibit.name for exhibits in topics.values() for exhibit in exhibits]


@pytest.fixture
def strict(monkeypatch):
    """A figure that fails is an error."""
    monkeypatch.setenv("SFHDASK_DEBUG", "1")


@pytest.fixture(scope="module")
def two_samples(run_without_report, real_trees):
    cut = {"where": "stellar_mass > 1e9"}
    samples = {"full": cut, "main": cut | {"history": "main"}}
    return run_without_report(real_trees, steps="lognormal,pca", samples=samples)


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
    pictures = [base64.b64decode(text) for text in re.findall(r'base64,(.*?)"', page)]
    assert len(set(pictures)) == len(names_in(page))
    assert dict.copy(matplotlib.rcParams) == settings


def test_every_plot_function_has_a_place_in_a_page():
    topics = [*TOPICS.values(), *COMPARED.values()]
    assert {e.function.__name__ for exhibits in topics for e in exhibits} == {
        name for name, value in vars(plot).items() if inspect.isfunction(value)
    }


def test_real_trees_stand_beside_the_published_numbers(two_samples):
    (table,) = headlines(sfhdask.open_results(two_samples))
    assert table.heads == ["", "full", "main", "Cohn (2018)"]
    rows = {title: cells for title, *cells in table.rows}
    assert rows["Galaxies"][0] == "380"
    assert rows["Variance in three components"][::2] == ["98.1%", "at least 97%"]


def test_the_command_draws_each_sample_and_writes_pdfs(folder, strict, capsys):
    with matplotlib.rc_context({"text.usetex": True}), pytest.raises(SystemExit) as stop:
        main(["report", str(folder), "--pdf", str(folder / "pdf")])
    assert not stop.value.code and "report.html" in capsys.readouterr().out
    names = names_in((folder / "report.html").read_text())
    assert names == ["example-fits.full", "example-fits.main", "pca"]
    assert all((folder / "pdf" / f"{name}.pdf").read_bytes()[:4] == b"%PDF" for name in names)


@pytest.mark.parametrize("name", ["report.html", "pca.pdf"])
def test_a_file_of_the_users_is_never_replaced(folder, name, monkeypatch):
    monkeypatch.setitem(history_figures.TOPICS, "Lognormal fits", ())
    (folder / name).write_text("mine")
    with pytest.raises(SfhdaskError, match="did not write it"):
        write_report(folder, pdf=folder)
    assert (folder / name).read_text() == "mine"
    (folder / name).unlink()
    assert write_report(folder, pdf=folder) == write_report(folder, pdf=folder)


def test_a_figure_that_fails_is_named_and_costs_no_other(folder, monkeypatch):
    def broken(results, ax):
        raise KeyError("oops")

    monkeypatch.delenv("SFHDASK_DEBUG", raising=False)
    exhibit = Exhibit("broken", "pca", broken, "Broken", "")
    monkeypatch.setitem(history_figures.TOPICS, "Lognormal fits", [exhibit])
    with pytest.warns(UserWarning, match='"Broken, sample .*" is left out.*oops'):
        write_report(folder)
    page = html.unescape((folder / "report.html").read_text())
    assert names_in(page) == ["pca"]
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


def test_a_comparison_of_a_mock_and_a_real_box_has_a_page(
    every_step, two_samples, real_box, run_without_report, tmp_path, strict
):
    options = {"mixtures": {"n_components": 1}}
    box = run_without_report(real_box, steps="predictions", options=options)
    with sfhdask.start_cluster(1):
        sfhdask.compare(every_step, two_samples, box, names=[HOSTILE, "_b", "c"], out=tmp_path)
    page = (tmp_path / "comparison.html").read_text()
    assert names_in(page) == names_of(COMPARED)
    assert "<img src=x" not in page and f"{HOSTILE} (mock)" in html.unescape(page)
