"""A cluster on this machine, of threads or processes, on the loopback behind throw-away TLS."""

import contextlib
import signal
import sys
from collections.abc import Iterator
from multiprocessing import resource_tracker

from distributed import LocalCluster, Security

from sfhdask.pipeline.cluster.settings import LOOPBACK, ClusterSettings
from sfhdask.pipeline.cluster.workers import WORKER_PAGES, log_level


@contextlib.contextmanager
def local_cluster(settings: ClusterSettings, *, dashboard: bool) -> Iterator[LocalCluster]:
    count, is_processes = settings.local_workers, settings.uses_processes
    with contextlib.ExitStack() as cleanup:
        with _deaf_to_ctrl_c() if is_processes else contextlib.nullcontext():
            cluster = LocalCluster(
                n_workers=count if is_processes else 1,
                threads_per_worker=1 if is_processes else count,
                processes=is_processes,
                protocol="tls://",
                host=LOOPBACK,
                security=Security.temporary(),
                dashboard_address=settings.dashboard_address if dashboard else WORKER_PAGES,
                scheduler_kwargs={"dashboard": dashboard},
                worker_dashboard_address=None,
                memory_limit=0,  # it would count all that a notebook holds, and chunks bound ours
                silence_logs=log_level(),
            )
            cleanup.enter_context(cluster)
        yield cluster


@contextlib.contextmanager
def _deaf_to_ctrl_c() -> Iterator[None]:
    """Ctrl-C reaches the whole process group, but it is the client that should stop the workers.

    The cluster's thread, and the processes that it starts, inherit this thread's blocked signals.
    """
    if sys.platform == "win32":
        yield
        return
    resource_tracker.ensure_running()  # now, because starting it unblocks the signal
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
