"""Show how far a long computation has got: in a terminal, a notebook or a batch job's log."""

import contextlib
import sys
import threading
import time
from collections.abc import Iterator
from typing import Any

import dask
from dask.callbacks import Callback
from rich.console import Console
from rich.live import Live
from rich.text import Text

QUIET_SECONDS = 1.0
LOG_SECONDS = 30.0
_REDRAW_SECONDS = 0.5
_BAR_WIDTH = 24
_SHOWING = threading.Lock()


def current_client() -> Any:
    """The Dask client that computations would run on, if there is one."""
    chosen = dask.config.get("scheduler", None)
    if "distributed" not in sys.modules:  # which is slow to import
        return None
    import distributed

    if isinstance(chosen, distributed.Client):
        return chosen
    if chosen not in (None, "distributed", "dask.distributed"):
        return None
    try:
        return distributed.Client.current()
    except ValueError:
        return None


class Progress(Callback):
    """Counts each pass's finished tasks. Local schedulers report them, and a cluster is asked."""

    def __init__(self) -> None:
        super().__init__(posttask=self._count)
        self._began = time.monotonic()
        self._passes, self._label, self._done, self._total = 0, "", 0, 1
        self._counter: Any = None

    @contextlib.contextmanager
    def shown(self) -> Iterator[None]:
        with self, contextlib.ExitStack() as cleanup:
            if client := current_client():
                from sfhdask.compute.task_counter import counting_tasks

                self._counter = cleanup.enter_context(counting_tasks(client))
            yield

    def begin_pass(self, label: str, n_tasks: int) -> None:
        self._passes, self._label, self._done, self._total = self._passes + 1, label, 0, n_tasks
        if self._counter:
            self._counter.begin_pass()

    def _count(self, *task: Any) -> None:
        self._done += 1

    def line(self) -> str:
        done, has_workers = self._counter.state() if self._counter else (self._done, True)
        label = self._label if has_workers else "waiting for workers"
        share = min(done / self._total, 1)
        bar = ("#" * int(share * _BAR_WIDTH)).ljust(_BAR_WIDTH, ".")
        minutes, seconds = divmod(int(time.monotonic() - self._began), 60)
        return f"{minutes}:{seconds:02} pass {self._passes} [{bar}] {share:4.0%} {label}"


@contextlib.contextmanager
def showing_progress() -> Iterator[Progress]:
    """Show progress once the work has taken a while. The Dask option sfhdask.progress stops it."""
    progress = Progress()
    wanted = dask.config.get("sfhdask.progress", True)
    # Only the outermost call shows anything: tasks may run analyses of their own.
    if not (wanted and threading.current_thread() is threading.main_thread()) or _SHOWING.locked():
        yield progress
        return
    ended = threading.Event()
    watcher = threading.Thread(target=_watch, args=(progress, ended), daemon=True)
    with _SHOWING, progress.shown():
        watcher.start()
        try:
            yield progress
        finally:
            ended.set()
            watcher.join(timeout=2)


def _watch(progress: Progress, ended: threading.Event) -> None:
    if ended.wait(QUIET_SECONDS):
        return
    console = Console(stderr=True)
    with contextlib.suppress(Exception):  # the computation itself reports a lost scheduler
        if console.is_jupyter:
            from IPython.display import Pretty, display

            shown = display(Pretty(progress.line()), display_id=True)
            while not ended.wait(_REDRAW_SECONDS):
                shown.update(Pretty(progress.line()))
            shown.update(Pretty(""))
        elif console.is_terminal:
            with Live(console=console, transient=True, auto_refresh=False) as live:
                while not ended.is_set():
                    live.update(Text(progress.line(), no_wrap=True), refresh=True)
                    ended.wait(_REDRAW_SECONDS)
        else:
            while not ended.wait(LOG_SECONDS):
                print(progress.line(), file=sys.stderr, flush=True)
