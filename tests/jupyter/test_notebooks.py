"""Each notebook is Run All four times in one kernel, by a user who is not root."""

import json
import re
import subprocess
from dataclasses import dataclass, field
from pathlib import Path

import pytest

import sfhdask
from tests.jupyter.newcomer import arrival

NOTEBOOKS = sorted((Path(__file__).parents[2] / "notebooks").glob("*.ipynb"))
CHOICE = "CATALOG = None"

RUN_ALL = """
import contextlib, sys, nbclient, nbformat
notebook = nbformat.read(sys.stdin, 4)
with contextlib.suppress(nbclient.exceptions.CellExecutionError):
    nbclient.execute(notebook, timeout=1200)
nbformat.write(notebook, sys.stdout)
"""
STATE = """
import gc, json, os, distributed
alive = [o for o in gc.get_objects() if type(o) is distributed.Scheduler]
clusters = [scheduler.id for scheduler in alive if scheduler.status.name != "closed"]
print(json.dumps({"uid": os.geteuid(), "clusters": clusters}))
"""

# How many parts a notebook skips, and why. No other may skip any.
SKIPPED = {
    ("1_quick_start", "snapshot"): (4, "histories"),
    ("2_star_formation_histories", "trees"): (1, "Learning needs 50 galaxies"),
    ("3_line_intensities", "trees"): (4, "no volume"),
    ("4_your_own_simulation", "snapshot"): (2, "no histories"),
    ("5_whole_box", "snapshot"): (2, "no histories"),
}


@dataclass
class Round:
    """What one Run All showed, and the state in which it left the kernel."""

    outputs: list = field(default_factory=list)
    state: dict | None = None

    def data(self, kind):
        found = (output.get("data", {}).get(kind) for output in self.outputs)
        return ["".join(data) for data in found if data]

    def lines(self, stream):
        texts = ("".join(o["text"]) for o in self.outputs if o.get("name") == stream)
        return "".join(texts).splitlines()

    @property
    def errors(self):
        return [f"{o['ename']}: {o['evalue']}" for o in self.outputs if "ename" in o]

    @property
    def skipped(self):
        return [line for line in self.lines("stdout") if line.startswith("Skipped.")]


def read(path):
    return json.loads(path.read_text(encoding="utf-8"))


def code_of(path):
    return ["".join(cell["source"]) for cell in read(path)["cells"] if cell["cell_type"] == "code"]


@pytest.fixture(scope="module")
def newcomer():
    with arrival() as user:
        yield user


@pytest.fixture(scope="module")
def catalogs(newcomer, real_trees, real_data, tmp_path_factory):
    """For each round in turn. A notebook that wrote to a real catalogue would be refused."""
    snapshot = tmp_path_factory.mktemp("snapshot") / "catalog.zarr"
    files = sorted((real_data / "sage-minimillennium").glob("model_z0.000_*"))
    sfhdask.ingest("sage", files, out=snapshot, simulation="mini-Millennium")
    real = {"trees": real_trees, "snapshot": snapshot}
    lent = {name: str(newcomer.lend(path, f"{name}.zarr")) for name, path in real.items()}
    return {"mock": None, "again": None} | lent


@pytest.fixture(scope="module", params=NOTEBOOKS, ids=lambda path: path.stem)
def path(request):
    return request.param


@pytest.fixture(scope="module")
def rounds(path, newcomer, catalogs):
    from nbformat import v4, writes

    cells = [
        v4.new_code_cell(code.replace(CHOICE, f"CATALOG = {catalog!r}"), metadata={"round": name})
        for name, catalog in catalogs.items()
        for code in [*code_of(path), STATE]
    ]
    notebook = writes(v4.new_notebook(cells=cells, metadata=read(path)["metadata"]))
    done = newcomer.python("-c", RUN_ALL, input=notebook.encode(), stdout=subprocess.PIPE)
    assert done.returncode == 0

    found = {name: Round() for name in catalogs}
    for cell in json.loads(done.stdout)["cells"]:
        own = found[cell["metadata"]["round"]]
        if "".join(cell["source"]) != STATE:
            own.outputs += cell["outputs"]
        elif cell["outputs"]:
            own.state = json.loads(Round(cell["outputs"]).lines("stdout")[-1])
    return found


def test_it_is_stored_without_outputs(path):
    assert not any(c.get("outputs") or c.get("execution_count") for c in read(path)["cells"])


def test_one_line_chooses_the_catalogue(path):
    assert "\n".join(code_of(path)).count(CHOICE) == 1


@pytest.mark.system
@pytest.mark.parametrize("name", ["mock", "again", "trees", "snapshot"])
def test_each_part_runs_or_says_why_not(path, rounds, name):
    own = rounds[name]
    assert own.lines("stderr") == []
    if (path.stem, name) == ("2_star_formation_histories", "snapshot"):
        [error] = own.errors
        assert error.startswith("MissingVariableError: The catalogue has no histories")
        return
    assert own.errors == []
    assert own.data("image/png")
    count, reason = SKIPPED.get((path.stem, name), (0, ""))
    assert len(own.skipped) == count, own.skipped
    assert all(reason in line for line in own.skipped), own.skipped


@pytest.mark.system
def test_one_cluster_serves_every_round(rounds):
    first = rounds["mock"].state
    assert first["uid"] != 0
    assert len(first["clusters"]) == 1
    assert rounds["again"].state == rounds["trees"].state == first


@pytest.mark.system
def test_the_first_output_links_to_the_dashboard(rounds):
    links = {"".join(own.outputs[0]["data"]["text/html"]) for own in rounds.values()}
    [link] = links
    assert re.match(r'Dashboard: <a href="http://127\.0\.0\.1:\d+/[0-9a-f]{32}/status"', link)


@pytest.mark.system
def test_a_peak_time_is_shown_with_its_status(rounds):
    tables = [page for own in rounds.values() for page in own.data("text/html")]
    assert all("is_usable" in table for table in tables if "<th>t_peak</th>" in table)
