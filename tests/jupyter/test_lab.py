"""The quick start in a real JupyterLab, served under a prefix as JupyterHub would."""

import json
import os
import re
import secrets
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.pipeline.support import wait_until

pytestmark = pytest.mark.system

NOTEBOOK = Path(__file__).parents[2] / "notebooks/1_quick_start.ipynb"
PREFIX = "/user/someone/"
ADDRESS = re.compile(rf"{PREFIX}proxy/\d+/[0-9a-f]{{32}}/")
HOLD = """import time
print("Holding")
while not Path("go").exists():
    time.sleep(0.1)"""
TASK_NAMES = """() => window.Bokeh?.documents.flatMap(
    page => [...page.all_models].flatMap(model => model.data?.name ?? [])
) ?? []"""


@pytest.fixture
def notebooks(tmp_path):
    """A folder with the quick start, which after its first cell is busy until a file appears."""
    import nbformat

    notebook = nbformat.read(NOTEBOOK, 4)
    notebook.cells.insert(2, nbformat.v4.new_code_cell(HOLD))
    folder = tmp_path / "notebooks"
    folder.mkdir()
    nbformat.write(notebook, folder / NOTEBOOK.name)
    return folder


@pytest.fixture
def lab(notebooks, tmp_path):
    """The address of a JupyterLab on loopback that keeps its settings to itself."""
    kinds = "CONFIG", "DATA", "RUNTIME"
    folders = {f"JUPYTER_{kind}_DIR": str(tmp_path / kind) for kind in kinds}
    token = secrets.token_hex()
    options = ["--no-browser", "--allow-root", "--ip=127.0.0.1", f"--ServerApp.base_url={PREFIX}"]
    offline = [
        "--LabApp.news_url=None",
        "--LabApp.extension_manager=readonly",
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
    ]
    server = subprocess.Popen(
        [sys.executable, "-m", "jupyterlab", *options, *offline],
        cwd=notebooks,
        env=os.environ | folders | {"JUPYTER_TOKEN": token},
    )
    try:
        record = tmp_path / "RUNTIME" / f"jpserver-{server.pid}.json"
        wait_until(lambda: record.exists() and record.read_text(), every=0.5)
        yield f"{json.loads(record.read_text())['url']}lab/tree/{NOTEBOOK.name}?token={token}"
    finally:
        server.terminate()
        server.wait()


@pytest.fixture
def page(lab):
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=300_000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1600, "height": 1000})
        page.set_default_timeout(300_000)
        page.goto(lab)
        page.get_by_text("| Idle").wait_for()
        yield page
        browser.close()


def test_the_dashboard_connects_before_the_work_and_shows_its_tasks(page, notebooks):
    from playwright.sync_api import expect

    page.locator(".jp-CodeCell .cm-content").first.click()
    page.keyboard.press("Shift+Enter")
    link = page.get_by_role("link", name="/status")
    expect(link).to_have_attribute("href", ADDRESS)
    address = link.inner_text()

    # The link opens the whole dashboard.
    with page.expect_popup() as opened:
        link.click()
    opened.value.wait_for_function("() => window.Bokeh?.documents.length")
    opened.value.close()

    # The magnifying glass asks the kernel, which must be idle.
    page.locator(".lm-TabBar-tab[data-id=dask-dashboard-launcher]").click()
    box = page.get_by_placeholder("DASK DASHBOARD URL")
    button = page.get_by_role("button", name="Task Stream", exact=True)
    page.get_by_title("Auto-detect dashboard URL").click()
    expect(button).to_be_enabled()
    expect(box).to_have_value(ADDRESS)
    box.fill("")
    box.press("Enter")
    expect(button.and_(page.locator(":enabled"))).to_have_count(0)

    # A pasted address works during Run All, and running the first cell again has not changed it.
    page.get_by_role("menuitem", name="Run", exact=True).click()
    page.locator(".lm-Menu").get_by_text("Run All Cells", exact=True).click()
    page.locator(".jp-OutputArea").get_by_text("Holding").wait_for(state="attached")
    box.fill(address)
    box.press("Enter")
    button.click()
    panel = page.wait_for_selector("iframe[src*=individual-task-stream]").content_frame()
    panel.wait_for_function("() => window.Bokeh?.documents.length")
    assert ADDRESS.search(panel.url)

    before = set(panel.evaluate(TASK_NAMES))
    (notebooks / "go").touch()
    wait_until(lambda: set(panel.evaluate(TASK_NAMES)) - before, every=1)
