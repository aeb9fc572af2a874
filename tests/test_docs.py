"""The manual's examples run, and its lists and links are whole.

Each page's ``python`` and ``sh`` blocks run in order, in a folder that holds ``mock.zarr``, its
results in ``demo``, and the real test data. ``console`` blocks need files that no test has.
"""

import os
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

import sfhdask
from sfhdask.cli.commands import COMMANDS

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
USES_REAL_DATA = {"README", "formats", "particles", "text-formats", "tutorial"}
BLOCK = re.compile(r"^```(python|sh)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def read(page):
    return page.read_text(encoding="utf-8")


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    folder = tmp_path_factory.mktemp("docs")
    sfhdask.run(sfhdask.write_mock(folder / "mock.zarr", galaxies=20_000), out=folder / "demo")
    return folder


@pytest.mark.parametrize("page", [p for p in PAGES if BLOCK.search(read(p))], ids=lambda p: p.stem)
def test_the_examples_run(page, prepared, tmp_path, monkeypatch, request):
    monkeypatch.chdir(shutil.copytree(prepared, tmp_path / "page"))
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    if page.stem in USES_REAL_DATA:
        for folder in request.getfixturevalue("real_data").iterdir():
            if folder.is_dir() and folder.name in read(page):
                shutil.copytree(folder, folder.name)  # so that no example can write to the original
    plt.switch_backend("agg")
    names = {}
    for language, code in BLOCK.findall(read(page)):
        if language == "python":
            exec(compile(code, page.name, "exec"), names)
        else:
            done = subprocess.run(["bash", "-ec", code], capture_output=True, text=True)
            assert done.returncode == 0, done.stderr
    plt.close("all")
    if page.stem.endswith("formats"):  # each real data set also runs, and every figure draws
        monkeypatch.setenv("SFHDASK_DEBUG", "1")
        for catalog in set(Path().glob("*.zarr")) - {Path("mock.zarr")}:
            assert sfhdask.run(catalog, out=f"runs/{catalog.stem}").attrs["summaries"]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#\s]*)#?([^)\s]*)\)", read(page)):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", read(linked).lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings]


def test_the_reference_has_every_command_function_step_and_variable():
    pages = runpy.run_path(str(ROOT / "docs/site/generated.py"))
    commands = pages["commands"]()
    assert all(f"## sfhdask {command.__name__}\n" in commands for command in COMMANDS)
    assert "--simulation" in commands.partition("## sfhdask ingest")[2]
    functions = [name for name in sfhdask.__all__ if callable(getattr(sfhdask, name))]
    assert all(f":: sfhdask.{name}\n" in pages["functions"]() for name in functions)
    assert "`n_components = 3`" in pages["steps"]()
    assert "| `t_peak` | galaxy | Gyr |" in pages["variables"]()
