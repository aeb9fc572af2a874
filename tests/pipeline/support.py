"""Start real commands, and compare what they store."""

import os
import signal
import subprocess
import sys
import time

import xarray as xr

import sfhdask

COMMAND = [sys.executable, "-m", "sfhdask"]


def start(*arguments):
    """A command in a process group of its own, as a shell would start it."""
    return subprocess.Popen(
        [*COMMAND, *map(str, arguments)],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        # Tests that run as a background job would pass on its deafness to Ctrl-C.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        env=os.environ | {"DASK_SFHDASK__PROGRESS": "False"},
    )


def ended(process, timeout=600):
    """The exit code and standard error, which never holds a traceback."""
    try:
        _, errors = process.communicate(timeout=timeout)
    except subprocess.TimeoutExpired:
        os.killpg(process.pid, 9)
        raise
    assert "Traceback" not in errors, errors
    return process.returncode, errors


def succeed(*arguments):
    code, errors = ended(start(*arguments))
    assert code == 0, errors


def wait_until(condition, timeout=300, every=0.01):
    deadline = time.monotonic() + timeout
    while not (found := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(every)
    return found


def assert_same_groups(found, expected):
    """Bit for bit, attributes included. The roots differ, since they say where a run took place."""
    assert set(found.groups) == set(expected.groups)
    for group in set(expected.groups) - {"/"}:
        xr.testing.assert_identical(found[group].to_dataset(), expected[group].to_dataset())


def assert_same_results(found, expected):
    assert_same_groups(sfhdask.open_results(found), sfhdask.open_results(expected))
