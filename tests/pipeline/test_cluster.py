import os
import subprocess
import sys
import time
import urllib.request

import dask
import distributed
import numpy as np
import psutil
import pytest
import xarray as xr
from threadpoolctl import threadpool_info

import sfhdask
from sfhdask import SfhdaskError
from sfhdask.compute import progress
from sfhdask.compute.passes import compute
from sfhdask.compute.reduction import Reduction, add

LOOPBACK_ONLY = """
import sys
def refuse(address):
    if isinstance(address, tuple) and address[0] != "127.0.0.1":
        raise SystemError(f"tried to reach {address}")
sys.addaudithook(lambda event, args: event == "socket.connect" and refuse(args[1]))
import sfhdask
with sfhdask.start_cluster(1, dashboard_port=0) as client:
    assert client.submit(abs, -1).result() == 1
"""


def listening(process):
    return {c.laddr for c in process.net_connections() if c.status == psutil.CONN_LISTEN}


def blas_threads():
    return {
        library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"
    }


def test_threads_listen_only_on_the_loopback(capsys, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "7")
    before = listening(psutil.Process())
    with sfhdask.start_cluster(2, dashboard_port=0) as client:
        assert {host for host, _ in listening(psutil.Process()) - before} == {"127.0.0.1"}
        assert client.scheduler.address.startswith("tls://")
        port = client.scheduler_info()["services"]["dashboard"]
        assert f"ssh -N -L {port}:127.0.0.1:{port}" in capsys.readouterr().out
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        assert b"Bokeh" in direct.open(client.dashboard_link).read()
        assert client.submit(blas_threads).result() == {1}
    assert listening(psutil.Process()) == before
    assert os.environ["OMP_NUM_THREADS"] == "7"
    assert progress.current_client() is None


def test_starting_looks_for_no_outside_address():
    subprocess.run([sys.executable, "-c", LOOPBACK_ONLY], check=True)


class TestProcesses:
    @pytest.fixture(scope="class")
    @classmethod
    def client(cls):
        with sfhdask.start_cluster(1, processes=True, dashboard_port=0) as client:
            yield client

    def test_strangers_are_refused(self, client):
        everyone = [psutil.Process(), *psutil.Process().children()]
        assert {address.ip for process in everyone for address in listening(process)} == {
            "127.0.0.1"
        }
        address = client.scheduler.address
        with pytest.raises(OSError):
            distributed.Client(address, security=distributed.Security.temporary(), timeout=0.5)
        with pytest.raises(OSError):
            distributed.Client(address.replace("tls", "tcp"), timeout=0.5)

    def test_kernels_and_numpy_inputs_give_the_same_answers(self, client, mock_store):
        lazy = sfhdask.open_catalog(mock_store)["histories"].to_dataset()[["sfr_full"]]
        with dask.config.set(scheduler="synchronous"):
            small = lazy.isel(galaxy=slice(500)).compute()
            expected = sfhdask.fit_lognormal(lazy).compute(), sfhdask.fit_pca(small)
        xr.testing.assert_identical(sfhdask.fit_lognormal(lazy).compute(), expected[0])
        xr.testing.assert_identical(sfhdask.fit_pca(small), expected[1])
        assert client.submit(blas_threads).result() == {1}

    def test_persisted_chunks_give_the_same_answers(self, client):
        lazy = sfhdask.mock_catalog(700, chunk_size=100)["histories"].to_dataset()[["sfr_full"]]
        found, expected = (sfhdask.fit_pca(data).compute() for data in (lazy.persist(), lazy))
        xr.testing.assert_identical(found, expected)

    def test_a_task_that_keeps_killing_workers_is_a_clear_error(self, client):
        client.cluster.scheduler.allowed_failures = 0
        with pytest.raises(SfhdaskError, match="Workers died"):
            compute(dask.delayed(os._exit)(1))


def test_an_absent_scheduler_or_batch_system_is_a_clear_error(tmp_path, monkeypatch):
    with pytest.raises(SfhdaskError, match="Cannot join"):
        sfhdask.start_cluster(scheduler=str(tmp_path / "scheduler.json"))
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(SfhdaskError, match="no qsub command"):
        sfhdask.start_cluster(kind="pbs", host="127.0.0.1", dashboard_port=0, logs=str(tmp_path))


@pytest.mark.parametrize("on_cluster", [False, True])
def test_long_calls_show_progress(on_cluster, monkeypatch, capsys, request):
    if on_cluster:
        request.getfixturevalue("toys")
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0)
    monkeypatch.setattr(progress, "LOG_SECONDS", 0.02)
    naps = Reduction(lambda seconds: time.sleep(seconds) or 1, add, name="nap")
    assert compute(naps.over_items(np.linspace(0, 0.2, 6).tolist())) == 6
    shown = capsys.readouterr().err
    assert "pass 1 [###" in shown and "% nap" in shown
