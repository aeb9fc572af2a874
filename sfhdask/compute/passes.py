"""Analyses as sequences of passes over the data.

An analysis is a generator: it yields lazy Dask work and receives the computed answer. Written
that way, several analyses can advance together and share one read of each chunk, and a reduction
always finishes before the map that uses it starts.
"""

import contextlib
import functools
import inspect
import uuid
from collections.abc import Callable, Generator, Iterator, Mapping
from concurrent.futures import CancelledError, ThreadPoolExecutor
from typing import Any, Protocol, cast, get_args

import dask
import dask.threaded
from dask.delayed import Delayed
from dask.highlevelgraph import HighLevelGraph
from dask.optimization import cull
from dask.system import CPU_COUNT
from dask.task_spec import List, Task, TaskRef
from dask.utils import ensure_dict

from sfhdask.compute.fusion import fuse_chunks, label
from sfhdask.compute.interrupts import interruptible
from sfhdask.compute.progress import current_client, showing_progress
from sfhdask.errors import SfhdaskError
from sfhdask.options import checking_options

type Passes[Result] = Generator[Any, Any, Result]


class LostClusterError(SfhdaskError):
    """The machines failed and not the input, so the work done so far is worth keeping."""


def one_pass(work: Any) -> Passes[Any]:
    return (yield work)


def compute(work: Any) -> Any:
    """Compute one pass, on the current Dask client if there is one."""
    return finish(one_pass(work))


def finish[Result](passes: Passes[Result]) -> Result:
    """Run an analysis to its end, showing progress if that takes a while."""
    answer = None
    with interruptible(), showing_progress() as progress:
        while True:
            try:
                work = passes.send(answer)
            except StopIteration as end:
                return end.value
            collections, repack = dask.base.unpack_collections(work)
            parts = [c if isinstance(c, Delayed) else dask.delayed(c) for c in collections]
            whole = _as_one(parts)
            with _explaining_lost_machines():
                progress.begin_pass(label(part.key for part in parts), len(whole.dask))
                (answer,) = repack(_computed(whole) if parts else ())


def _computed(work: Delayed) -> Any:
    is_threaded = dask.config.get("scheduler", None) in (None, "threads", "threading")
    if not is_threaded or current_client() or dask.config.get("pool", None):
        return work.compute(optimize_graph=False)
    # Dask's own threads would go on writing after an error, while the caller is tidying up.
    with ThreadPoolExecutor(dask.config.get("num_workers", None) or CPU_COUNT) as pool:
        # Dask's own choice of a scheduler would import distributed, which is slow.
        return dask.threaded.get(work.dask, work.key, pool=pool)


def _as_one(parts: list[Delayed]) -> Delayed:
    """The list of their answers, from one graph in which each chunk is one task."""
    key, keys = f"pass-{uuid.uuid4().hex}", [part.key for part in parts]
    graph: dict[Any, Any] = {key: Task(key, list, List(*map(TaskRef, keys)))}
    graph |= ensure_dict(HighLevelGraph.merge(*(part.dask for part in parts)))
    needed = cull(graph, [key])[0]
    return Delayed(key, fuse_chunks(needed, for_cluster=current_client() is not None))


@contextlib.contextmanager
def _explaining_lost_machines() -> Iterator[None]:
    try:
        yield
    except CancelledError:
        raise LostClusterError(
            "The Dask scheduler was lost, or cancelled the work. Check that it is running, "
            "then run the same command again."
        ) from None
    except Exception as error:
        if type(error).__name__ != "KilledWorker":  # by name, as distributed is slow to import
            raise
        raise LostClusterError(
            "Workers died repeatedly on one task, most often for lack of memory or at their wall "
            "time. Give each more, then run the same command again."
        ) from None


def together[Key](
    analyses: Mapping[Key, Passes[Any]],
    choose: Callable[[dict[Key, Any]], Mapping[Key, Any]] = dict,
) -> Passes[dict[Key, Any]]:
    """Advance several analyses in step, so that each pass holds the next work of them all.

    ``choose`` may keep some of that work back for a later pass.
    """
    results: dict[Key, Any] = {}
    waiting: dict[Key, Any] = {}
    answers: dict[Key, Any] = dict.fromkeys(analyses)
    while True:
        for key, answer in answers.items():
            try:
                waiting[key] = analyses[key].send(answer)
            except StopIteration as end:
                results[key] = end.value
        if not waiting:
            return {key: results[key] for key in analyses}
        work = choose(waiting)
        waiting = {key: own for key, own in waiting.items() if key not in work}
        keys = [key for key in analyses if key in work]
        answers = dict(zip(keys, (yield [work[key] for key in keys]), strict=True))


class Analysis[**Arguments, Result](Protocol):
    """A plain function to its users, whose ``passes`` is the generator behind it."""

    def __call__(self, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Result: ...

    def passes(self, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Passes[Result]: ...


def in_passes[**Arguments, Result](
    generator: Callable[Arguments, Passes[Result]],
) -> Analysis[Arguments, Result]:
    """Make a public function of an analysis, which also checks its ``Option`` parameters."""
    passes = checking_options(generator)

    @functools.wraps(generator)
    def function(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        return finish(passes(*args, **kwargs))

    # help() should show what the function returns, which is not the generator.
    signature = inspect.signature(generator)
    result = (get_args(signature.return_annotation) or [signature.empty])[-1]
    function.__annotations__ = generator.__annotations__ | {"return": result}
    vars(function).update(passes=passes, __signature__=signature.replace(return_annotation=result))
    return cast("Analysis[Arguments, Result]", function)


def call(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Passes[Any]:
    """The passes of any function: an analysis, a generator, or a plain one, which has none."""
    answer = getattr(function, "passes", function)(*args, **kwargs)
    return (yield from answer) if inspect.isgenerator(answer) else answer
