"""Whole runs, from start to exit: on mock boxes against reading them, and on the real test trees.

    python -m benchmarks.whole_box [SIZE ...] [--folder DIR] [--full] [--before CHECKOUT]

``--full`` adds one core, peers, worker processes, a first use and the estimate for a billion
galaxies. ``--before`` also times the real trees with another checkout of sfhdask. A box takes 1 kB
a galaxy in the folder.
"""

import argparse
import contextlib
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
from benchmarks import scheduling
from benchmarks.real import TREES
from benchmarks.scheduling import TWO_STEPS
from benchmarks.timing import best_time, print_table
from sfhdask.catalog.store import write_catalog
from sfhdask.compute.reduction import CHUNK_ROWS
from sfhdask.store.output import claim

LARGEST_FULL_CATALOGUE = 30e6  # beyond it, only what TWO_STEPS read is stored
SMALL_BOX = 20_000
READ_RATES = (
    "import sys, xarray; xarray.open_zarr(sys.argv[1], group='histories').sfr_full.sum().compute()"
)
READ_ALL = """
import sys, dask, xarray
groups = xarray.open_datatree(sys.argv[1], engine="zarr", chunks={}).children.values()
dask.compute([v.sum() for g in groups for v in g.variables.values() if "galaxy" in v.dims])
"""


@dataclass
class Cost:
    seconds: float
    cpu_seconds: float
    bytes_read: int
    client_bytes: int
    worker_bytes: int


def spent():
    """Linux adds a child's time and reads to these when it ends."""
    times = os.times()
    cpu_seconds = times.children_user + times.children_system
    return time.perf_counter(), cpu_seconds, psutil.Process().io_counters().read_chars


