"""Say what a job would do, and what disk and memory it needs, without computing or writing."""

import math
import shutil
from pathlib import Path
from typing import Any

import xarray as xr
from dask.utils import format_bytes

from sfhdask.compute.jackknife import N_BLOCKS
from sfhdask.compute.reduction import FAN_IN, chunk_lengths
from sfhdask.histories.decomposing import stored_modes
from sfhdask.histories.regridding import thinned
from sfhdask.pipeline.cluster.settings import BATCH_SYSTEMS
from sfhdask.pipeline.job import Job, load_job
from sfhdask.pipeline.plan import Plan, PlannedStep
from sfhdask.store.location import PathLike, is_local
from sfhdask.store.output import first_change
from sfhdask.store.record import Record, read_record
from sfhdask.store.results import RESULTS
from sfhdask.variables import GALAXY

_PROCESS_BYTES = 600 * 2**20  # Python, its libraries and the compiled kernels
_COPIES_OF_A_CHUNK = 3  # as read, as selected, and the next one
_SPARE_MATRICES = 2  # of the steps by the steps; each PCA also holds one for each unmerged chunk
_THINNED = "statistics", "family_profiles"
_REPORT_BYTES = 3 * 2**20
_USUAL_LENGTH = 7  # of a result's other dimensions, such as its families, bins or percentiles


def dry_run(source: PathLike, **keys: Any) -> None:
    """Print what ``run`` would do, and its needs, given the same arguments but ``overwrite``.

    Parameters
    ----------
    source, **keys
        As in ``run``.

    Examples
    --------
    >>> sfhdask.dry_run("mock.zarr", steps="pca")
    Catalogue: ...
    """
    print(describe(load_job(source, **keys)))


def describe(job: Job) -> str:
    lines = [f"Catalogue: {job.catalog}"]
    catalog = read_record(job.catalog)
    if job.ingest and not (catalog and catalog.complete):
        files = job.ingest.files()
        size = format_bytes(sum(file.stat().st_size for file in files))
        lines += [
            f"  to be ingested first, from {len(files)} {job.ingest.format} files of {size} in all",
            f"Steps:     {', '.join(job.chosen_steps)}",
            "Disk:      for the catalogue, up to twice the input; the rest follows from its size",
        ]
    else:
        lines += _plan(Plan(job))
    lines.append(f"Cluster:   {job.cluster}")
    if job.cluster.kind in BATCH_SYSTEMS:
        from sfhdask.pipeline.cluster.batch import job_script

        lines += ["", job_script(job.cluster)]
    return "\n".join(lines)


def _plan(plan: Plan) -> list[str]:
    url = f"{plan.job.out}/{RESULTS}"
    record = read_record(url) or Record("results")
    groups = {name: node.to_dataset() for name, node in plan.catalog.children.items()}
    lines = [
        f"  {name}: {galaxies.sizes[GALAXY]:,} rows in {len(_chunks(galaxies))} chunks"
        for name, galaxies in groups.items()
    ]
    lines.append("Samples:")
    for name, spec in plan.samples.items():
        keys = [f"{key} = {value}" for key, value in spec.given.items()]
        lines.append(f"  {name}: {', '.join([f'{plan.histories[name]} histories', *keys])}")
    lines.append(f"Results:   {url}")
    if change := first_change(record, plan.recipes(), plan.premises()):
        lines.append(f"  exists, was made with {change}, and so needs --overwrite")
        record = Record("results")
    width = max(len(task.group) for task in plan.tasks)
    lines += [f"  {task.group:{width}}  {_state(task, plan, record)}" for task in plan.tasks]

    lines += [f"Not used:  {what}" for what in plan.unused(plan.job.chosen_steps)]
    disk = format_bytes(_REPORT_BYTES + sum(_bytes(task, plan) for task in plan.tasks))
    read = {task.step.group for task in plan.tasks}.intersection(groups)
    chunk = max((_chunk_bytes(groups[name]) for name in read), default=0)
    n_pcas = sum("components" in task.step.schema for task in plan.tasks)
    unmerged = min(len(_chunks(groups["histories"])), FAN_IN) if _n_steps(plan) else 0
    matrices = (n_pcas and n_pcas * unmerged + _SPARE_MATRICES) * 8 * _n_steps(plan) ** 2
    memory = format_bytes(_PROCESS_BYTES + _COPIES_OF_A_CHUNK * chunk + matrices)
    return [
        *lines,
        f"Disk:      about {disk} before compression, with report and working files{_free(url)}",
        f"Memory:    about {memory} a worker, whatever the number of galaxies",
    ]


def _state(task: PlannedStep, plan: Plan, record: Record) -> str:
    if plan.galaxies(task.step.group) is None:
        return f"skipped: the catalogue has no {task.step.group}"
    stored = record.groups.get(task.group)
    size = format_bytes(_bytes(task, plan))
    if stored and stored.variables:
        return f"{size}, {'finished' if stored.finished else 'begun'}"
    return size


def _bytes(task: PlannedStep, plan: Plan) -> int:
    galaxies = plan.galaxies(task.step.group)
    if galaxies is None:
        return 0
    lengths = {"time": _n_steps(plan), "mode": stored_modes(_n_steps(plan)), "block": N_BLOCKS}
    if task.step.name in _THINNED and lengths["time"]:
        lengths["time"] = len(thinned(lengths["time"]))
    shapes = (v.dims for v in task.step.schema.values() if GALAXY not in v.dims)
    n_values = sum(math.prod(lengths.get(dim, _USUAL_LENGTH) for dim in dims) for dims in shapes)
    return galaxies.sizes[GALAXY] * task.step.bytes_per_galaxy + 8 * n_values


def _n_steps(plan: Plan) -> int:
    histories = plan.galaxies("histories")
    return 0 if histories is None else histories.sizes.get("time", 0)


def _chunks(galaxies: xr.Dataset) -> tuple[int, ...]:
    return chunk_lengths({"id": galaxies["galaxy_id"]})


def _chunk_bytes(galaxies: xr.Dataset) -> int:
    return galaxies.isel({GALAXY: slice(max(_chunks(galaxies)))}).nbytes


def _free(url: str) -> str:
    if not is_local(url):
        return ""
    folder = next(folder for folder in Path(url).parents if folder.exists())
    return f"; {format_bytes(shutil.disk_usage(folder).free)} is free"
