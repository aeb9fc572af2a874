"""Workers as Slurm, PBS, SGE or LSF jobs, through dask-jobqueue, behind throw-away TLS."""

import asyncio
import contextlib
import shlex
import socket
import sys
import tempfile
import time
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import dask
import dask_jobqueue
from dask.utils import parse_timedelta
from distributed import Security
from distributed.core import Status

from sfhdask.errors import SfhdaskError, SfhdaskWarning
from sfhdask.pipeline.cluster.batch_queue import have_all_failed
from sfhdask.pipeline.cluster.settings import ClusterSettings
from sfhdask.pipeline.cluster.threads import ONE_THREAD
from sfhdask.pipeline.cluster.workers import WORKER_PAGES, dask_config, log_level

_CLUSTERS: dict[str, Any] = {
    "slurm": dask_jobqueue.SLURMCluster,
    "pbs": dask_jobqueue.PBSCluster,
    "sge": dask_jobqueue.SGECluster,
    "lsf": dask_jobqueue.LSFCluster,
}
_DEFAULT_LOGS = "sfhdask-logs"
_POLL_SECONDS = 0.5
QUEUE_SECONDS = 30.0  # between questions to the batch system, which everyone shares


@contextlib.contextmanager
def batch_cluster(settings: ClusterSettings) -> Iterator[Any]:
    """Submit the jobs, wait for the first to start, and replace those that end."""
    logs = _logs(settings)
    logs.mkdir(parents=True, exist_ok=True)
    network = {"interface": settings.interface} if settings.interface else {}
    scheduler = network or {"host": settings.host or socket.gethostname()}
    with tempfile.TemporaryDirectory(prefix=".keys-", dir=logs, ignore_cleanup_errors=True) as keys:
        cluster = _CLUSTERS[settings.kind](
            security=_Credentials.written_to(Path(keys)),
            scheduler_options=scheduler | {"dashboard_address": settings.dashboard_address},
            silence_logs=log_level(),
            **_job_options(settings, Path(keys)),
        )
        try:
            _start_jobs(cluster, settings, Path(keys))
            yield cluster
        finally:
            with contextlib.suppress(AssertionError):  # about jobs that were never submitted
                cluster.close()


def job_script(settings: ClusterSettings) -> str:
    """The script that each job would run."""
    options = _job_options(settings, _logs(settings) / ".keys")
    job = _CLUSTERS[settings.kind].job_cls("tls://SCHEDULER", "NAME", protocol="tls://", **options)
    return job.job_script()


def _logs(settings: ClusterSettings) -> Path:
    return Path(settings.logs or _DEFAULT_LOGS).expanduser().resolve()


def _job_options(settings: ClusterSettings, keys: Path) -> dict[str, Any]:
    environment = ONE_THREAD | {
        "DASK_" + option.upper().replace(".", "__"): str(value)
        for option, value in dask_config(settings).items()
        if option.startswith(("distributed.worker.", "distributed.nanny."))
    }
    # Paths go into the script's body, where they can be quoted, and never into its directives.
    prologue = [
        f'exec >>{shlex.quote(str(keys.parent))}/"worker-$(hostname)-$$.log" 2>&1',
        f"trap {shlex.quote('touch ' + shlex.quote(str(keys / 'ended')))} EXIT",
        *settings.prologue,
        *(f"export {name}={shlex.quote(value)}" for name, value in environment.items()),
    ]
    # These run a script in the queue's or the user's shell, which may be csh.
    shell = ["-S /bin/bash"] if settings.kind in ("sge", "pbs") else []
    options: dict[str, Any] = {
        "job_name": "sfhdask",
        "cores": settings.cores,
        "processes": settings.cores,
        "memory": settings.job_memory,
        "walltime": settings.walltime,
        "queue": settings.queue,
        "account" if settings.kind in ("slurm", "pbs") else "project": settings.account,
        "interface": settings.interface,
        "python": shlex.quote(sys.executable),
        "job_script_prologue": prologue,
        "job_extra_directives": [*shell, "-o /dev/null", "-e /dev/null", *settings.directives],
        "worker_extra_args": ["--no-dashboard", "--dashboard-address", WORKER_PAGES],
    }
    if settings.kind == "lsf":
        options |= {"walltime": settings.walltime.rpartition(":")[0], "use_stdin": True}
    return options


