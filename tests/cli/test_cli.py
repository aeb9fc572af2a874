import errno
import subprocess
import sys

import pytest
import typer

import sfhdask
from sfhdask.cli import main
from sfhdask.cli.failures import reported
from sfhdask.pipeline.steps import STEPS
from tests.pipeline.support import ended, start

HELP = """
import sys
from sfhdask.cli import main
try:
    main(["run", "--help"])
finally:
    assert not {"dask", "matplotlib", "numba", "xarray"}.intersection(sys.modules)
"""


def exit_code(*arguments):
    with pytest.raises(SystemExit) as end:
        main(list(map(str, arguments)))
    return end.value.code


def test_help_loads_nothing_heavy():
    subprocess.run([sys.executable, "-c", HELP], check=True, stdout=subprocess.DEVNULL)


@pytest.mark.parametrize(
    ("failure", "code", "message"),
    [
        (KeyboardInterrupt(), 130, "Interrupted"),
        (OSError(errno.ENOSPC, "No space left", "a.zarr"), 1, "a.zarr: No space left. The disk"),
        (MemoryError(), 1, "fewer --workers"),
    ],
)
def test_failures_become_messages(failure, code, message, capsys):
    with pytest.raises(typer.Exit) as end, reported():
        raise failure
    assert end.value.exit_code == code
    assert message in capsys.readouterr().err


def test_an_error_in_a_task_leaves_one_message_and_no_log(catalog, tmp_path):
    chunk = catalog / "histories/sfr_full/c/1/0"
    chunk.write_bytes(b"?" + chunk.read_bytes()[1:])
    code, errors = ended(start("run", catalog, "--out", tmp_path / "out", "--steps", "lognormal"))
    assert code == 1
    assert errors.startswith("Error: The store is damaged") and errors.count("\n") == 1


def test_the_demo_repeats_and_keeps_real_data(toys, real_trees, tmp_path, capsys):
    del STEPS["dust"]
    for galaxies in (300, 200):
        assert exit_code("demo", "--galaxies", galaxies, "--out", tmp_path / "demo") == 0
        assert sfhdask.open_results(tmp_path / "demo")["total"].sizes["galaxy"] == galaxies
    assert exit_code("run", real_trees, "--out", tmp_path / "real", "--steps", "total") == 0
    assert exit_code("demo", "--out", tmp_path / "real") == 1
    assert "not from a mock" in capsys.readouterr().err
