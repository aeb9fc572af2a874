import contextlib
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from sfhdask import SfhdaskError
from sfhdask.store import lock
from sfhdask.store.lock import locked

HOLD = """
import sys
from sfhdask.store.lock import locked
with locked(sys.argv[1]):
    print(flush=True)
    input()
"""


@pytest.fixture(params=["local", "memory"])
def url(request, tmp_path):
    return str(tmp_path / "a.zarr") if request.param == "local" else f"memory://{tmp_path.name}/a"


@pytest.fixture
def on_other_machines(monkeypatch):
    monkeypatch.setattr(lock, "_is_running", lambda owner: None)
    monkeypatch.setattr(lock, "LEASE_SECONDS", 1.0)


def test_a_live_process_blocks_and_a_killed_one_does_not(tmp_path):
    url = str(tmp_path / "a.zarr")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", HOLD, url], **pipes) as holder:
        holder.stdout.readline()
        with pytest.raises(SfhdaskError, match=f"process {holder.pid}"), locked(url):
            pass
        holder.kill()
    with locked(url) as held:
        held.check()
    assert not list(tmp_path.iterdir())


def test_of_those_that_come_at_once_exactly_one_wins(url):
    together = threading.Barrier(6, timeout=60)

    def contend(_):
        with contextlib.ExitStack() as stack:
            together.wait()
            try:
                stack.enter_context(locked(url))
                return 1
            except SfhdaskError:
                return 0
            finally:
                together.wait()

    with ThreadPoolExecutor(6) as pool:
        assert [sum(pool.map(contend, range(6))) for _ in range(5)] == [1] * 5


def test_another_machines_lock_holds_while_it_is_renewed(url, on_other_machines):
    with locked(url) as first:
        time.sleep(0.1)
        with pytest.raises(SfhdaskError, match="Another sfhdask command"), locked(url):
            pass
        first._released.set()  # as if it were suspended, or its machine had died
        with locked(url) as second:
            second.check()
            with pytest.raises(SfhdaskError, match="lost its lock"):
                first.check()