class _Credentials(Security):
    """Temporary credentials, which workers read from files that only this user can open."""

    folder: Path

    @classmethod
    def written_to(cls, folder: Path) -> _Credentials:
        credentials = cls.temporary()
        credentials.folder = folder
        for name, text in credentials.get_tls_config_for_role("client").items():
            if text:
                (folder / name).touch(mode=0o600)
                (folder / name).write_text(text)
        return credentials

    def get_tls_config_for_role(self, role: str) -> dict[str, Any]:
        if role != "worker":
            return super().get_tls_config_for_role(role)
        return {name: shlex.quote(str(self.folder / name)) for name in ("ca_file", "cert", "key")}


def _start_jobs(cluster: Any, settings: ClusterSettings, keys: Path) -> None:
    async def submitted() -> None:
        cluster.scale(jobs=settings.jobs if settings.min_jobs is None else settings.min_jobs or 1)
        await cluster

    try:
        cluster.sync(submitted)
    except FileNotFoundError as error:
        raise SfhdaskError(
            f"There is no {error.filename} command here, so no {settings.kind} job can be "
            "submitted. Run on the cluster, or add --workers N to use this machine."
        ) from None
    except RuntimeError as error:
        reason = str(error).rpartition("stderr:")[2].strip()
        raise SfhdaskError(
            f"{settings.kind} refused the workers' job: {reason}\nCorrect the [cluster] table. "
            "--dry-run shows the script."
        ) from None
    print(f"Waiting for {settings}. Their logs go to {keys.parent}.", flush=True)
    _wait_for_a_worker(cluster, settings.kind, keys)
    if settings.min_jobs is not None:
        cluster.adapt(minimum_jobs=settings.min_jobs, maximum_jobs=settings.jobs)
    cluster.loop.add_callback(_replace_ended_jobs, cluster)
    cluster.loop.add_callback(_stop_when_starved, cluster, settings.kind, keys.parent)


def _wait_for_a_worker(cluster: Any, kind: str, keys: Path) -> None:
    job_ids = _job_ids(cluster)
    asked, n_absences = time.monotonic(), 0
    while not cluster.scheduler.workers:
        if (keys / "ended").exists():
            raise SfhdaskError(
                f"A {kind} job ended before its workers reached the scheduler. The newest "
                f"log in {keys.parent} says why. Check prologue and interface in [cluster]."
            )
        if n_absences > 1:  # a queue may take a while to list a new job
            raise SfhdaskError(_never_started(kind, job_ids, keys.parent))
        if time.monotonic() - asked > QUEUE_SECONDS:
            n_absences = n_absences + 1 if have_all_failed(kind, job_ids) else 0
            asked = time.monotonic()
        time.sleep(_POLL_SECONDS)


async def _stop_when_starved(cluster: Any, kind: str, logs: Path) -> None:
    """If the jobs that replace the first all fail, the work would wait for ever."""
    failed: list[str] = []
    while cluster.status == Status.running:
        job_ids = [] if cluster.scheduler.workers else _job_ids(cluster)
        has_failed = bool(job_ids) and await asyncio.to_thread(have_all_failed, kind, job_ids)
        if not has_failed:
            failed = []
        elif job_ids == failed:
            warnings.warn(_never_started(kind, job_ids, logs), SfhdaskWarning, stacklevel=1)
            await cluster.scheduler.close()
            return
        else:
            failed = job_ids
        await asyncio.sleep(max(QUEUE_SECONDS, 2 * _patience()))  # an ended job is replaced by then


def _job_ids(cluster: Any) -> list[str]:
    return [job.job_id for job in cluster.workers.values() if job.job_id]


def _never_started(kind: str, job_ids: list[str], logs: Path) -> str:
    return (
        f"The {kind} jobs {', '.join(job_ids)} failed before any worker started. Ask {kind} why, "
        f"and check that every node can write to {logs}, the logs of [cluster]."
    )


def _patience() -> float:
    return parse_timedelta(dask.config.get("distributed.deploy.lost-worker-timeout"))


async def _replace_ended_jobs(cluster: Any) -> None:
    """dask-jobqueue goes on counting a job that has reached its wall time, and so starves."""
    patience = _patience()
    last_seen: dict[str, float] = {}
    while cluster.status == Status.running:
        names = [str(worker.name) for worker in cluster.scheduler.workers.values()]
        connected = {*names, *(name.rpartition("-")[0] for name in names)}
        now, wanted = time.monotonic(), len(cluster.worker_spec)
        last_seen = {
            job: now if job in connected else last_seen[job]
            for job in cluster.worker_spec
            if job in connected or job in last_seen
        }
        if ended := [job for job, seen in last_seen.items() if now - seen > patience]:
            await cluster.scale_down(ended)
            last_seen = {job: seen for job, seen in last_seen.items() if job not in ended}
            cluster.scale(jobs=wanted)
        await asyncio.sleep(_POLL_SECONDS)
