import threading
import time
import weakref
from collections import Counter
from typing import ClassVar

import dask
import dask.array as da
import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

from sfhdask.compute.passes import compute
from sfhdask.compute.reduction import Reduction, add


def test_each_answer_goes_to_the_work_that_asked_for_it():
    one, two = dask.delayed(abs)(-1), dask.delayed(abs)(-2)
    three, four = da.ones(3, chunks=2).sum(), xr.DataArray(da.ones(4)).sum()
    assert compute([one, three, None, {"a": (two, four)}]) == [1, 3, None, {"a": (2, 4)}]


class Counted(np.ndarray):
    """A chunk that knows how many of its kind are in memory."""

    alive: ClassVar[list] = []

    @classmethod
    def read(cls, values):
        chunk = values.copy().view(cls)
        cls.alive.append(None)
        weakref.finalize(chunk, cls.alive.pop)
        return chunk


def test_reductions_that_share_chunks_hold_only_the_one_in_hand():
    """Even under a scheduler that finishes one reduction before it starts the next."""
    shared = da.arange(400.0, chunks=4).map_blocks(Counted.read, meta=np.empty(0))
    held = Reduction(lambda chunk: len(Counted.alive), max)

    def depth_first(graph, keys, **options):
        tasks, done = graph.__dask_graph__(), {}
        users = Counter(key for task in tasks.values() for key in task.dependencies)

        def visit(key):
            if key not in done:
                done[key] = tasks[key]({k: visit(k) for k in sorted(tasks[key].dependencies)})
            users[key] -= 1
            return done[key] if users[key] > 0 else done.pop(key)

        return list(map(visit, keys))

    with dask.config.set(scheduler=depth_first):
        assert max(compute([held.over_galaxies({"x": shared}) for _ in range(2)])) == 1


@given(st.integers(1, 60), st.integers(1, 9), st.integers(1, 9))
def test_fusing_changes_no_answer(size, chunk, other_chunk):
    values = np.arange(size)
    x, y = da.from_array(values, chunk), da.from_array(values**2, other_chunk)
    total = Reduction(lambda chunk: sum(v.sum() for v in chunk.values()), add)
    work = [{"x": x}, {"x": x - x.max(), "y": y}, {"y": y.cumsum(0), "plain": values}]
    found = compute([x, *map(total.over_galaxies, work)])
    assert found[0].tolist() == values.tolist()
    assert found[1:] == [sum(np.sum(np.asarray(v)) for v in part.values()) for part in work]


def test_no_task_is_still_running_when_an_error_arrives():
    begun, ended = threading.Event(), []

    def task(fails):
        if fails:
            begun.wait(10)
            raise ZeroDivisionError
        begun.set()
        time.sleep(0.2)
        ended.append(True)

    with dask.config.set(num_workers=2), pytest.raises(ZeroDivisionError):
        compute(Reduction(task, add).over_items([True, False]))
    assert ended
