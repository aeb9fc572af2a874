"""Count the tasks that a cluster has finished, for the progress line."""

import contextlib
import uuid
from collections.abc import Iterator
from typing import Any

from distributed import Client, SchedulerPlugin


class _Counter(SchedulerPlugin):
    def __init__(self) -> None:
        self.done = 0

    def transition(self, key: Any, start: str, finish: str, *args: Any, **kwargs: Any) -> None:
        self.done += finish == "memory"


class TaskCounter:
    """The client's side of a plugin on the scheduler."""

    def __init__(self, client: Client, name: str) -> None:
        self._client, self._name, self._before = client, name, 0

    def begin_pass(self) -> None:
        self._before = self._client.run_on_scheduler(_done, self._name)

    def state(self) -> tuple[int, bool]:
        """The tasks finished in this pass, and whether there are any workers."""
        done = self._client.run_on_scheduler(_done, self._name)
        return done - self._before, bool(self._client.nthreads())


@contextlib.contextmanager
def counting_tasks(client: Client) -> Iterator[TaskCounter]:
    name = f"sfhdask-progress-{uuid.uuid4().hex}"
    client.register_plugin(_Counter(), name=name)
    try:
        yield TaskCounter(client, name)
    finally:
        if client.status == "running":
            with contextlib.suppress(OSError):  # the computation itself reports a lost scheduler
                client.unregister_scheduler_plugin(name)


def _done(name: str, dask_scheduler: Any) -> int:
    return dask_scheduler.plugins[name].done