def measure(*arguments, cores=2, **environment):
    """Run Python on some cores, and watch the memory of it and of its children."""
    allowed = sorted(os.sched_getaffinity(0))[:cores]
    before, peaks = spent(), {}
    process = psutil.Popen(
        [sys.executable, "-P", *map(str, arguments)],
        stdout=subprocess.DEVNULL,
        env=os.environ | {"PYTHONDONTWRITEBYTECODE": ""} | environment,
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
    used = (end - start for start, end in zip(before, spent(), strict=True))
    return Cost(*used, peaks.pop(process.pid), max(peaks.values(), default=0))


def run(catalog, *options, **settings):
    with tempfile.TemporaryDirectory(dir=catalog.parent) as out:
        return measure("-m", "sfhdask", "run", catalog, "--out", out, *options, **settings)


def quickest(function, repeats):
    return min((function() for _ in range(repeats)), key=lambda cost: cost.seconds)


def write_box(path, galaxies):
    if galaxies <= LARGEST_FULL_CATALOGUE:
        return sfhdask.write_mock(path, galaxies=galaxies)
    mock = sfhdask.mock_catalog(galaxies, only="histories")["histories"]
    with claim(path, "catalog", {"histories": {}}) as output:
        write_catalog(output, {"histories": mock.to_dataset()[["sfr_full", "stellar_mass"]]})
    return path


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


def gigabytes(size):
    return f"{size / 1e9:.2f} GB"


def default_steps(catalog, galaxies, small):
    """Rows of the table, and the CPU seconds that a galaxy adds to the run of a small box."""
    floor = quickest(lambda: measure("-c", READ_ALL, catalog), 2)
    whole = run(catalog, "--workers", 2)
    size = sum(file.stat().st_size for file in catalog.rglob("*") if file.is_file())
    rows = {
        "Read and sum every variable": f"{floor.seconds:.1f} s",
        "All default steps, two workers": f"{whole.seconds:.1f} s",
        "all steps against reading": f"{whole.seconds / floor.seconds:.1f}x",
        "Catalogue on disk": gigabytes(size),
        # Less the small box's, which are nearly all Python's own files.
        "bytes read over that": f"{(whole.bytes_read - small.bytes_read) / size:.2f}x",
        "Peak memory, client and two threads together": gigabytes(whole.client_bytes),
    }
    return rows, (whole.cpu_seconds - small.cpu_seconds) / (galaxies - SMALL_BOX)


def two_steps(catalog, galaxies, in_full):
    """Rows of the table, and the CPU seconds for each galaxy."""
    floor = quickest(lambda: measure("-c", READ_RATES, catalog), 2)
    two = quickest(lambda: run(catalog, "--steps", TWO_STEPS, "--workers", 2), 2)
    rows = {
        "Read and sum `sfr_full`": f"{floor.seconds:.1f} s",
        f"`--steps {TWO_STEPS}`, two workers": f"{two.seconds:.1f} s",
        "against reading": f"{two.seconds / floor.seconds:.1f}x",
        "for each million galaxies": f"{two.seconds / galaxies * 1e6:.2f} s",
    }
    if not in_full:
        return rows, two.cpu_seconds / galaxies
    one = run(catalog, "--steps", TWO_STEPS, "--workers", 1, cores=1)
    peers = peers_per_galaxy(catalog) * galaxies
    return rows | {
        "one worker on one core": f"{one.seconds:.1f} s",
        "two workers against one": f"{one.seconds / two.seconds:.2f}x",
        "`xarray.curvefit` and dask-ml on one core, from a slice": f"{peers:,.0f} s",
        "against one worker": f"{peers / one.seconds:,.0f}x",
    }, one.cpu_seconds / galaxies


def in_processes(catalog, *options):
    settings = catalog.with_name("processes.toml")
    settings.write_text("[cluster]\nworkers = 2\nprocesses = true")
    apart = run(catalog, "--cluster", settings, *options)
    return {
        "Peak memory of a worker process": gigabytes(apart.worker_bytes),
        "Peak memory of the client with the scheduler": gigabytes(apart.client_bytes),
    }


def print_boxes(folder, sizes, in_full):
    """Gives a worker's seconds for each galaxy, in the largest box that took each run."""
    catalog, columns, per_galaxy = folder / "box.zarr", [], {}
    write_box(folder / "small.zarr", SMALL_BOX)
    small = quickest(lambda: run(folder / "small.zarr", "--workers", 2), 1 + in_full)
    for galaxies in sizes:
        write_box(catalog, galaxies)
        column, is_whole = {}, galaxies <= LARGEST_FULL_CATALOGUE
        if is_whole:
            column, per_galaxy[None] = default_steps(catalog, galaxies, small)
        rows, per_galaxy[TWO_STEPS] = two_steps(catalog, galaxies, in_full)
        if in_full:
            rows |= in_processes(catalog, *([] if is_whole else ["--steps", TWO_STEPS]))
        columns.append(column | rows)
        shutil.rmtree(catalog)
    rows = [[name, *(column.get(name, "") for column in columns)] for name in columns[0]]
    print_table(["Mock galaxies", *(f"{size:,}" for size in sizes)], rows)
    return per_galaxy


def real_trees(folder, in_full, **environment):
    """Seconds for each thing that a user of the 1,448 galaxies waits for."""

    def command(*arguments):
        return measure("-m", "sfhdask", *arguments, **environment).seconds

    catalog, out = folder / "trees.zarr", folder / "run"
    options = "--simulation", "MRscPlanck1", "--snapshots", "11:58", "--disrupted"
    command("ingest", "lgalaxies", *sorted(TREES.glob("SA_galtree_*")), "--out", catalog, *options)
    times = {}
    if in_full:
        cold = environment | {"XDG_CACHE_HOME": str(folder / "cache")}
        times["`run` at first use, with no compiled kernels"] = run(catalog, **cold).seconds
        run(catalog, **environment)  # which fills the usual cache
    times["`run`"] = command("run", catalog, "--out", out)
    times["`report`"] = command("report", out)
    return times


def print_real_trees(folder, in_full, before):
    now = real_trees(folder / "now", in_full)
    if before is None:
        return print_table(["Real trees", "Seconds"], [[k, f"{s:.1f}"] for k, s in now.items()])
    then = real_trees(folder / "before", in_full, PYTHONPATH=str(before.resolve()))
    rows = [[k, f"{s:.1f}", f"{then[k]:.1f}", f"{then[k] / s:.2f}x"] for k, s in now.items()]
    return print_table(["Real trees", "Seconds", "Before", "Speed-up"], rows)


def main(arguments=()):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sizes", nargs="*", type=float, default=[2.26e6])
    parser.add_argument("--folder", help="where to keep each box while it is timed")
    parser.add_argument("--full", action="store_true")
    parser.add_argument("--before", type=Path, metavar="CHECKOUT")
    options = parser.parse_args(arguments)
    with tempfile.TemporaryDirectory(dir=options.folder) as folder:
        print_real_trees(Path(folder), options.full, options.before)
        per_galaxy = print_boxes(Path(folder), sorted(map(int, options.sizes)), options.full)
    if options.full:
        scheduling.print_billion(scheduling.chunk_costs(), per_galaxy)


if __name__ == "__main__":
    main(sys.argv[1:])
