"""How the schedulers and workers that sfhdask starts are set up, wherever they run."""

import contextlib
import logging
import os
from collections.abc import Iterator
from typing import Any

import dask
from distributed import WorkerPlugin

from sfhdask.pipeline.cluster import tls
from sfhdask.pipeline.cluster.settings import LOOPBACK, ClusterSettings
from sfhdask.pipeline.cluster.threads import tuned_for_kernels

WORKER_PAGES = f"{LOOPBACK}:0"


def log_level() -> int:
    """Dask logs each failure with a traceback, though the client is told of those that matter."""
    return logging.INFO if os.environ.get("SFHDASK_DEBUG") else logging.CRITICAL + 1


def dask_config(settings: ClusterSettings, *, dashboard: bool = True) -> dict[str, Any]:
    routes = dask.config.get("distributed.scheduler.http.routes") if dashboard else []
    preloads = "distributed.worker.preload", "distributed.nanny.preload"
    return {
        **{option: [tls.__name__, *dask.config.get(option)] for option in preloads},
        "distributed.worker.http.routes": [],  # Dask always opens the port, so it serves nothing
        "distributed.worker.memory.pause": False,  # with nothing to spill, it would never wake
        "distributed.worker.profile.enabled": settings.performance_report,
        "distributed.scheduler.allowed-failures": 6,  # workers also die at their wall time
        "distributed.admin.large-graph-warning-threshold": "1GB",  # inputs may be NumPy arrays
        # Through the proxy, the machine's other users could reach whatever this one can.
        "distributed.scheduler.http.routes": [r for r in routes if not r.endswith(".proxy")],
    }


@contextlib.contextmanager
def quiet_logs() -> Iterator[None]:
    """For the libraries under Dask's servers too, while a cluster is in use."""
    loggers = [
        logging.getLogger(name)
        for name in ("distributed", "distributed.client", "tornado", "asyncio", "bokeh")
    ]
    levels = [logger.level for logger in loggers]
    for logger in loggers:
        logger.setLevel(log_level())
    try:
        yield
    finally:
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)


class WorkerSetup(WorkerPlugin):
    def setup(self, worker: Any) -> None:
        self._undo = contextlib.ExitStack()
        self._undo.enter_context(tuned_for_kernels())

    def teardown(self, worker: Any) -> None:
        self._undo.close()
