"""Start or join a Dask cluster. One that sfhdask starts accepts no stranger's connection."""

import contextlib
import warnings
from pathlib import Path
from typing import Any

import dask
from distributed import Client

from sfhdask.compute.progress import current_client
from sfhdask.errors import SfhdaskError
from sfhdask.options import validated
from sfhdask.pipeline.cluster.dashboard import announce, check_bokeh, guarding, secret_link
from sfhdask.pipeline.cluster.local import local_cluster
from sfhdask.pipeline.cluster.settings import ClusterSettings
from sfhdask.pipeline.cluster.tls import isolate_connections
from sfhdask.pipeline.cluster.workers import WorkerSetup, dask_config
from sfhdask.pipeline.job_file import read_job_file
from sfhdask.store.location import PathLike, locate
from sfhdask.version import __version__

_CONNECT_SECONDS = 10
_STARTED: list[tuple[ClusterSettings, Client]] = []  # what start_cluster last returned


class ClusterClient(Client):
    """A Dask client that, when it is closed, stops whatever was started for it."""

    cleanup = contextlib.ExitStack()

    def close(self, *args: Any, **kwargs: Any) -> Any:
        with self.cleanup:
            return super().close(*args, **kwargs)


def start_cluster(
    workers: int | None = None,
    scheduler: str | None = None,
    *,
    job: PathLike | None = None,
    **settings: Any,
) -> Client:
    """Start a cluster, on which every sfhdask function then runs, and return its client.

    Close the client, or use it in a ``with`` block, to stop the cluster. A second call returns
    the same client if it asks for the same cluster, and otherwise closes the first.

    Parameters
    ----------
    workers
        How many of this machine's cores to use, by default all.
    scheduler
        Join a running cluster, by its address or scheduler file.
    job, **settings
        A job file with a [cluster] table, or that table's keys.

    Examples
    --------
    >>> with sfhdask.start_cluster(1, dashboard_port=0) as client:
    ...     pca = sfhdask.fit_pca(histories)
    Dashboard: ...
    """
    table = read_job_file(locate(job)).get("cluster", {}) if job else {}
    chosen = validated(ClusterSettings, table | settings, within=("cluster",))
    chosen = validated(ClusterSettings, chosen.overridden(workers, scheduler))
    for earlier, client in _STARTED:
        if earlier == chosen and client is current_client() and _is_working(client):
            _show_dashboard(client, chosen)
            return client
        client.close()
    _STARTED.clear()
    client = connect(chosen)
    _STARTED.append((chosen, client))
    return client


def _is_working(client: Client) -> bool:
    return client.status == "running" and bool(client.nthreads())


def _show_dashboard(client: Client, settings: ClusterSettings) -> None:
    if settings.scheduler:
        print(f"Dashboard: {client.dashboard_link}", flush=True)
    else:
        announce(client)


def connect(settings: ClusterSettings, *, dashboard: bool = True) -> Client:
    isolate_connections()
    with contextlib.ExitStack() as cleanup:
        if settings.scheduler:
            client = _join(settings.scheduler)
            if dashboard:
                _show_dashboard(client, settings)
            return client
        check_bokeh()
        cleanup.enter_context(dask.config.set(dask_config(settings, dashboard=dashboard)))
        with warnings.catch_warnings(), dask.config.set(guarding()):
            warnings.filterwarnings("ignore", "Port .* is already in use")  # it takes another
            client = ClusterClient(cleanup.enter_context(_cluster(settings, dashboard)))
        client.cleanup = cleanup.pop_all()
    try:
        client.cleanup.enter_context(dask.config.set(secret_link(client)))
        client.register_plugin(WorkerSetup())
        if dashboard:
            _show_dashboard(client, settings)
    except BaseException:
        client.close()
        raise
    return client


def _cluster(settings: ClusterSettings, dashboard: bool) -> contextlib.AbstractContextManager[Any]:
    if settings.kind == "local":
        return local_cluster(settings, dashboard=dashboard)
    if settings.kind == "mpi":
        from sfhdask.pipeline.cluster.mpi import mpi_cluster

        return mpi_cluster(settings)
    from sfhdask.pipeline.cluster.batch import batch_cluster

    return batch_cluster(settings)


def _join(scheduler: str) -> Client:
    where = {"scheduler_file" if scheduler.endswith(".json") else "address": scheduler}
    try:
        if "scheduler_file" in where:
            Path(scheduler).stat()  # Dask would wait for it for ever
        client = Client(**where, timeout=_CONNECT_SECONDS)
    except (OSError, ValueError, TypeError) as error:
        raise SfhdaskError(
            f"Cannot join the Dask scheduler {scheduler}: {error}. Check that it is running, and "
            "give its address as tcp://HOST:PORT or tls://HOST:PORT."
        ) from None

    def installed() -> str | None:  # local, so that it travels to where sfhdask is absent
        try:
            return __import__("sfhdask").__version__
        except ImportError:
            return None

    found = client.run(installed) | {"the scheduler": client.run_on_scheduler(installed)}
    for place, version in found.items():
        if version != __version__:
            client.close()
            raise SfhdaskError(
                f"On the cluster {scheduler}, {place} has sfhdask {version or 'missing'}. "
                f"Install version {__version__} for the scheduler and every worker."
            )
    return client
