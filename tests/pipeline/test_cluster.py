import os
import re
import subprocess
import sys
import time
import urllib.error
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
from sfhdask.pipeline.cluster import batch
from sfhdask.pipeline.cluster.batch_queue import have_all_failed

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
    connections = getattr(process, "net_connections", None) or process.connections  # psutil 5
    return {c.laddr for c in connections() if c.status == psutil.CONN_LISTEN}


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


def test_the_dashboard_answers_only_at_its_own_address():
    from bokeh.client import pull_session

    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with sfhdask.start_cluster(1, dashboard_port=0) as client:
        base = client.dashboard_link.split("status")[0]  # as JupyterLab's extension does
        root = re.fullmatch(r"(http://127.0.0.1:\d+/)[0-9a-f]{32}/", base)[1]
        pages = [
            "",
            "status",
            "json/counts.json",
            "individual-plots.json",
            "info/main/workers.html",
        ]
        for page in pages:
            assert direct.open(base + page).url.startswith(base)
            with pytest.raises(urllib.error.HTTPError, match="404"):
                direct.open(root + page)
        panel = direct.open(base + "individual-task-stream").read().decode()
        scripts = re.findall(r'<script[^>]* src="([^"]+)"', panel)
        assert scripts and all(direct.open(base + script).status == 200 for script in scripts)
        with pull_session(url=base + "individual-task-stream") as session:
            assert session.document.roots
    assert dask.config.get("distributed.dashboard.link").endswith("{port}/status")


def test_a_users_link_gains_the_secret():
    with (
        dask.config.set({"distributed.dashboard.link": "/user/me/proxy/{port}/status"}),
        sfhdask.start_cluster(1, dashboard_port=0) as client,
    ):
        assert re.fullmatch(r"/user/me/proxy/\d+/[0-9a-f]{32}/status", client.dashboard_link)


def test_a_second_call_reuses_or_replaces_the_cluster():
    before = listening(psutil.Process())
    first = sfhdask.start_cluster(1, dashboard_port=0)
    assert sfhdask.start_cluster(1, dashboard_port=0) is first
    with sfhdask.start_cluster(2, dashboard_port=0) as second:
        assert first.status == "closed" and sum(second.nthreads().values()) == 2
        assert progress.current_client() is second
    assert listening(psutil.Process()) == before


def test_a_short_command_opens_no_port(catalog, tmp_path, monkeypatch, capsys):
    before, during = listening(psutil.Process()), []
    monkeypatch.setattr("sfhdask.pipeline.run._write_report", lambda folder: None)
    with dask.callbacks.Callback(start=lambda graph: during.append(listening(psutil.Process()))):
        sfhdask.run(catalog, out=tmp_path / "out", steps="quenching", workers=1)
    assert during and all(ports == before for ports in during)
    assert "ssh" not in capsys.readouterr().out


@pytest.fixture
def mock_command(tmp_path, monkeypatch):
    """Put a command that prints a fixed answer on a path that has no other."""
    monkeypatch.setenv("PATH", str(tmp_path))

    def install(name, answer, code=0):
        (tmp_path / name).write_text(f"#!/bin/sh\necho '{answer}'\nexit {code}\n")
        (tmp_path / name).chmod(0o700)

    return install


@pytest.mark.parametrize(
    ("kind", "command", "answer", "code", "has_failed"),
    [
        ("slurm", "squeue", "170\n17", 0, False),
        ("slurm", "squeue", "170", 0, True),
        ("slurm", "squeue", "Unable to contact slurm controller", 1, False),
        ("pbs", "qstat", "Job ID  Username\n17.server  me  batch  sfhdask", 0, False),
        ("sge", "qstat", "job-ID prior name user state\n  17 0.5 sfhdask me qw", 0, False),
        ("sge", "qstat", "job-ID prior name user state\n  17 0.5 sfhdask me Eqw", 0, True),
        ("lsf", "bjobs", "No unfinished job found", 255, True),
    ],
)
def test_what_a_queue_says_of_a_job(mock_command, kind, command, answer, code, has_failed):
    mock_command(command, answer, code)
    assert have_all_failed(kind, ["17"]) == has_failed


@pytest.fixture
def vanishing_jobs(mock_command, tmp_path, monkeypatch):
    """The keys of a cluster whose mock queue accepts every job and runs none."""
    for name, answer in {"qsub": "Your job 17 has been submitted", "qstat": "", "qdel": ""}.items():
        mock_command(name, answer)
    monkeypatch.setattr(batch, "QUEUE_SECONDS", 0)
    return {"kind": "sge", "host": "127.0.0.1", "dashboard_port": 0, "logs": str(tmp_path)}


def test_jobs_that_vanish_without_a_log_are_an_error(vanishing_jobs):
    with pytest.raises(SfhdaskError, match="jobs 17 failed before any worker started"):
        sfhdask.start_cluster(**vanishing_jobs)


def test_later_jobs_that_vanish_end_the_work(vanishing_jobs, monkeypatch):
    monkeypatch.setattr(batch, "_wait_for_a_worker", lambda *cluster: None)
    quickly = {
        "distributed.deploy.lost-worker-timeout": "1s",
        "distributed.comm.timeouts.connect": "2s",
    }
    with (
        dask.config.set(quickly),
        pytest.warns(UserWarning, match="jobs 17 failed before any worker started"),
        sfhdask.start_cluster(**vanishing_jobs),
        pytest.raises(SfhdaskError, match="scheduler was lost"),
    ):
        compute(dask.delayed(abs)(-1))


def test_a_dask_that_is_too_old_for_its_bokeh_is_refused(monkeypatch):
    releases = {"distributed": "2026.7.1", "bokeh": "3.10.0"}
    monkeypatch.setattr("sfhdask.pipeline.cluster.dashboard.version", releases.get)
    with pytest.raises(SfhdaskError, match="Upgrade Dask"):
        sfhdask.start_cluster(1)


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
