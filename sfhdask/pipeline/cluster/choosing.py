"""Where a command's work runs. A short one on a few cores needs no cluster, and opens no port."""

import contextlib
from collections.abc import Iterator
from typing import Any

import dask

from sfhdask.options import validated
from sfhdask.pipeline.cluster.settings import ClusterSettings
from sfhdask.pipeline.cluster.threads import tuned_for_kernels


@contextlib.contextmanager
def working_on(settings: ClusterSettings, *, is_long: bool) -> Iterator[Any]:
    """Run the block's work as the settings say. Gives the client, if there is one."""
    is_watched = (
        is_long or settings.performance_report or "dashboard_port" in settings.model_fields_set
    )
    is_local = settings.kind == "local" and not settings.scheduler
    if is_local and not (is_watched or settings.uses_processes):
        with (
            tuned_for_kernels(),
            dask.config.set(scheduler="threads", num_workers=settings.local_workers),
        ):
            yield None
        return
    from sfhdask.pipeline.cluster.client import connect  # distributed is slow to import
    from sfhdask.pipeline.cluster.workers import quiet_logs

    with (
        quiet_logs(),
        connect(settings, dashboard=is_watched or settings.kind != "local") as client,
    ):
        yield client


def command_cluster(
    workers: int | None, scheduler: str | None
) -> contextlib.AbstractContextManager[Any]:
    """For a command that has only --workers and --scheduler."""
    settings = validated(ClusterSettings, ClusterSettings().overridden(workers, scheduler))
    return working_on(settings, is_long=False)
