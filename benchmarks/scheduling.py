"""What each chunk costs the client and the scheduler, and how many workers they can keep busy.

    python -m benchmarks.scheduling [--check [WORKERS ...]]

Chunks are tiny here, so that only their number counts. ``whole_box`` turns these costs into an
estimate for a billion galaxies. ``--check`` tests that calculation on a real scheduler, with
workers that sleep for as long as a full chunk would take.
"""

import argparse
import asyncio
import contextlib
import io
import math
import multiprocessing
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import dask
import psutil
from distributed import Client, LocalCluster, Worker

import sfhdask
from benchmarks.timing import print_table
from sfhdask.compute.reduction import CHUNK_ROWS
from sfhdask.pipeline.cluster.workers import WORKER_PAGES, quiet_logs
from sfhdask.store.array import CheckedArray

TWO_STEPS = "lognormal,pca"
RUNS = {TWO_STEPS: f"`{TWO_STEPS}`", None: "all default steps"}
FEW, MANY, GALAXIES = 16, 144, 14_400
CHUNK_SECONDS, LIGHT_WORKERS = 0.5, (4, 16, 64, 144)


@dataclass
class ChunkCost:
    tasks: float
    seconds: float
    """Of CPU, in the process that holds the client and the scheduler."""


def write_catalogs(folder):
    return [
        sfhdask.write_mock(Path(folder, f"{n}.zarr"), galaxies=GALAXIES, chunk_size=GALAXIES // n)
        for n in (FEW, MANY)
    ]


def run(catalog, steps, scheduler):
    """Its tasks, this process's CPU seconds, and the seconds on the clock."""
    with (
        tempfile.TemporaryDirectory() as out,
        contextlib.redirect_stdout(io.StringIO()),
        dask.config.set({"sfhdask.progress": False}),
        mock.patch("sfhdask.pipeline.run._write_report"),
    ):
        before = scheduler.n_tasks, time.process_time(), time.perf_counter()
        sfhdask.run(catalog, out=out, steps=steps)
        after = scheduler.n_tasks, time.process_time(), time.perf_counter()
    return [end - start for start, end in zip(before, after, strict=True)]


def for_each_chunk(catalogs, steps, scheduler):
    few, many = (run(catalog, steps, scheduler) for catalog in catalogs)
    return [(more - less) / (MANY - FEW) for less, more in zip(few, many, strict=True)]


def chunk_costs():
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.redirect_stdout(io.StringIO()),
        sfhdask.start_cluster(1, processes=True) as client,
    ):
        catalogs, scheduler = write_catalogs(folder), client.cluster.scheduler
        run(catalogs[0], None, scheduler)  # for the imports
        return {steps: ChunkCost(*for_each_chunk(catalogs, steps, scheduler)[:2]) for steps in RUNS}


def print_billion(costs, per_galaxy):
    """``per_galaxy`` holds a worker's seconds. At the limit, they take as long as scheduling."""
    rows = []
    for steps, seconds in per_galaxy.items():
        for size in CHUNK_ROWS, 4 * CHUNK_ROWS:
            cost, chunks = costs[steps], 1e9 / size
            each = [f"{cost.tasks:.1f}", f"{cost.seconds * 1e3:.0f} ms", f"{seconds * size:.2f} s"]
            limit = seconds * size / cost.seconds
            rows.append(
                [RUNS[steps], f"{size:,}", *each, f"{chunks * cost.seconds:.0f} s", f"{limit:.0f}"]
            )
    each = ["Tasks a chunk", "Scheduling a chunk", "Work a chunk"]
    header = ["Chunks of", *each, "Scheduling in all", "Workers at the limit"]
    print_table(["Estimate for 1e9 galaxies", *header], rows)


def serve(address, count):
    """Light workers, all in this process. Each of the two passes takes half a chunk's time."""
    read = CheckedArray.__getitem__

    def slowly(array, selection):
        time.sleep(CHUNK_SECONDS / 2 * array.url.endswith("sfr_full"))
        return read(array, selection)

    async def work():
        options = {"host": "127.0.0.1", "dashboard_address": WORKER_PAGES, "memory_limit": 0}
        workers = [await Worker(address, nthreads=1, **options) for _ in range(count)]
        await asyncio.gather(*(worker.finished() for worker in workers))

    quiet = {"distributed.worker.profile.enabled": False, "distributed.admin.tick.interval": "5s"}
    quiet["distributed.admin.system-monitor.interval"] = "1h"
    with (
        mock.patch.object(CheckedArray, "__getitem__", slowly),
        dask.config.set(quiet),
        quiet_logs(),
    ):
        asyncio.run(work())


@contextlib.contextmanager
def light_workers(count):
    options = {"host": "127.0.0.1", "dashboard_address": WORKER_PAGES}
    with quiet_logs(), LocalCluster(n_workers=0, **options) as cluster, Client(cluster) as client:
        arguments = cluster.scheduler_address, count
        host = multiprocessing.get_context("spawn").Process(target=serve, args=arguments)
        host.start()
        try:
            client.wait_for_workers(count, timeout=600)
            yield cluster.scheduler, psutil.Process(host.pid)
        finally:
            host.kill()
            host.join()


def check(cost, counts):
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        few, many = write_catalogs(folder)
        for count in counts:
            with light_workers(count) as (scheduler, host):
                run(few, TWO_STEPS, scheduler)  # for the imports
                *_, short = run(few, TWO_STEPS, scheduler)
                before = sum(host.cpu_times()[:2])
                *_, long = run(many, TWO_STEPS, scheduler)
                busy = sum(host.cpu_times()[:2]) - before
            # The workers share one interpreter, so they can go no faster than its CPU time allows.
            asleep = (math.ceil(MANY / count) - math.ceil(FEW / count)) * CHUNK_SECONDS
            foreseen = short + (MANY - FEW) * cost.seconds + max(asleep, busy * (1 - FEW / MANY))
            rows.append([count, *(f"{seconds:.1f}" for seconds in (short, foreseen, long, busy))])
    header = [f"{FEW} chunks, s", f"{MANY} chunks, calculated", "Measured", "Workers' CPU in that"]
    print_table([f"Light workers, on `{TWO_STEPS}`", *header], rows)


def main(arguments=()):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", nargs="*", type=int, metavar="WORKERS")
    options, costs = parser.parse_args(arguments), chunk_costs()
    rows = [[RUNS[steps], f"{c.tasks:.1f}", f"{c.seconds * 1e3:.1f}"] for steps, c in costs.items()]
    print_table(["Each further chunk", "Tasks", "Client and scheduler, ms"], rows)
    if options.check is not None:
        check(costs[TWO_STEPS], options.check or LIGHT_WORKERS)


if __name__ == "__main__":
    main(sys.argv[1:])
