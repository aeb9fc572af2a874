"""Whole runs on mock boxes, from start to exit, against a process that only reads the rates.

    python -m benchmarks.whole_box [SIZE ...] [--folder DIR]

The sizes of the published table are 2.26e6 22.6e6 100e6. They take half an hour and 30 GB.
"""

import argparse
import contextlib
import io
import os
import shutil
import subprocess
import sys
import tempfile
import time
import warnings
from dataclasses import dataclass
from pathlib import Path

import psutil

import sfhdask
from benchmarks.timing import best_time, print_table
from sfhdask.catalog.store import write_catalog
from sfhdask.compute.reduction import CHUNK_ROWS
from sfhdask.store.output import claim

STEPS = "lognormal,pca"
LARGEST_FULL_CATALOGUE = 30e6  # beyond it, only what STEPS read is stored
READ_AND_SUM = (
    "import sys, xarray; xarray.open_zarr(sys.argv[1], group='histories').sfr_full.sum().compute()"
)


@dataclass
class Cost:
    seconds: float
    client_bytes: int
    worker_bytes: int


def measure(*arguments, cores=2):
    """Run Python on some cores, and watch the memory of it and of its children."""
    allowed = sorted(os.sched_getaffinity(0))[:cores]
    start, peaks = time.perf_counter(), {}
    process = psutil.Popen(
        [sys.executable, *map(str, arguments)],
        stdout=subprocess.DEVNULL,
        env=os.environ | {"PYTHONDONTWRITEBYTECODE": ""},
        preexec_fn=lambda: os.sched_setaffinity(0, allowed),
    )
    while True:
        with contextlib.suppress(psutil.NoSuchProcess, OSError, IndexError):
            for pid in [process.pid, *(child.pid for child in process.children())]:
                status = Path(f"/proc/{pid}/status").read_text()
                peaks[pid] = 1024 * int(status.split("VmHWM:")[1].split()[0])
        with contextlib.suppress(psutil.TimeoutExpired):
            assert process.wait(0.2) == 0, arguments
            break
    return Cost(time.perf_counter() - start, peaks.pop(process.pid), max(peaks.values(), default=0))


def run(catalog, *options, cores=2):
    with tempfile.TemporaryDirectory(dir=catalog.parent) as out:
        return measure("-m", "sfhdask", "run", catalog, "--out", out, *options, cores=cores)


def quickest(function, repeats):
    return min((function() for _ in range(repeats)), key=lambda cost: cost.seconds)


def write_box(path, galaxies, *, is_full, chunk_size=None):
    if is_full:
        return sfhdask.write_mock(path, galaxies=galaxies, chunk_size=chunk_size)
    mock = sfhdask.mock_catalog(galaxies, only="histories", chunk_size=chunk_size)["histories"]
    with claim(path, "catalog", {"histories": {}}) as output:
        write_catalog(output, {"histories": mock.to_dataset()[["sfr_full", "stellar_mass"]]})
    return None


def peers_per_galaxy(catalog):
    """Seconds on one core for xarray.curvefit and dask-ml, each on as large a slice as it bears."""
    from benchmarks.lognormal import with_xarray
    from benchmarks.pca import with_dask_ml
    from benchmarks.timing import one_core

    histories = sfhdask.open_catalog(catalog)["histories"].to_dataset()[["sfr_full"]]
    chunk = histories.isel(galaxy=slice(CHUNK_ROWS)).compute()
    chunk = chunk.isel(galaxy=chunk.sfr_full.sum("time").to_numpy() > 0)
    few = chunk.isel(galaxy=slice(3000))
    with one_core(), warnings.catch_warnings(action="ignore"):
        fit = best_time(lambda: with_xarray(few), 1)[0]
        pca = best_time(lambda: with_dask_ml(chunk.sfr_full.to_numpy(), chunk.dt.to_numpy()), 1)[0]
    return fit / few.sizes["galaxy"] + pca / chunk.sizes["galaxy"]


