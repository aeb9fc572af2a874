import os
import subprocess
import sys
from pathlib import Path

import dask
import distributed
import psutil
import pytest
import xarray as xr

import sfhdask
from sfhdask import SfhdaskError
from tests.pipeline.support import assert_same_results, ended, start, succeed, wait_until

pytestmark = pytest.mark.system


@pytest.fixture(scope="module")
def whole_box(catalog, tmp_path_factory):
    out = tmp_path_factory.mktemp("local")
    job = Path(__file__).parents[2] / "jobs/whole_box.toml"
    succeed("run", job, "--catalog", catalog, "--out", out)
    return out


@pytest.mark.parametrize("script", ["slurm.sh", "slurm_mpi.sh"])
def test_the_submission_scripts_give_the_local_results(
    script, slurm, edited_jobs, whole_box, tmp_path
):
    as_root = {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}
    few_cores = {"OMPI_MCA_hwloc_base_binding_policy": "none"}
    subprocess.run(
        ["sbatch", "--output=log", edited_jobs / "clusters" / script],
        cwd=tmp_path,
        env=os.environ | as_root | few_cores,
        check=True,
    )
    wait_until(lambda: not slurm(), timeout=900, every=1)
    log = (tmp_path / "log").read_text()
    assert "Traceback" not in log, log
    assert log.count("ssh -N -L") == log.count("Report:") == 1, log
    assert_same_results(tmp_path / "whole_box", whole_box)
    if script == "slurm.sh":  # a log for each job, and no key left behind
        assert [path.suffix for path in (tmp_path / "logs").iterdir()] == [".log", ".log"]


def test_slurm_jobs_admit_no_stranger_and_are_replaced_when_they_end(slurm, tmp_path):
    logs = tmp_path / "it's $(a) folder"
    quickly = {"distributed.deploy.lost-worker-timeout": "1s"}
    with (
        dask.config.set(quickly),
        sfhdask.start_cluster(kind="slurm", cores=2, logs=str(logs)) as c,
    ):
        c.wait_for_workers(2)
        (first,) = slurm()
        addresses = [c.scheduler.address, *c.nthreads()]
        assert all(address.startswith("tls://") for address in addresses)
        with pytest.raises(OSError):
            stranger = distributed.Security.temporary()
            distributed.Client(c.scheduler.address, security=stranger, timeout=1)
        assert {path.stat().st_mode & 0o077 for path in logs.glob(".keys*/*")} == {0}

        subprocess.run(["scancel", first], check=True)
        wait_until(lambda: not set(addresses) & set(c.nthreads()), every=0.2)
        assert c.submit(os.getenv, "SLURM_JOB_ID").result(timeout=120) != first
    wait_until(lambda: not slurm(), every=0.5)


def test_an_adaptive_slurm_cluster_grows_with_the_work(slurm, tmp_path):
    options = {"kind": "slurm", "cores": 1, "min_jobs": 1, "jobs": 2, "logs": str(tmp_path)}
    with sfhdask.start_cluster(**options) as client:
        assert len(slurm()) == 1
        work = client.map(subprocess.call, [["sleep", "2"]] * 100, pure=False)
        client.wait_for_workers(2, timeout=120)
        assert len(slurm()) == 2
        client.cancel(work)
    wait_until(lambda: not slurm(), every=0.5)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [({"queue": "absent"}, "refused.*partition"), ({"prologue": ["exit 1"]}, "ended before")],
)
def test_jobs_that_cannot_start_are_an_error(slurm, tmp_path, mistake, message):
    with pytest.raises(SfhdaskError, match=message):
        sfhdask.start_cluster(kind="slurm", logs=str(tmp_path), **mistake)


def test_an_existing_scheduler_gives_the_local_results(catalog, steps, undisturbed, tmp_path):
    file, dask_command = tmp_path / "scheduler.json", [sys.executable, "-m", "dask"]
    common = ["--scheduler-file", file, "--host", "127.0.0.1", "--no-dashboard"]
    servers = [subprocess.Popen([*dask_command, role, *common]) for role in ("scheduler", "worker")]
    try:
        wait_until(file.exists)
        succeed("run", catalog, "--out", tmp_path, "--scheduler", file, *steps)
    finally:
        for server in reversed(servers):
            server.terminate()
            server.wait()
    assert_same_results(tmp_path, undisturbed)