def measure_box(folder, galaxies):
    """One column of the table, and the seconds that a galaxy costs one worker."""
    catalog, is_full = folder / "box.zarr", galaxies <= LARGEST_FULL_CATALOGUE
    write_box(catalog, galaxies, is_full=is_full)
    in_processes = folder / "processes.toml"
    in_processes.write_text("[cluster]\nworkers = 2\nprocesses = true")
    repeats = 2 if is_full else 1
    floor = quickest(lambda: measure("-c", READ_AND_SUM, catalog), 2)
    two = quickest(lambda: run(catalog, "--steps", STEPS, "--workers", 2), repeats)
    one = quickest(lambda: run(catalog, "--steps", STEPS, "--workers", 1, cores=1), repeats)
    default = run(catalog, "--workers", 2) if is_full else None
    apart = run(catalog, "--cluster", in_processes, *([] if is_full else ["--steps", STEPS]))
    peers = peers_per_galaxy(catalog) * galaxies
    shutil.rmtree(catalog)
    column = {
        "Read and sum `sfr_full`": f"{floor.seconds:.1f} s",
        f"`--steps {STEPS}`, two workers": f"{two.seconds:.1f} s",
        "against reading": f"{two.seconds / floor.seconds:.1f}x",
        "for each million galaxies": f"{two.seconds / galaxies * 1e6:.2f} s",
        "one worker on one core": f"{one.seconds:.1f} s",
        "two workers against one": f"{one.seconds / two.seconds:.2f}x",
        "`xarray.curvefit` and dask-ml on one core, from a slice": f"{peers:,.0f} s",
        "against one worker": f"{peers / one.seconds:,.0f}x",
        "All default steps, two workers": f"{default.seconds:.1f} s" if default else "",
        "all steps against reading": f"{default.seconds / floor.seconds:.1f}x" if default else "",
        "Peak memory, client and two threads together": gigabytes((default or two).client_bytes),
        "Peak memory of a worker process": gigabytes(apart.worker_bytes),
        "Peak memory of the client with the scheduler": gigabytes(apart.client_bytes),
    }
    return column, one.seconds / galaxies


def gigabytes(size):
    return f"{size / 1e9:.2f} GB"


def scheduling_per_chunk(folder):
    """Tasks, and CPU seconds of the client and scheduler, that each further chunk adds."""
    counts, costs = (20, 20, 120), []  # the first warms up
    with sfhdask.start_cluster(2, processes=True) as client:
        for index, chunks in enumerate(counts):
            catalog = folder / f"chunks-{index}.zarr"
            write_box(catalog, 12_000, is_full=False, chunk_size=12_000 // chunks)
            tasks, seconds = client.cluster.scheduler.n_tasks, time.process_time()
            sfhdask.run(catalog, out=folder / f"chunks-{index}", steps=STEPS)
            costs.append((client.cluster.scheduler.n_tasks - tasks, time.process_time() - seconds))
    return [(many - few) / (counts[2] - counts[1]) for few, many in zip(*costs[1:], strict=True)]


def print_billion(tasks, scheduling, per_galaxy):
    print(
        f"\nEach chunk adds {tasks:.0f} tasks, at {scheduling / tasks * 1e3:.2f} ms of scheduling."
    )
    rows = []
    for size in (CHUNK_ROWS // 4, CHUNK_ROWS, CHUNK_ROWS * 4):
        chunks, work = 1e9 / size, 1e9 * per_galaxy
        limit = chunks * scheduling
        times = [f"{limit:,.0f} s", f"{work / limit:,.0f}", f"{max(work / 8, limit):,.0f} s"]
        rows.append([f"{size:,}", f"{chunks * tasks:,.0f}", *times])
    header = ["Tasks", "Scheduling", "Workers at which that is the limit", "With 8 workers"]
    print_table(["Estimate for 1e9 galaxies, in chunks of", *header], rows)


def main(arguments=()):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sizes", nargs="*", type=float, default=[2.26e6])
    parser.add_argument("--folder", help="where to keep each box while it is timed")
    options = parser.parse_args(arguments)
    sizes = sorted(map(int, options.sizes))
    with (
        tempfile.TemporaryDirectory(dir=options.folder) as folder,
        contextlib.redirect_stdout(io.StringIO()),
    ):
        tasks, scheduling = scheduling_per_chunk(Path(folder))  # which also compiles the kernels
        write_box(Path(folder, "warm.zarr"), 20_000, is_full=True)
        run(Path(folder, "warm.zarr"))
        columns, costs = zip(*(measure_box(Path(folder), size) for size in sizes), strict=True)
    rows = [[name, *(column[name] for column in columns)] for name in columns[0]]
    print_table(["Mock galaxies", *(f"{size:,}" for size in sizes)], rows)
    print_billion(tasks, scheduling, costs[-1])


if __name__ == "__main__":
    main(sys.argv[1:])