@pytest.fixture
def far_host(tmp_path, monkeypatch):
    """A second host at 192.0.2.2, with its own temporary folder. Gives the words to run there."""
    temporary = tmp_path / "tmp"
    temporary.mkdir()
    monkeypatch.setenv("TMPDIR", str(temporary))
    host = subprocess.Popen(["unshare", "--net", "--mount", "sleep", "infinity"])
    wait_until(lambda: psutil.Process(host.pid).name() == "sleep")
    there = ["nsenter", "--target", str(host.pid), "--net", "--mount", "--wd"]
    here_first = f"""
        ip link add near type veth peer name far netns {host.pid}
        ip address add 192.0.2.1/24 dev near
        ip link set near up"""
    then_there = """
        ip address add 192.0.2.2/24 dev far
        ip link set far up
        ip link set lo up
        mount --types tmpfs none "$TMPDIR" """
    subprocess.run(["sh", "-ec", here_first], check=True)
    subprocess.run([*there, "sh", "-ec", then_there], check=True)
    yield there
    host.kill()
    host.wait()


def test_workers_on_two_hosts_give_the_local_results(far_host, catalog, whole_box, tmp_path):
    file, dask_command = tmp_path / "scheduler.json", [sys.executable, "-m", "dask"]
    common = ["--scheduler-file", file, "--no-dashboard", "--host"]
    worker = [*dask_command, "worker", "--nthreads", "1", *common]
    commands = [
        [*dask_command, "scheduler", *common, "192.0.2.1"],
        [*worker, "192.0.2.1"],
        [*far_host, *worker, "192.0.2.2"],
    ]
    servers = [subprocess.Popen(command) for command in commands]
    try:
        with distributed.Client(scheduler_file=str(file), set_as_default=False) as client:
            client.wait_for_workers(2, timeout=120)
            job = Path(__file__).parents[2] / "jobs/whole_box.toml"
            succeed(
                "run", job, "--catalog", catalog, "--out", tmp_path / "out", "--scheduler", file
            )
            done = client.run(lambda dask_worker: dask_worker.state.executed_count)
    finally:
        for server in reversed(servers):
            server.terminate()
            server.wait()
    assert len(done) == 2 and min(done.values()) > 20
    assert_same_results(tmp_path / "out", whole_box)


@pytest.fixture
def bucket(monkeypatch):
    """A bucket on a local S3 server, with dummy credentials."""
    import s3fs

    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    settings = {
        "AWS_ENDPOINT_URL": "http://127.0.0.1:5555",
        "AWS_ACCESS_KEY_ID": "dummy",
        "AWS_SECRET_ACCESS_KEY": "dummy",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    for name, value in settings.items():
        monkeypatch.setenv(name, value)
    command = [Path(sys.prefix, "moto/bin/moto_server"), "--host", "127.0.0.1", "--port", "5555"]
    server = psutil.Popen(command, stderr=subprocess.DEVNULL)
    wait_until(server.net_connections, every=0.2)
    s3fs.S3FileSystem().mkdir("bucket")
    yield "s3://bucket"
    server.terminate()
    server.wait()


def test_catalogues_and_results_live_on_s3(bucket, steps, tmp_path):
    import s3fs

    for place in (bucket, tmp_path):
        succeed("mock", f"{place}/mock.zarr", "--galaxies", 6000, "--chunk-size", 3000)
    succeed("run", tmp_path / "mock.zarr", "--out", tmp_path / "out", *steps)
    command = ["run", f"{bucket}/mock.zarr", "--out", f"{bucket}/out", *steps]
    fs = s3fs.S3FileSystem(use_listings_cache=False)

    killed = start(*command)
    wait_until(lambda: fs.exists("bucket/out/results.zarr/zarr.json"), every=0.1)
    psutil.Process(killed.pid).suspend()
    code, errors = ended(start(*command))
    assert code == 1 and "Another sfhdask command" in errors
    killed.kill()
    killed.communicate()

    succeed(*command)
    assert_same_results(f"{bucket}/out", tmp_path / "out")
    assert fs.ls("bucket/out") == ["bucket/out/report.html", "bucket/out/results.zarr"]
    assert "t_peak" in xr.open_zarr(f"{bucket}/out/results.zarr", group="lognormal")
    code, errors = ended(start("run", f"{bucket}/mock.zarr", "--out", "s3://absent/out"))
    assert code == 1 and "Cannot reach s3://absent/out" in errors
